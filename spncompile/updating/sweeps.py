"""The two kernels: an update is `upward` and then `downward`. The circuit is only in their tables."""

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


@cache
def upward(real: Type) -> Function:
    k = Tracer(hints=False)
    memory = Memory(k, real, learns=False)
    for node in k.range(COUNT, name="node"):
        for kind in k.switch(memory.field(node, "kind"), FIRST_LEAF + 1):
            k.store(memory.values, node, _log_value(memory, node, kind))
    k.store(Buffer("out", real, writable=True), 0, k.load(memory.values, ROOT))
    return _function(k, "upward", "Gives each node the log of its predictive density for the row, children first.")


@cache
def downward(real: Type) -> Function:
    k = Tracer(hints=False)
    memory = Memory(k, real, learns=True)
    with k.when(k.load(memory.values, ROOT) > -np.inf):
        _learn(memory)
    return _function(k, "downward", "Lets each node learn, by the chance that the row came through it.")


SWEEPS = {"score": [upward], "update": [upward, downward]}  # of each entry point


def _function(k: Tracer, name: str, summary: str) -> Function:
    buffers = [used for used in uses(k.body) if isinstance(used, Buffer)]
    return Function(name, summary, [*buffers, COUNT, ROOT], k.body)


def _log_value(memory: Memory, node: Value, kind: int) -> Value:
    if kind != PRODUCT:
        return (Dirichlet if kind == SUM else NormalWishart)(memory, node).log_value()
    k, links = memory.k, memory.field(node, "links")
    return memory.total(memory.field(node, "count"), lambda j: k.load(memory.values, k.load(memory.links, links + j)))


def _learn(memory: Memory) -> None:
    """Parents come first, so a node's flow is complete when its turn comes."""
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
