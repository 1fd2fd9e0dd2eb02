"""Writes the text of an LLVM function, an instruction at a time."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from spncompile.kernel import Type

SCALARS = {Type.BOOL: "i1", Type.F32: "float", Type.F64: "double"}


class Operand(NamedTuple):
    """An LLVM value. `lanes` is 0 for a scalar."""

    text: str
    element: Type
    lanes: int

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How intrinsics spell the type."""
        return f"v{self.lanes}" * (self.lanes > 0) + (
            "i1" if self.element is Type.BOOL else f"{'if'[self.element.is_float]}{self.element.bits}"
        )

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_text(element: Type, lanes: int = 0) -> str:
    scalar = SCALARS.get(element) or f"i{element.bits}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


def literal(number: Any, element: Type, lanes: int = 0) -> Operand:
    if element.is_float:
        text = "0x" + struct.pack(">d", number).hex()
    else:
        text = str(number).lower() if element is Type.BOOL else str(number)
    return Operand(f"splat ({type_text(element)} {text})" if lanes else text, element, lanes)


class Assembly:
    """The text of one function's body, and the instructions that it is written with."""

    def __init__(self) -> None:
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self._numbers = count()

    def name(self, hint: str = "v") -> str:
        return f"{hint}{next(self._numbers)}"

    def emit(self, instruction: str, element: Type, lanes: int = 0) -> Operand:
        result = Operand("%" + self.name(), element, lanes)
        self.lines.append(f"  {result.text} = {instruction}")
        return result

    def binary(self, opcode: str, a: Operand, b: Operand) -> Operand:
        return self.emit(f"{opcode} {a}, {b.text}", Type.BOOL if "cmp" in opcode else a.element, a.lanes)

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        return self.emit(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def intrinsic(self, name: str, args: Sequence[Operand | str], element: Type, lanes: int = 0) -> Operand:
        types = [arg.type if isinstance(arg, Operand) else arg.rpartition(" ")[0] for arg in args]
        self.declarations[name] = f"declare {type_text(element, lanes)} @llvm.{name}({', '.join(types)})"
        return self.emit(f"call {type_text(element, lanes)} @llvm.{name}({', '.join(map(str, args))})", element, lanes)

    def convert(self, value: Operand, element: Type) -> Operand:
        source = value.element
        if source.is_float:
            opcode = ("fpext" if element.bits > source.bits else "fptrunc") if element.is_float else "fptosi"
        elif element.is_float:
            opcode = "sitofp" if source.is_signed else "uitofp"
        else:
            opcode = "trunc" if element.bits < source.bits else "sext" if source.is_signed else "zext"
        if type_text(source) == type_text(element):
            return value._replace(element=element)
        return self.emit(f"{opcode} {value} to {type_text(element, value.lanes)}", element, value.lanes)

    def shuffle(self, a: Operand, b: Operand, picks: Sequence[int]) -> Operand:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.emit(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>", a.element, len(picks))

    def broadcast(self, scalar: Operand, lanes: int) -> Operand:
        one = self.emit(f"insertelement {type_text(scalar.element, 1)} poison, {scalar}, i32 0", scalar.element, 1)
        return self.shuffle(one, one, [0] * lanes)

    def split(self, vector: Operand, lanes: int) -> list[Operand]:
        if lanes == vector.lanes:
            return [vector]
        return [self.shuffle(vector, vector, range(start, start + lanes)) for start in range(0, vector.lanes, lanes)]

    def join(self, pieces: list[Operand]) -> Operand:
        while len(pieces) > 1:
            pieces = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
        return pieces[0]

    def advance(self, pointer: str, element: Type, by: Operand | int, lanes: int = 0) -> str:
        """The address `by` elements on, or that many vectors of `lanes` elements."""
        if by == 0:
            return pointer
        step = f"[{lanes or 1} x {type_text(element)}]"
        index = by if isinstance(by, Operand) else f"i64 {by}"
        return self.emit(f"getelementptr inbounds {step}, ptr {pointer}, {index}", element).text

    def load(self, pointer: str, element: Type, lanes: int = 0) -> Operand:
        return self.emit(f"load {type_text(element, lanes)}, ptr {pointer}, align {element.bits // 8}", element, lanes)

    def store(self, pointer: str, value: Operand) -> None:
        self.lines.append(f"  store {value}, ptr {pointer}, align {value.element.bits // 8}")

    def prefetch(self, pointer: str, element: Type, position: Operand, is_soon: bool) -> None:
        self.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        address = self.emit(f"getelementptr {type_text(element)}, ptr {pointer}, {position}", element).text
        self.lines.append(f"  call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 {2 + is_soon}, i32 1)")

    def allocate(self, element: Type, lanes: int = 0) -> str:
        self.allocations.append(f"  %{(name := self.name('local'))} = alloca {type_text(element, lanes)}")
        return "%" + name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.lines.append(f"  br label %{label}")

    def branch(self, condition: Operand, yes: str, no: str) -> None:
        self.lines.append(f"  br {condition}, label %{yes}, label %{no}")

    @contextmanager
    def counting(self, start: Operand, stop: Operand, step: Operand) -> Iterator[Operand]:
        """A loop with its test at the bottom, whose counter has 64 bits."""
        start, stop, step = (self.convert(bound, Type.I64) for bound in (start, stop, step))
        cell, body, end = self.allocate(Type.I64), self.name("loop"), self.name("done")
        self.store(cell, start)
        self.branch(self.binary("icmp slt", start, stop), body, end)
        self.start(body)
        yield (counter := self.load(cell, Type.I64))
        self.store(cell, following := self.binary("add nsw", counter, step))
        self.branch(self.binary("icmp slt", following, stop), body, end)
        self.start(end)
