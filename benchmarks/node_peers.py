"""Beside sparc, one row per call; and beside SPFlow 0.0.x, on the queries that it has. Runs in .venv-node."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import sparc
from spn.algorithms.Inference import log_likelihood
from spn.algorithms.MPE import mpe
from spn.algorithms.Sampling import sample_instances
from spn.structure import Base
from spn.structure.leaves.parametric import Parametric

import spncompile
from benchmarks.measure import drawn_rows, once, seconds, suite, table
from spncompile.circuit import PRODUCT

SPFLOW_CELLS = 20_000_000  # it holds every node's value for every row


def rebuilt(circuit: spncompile.Circuit, gaussian: Callable, categorical: Callable, product: Callable, total: Callable):
    """From a peer's own nodes. Step-function leaves become tables over 0, 1, ..., normalised as the peers demand."""
    made = {}
    for family, nodes, variables, p in circuit.leaf_groups():
        if family is not spncompile.Gaussian:
            p = np.exp(family.log_density_at(p, np.arange(max(2.0, np.ceil(family.cuts(p)[-1])))))
            p /= p.sum(axis=1, keepdims=True)
        for node, variable, row in zip(nodes.tolist(), variables[:, 0].tolist(), p.tolist(), strict=True):
            made[node] = gaussian(variable, *row) if family is spncompile.Gaussian else categorical(variable, row)
    for kind, nodes, children in circuit.blocks:
        for node in nodes:
            parts, weights = [made[child] for child in children], circuit.parameters_of(node)
            made[node] = product(parts) if kind == PRODUCT else total(parts, (weights / weights.sum()).tolist())
    return made[circuit.outputs[0]]


def in_sparc(circuit: spncompile.Circuit):
    def categorical(variable: int, p: list[float]):
        return sparc.BernoulliInputNode(variable, p[1]) if len(p) == 2 else sparc.CategoricalInputNode(variable, p)

    return rebuilt(circuit, sparc.GaussianInputNode, categorical, sparc.ProductNode, sparc.SumNode).compile()


def in_spflow(circuit: spncompile.Circuit):
    def categorical(variable: int, p: list[float]):
        return Parametric.Bernoulli(p[1], variable) if len(p) == 2 else Parametric.Categorical(p, variable)

    def scoped(node, children: list):
        node.scope = [variable for child in children for variable in child.scope]
        return node

    return Base.assign_ids(
        rebuilt(
            circuit,
            lambda variable, mean, stdev: Parametric.Gaussian(mean, stdev, variable),
            categorical,
            lambda children: scoped(Base.Product(children), children),
            lambda children, weights: scoped(Base.Sum(weights, children), children[:1]),
        )
    )


def hundred_times(call: Callable, row: np.ndarray) -> None:
    for _ in range(100):
        call(row)


def compare(name: str, circuit: spncompile.Circuit) -> Sequence:
    model, (complete, x) = spncompile.compile(circuit, threads=1), drawn_rows(circuit)
    row = complete[:1].astype(float if "Gaussian" in circuit.leaf_counts else np.int32)  # sparc's quickest type
    scorers = model.log_likelihood, in_sparc(circuit).log_likelihood
    ours, theirs = seconds(*(partial(hundred_times, scorer, row) for scorer in scorers))

    root = in_spflow(circuit)
    x = x[np.isnan(x).any(axis=1)]  # SPFlow refuses to complete a row that is complete
    few = x[: SPFLOW_CELLS // circuit.nodes].astype(float)
    pairs = [
        (partial(model.log_likelihood, x), partial(log_likelihood, root, few)),
        (partial(model.mpe, x), partial(mpe, root, few)),
        (partial(model.sample, evidence=x, seed=0), partial(sample_instances, root, few, np.random.RandomState(0))),
    ]
    ratios = [once(peer) / len(few) / (seconds(own, budget=0.1)[0] / len(x)) for own, peer in pairs]
    return name, ours * 1e4, theirs * 1e4, theirs / ours, *ratios


def rows() -> Iterator[Sequence]:
    return (compare(name, get()) for name, get in suite("--generated" in sys.argv).items())


warnings.simplefilter("ignore")
sys.setrecursionlimit(10_000)
columns = {"Model": "{}", "One row, µs": "{:.1f}", "sparc, µs": "{:.1f}", "Over sparc": "{:.1f}x"}
columns |= dict.fromkeys(["Likelihood over SPFlow", "MPE", "Conditional sampling"], "{:,.0f}x")
table("Beside sparc and SPFlow", columns, rows())
