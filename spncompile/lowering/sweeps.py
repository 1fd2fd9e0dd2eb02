"""The upward sweep, which finds each node's value, and the downward sweep, which finds each node's flow.

A node's *flow* is the probability that it lies on the induced tree that explains the row. A sum divides its flow among
its children in proportion to their weighted values, or gives it all to one: the best, or one drawn at random.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import PRODUCT, Circuit
from spncompile.kernel import Index, Value
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Operands, RealOp, Slot
from spncompile.lowering.dense import Block, DenseBlocks
from spncompile.lowering.randomness import Sites, generator
from spncompile.lowering.scaled import Number, Scaled, SumPlan
from spncompile.lowering.scaled_ops import Shape, Terms

N = TypeVar("N")
Plan = TypeVar("Plan", covariant=True)
Passed = Iterable[tuple[Sequence[int], Sequence[Slot]]]  # children, and the flow that each of them gets

NEGLIGIBLE_FLOW = 2.0**-60  # dropping less keeps the arithmetic clear of subnormal numbers, which are slow
DENSE_EDGES = 16  # a smaller block is no quicker as a matrix product


class Share(Enum):
    PROPORTIONAL = "proportional"
    BEST = "best"
    RANDOM = "random"


class NumberSystem(Protocol[N, Plan]):
    def product(self, factors: Sequence[N]) -> N: ...

    def sum(self, terms: Sequence[N], weights: list[float]) -> tuple[N, Plan]:
        """With what the downward sweep needs to divide its flow."""


@dataclass
class Upward(Generic[N, Plan]):
    outputs: list[N] = field(default_factory=list)
    sums: dict[int, Plan] = field(default_factory=dict)
    blocks: dict[int, Block] = field(default_factory=dict)  # by the first of their sums


class EdgeFlows(NamedTuple):
    """The flow along edge i of a sum is `factor * slots[i] * weights[i]`."""

    factor: Slot
    slots: Sequence[Slot]
    weights: Sequence[float] | Array


class Downward(NamedTuple):
    leaves: Array  # with `flows`, a list of pairs; a leaf's flow is the sum over its pairs
    flows: Array
    edges: dict[int, EdgeFlows]
    blocks: dict[int, tuple[Sequence[Slot], Sequence[Slot]]]  # by first sum: the flows of its sums, and of its children


def sweep_up(system: NumberSystem[N, Plan], bundles: Bundles, for_flows: bool = False) -> Upward[N, Plan]:
    circuit, upward = bundles.circuit, Upward[N, Plan]()
    dense = DenseBlocks(system) if isinstance(system, Scaled) else None  # logarithms make no matrix product
    pool, starts = circuit.parameters, circuit.parameter_start.tolist()
    factors, unfused, gates = bundles.factors, bundles.unfused, bundles.gates
    value: dict[int, Any] = {
        node: system.product(factors[bundle]) for node, bundle in bundles.of_node.items() if node not in unfused
    }
    for kind, nodes, children in circuit.blocks:
        node = nodes[0]
        if kind == PRODUCT:
            fused, rest = (factors[bundles.of_node[node]], unfused[node]) if node in unfused else ([], children)
            value[node] = system.product(fused + [value[child] for child in rest])
            continue
        terms = [value[child] for child in children]
        is_dense = len(nodes) > 2 and len(nodes) * len(terms) >= DENSE_EDGES
        if gates and isinstance(system, Scaled) and any(node in gates for node in nodes):
            is_dense, terms = False, list(map(system.gathered, terms))
        if (
            dense
            and is_dense
            and (block := dense.sums(terms, circuit.weights_of(nodes), _tie(starts, nodes), for_flows))
        ):
            value.update(zip(nodes, block.values, strict=True))
            upward.blocks[node] = block
            continue
        for node in nodes:
            if node in gates:
                gated = [system.product(pair) for pair in zip(terms, gates[node], strict=True)]
                value[node], plan = system.sum(gated, [1.0] * len(terms))
            else:
                value[node], plan = system.sum(terms, pool[starts[node] : starts[node] + len(terms)].tolist())
            if for_flows:
                upward.sums[node] = plan
    guard = [system.product(bundles.guards)] if bundles.guards else []
    upward.outputs = [system.product([value[node], *guard]) for node in circuit.outputs.tolist()]
    return upward


def descend(
    circuit: Circuit,
    roots: Sequence[Slot],
    merge: Callable[[tuple[Slot, ...]], Slot],
    divide: Callable[[list[int], list[int], list[Slot]], Passed],
) -> tuple[Array, Array]:
    """Pairs of a leaf and a flow into it. `divide` takes a block's sums, their children, and their flows."""
    is_leaf = (circuit.kind > PRODUCT).tolist()
    incoming: dict[int, list[Slot]] = defaultdict(list)
    pairs: list[int] = []

    def send(children: Sequence[int], slots: Sequence[Slot]) -> None:
        for child, slot in zip(children, slots, strict=True):
            if is_leaf[child]:
                pairs.extend((child, slot))
            else:
                incoming[child].append(slot)

    send(circuit.outputs.tolist(), roots)
    for kind, nodes, children in reversed(circuit.blocks):
        flows = [merge(tuple(incoming.pop(node, ()))) for node in nodes]
        for passed in [(children, flows * len(children))] if kind == PRODUCT else divide(nodes, children, flows):
            send(*passed)
    return np.array(pairs[::2]), np.array(pairs[1::2])


def sweep_down(
    system: Scaled,
    circuit: Circuit,
    upward: Upward[Number, SumPlan],
    roots: Sequence[Slot],
    share: Share,
    sites: Sites | None = None,
    signed: bool = False,
) -> Downward:
    flow, real, dense = system.flow, system.real, DenseBlocks(system)
    zero, one, starts = flow.constant(0.0), flow.constant(1.0), circuit.parameter_start.tolist()
    edges: dict[int, EdgeFlows] = {}
    blocks: dict[int, tuple[Sequence[Slot], Sequence[Slot]]] = {}

    def split(total: Slot, plan: SumPlan) -> Sequence[Slot]:
        if (count := len(plan.positions)) == 1:
            return [total]
        integers, keys = ([sites.take()], sites.keys) if sites else ((), ())
        operands = [total, *plan.top, *plan.terms, *keys]
        return flow.add(Split(share, plan.shape), [real] * count, operands, plan.weights, count, integers)

    def through_block(block: Block, nodes: list[int], flows: list[Slot]) -> Sequence[Slot]:
        """Seen from its children, a block is one sum whose weights are the rows of W, mixed by flow / value."""
        weights, count = circuit.weights_of(nodes), len(block.inputs)
        ratios = flow.add(Divide(), [real] * len(nodes), interleaved(flows, block.outputs), (), len(nodes))
        terms = interleaved(block.inputs, dense.matrix_product(weights.T, ratios, tie=_tie(starts, nodes)))
        if signed:  # flows of either sign have no total to divide
            passed = flow.add(Weigh(), [real] * count, terms, (), count)
        else:
            passed = split(system.added(tuple(flows)), SumPlan(range(count), Shape(2, 0), terms, [1.0] * count, ()))
        blocks[nodes[0]] = flows, passed
        edges.update((n, EdgeFlows(r, block.inputs, w)) for n, r, w in zip(nodes, ratios, weights, strict=True))
        return passed

    def divide(nodes: list[int], children: list[int], flows: list[Slot]) -> Passed:
        if block := upward.blocks.get(nodes[0]):
            yield children, through_block(block, nodes, flows)
            return
        for node, total in zip(nodes, flows, strict=True):
            plan = upward.sums[node]
            shares = dict(zip(plan.positions, split(total, plan), strict=True))
            edges[node] = EdgeFlows(one, [shares.get(at, zero) for at in range(len(children))], [1.0] * len(children))
            yield [children[position] for position in shares], list(shares.values())

    return Downward(*descend(circuit, roots, system.added, divide), edges, blocks)


def _tie(starts: list[int], nodes: list[int]) -> Hashable:
    return tuple(starts[node] for node in nodes)


def interleaved(first: Sequence[Slot], second: Sequence[Slot]) -> list[Slot]:
    return [slot for pair in zip(first, second, strict=True) for slot in pair]


@dataclass(frozen=True)
class Split(RealOp):
    """Divides a sum's flow among its edges."""

    share: Share
    shape: Shape

    def trace(self, t: Operands) -> None:
        k, site = t.k, t.integers(self.share is Share.RANDOM)
        outputs, flow = t.slots(t.arity), t.slots(1).load()
        top = t.slots(1).load() if self.shape.is_scaled else None
        terms = Terms(t, self.shape, t.constants)

        def measure(so_far: Value, term: Index) -> Value:
            size = terms.aligned(term, top) * terms.weight(term)
            if self.share is Share.RANDOM:
                size = size + so_far
            outputs.store(size, at=term)
            return size + so_far if self.share is Share.PROPORTIONAL else size.maximum(so_far)

        whole = t.fold("whole", t.real(0), measure)
        if self.share is Share.PROPORTIONAL:
            rate = k.variable("rate", flow / whole.where(whole > 0, 1)).get()
            for term in t.terms():
                outputs.store(outputs.load(term) * rate, at=term)
            return
        # The first edge to reach the mark takes all the flow. A random mark is above zero, so it picks no empty edge.
        mark = whole if self.share is Share.BEST else whole * generator(t, t.slots(2), site[0], t.real).uniform()
        mark, left = k.variable("mark", mark).get(), k.variable("left", flow)
        for term in t.terms():
            taken = left.get().where(outputs.load(term) >= mark, 0)
            outputs.store(taken, at=term)
            left.set(left.get() - taken)


@dataclass(frozen=True)
class Divide(Op):
    """Divides flows by values. Where a value is zero, so is its flow."""

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(t.arity), t.slots(t.arity * 2)
        for term in t.terms():
            value = inputs.load(term * 2 + 1)
            outputs.store(inputs.load(term * 2) / value.where(value > 0, 1), at=term)


@dataclass(frozen=True)
class Weigh(Op):
    """Multiplies values by their flow per unit of value."""

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(t.arity), t.slots(t.arity * 2)
        for term in t.terms():
            flow = inputs.load(term * 2) * inputs.load(term * 2 + 1)
            outputs.store(flow.where(abs(flow) > NEGLIGIBLE_FLOW, 0), at=term)
