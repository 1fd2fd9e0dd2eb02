"""Moves the caller's rows into slots and back, a block of columns at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from spncompile.kernel import Type
from spncompile.kernel.ir import Transfer
from spncompile.lowering.dataflow import ROWS, Dataflow, Op, Operands, Slot, bank

BLOCK = 16
OUT = "out"


def read_columns(flow: Dataflow, matrix: str, count: int) -> list[Slot]:
    (offsets,) = flow.once(RowOffsets(matrix), [Type.I32])
    slots = [0] * count
    for start, width in _blocks(count):
        block = flow.add(ReadColumns(matrix, width), [flow.setting.row] * width, [offsets], integers=[start])
        slots[start : start + width] = block
    return slots


def write_columns(flow: Dataflow, slots: Sequence[Slot]) -> None:
    (offsets,) = flow.once(RowOffsets(OUT), [Type.I32])
    for start, width in _blocks(len(slots)):
        op = WriteColumns(flow.slot_types[slots[0]], width)
        flow.add(op, [], [offsets, *slots[start : start + width]], integers=[start])


def _blocks(count: int) -> list[tuple[int, int]]:
    """Equal blocks, of which the last may overlap its neighbour, so that none reaches past the row."""
    width = min(BLOCK, 1 << (count.bit_length() - 1))
    return [(min(start, count - width), width) for start in range(0, count, width)]


@dataclass(frozen=True)
class RowOffsets(Op):
    """Finds where each row of the tile starts."""

    matrix: str

    def trace(self, t: Operands) -> None:
        t.slots(1).store(t.k.lane.minimum(ROWS - 1) * t.matrices[self.matrix].stride)


@dataclass(frozen=True)
class ReadColumns(Op):
    """Copies columns of the input into slots."""

    matrix: str
    width: int

    def trace(self, t: Operands) -> None:
        (column,), outputs, offsets = t.integers(1), t.integers(self.width), t.slots(1).element(0, Type.I32)
        t.k.body.append(Transfer(True, t.matrices[self.matrix].buffer, column, offsets, bank(t.row), tuple(outputs)))


@dataclass(frozen=True)
class WriteColumns(Op):
    """Copies slots into columns of the output."""

    type: Type
    width: int

    def trace(self, t: Operands) -> None:
        k, out = t.k, t.matrices[OUT].buffer
        (column,), offsets, inputs = t.integers(1), t.slots(1).element(0, Type.I32), t.integers(self.width)
        transfer = Transfer(False, out, column, offsets, bank(self.type), tuple(inputs))
        if self.width > 1:
            k.body.append(transfer)
            return
        with k.when(ROWS.equals(k.tile)):  # the only column of a whole tile is contiguous
            k.store(out, 0, k.load(bank(self.type), inputs[0]).to(out.type))
        with k.when(k.tile > ROWS):
            k.body.append(transfer)
