"""An epoch of EM on one HCLT structure, here and in cirkit and SPFlow 1.x. Runs in .venv-tensor.

The peers find only the flows, which are their gradients. cirkit has no update, and SPFlow's loops over the categories
in Python, which would swamp a slice of rows.
"""

import ctypes
import warnings
from collections.abc import Callable

import numpy as np
import torch
from cirkit.templates.region_graph.algorithms.utils import tree2rg
from spflow.meta import Scope
from spflow.modules.leaves import Categorical
from spflow.modules.products import ElementwiseProduct
from spflow.modules.sums import Sum

import spncompile as spn
from benchmarks.cirkit_peer import build, freeze
from benchmarks.measure import seconds, table
from spncompile.compiled.batches import available_cores
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.learn.hidden_tree import chow_liu_tree, mutual_information

SLICES = 256, 1024  # rows that a peer takes at a time; it is credited with its best


def seconds_for_flows(log_likelihood: Callable[[torch.Tensor], torch.Tensor], x: np.ndarray, dtype: type) -> float:
    def per_row(count: int) -> float:
        rows = torch.from_numpy(x[:count].astype(dtype))
        return seconds(lambda: log_likelihood(rows).sum().backward())[0] / count

    return min(map(per_row, SLICES)) * len(x)


def spflow_tree(parents: np.ndarray, states: int) -> torch.nn.Module:
    def subtree(variable: int, sums: int) -> torch.nn.Module:
        leaf = Categorical(Scope([variable]), states, K=256)
        below = [subtree(int(child), states) for child in np.flatnonzero(parents == variable)]
        return Sum(ElementwiseProduct([leaf, *below]), out_channels=sums) if below else leaf

    return subtree(int(parents.argmin()), 1)


def compare(x: np.ndarray, states: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(available_cores())
    parents = chow_liu_tree(mutual_information(x[:5000]))
    theirs = build(tree2rg(parents), "cp-t", states)
    kernel = FlowKernel(spn.convert(theirs), precision="float32")
    expected = theirs(torch.from_numpy(x[:64].astype(np.int64))).detach().flatten()
    np.testing.assert_allclose(kernel.log_likelihood(x[:64])[:, 0], expected, rtol=2e-5)
    (ours,) = seconds(lambda: kernel.set_parameters(kernel.refit(kernel.statistics(x), 1.0)))

    for option, value in (-4, 0), (-1, -1):  # glibc keeps freed memory, which spares the peers many page faults
        ctypes.CDLL(None).mallopt(option, value)
    freeze(theirs)
    for buffer in theirs.buffers():
        buffer.requires_grad_(buffer.is_floating_point())
    cirkit = seconds_for_flows(theirs, x, np.int64)
    spflow = seconds_for_flows(spflow_tree(parents, states).log_likelihood, x, np.float32)
    results = [("spncompile", ours, None), ("cirkit", cirkit, cirkit / ours), ("SPFlow 1.x", spflow, spflow / ours)]
    columns = {"Library": "{}", "Seconds per epoch": "{:,.1f}", "Over spncompile": "{:.0f}x"}
    table(f"EM on {len(x):,} rows, {states} states, {available_cores()} cores", columns, results, mean=False)
