"""Gives every random choice in a program a site of its own."""

from dataclasses import dataclass

from spncompile.kernel import Random, Type, Value
from spncompile.kernel.random import row_keys
from spncompile.lowering.dataflow import FIRST_ROW, ROWS, SEED, Dataflow, Op, Operands, Slots


class Sites:
    def __init__(self, flow: Dataflow) -> None:
        self.keys = flow.add(RowKeys(), [Type.I32] * 2)
        self._taken = 0

    def take(self, count: int = 1) -> int:
        """The first of `count` new sites."""
        self._taken += count
        return self._taken - count


def generator(t: Operands, keys: Slots, site: Value, type: Type) -> Random:
    first, second = (keys.load(at, Type.I32).bitcast(Type.U32) for at in range(2))
    return Random(t.k, (first, second), site, type)


@dataclass(frozen=True)
class RowKeys(Op):
    """Derives each row's random keys from the seed and its number."""

    def trace(self, t: Operands) -> None:
        row = FIRST_ROW + t.k.lane.minimum(ROWS - 1).to(Type.I64)
        t.slots(2).store(*(key.bitcast(Type.I32) for key in row_keys(SEED, row)))
