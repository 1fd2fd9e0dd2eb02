"""The kernel IR: typed expressions, and statements that order them around memory and control flow.

A kernel works on a *tile* of rows. A *varying* value has one element per row, and a *uniform* value is the same for
all of them. Control flow is uniform. How many rows a tile has, and whether they sit in vector lanes or in threads, is
for the emitter to decide.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Self

import numpy as np


class Type(Enum):
    BOOL = "bool"
    I8 = "int8"
    U8 = "uint8"
    I16 = "int16"
    U16 = "uint16"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"
    PAIR = "pair"  # two float32 that add up to one number; the tracer expands it, so no emitter meets it

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the array that stores such values."""
        return np.dtype(self.stored.value)

    @property
    def stored(self) -> Type:
        return Type.F32 if self is Type.PAIR else self

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self in (Type.F32, Type.F64, Type.PAIR)

    @property
    def is_signed(self) -> bool:
        return self in (Type.I8, Type.I16, Type.I32, Type.I64)

    @property
    def integer(self) -> Type:
        """The signed integer type of the same size."""
        return Type.I64 if self.bits == 64 else Type.I32

    @property
    def epsilon(self) -> float:
        return 2.0**-46 if self is Type.PAIR else float(np.finfo(self.dtype).eps) / 2

    @property
    def largest(self) -> float:
        return float(np.finfo(self.dtype).max)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        return _LIMITS[self]

    def __call__(self, number: float) -> Value:
        """A uniform constant."""
        with np.errstate(over="ignore"):
            return Value("constant", self, False, (), self.dtype.type(number).item())


_LIMITS = {t: (int(np.iinfo(t.value).min), int(np.iinfo(t.value).max)) for t in Type if "int" in t.value}
_LIMITS[Type.BOOL] = 0, 1

COMPARISONS = "lt", "le", "eq", "is_nan"


class Real:
    """The arithmetic that a formula may use, so that it can be traced with any floating-point type."""

    type: Type
    varying: bool

    def __add__(self, other: Real | float) -> Self:
        raise NotImplementedError

    def __mul__(self, other: Real | float) -> Self:
        raise NotImplementedError

    def __truediv__(self, other: Real | float) -> Self:
        raise NotImplementedError

    def __neg__(self) -> Self:
        raise NotImplementedError

    def __lt__(self, other: Real | float) -> Value:
        raise NotImplementedError

    def __le__(self, other: Real | float) -> Value:
        raise NotImplementedError

    def equals(self, other: Real | float) -> Value:
        raise NotImplementedError

    def is_nan(self) -> Value:
        raise NotImplementedError

    def where(self, condition: Value, otherwise: Real | float) -> Self:
        raise NotImplementedError

    def floor(self) -> Self:
        raise NotImplementedError

    def to(self, type: Type) -> Real:
        raise NotImplementedError

    def lift(self, other: Real | float) -> Self:
        """A number, or a value, as an operand of this type."""
        raise NotImplementedError

    def __radd__(self, other: float) -> Self:
        return self + other

    def __sub__(self, other: Real | float) -> Self:
        return self + -other

    def __rsub__(self, other: float) -> Self:
        return self.lift(other) - self

    def __rmul__(self, other: float) -> Self:
        return self * other

    def __rtruediv__(self, other: float) -> Self:
        return self.lift(other) / self

    def __gt__(self, other: Real | float) -> Value:
        return self.lift(other) < self

    def __ge__(self, other: Real | float) -> Value:
        return self.lift(other) <= self

    def fma(self, factor: Real | float, addend: Real | float) -> Self:
        """self * factor + addend, rounded once where the processor can."""
        return self * factor + addend

    def unless(self, condition: Value, instead: Real | float) -> Self:
        return self.lift(instead).where(condition, self)

    def maximum(self, other: Real | float) -> Self:
        """`other` if either is NaN."""
        return self.where(self > other, other)

    def minimum(self, other: Real | float) -> Self:
        """`other` if either is NaN."""
        return self.where(self < other, other)


class Value(Real):
    """A pure expression. It is computed where a statement first needs it.

    Besides the operators below, `op` may be "constant", "pinned" (the result of a `Pin`, a loop counter or an
    argument), "lane" (the row's position in the tile), "tile" (the number of rows in it), "call" (of a `Routine`),
    "bitcast", and the reductions "any" and "total".
    """

    __slots__ = "args", "detail", "op", "type", "varying"

    def __init__(self, op: str, type: Type, varying: bool, args: tuple[Value, ...] = (), detail: Any = None) -> None:
        self.op, self.type, self.varying, self.args, self.detail = op, type, varying, args, detail

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use `where` or `Tracer.when`")

    def lift(self, other: Real | float) -> Value:
        if not isinstance(other, Real):
            return self.type(other)
        assert isinstance(other, Value) and other.type is self.type, f"{self.type} meets {other.type}"
        return other

    def like(self, number: float) -> Value:
        """A varying constant of this type."""
        return Value("constant", self.type, True, (), self.type(number).detail)

    def apply(self, op: str, *others: Real | float) -> Value:
        args = self, *map(self.lift, others)
        return Value(op, Type.BOOL if op in COMPARISONS else self.type, any(arg.varying for arg in args), args)

    def __add__(self, other: Real | float) -> Value:
        return self if _is(other, 0) else self.apply("add", other)

    def __sub__(self, other: Real | float) -> Value:
        return self if _is(other, 0) else self.apply("sub", other)

    def __mul__(self, other: Real | float) -> Value:
        return self if _is(other, 1) else self.apply("mul", other)

    def __truediv__(self, other: Real | float) -> Value:
        return self.apply("div", other)

    def __floordiv__(self, other: int) -> Value:
        """Of non-negative integers."""
        return self if other == 1 else self.apply("div", other)

    def __neg__(self) -> Value:
        return self.apply("neg")

    def __abs__(self) -> Value:
        return self.apply("abs")

    def __and__(self, other: Value | int) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.apply("xor", other)

    def __invert__(self) -> Value:
        return self.apply("not")

    def __lshift__(self, count: Value | int) -> Value:
        return self.apply("shl", count)

    def __rshift__(self, count: Value | int) -> Value:
        return self.apply("shr", count)

    def __lt__(self, other: Real | float) -> Value:
        return self.apply("lt", other)

    def __le__(self, other: Real | float) -> Value:
        return self.apply("le", other)

    def equals(self, other: Real | float) -> Value:
        return self.apply("eq", other)

    def is_nan(self) -> Value:
        return self.apply("is_nan")

    def fma(self, factor: Real | float, addend: Real | float) -> Value:
        return self.apply("fma", factor, addend)

    def maximum(self, other: Real | float) -> Value:
        return self.apply("max", other)

    def minimum(self, other: Real | float) -> Value:
        return self.apply("min", other)

    def where(self, condition: Value, otherwise: Real | float) -> Value:
        args = condition, self, self.lift(otherwise)
        return Value("select", self.type, any(arg.varying for arg in args), args)

    def floor(self) -> Value:
        from spncompile.kernel.elementary import floor

        return floor(self)

    def to(self, type: Type) -> Value:
        """Converts by value. A float must be in the integer type's range, and is truncated."""
        return self if type is self.type else Value("convert", type, self.varying, (self,))

    def bitcast(self, type: Type) -> Value:
        return Value("bitcast", type, self.varying, (self,))

    def any(self) -> Value:
        """Whether the condition holds for some row of the tile."""
        return Value("any", self.type, False, (self,)) if self.varying else self

    def total(self) -> Value:
        """The sum over the rows of the tile."""
        return Value("total", self.type, False, (self,))


def _is(operand: Real | float, number: int) -> bool:
    return not isinstance(operand, Real) and operand == number


def argument(name: str, type: Type, varying: bool = False) -> Value:
    return Value("pinned", type, varying, (), name)


@dataclass(frozen=True, eq=False)
class Routine:
    """A pure function, such as exp. An emitter that has an instruction of that `name` may use it instead."""

    name: str
    parameters: tuple[Value, ...]
    result: Value
    by_halves: Routine | None = None  # the same function, for processors whose products have no more than 32 bits


@dataclass(frozen=True)
class Buffer:
    """An array. Each element of a varying buffer is a whole tile; a varying index into any other is a gather."""

    name: str
    type: Type
    varying: bool = False
    writable: bool = False


@dataclass(frozen=True, eq=False)
class Local:
    """A mutable variable."""

    name: str
    type: Type
    varying: bool


@dataclass(frozen=True, eq=False)
class Element:
    """`buffer[base + index]`, with a uniform base. `span`, if known, bounds a varying index.

    A bounded table is padded to that power of two, so an emitter may read all of it into registers.
    """

    buffer: Buffer
    base: Value
    index: Value | None = None
    span: int | None = None


@dataclass(frozen=True, eq=False)
class Pin:
    """Reads memory or a variable at this point of the program."""

    result: Value
    source: Local | Element


@dataclass(frozen=True, eq=False)
class Let:
    """Computes a value at this point, rather than where it is first needed."""

    value: Value


@dataclass(frozen=True, eq=False)
class Store:
    """A varying value stored in a uniform buffer fills consecutive elements."""

    target: Local | Element
    value: Value
    declares: bool = False


@dataclass(frozen=True, eq=False)
class Accumulate:
    """Adds a uniform value to an element, to which other tiles may be adding at the same time."""

    target: Element
    value: Value


@dataclass(frozen=True, eq=False)
class Transfer:
    """Copies `matrix[base + offsets[row] + j]` to `bank[slots[j]]` for every row, converting; or back.

    `offsets` is a varying element of an int32 bank. This is the one place where rows turn into lanes.
    """

    inward: bool
    matrix: Buffer
    base: Value
    offsets: Element
    bank: Buffer
    slots: tuple[Value, ...]
    adds: bool = False  # on the way out, to what the matrix holds


@dataclass(frozen=True, eq=False)
class Correlate:
    """Adds the total over the tile of each pair's product to consecutive elements. The pairs number a power of two."""

    target: Element
    pairs: tuple[tuple[Element, Element], ...]


@dataclass(frozen=True, eq=False)
class Prefetch:
    """A hint that `buffer[base]`, or `buffer[base + offsets[row]]` for every row, will be read. It may lie outside."""

    buffer: Buffer
    base: Value
    offsets: Element | None
    is_soon: bool  # or only by the next tile


@dataclass(frozen=True, eq=False)
class For:
    counter: Value
    start: Value
    stop: Value
    step: Value
    body: list[Statement] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class While:
    """Repeats while the variable is true."""

    condition: Local
    body: list[Statement] = field(default_factory=list)
    most: int | None = None  # turns, if there is a known limit


@dataclass(frozen=True, eq=False)
class If:
    condition: Value
    body: list[Statement] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Switch:
    """Runs `cases[selector]`."""

    selector: Value
    cases: list[list[Statement]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Call:
    """Runs a function, whose parameters are buffers and values that are in scope here."""

    function: Function
    result: Value  # unused if the function has none


Statement = Pin | Let | Store | Accumulate | Correlate | Transfer | Prefetch | For | While | If | Switch | Call


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    summary: str
    parameters: list[Buffer | Value]
    body: list[Statement]
    result: Value | None = None


def blocks_of(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, Switch):
        return statement.cases
    return [statement.body] if isinstance(statement, For | While | If) else []


def operands_of(statement: Statement) -> list[Buffer | Value]:
    """What a statement itself uses, apart from its blocks."""

    def place(place: Local | Element) -> list[Buffer | Value]:
        if isinstance(place, Local):
            return []
        return [place.buffer, place.base, *([] if place.index is None else [place.index])]

    match statement:
        case Pin(source=source):
            return place(source)
        case Store(target, value) | Accumulate(target, value):
            return [*place(target), value]
        case Correlate(target, pairs):
            return [*place(target), *(operand for pair in pairs for factor in pair for operand in place(factor))]
        case Transfer():
            return [statement.matrix, statement.base, *place(statement.offsets), statement.bank, *statement.slots]
        case Prefetch(buffer, base, offsets):
            return [buffer, base, *(place(offsets) if offsets else [])]
        case For(start=start, stop=stop, step=step):
            return [start, stop, step]
        case Let(value) | If(condition=value) | Switch(selector=value):
            return [value]
        case Call(function=function):
            return list(function.parameters)
    return []


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for block in blocks_of(statement):
            yield from walk(block)


def uses(body: list[Statement], result: Value | None = None) -> dict[Buffer | Value, int]:
    """How often each buffer and value is used, in order of first use."""
    counts: dict[Buffer | Value, int] = {}

    def use(operand: Buffer | Value) -> None:
        counts[operand] = counts.get(operand, 0) + 1
        if counts[operand] == 1 and isinstance(operand, Value):
            for arg in operand.args:
                use(arg)

    for statement in walk(body):
        for operand in operands_of(statement):
            use(operand)
    if result is not None:
        use(result)
    return counts
