"""The fixed-point number system. A product adds costs, and a sum takes the least and corrects it from a table.

A node's log probability is `offset - cost * unit`. The offset is known at compile time and bounds the node from above,
so constant factors are free and no cost is negative. Each `Cost` carries the worst case of three kinds of error:

- Roundings. They add up over a product, and a sum is no worse than its worst term.
- Saturation. Capping a cost adds at most exp(-range) of the node's bound, and at most as much of the root's bound to
  the root. That is negligible unless the root is near the cap itself, and then the result is flagged.
- Errors in proportion to a leaf's cost. By Jensen's inequality they stay within that proportion of the root's cost.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from spncompile.circuit import Circuit
from spncompile.fixed.format import narrowest
from spncompile.fixed.ops import Add, Best, Either, FixedSetting, Follow, Sum, SumOfTwo
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Dataflow, Fill, Op, Slot

MOST_ADDENDS = 7
MOST_TERMS = 8  # of one task; a wider sum is a tree of tasks
MOST_EXTRA_PAIRS = 32  # so few more tasks take less room than a loop over terms does
LEAK_UNITS = 1 / 8  # what saturation may add to the error of a result that is not flagged


class Cost(NamedTuple):
    slot: Slot | None  # None if the cost is always zero
    offset: float  # -inf for a probability of zero
    error: float = 0.0  # in nats, as are the rest
    caps: float = 0.0  # how many capped terms of sums can add to it; capping a part of a term changes nothing
    worst: float = 0.0  # the largest cost of a row that is possible, and not an outlier
    usual: float = 0.0  # about the mean cost of the circuit's own samples


class Choice(NamedTuple):
    """A maximising sum: the positions of its terms, and the slot that says which of them won."""

    positions: list[int]
    slot: Slot | None


class Fixed:
    def __init__(self, flow: Dataflow, circuit: Circuit, maximising: bool) -> None:
        assert isinstance(flow.setting, FixedSetting)
        self.flow, self.format, self.maximising = flow, flow.setting.format, maximising
        self.relative_error = 0.0  # the largest of any leaf
        self._in_pairs = (circuit.link_count[circuit.sums] - 2).sum() <= MOST_EXTRA_PAIRS
        self._known: dict[Hashable, Sequence[Slot]] = {}

    def task(
        self,
        op: Op,
        outputs: Sequence[Type],
        inputs: Sequence[Slot] = (),
        constants: Sequence[int] = (),
        arity: int = 0,
        integers: Sequence[int] = (),
    ) -> Sequence[Slot]:
        """Adds a task, unless an equal one exists."""
        if (key := (op, arity, *map(tuple, (inputs, constants, integers)))) not in self._known:
            self._known[key] = self.flow.add(op, outputs, inputs, constants, arity, integers)
        return self._known[key]

    def constant(self, number: int, type: Type) -> Slot:
        return self.task(Fill(type), [type], (), [number])[0]

    def slot_of(self, cost: Cost) -> Slot:
        return self.constant(0, self.format.slot) if cost.slot is None else cost.slot

    def product(self, factors: Sequence[Cost]) -> Cost:
        slots = [factor.slot for factor in factors if factor.slot is not None]
        while len(slots) > 1:
            addends, slots = slots[:MOST_ADDENDS], slots[MOST_ADDENDS:]
            slots += self.task(Add(), [self.format.slot], addends, (), len(addends))
        _, *columns = zip(Cost(None, 0.0), *factors, strict=True)
        return Cost(slots[0] if slots else None, *map(math.fsum, columns))

    def sum(self, terms: Sequence[Cost], weights: Sequence[float]) -> tuple[Cost, Choice]:
        positions = [at for at, term in enumerate(terms) if weights[at] > 0 and term.offset > -math.inf]
        positions.sort(key=lambda at: terms[at].error)  # the last terms pass through the fewest roundings
        live = [(terms[at]._replace(offset=terms[at].offset + math.log(weights[at])), weights[at]) for at in positions]
        if not live:
            return Cost(None, -math.inf), Choice([], None)
        widest = 2 if self._in_pairs else MOST_TERMS
        while len(live) > widest and not self.maximising:
            groups = [live[start : start + widest] for start in range(0, len(live), widest)]
            live = [(self._combined(group)[0], sum(share for _, share in group)) for group in groups]
        total, choice = self._combined(live)
        return total, Choice(positions, choice)

    def any(self, flags: Sequence[Slot]) -> Slot:
        return flags[0] if len(flags) == 1 else self.task(Either(), [Type.U8], flags, (), len(flags))[0]

    def follow(self, flag: Slot, choice: Choice) -> Sequence[Slot]:
        """A flag for each term of a sum: whether the best tree goes through it."""
        if choice.slot is None:
            return [flag] * len(choice.positions)
        op, count = Follow(self.flow.slot_types[choice.slot]), len(choice.positions)
        return self.task(op, [Type.U8] * count, [flag, choice.slot], (), count)

    def limit(self, cost: Cost) -> int:
        """The largest value of this cost that saturation cannot have spoilt."""
        return self.format.cap - math.ceil(self.margin(cost) / self.format.unit)

    def margin(self, cost: Cost) -> float:
        return math.log((cost.caps + 1) / (LEAK_UNITS * self.format.unit)) + 2 * cost.error

    def bound(self, cost: Cost) -> float:
        """On the error of a cost up to its limit."""
        proportional = self.relative_error / (1 - self.relative_error) * (self.format.range + 2 * cost.error)
        return cost.error + proportional + 2 * LEAK_UNITS * self.format.unit

    def _combined(self, weighted: list[tuple[Cost, float]]) -> tuple[Cost, Slot | None]:
        """Of terms whose offsets include their weights."""
        terms, shares = zip(*weighted, strict=True)
        if (count := len(terms)) == 1:
            return terms[0], None
        form, top = self.format, max(term.offset for term in terms)
        step_error = 0.0 if self.maximising else form.softplus.error
        if not self.maximising:
            top += math.log(sum(math.exp(term.offset - top) for term in terms))
        # High enough that no rounding takes the cost below zero, and whole units above the least accurate term.
        top += _depth(0, count) * step_error + form.unit / 2
        near = [term for term in terms if top - term.offset < form.range] or terms
        top = near[-1].offset + math.ceil((top - near[-1].offset) / form.unit) * form.unit
        gaps = [top - term.offset for term in terms]
        costs = [round(min(gap, form.range) / form.unit) for gap in gaps]
        error = max(
            term.error + abs(min(gap, form.range) - cost * form.unit) + _depth(at, count) * step_error
            for at, (term, gap, cost) in enumerate(zip(terms, gaps, costs, strict=True))
        )

        operands = list(map(self.slot_of, terms)), costs, count
        weights = narrowest(max(*costs, 256))
        if self.maximising:
            slot, choice = self.task(Best(weights, narrowest(count)), [form.slot, narrowest(count)], *operands)
        else:
            self.flow.tables[form.softplus.buffer] = form.softplus.table
            (slot,), choice = self.task((SumOfTwo if self._in_pairs else Sum)(weights), [form.slot], *operands), None
        worst = max(term.worst + gap for term, gap in zip(terms, gaps, strict=True))
        usual = sum(share * (t.usual + gap) for t, gap, share in zip(terms, gaps, shares, strict=True)) / sum(shares)
        return Cost(slot, top, error, max(term.caps for term in terms) + count, worst, usual), choice


def _depth(term: int, count: int) -> int:
    """How many times `Sum` rounds on the way from one of its terms to its result."""
    steps = 0
    while term < 2 * count - 2:
        term, steps = count + term // 2, steps + 1
    return steps
