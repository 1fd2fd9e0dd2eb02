"""The two kernels, `score` and `update`. They are the same for every circuit, which is only in their tables."""

from functools import cache

import numpy as np

from spncompile.circuit import PRODUCT, SUM
from spncompile.circuit.graph import FIRST_LEAF
from spncompile.kernel import Buffer, Function, Tracer, Type, Value
from spncompile.kernel.ir import argument, uses
from spncompile.updating.dirichlet import Dirichlet
from spncompile.updating.memory import Memory
from spncompile.updating.normal_wishart import NormalWishart

COUNT, ROOT = argument("count", Type.I32), argument("root", Type.I32)  # of the nodes
SUMMARIES = {
    "score": "The log of the row's predictive density.",
    "update": "Scores the row and, unless it is impossible, learns from it.",
}


@cache
def kernel(name: str, real: Type) -> Function:
    """For one row. The result goes to `out[0]`."""
    k, out = Tracer(hints=False), Buffer("out", real, writable=True)
    memory = Memory(k, real, learns=name == "update")

    def upward() -> Value:
        """Gives each node its log value under the belief, children first."""
        for node in k.range(COUNT, name="node"):
            for kind in k.switch(memory.field(node, "kind"), FIRST_LEAF + 1):
                k.store(memory.values, node, _log_value(memory, node, kind))
        return k.load(memory.values, ROOT)

    score = memory.call("upward", upward)
    k.store(out, 0, score)
    if name == "update":
        with k.when(score > -np.inf):
            _downward(memory)
    buffers = [used for used in uses(k.body) if isinstance(used, Buffer)]
    return Function(name, SUMMARIES[name], [*buffers, COUNT, ROOT], k.body)


def _log_value(memory: Memory, node: Value, kind: int) -> Value:
    if kind != PRODUCT:
        return (Dirichlet if kind == SUM else NormalWishart)(memory, node).log_value()
    k, links = memory.k, memory.field(node, "links")
    return memory.total(memory.field(node, "count"), lambda j: k.load(memory.values, k.load(memory.links, links + j)))


def _downward(memory: Memory) -> None:
    """A node's flow is the chance that the row came through it. It is complete once all its parents are done."""
    k, real = memory.k, memory.real
    for node in k.range(COUNT, name="node"):
        k.store(memory.flows, node, real(1).where(node.equals(ROOT), 0))
    for done in k.range(COUNT, name="done"):
        node = COUNT - 1 - done
        flow = k.load(memory.flows, node).minimum(1)
        with k.when(flow > real.epsilon / 1000):
            for kind in k.switch(memory.field(node, "kind"), FIRST_LEAF + 1):
                if kind == SUM:
                    weights = Dirichlet(memory, node)
                    for j in k.range(weights.count):
                        memory.add(memory.flows, weights.child(j), flow * weights.share(j))
                    weights.learn(flow)
                elif kind == PRODUCT:
                    links = memory.field(node, "links")
                    for j in k.range(memory.field(node, "count")):
                        memory.add(memory.flows, k.load(memory.links, links + j), flow)
                else:
                    NormalWishart(memory, node).learn(flow)
