"""Moves the caller's rows into slots and back, a block of columns at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from spncompile.kernel import Type, Value
from spncompile.kernel.ir import Transfer
from spncompile.lowering.dataflow import ROWS, Dataflow, Matrix, Op, Operands, Slot, Slots, bank
from spncompile.lowering.scalar import ScalarMachine

BLOCK = 16
MOST_BLOCKED_COLUMNS = 128  # a team reads longer rows a column at a time, or waiting columns would fill its chip
OUT = "out"


def read_columns(flow: Dataflow, matrix: str, count: int) -> list[Slot]:
    if isinstance(flow.setting.machine, ScalarMachine):
        return [flow.add(ReadValue(matrix), [flow.setting.row], integers=[column])[0] for column in range(count)]
    (offsets,) = flow.once(RowOffsets(matrix), [Type.I32])
    has_team = flow.setting.machine.team > 1
    blocks = _blocks(count, 1 if has_team and count > MOST_BLOCKED_COLUMNS else BLOCK)
    width, slots = blocks[0][1], [0] * count
    types, outputs = [flow.setting.row] * width, list[Slot]()
    if has_team:
        for start, _ in blocks:
            outputs += flow.add(ReadBlock(matrix, width), types, [offsets], integers=[start])
    else:
        outputs += flow.add(
            ReadColumns(matrix, width), types * len(blocks), [offsets], (), len(blocks), [count - width]
        )
    for position, (start, _) in enumerate(blocks):
        slots[start : start + width] = outputs[position * width : (position + 1) * width]
    return slots


def write_columns(flow: Dataflow, slots: Sequence[Slot], is_padded: bool = False) -> None:
    """The spare rows of a tile overwrite the last real one, unless the output is padded to whole tiles."""
    if isinstance(flow.setting.machine, ScalarMachine):
        for column, slot in enumerate(slots):
            flow.add(WriteValue(flow.slot_types[slot]), [], [slot], integers=[column])
        return
    (offsets,) = flow.once(RowOffsets(OUT, is_padded), [Type.I32])
    for start, width in _blocks(len(slots)):
        op = WriteColumns(flow.slot_types[slots[0]], width)
        flow.add(op, [], [offsets, *slots[start : start + width]], integers=[start])


def _blocks(count: int, widest: int = BLOCK) -> list[tuple[int, int]]:
    """Equal blocks, of which the last may overlap its neighbour, so that none reaches past the row."""
    width = min(widest, 1 << (count.bit_length() - 1))
    return [(min(start, count - width), width) for start in range(0, count, width)]


@dataclass(frozen=True)
class ReadValue(Op):
    """Copies one value of the row into a slot."""

    matrix: str

    def trace(self, t: Operands) -> None:
        (column,), output = t.integers(1), t.slots(1)
        output.store(t.k.load(t.matrices[self.matrix].buffer, column))


@dataclass(frozen=True)
class WriteValue(Op):
    """Copies a slot into the output."""

    type: Type

    def trace(self, t: Operands) -> None:
        (column,), out = t.integers(1), t.matrices[OUT].buffer
        t.k.store(out, column, t.slots(1).load(0, self.type).to(out.type))


@dataclass(frozen=True)
class RowOffsets(Op):
    """Finds where each row of the tile starts."""

    matrix: str
    padded: bool = False

    def trace(self, t: Operands) -> None:
        t.slots(1).store((t.k.lane if self.padded else t.k.lane.minimum(ROWS - 1)) * t.matrices[self.matrix].stride)


@dataclass(frozen=True)
class ReadColumns(Op):
    """Copies the input into slots, from left to right so that the processor can fetch ahead."""

    unrolls = False
    matrix: str
    width: int

    def trace(self, t: Operands) -> None:
        (last,), outputs, offsets = t.integers(1), t.slots(t.arity * self.width), t.slots(1).element(0, Type.I32)
        matrix = t.matrices[self.matrix]
        if matrix.by_column:
            self._read_contiguous(t, matrix, last, outputs)
            return
        for first in t.k.range(t.arity * self.width, step=self.width, name="first"):
            column, slots = first.minimum(last), tuple(outputs.number(first + at) for at in range(self.width))
            t.k.body.append(Transfer(True, matrix.buffer, column, offsets, bank(t.row), slots))
            if self.width == BLOCK:
                for part in range(0, BLOCK, 512 // matrix.buffer.type.bits):
                    t.k.prefetch(matrix.buffer, column + part + matrix.stride * t.k.tile, offsets, is_soon=False)

    def _read_contiguous(self, t: Operands, matrix: Matrix, last: Value, outputs: Slots) -> None:
        for block in t.k.range(t.arity, name="block"):
            for at in t.k.range(self.width):
                start = ((block * self.width).minimum(last) + at) * matrix.stride
                outputs.store(t.k.load(matrix.buffer, start, t.k.lane).to(t.row), at=block * self.width + at)
                for ahead in t.k.range(t.k.tile * 2, t.k.tile, 512 // matrix.buffer.type.bits, name="ahead"):
                    t.k.prefetch(matrix.buffer, start + ahead, is_soon=False)


@dataclass(frozen=True)
class ReadBlock(Op):
    """Copies a few columns of the input into slots."""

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
