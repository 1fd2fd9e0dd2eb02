"""Beside cirkit with torch.compile, on cirkit's own models. Runs in .venv-tensor; torch takes minutes to build."""

import ctypes
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from cirkit.pipeline import PipelineContext
from cirkit.templates import region_graph, utils
from cirkit.templates.region_graph.algorithms.utils import tree2rg

import spncompile as spn
from benchmarks import models, peak
from benchmarks.measure import seconds, table

ROWS, SLICE = 2048, 256  # cirkit is quickest on slices whose intermediates stay small
MODELS = {
    "HCLT, 32 states": (lambda: tree2rg(models.grid_tree(784)[1]), "cp-t", 32),
    "HCLT, 128 states": (lambda: tree2rg(models.grid_tree(784)[1]), "cp-t", 128),
    "Quad-tree, 32 units": (lambda: region_graph.QuadTree((1, 28, 28), num_patch_splits=4), "cp", 32),
    "Gaussian RAT-SPN": (lambda: region_graph.RandomBinaryTree(784, depth=3, num_repetitions=10), "tucker", 16),
}


class Constant(torch.nn.Module):
    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value)

    def forward(self) -> torch.Tensor:
        return self.value


def build(graph, layer: str, units: int) -> torch.nn.Module:
    leaf = utils.name_to_input_layer_factory
    symbolic = graph.build_circuit(
        input_factory=leaf("gaussian") if layer == "tucker" else leaf("categorical", num_categories=256),
        sum_product=layer,
        sum_weight_factory=utils.parameterization_to_factory(
            utils.Parameterization(activation="softmax", initialization="normal")
        ),
        num_input_units=units,
        num_sum_units=units,
    )
    return PipelineContext(backend="torch", semiring="lse-sum", fold=True, optimize=True).compile(symbolic).eval()


def freeze(circuit: torch.nn.Module) -> None:
    """In cirkit's favour: its softmaxes and logs are taken once, and each category's values lie side by side."""
    for layer in circuit.layers:
        for name, graph in dict(layer.params).items():
            value = graph().detach()
            if name == "probs":
                layer.probs, name = None, "logits"
                value = value.log().transpose(1, 2).contiguous().transpose(1, 2)
            setattr(layer, name, Constant(value))


def rows() -> Iterator[Sequence]:
    spin, images = peak.build(), models.images(ROWS)
    for name, (graph, layer, units) in MODELS.items():
        theirs = build(graph(), layer, units)
        ours = spn.compile(spn.convert(theirs), threads=1)
        x = images / np.float32(255) if layer == "tucker" else images
        part = torch.from_numpy(x[:SLICE] if layer == "tucker" else x[:SLICE].astype(np.int64))
        freeze(theirs)
        compiled = torch.compile(theirs, dynamic=False)
        np.testing.assert_allclose(ours.log_likelihood(x[:SLICE]), compiled(part).flatten(), rtol=2e-5)
        calls = partial(ours.log_likelihood, x), partial(theirs, part), partial(compiled, part), spin
        mine, eager, fused, at_peak = seconds(*calls, budget=4)
        share = None if layer == "tucker" else peak.share(ours.circuit, ROWS, mine, at_peak)
        yield name, ROWS / mine, share, SLICE / eager, SLICE / fused, min(eager, fused) / SLICE / (mine / ROWS)
        torch.compiler.reset()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for option, value in (-4, 0), (-1, -1):  # glibc keeps freed memory, which spares cirkit many page faults
        ctypes.CDLL(None).mallopt(option, value)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    columns = {
        "Model": "{}",
        "Rows/s": "{:,.0f}",
        "Of peak": "{:.0%}",
        "cirkit": "{:,.0f}",
        "With torch.compile": "{:,.0f}",
    }
    table("Beside cirkit", columns | {"Over the quicker": "{:.1f}x"}, rows())
