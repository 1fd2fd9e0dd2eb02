"""Kernel IR to C. A `Dialect` spells the varying values: as plain scalars for a tile of one row, or as vectors."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from spncompile.kernel import Buffer, Function, Type, Value, ir

SHORT = {
    Type.BOOL: "mask",
    Type.I8: "i8",
    Type.U8: "u8",
    Type.I16: "i16",
    Type.U16: "u16",
    Type.I32: "i32",
    Type.U32: "u32",
    Type.I64: "i64",
    Type.U64: "u64",
    Type.F32: "f32",
    Type.F64: "f64",
}
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "shl": "<<", "shr": ">>"}
INFIX |= {"and": "&", "or": "|", "xor": "^"}
SCALAR_HELPERS = {  # as functions, so that an operand is evaluated once
    "min": "a < b ? a : b",
    "max": "b < a ? a : b",
    "abs": "a < 0 ? -a : a",
    "is_nan": "a != a",
}
BUILT_INS = {  # a condition, gcc's function, and plain C for a compiler that would otherwise miss the one instruction
    "fma": ("defined(__GNUC__) && defined(__FP_FAST_FMAF)", "__builtin_fmaf(a, b, c)", "a * b + c"),
    "abs": ("defined(__GNUC__)", "__builtin_fabsf(a)", SCALAR_HELPERS["abs"]),
}
LITERALS = "constant", "lane", "tile"
NARROW_MULTIPLIER = "defined(__ARM_ARCH_6M__) || defined(__ARM_ARCH_8M_BASE__) || defined(__AVR__)"


def scalar_type(type: Type) -> str:
    return {Type.BOOL: "int", Type.F32: "float", Type.F64: "double"}.get(type) or f"{type.value}_t"


def literal(number: Any, type: Type, name: str) -> str:
    """The shortest text that reads back as the same number. `name` is the prefix of the file's macros."""
    if not type.is_float:
        if type is Type.I32 and number == type.limits[0]:
            return "INT32_MIN"
        return str(int(number)) + {Type.U32: "u", Type.I64: "LL", Type.U64: "ULL"}.get(type, "")
    if math.isfinite(number):
        return str(np.float32(number)) + "f" if type is Type.F32 else repr(float(number))
    special = f"{name}_NAN" if math.isnan(number) else "-" * (number < 0) + f"{name}_INFINITY"
    return special if type is Type.F32 else f"(double){special}"


class Dialect:
    """One row at a time, in plain C99. Collects the definitions of one section of a file."""

    static = "static"  # the qualifiers of a function, of a routine, and of a one-line helper
    inline = helper = "static inline"
    tile = "1"
    has_built_ins = False
    may_lack_wide_products = True  # as some processors do

    def __init__(self, name: str, section: str = "") -> None:
        self.name, self.prefix = name, f"{name}_{section}"
        self.definitions: dict[str, str] = {}
        self.in_rom: set[Buffer] = set()  # tables, which some processors address apart from other memory

    def pointer(self, buffer: Buffer) -> str:
        """The declaration of a parameter."""
        space = f"{self.name}_ROM " * (buffer in self.in_rom)
        return f"{'const ' * (not buffer.writable)}{space}{scalar_type(buffer.type)} *{buffer.name}"

    def define(self, name: str, text: str) -> str:
        """Adds a definition, in which @ stands for its name, unless it is there. Gives the name that it got."""
        candidates = (
            self.prefix + name + f"_{number}" * (number > 1) for number in range(1, len(self.definitions) + 2)
        )
        return next(
            c for c in candidates if self.definitions.setdefault(c, text.replace("@", c)) == text.replace("@", c)
        )

    def type(self, type: Type, varying: bool) -> str:
        return scalar_type(type)

    def broadcast(self, text: str, type: Type) -> str:
        return text

    def operation(self, value: Value, args: list[str]) -> str:
        op, source = value.op, value.args[0].type if value.args else value.type
        if op in BUILT_INS and source is Type.F32 and self.has_built_ins:
            return f"{self._built_in(op, len(args))}({', '.join(map(bare, args))})"
        if op in SCALAR_HELPERS or op == "bitcast":
            return f"{self._helper(op, source, value.type, len(args))}({', '.join(map(bare, args))})"
        if value.type in (Type.I32, Type.U32) and op in ("select", "shl", "shr", "add", "sub", "mul"):
            at = int(op == "select")  # a small literal is an int, which may have only 16 bits
            deciding = value.args[at : 1 if op in ("shl", "shr") else None]
            args[at] = f"({scalar_type(value.type)})" * all(arg.op in LITERALS for arg in deciding) + args[at]
        if source is Type.BOOL and op in ("and", "or"):
            return f"({args[0]} {INFIX[op] * 2} {args[1]})"
        forms = {
            "lane": "0",
            "any": "{0}",
            "total": "{0}",
            "neg": "(-{0})",
            "not": "(!{0})",
            "fma": "({0} * {1} + {2})",
        }
        forms |= {"select": "({0} ? {1} : {2})", "convert": f"({scalar_type(value.type)}){{0}}"}
        return forms[op].format(*args) if op in forms else f"({args[0]} {INFIX[op]} {args[1]})"

    def read(self, buffer: Buffer, base: str, index: str | None, span: int | None) -> str:
        return f"{buffer.name}[{bare(base) if index is None else f'{base} + {index}'}]"

    def write(self, buffer: Buffer, base: str, value: str, varying: bool) -> str:
        return f"{buffer.name}[{bare(base)}] = {bare(value)};"

    def accumulate(self, buffer: Buffer, base: str, value: str) -> str:
        return f"{buffer.name}[{bare(base)}] += {bare(value)};"

    def transfer(self, t: ir.Transfer, base: str, offsets: str, slots: list[str]) -> list[str]:
        cells = [f"{t.matrix.name}[{base} + {t.offsets.buffer.name}[{offsets}] + {at}]" for at in range(len(slots))]
        places = [f"{t.bank.name}[{slot}]" for slot in slots]
        targets, sources, type = (places, cells, t.bank.type) if t.inward else (cells, places, t.matrix.type)
        cast = f"({scalar_type(type)})" * (t.bank.type is not t.matrix.type)
        return [f"{target} = {cast}{source};" for target, source in zip(targets, sources, strict=True)]

    def prefetch(self, p: ir.Prefetch, base: str, offsets: str | None) -> str:
        raise NotImplementedError

    def pragma(self, loop: ir.For) -> str | None:
        return None

    def loop(self, loop: ir.For | ir.While, test: str, start: str = "", advance: str = "") -> list[str]:
        """Its head, and any lines that open its body."""
        return [f"for ({start}; {test}; {advance})" if start else f"while ({test})"]

    def qualifier(self, routine: ir.Routine) -> str:
        return self.inline

    def routine(self, routine: ir.Routine, text: str) -> str:
        return self.define(f"{routine.name}_{SHORT[routine.result.type]}", text)

    def _built_in(self, op: str, arity: int) -> str:
        condition, built_in, plain = BUILT_INS[op]
        parameters = ", ".join(f"float {name}" for name in "abc"[:arity])
        body = f"#if {condition}\n    return {built_in};\n#else\n    return {plain};\n#endif"
        return self.define(f"{op}_f32", f"{self.helper} float @({parameters})\n{{\n{body}\n}}")

    def _helper(self, op: str, source: Type, result: Type, arity: int) -> str:
        takes, gives = scalar_type(source), scalar_type(result)
        body = f"union {{ {takes} from; {gives} to; }} bits; bits.from = a; return bits.to;"
        body = body if op == "bitcast" else f"return {SCALAR_HELPERS[op]};"
        parameters = ", ".join(f"{takes} {name}" for name in "ab"[:arity])
        name = f"{SHORT[source]}_as_{SHORT[result]}" if op == "bitcast" else f"{op}_{SHORT[source]}"
        return self.define(name, f"{self.helper} {gives} @({parameters}) {{ {body} }}")


class VectorDialect(Dialect):
    """A tile of rows, through the operations of templates/simd.c.j2."""

    LARGEST_INLINED = 40  # values
    NATIVE = "exponent", "mantissa", "scale", "floor"  # routines that AVX-512 has as instructions

    def __init__(self, name: str, section: str) -> None:
        super().__init__(name, section)
        self._primitive = f"{name}_v_"
        self.inline, self.tile = self._primitive + "INLINE", self._primitive + "TILE"

    def type(self, type: Type, varying: bool) -> str:
        return self._primitive + SHORT[type] if varying else scalar_type(type)

    def broadcast(self, text: str, type: Type) -> str:
        return self._call("all", type, text)

    def operation(self, value: Value, args: list[str]) -> str:
        if not any(part.varying for part in (value, *value.args)):
            return super().operation(value, args)
        if value.op in ("convert", "bitcast"):
            return self._call(
                f"{SHORT[value.args[0].type]}_{'to' if value.op == 'convert' else 'as'}", value.type, *args
            )
        return self._call(value.op, value.args[-1].type if value.args else value.type, *args)

    def read(self, buffer: Buffer, base: str, index: str | None, span: int | None) -> str:
        if buffer.varying:
            return self._call("load", buffer.type, buffer.name, base)
        if index is None:
            return super().read(buffer, base, index, span)
        return self._call("look_up", buffer.type, f"{buffer.name} + {base}", str(span or 0), index)

    def write(self, buffer: Buffer, base: str, value: str, varying: bool) -> str:
        if not varying:
            return super().write(buffer, base, value, varying)
        place = (buffer.name, base) if buffer.varying else (f"{buffer.name} + {base}", "0")
        return self._call("store", buffer.type, *place, value) + ";"

    def transfer(self, t: ir.Transfer, base: str, offsets: str, slots: list[str]) -> list[str]:
        op = f"{'read' if t.inward else 'write'}_{SHORT[t.matrix.type]}_rows"
        starts = f"{t.offsets.buffer.name} + {offsets} * {self.tile}"
        call = self._call(op, t.bank.type, f"{t.matrix.name} + {base}", starts, t.bank.name, "slots", str(len(slots)))
        return [f"{{ const int32_t slots[] = {{{', '.join(slots)}}};", f"  {call}; }}"]

    def prefetch(self, p: ir.Prefetch, base: str, offsets: str | None) -> str:
        place = f"{p.buffer.name}, {base}, {2 + p.is_soon}"
        if p.offsets is None:
            return f"{self._primitive}PREFETCH({place});"
        return f"{self._primitive}PREFETCH_ROWS({place}, {p.offsets.buffer.name} + {offsets} * {self.tile});"

    def qualifier(self, routine: ir.Routine) -> str:
        """Inlining every logarithm, for eight vectors each time, would take gcc half a minute."""
        return (
            "static __attribute__((noinline))"
            if len(ir.uses([], routine.result)) > self.LARGEST_INLINED
            else self.inline
        )

    def routine(self, routine: ir.Routine, text: str) -> str:
        if routine.name in self.NATIVE and routine.result.varying:
            native = f"{self._primitive}native_{routine.name}_{SHORT[routine.result.type]}"
            text = f"#ifdef __AVX512F__\n#define @ {native}\n#else\n{text}\n#endif"
        return super().routine(routine, text)

    def _call(self, op: str, type: Type, *args: str) -> str:
        return f"{self._primitive}{op}_{SHORT[type]}({', '.join(map(bare, args))})"


def bare(text: str) -> str:
    """Without the parentheses that enclose all of it."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if at == len(text) - 1 and at > 0 and text[0] == "(" else text
    return text


def define(dialect: Dialect, function: Function, name: str | None = None) -> str:
    """Adds a function, and whatever it calls, to the dialect's definitions. Gives its name."""
    return dialect.define(name or function.name, _Printer(dialect, function).text(dialect.static))


class _Printer:
    """Prints one function. A value that is used once is written where it is used; any other gets a name."""

    LONGEST_EXPRESSION = 90

    def __init__(self, dialect: Dialect, function: Function) -> None:
        self.dialect, self.function = dialect, function
        self._uses = ir.uses(function.body, function.result)
        self._lines: list[str] = []
        self._depth = 1
        self._taken = Counter(parameter.name for parameter in function.parameters if isinstance(parameter, Buffer))
        self._names: ChainMap[Value | ir.Local, str] = ChainMap()
        self._unread: dict[Value, str] = {}  # pins that can wait for their use, as no store has come since

    def text(self, qualifier: str) -> str:
        function, result = self.function, self.function.result
        parameters = ", ".join(map(self._parameter, function.parameters)) or "void"
        self._statements(function.body)
        if result is not None:
            self._line(f"return {bare(self._value(result))};")
        returns = "void" if result is None else self.dialect.type(result.type, result.varying)
        comment = [f"/* {function.summary} */"] if function.summary else []
        return "\n".join([*comment, f"{qualifier} {returns} @({parameters})", "{", *self._lines, "}"])

    def _parameter(self, parameter: Buffer | Value) -> str:
        if isinstance(parameter, Buffer):
            return self.dialect.pointer(parameter)
        self._names[parameter] = self._fresh(parameter.detail)
        return f"{self.dialect.type(parameter.type, parameter.varying)} {self._names[parameter]}"

    def _statements(self, body: list[ir.Statement]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Pin(result, source):
                self._unread[result] = self._read(source)
                if self._uses.get(result) != 1:
                    self._name(result, self._unread.pop(result))
            case ir.Let(value):
                self._value(value)
            case ir.Store(ir.Local() as local, value, declares):
                text = bare(self._value(value, local.varying))
                if declares:
                    self._names[local] = self._fresh(local.name)
                self._effect(
                    f"{self.dialect.type(local.type, local.varying)} " * declares + f"{self._names[local]} = {text};"
                )
            case ir.Store(ir.Element(buffer, base), value):
                varying = buffer.varying or value.varying
                self._effect(self.dialect.write(buffer, self._value(base), self._value(value, varying), varying))
            case ir.Accumulate(ir.Element(buffer, base), value):
                self._effect(self.dialect.accumulate(buffer, self._value(base), self._value(value)))
            case ir.Transfer():
                column, offsets = self._named(statement.base), self._named(statement.offsets.base)
                slots = [self._value(slot) for slot in statement.slots]
                for line in self.dialect.transfer(statement, column, offsets, slots):
                    self._effect(line)
            case ir.Prefetch(_, base, rows):
                self._effect(
                    self.dialect.prefetch(statement, self._value(base), self._named(rows.base) if rows else None)
                )
            case ir.For(counter, start, stop, step, body):
                first, end, stride = (self._named(bound) for bound in (start, stop, step))
                i = self._names[counter] = self._fresh(counter.detail)
                advance = f"{i}++" if stride == "1" else f"{i} += {stride}"
                if pragma := self.dialect.pragma(statement):
                    self._effect(pragma)
                declaration = f"{scalar_type(counter.type)} {i} = {first}"
                with self._braces(*self.dialect.loop(statement, f"{i} < {end}", declaration, advance)):
                    self._statements(body)
            case ir.While(condition, body):
                with self._braces(*self.dialect.loop(statement, self._names[condition])):
                    self._statements(body)
            case ir.If(condition, body):
                with self._braces(f"if ({bare(self._value(condition))})"):
                    self._statements(body)
            case ir.Switch(selector, cases):
                with self._braces(f"switch ({bare(self._value(selector))})"):
                    for number, body in enumerate(cases):
                        with self._braces(f"case {number}:"):
                            self._statements(body)
                            self._effect("break;")
            case ir.Call(function, result):
                arguments = [p.name if isinstance(p, Buffer) else bare(self._value(p)) for p in function.parameters]
                call = f"{define(self.dialect, function)}({', '.join(arguments)})"
                if function.result is None:
                    self._effect(call + ";")
                else:
                    self._unread[result] = call

    def _read(self, source: ir.Local | ir.Element) -> str:
        if isinstance(source, ir.Local):
            return self._names[source]
        index = None if source.index is None else self._value(source.index)
        return self.dialect.read(source.buffer, self._value(source.base), index, source.span)

    def _value(self, value: Value, varying: bool = False) -> str:
        if value.op == "constant":
            text = literal(value.detail, value.type, self.dialect.name)
            text = f"({text})" if text[0] == "-" else text
            return self.dialect.broadcast(text, value.type) if varying or value.varying else text
        if varying and not value.varying:
            return self.dialect.broadcast(self._value(value), value.type)
        if value.op == "tile":
            return self.dialect.tile
        if value in self._unread:
            return self._unread.pop(value)
        if value in self._names:
            return self._names[value]
        args = [self._value(arg, value.varying) for arg in value.args]
        if value.op == "call":
            text = f"{self._routine(value.detail)}({', '.join(map(bare, args))})"
        else:
            text = self.dialect.operation(value, args)
        return self._name(value, text) if self._uses[value] > 1 or len(text) > self.LONGEST_EXPRESSION else text

    def _routine(self, routine: ir.Routine) -> str:
        def text(form: ir.Routine) -> str:
            function = Function(routine.name, "", list(form.parameters), [], form.result)
            return _Printer(self.dialect, function).text(self.dialect.qualifier(form))

        if routine.by_halves is None or not self.dialect.may_lack_wide_products:
            return self.dialect.routine(routine, text(routine))
        both = f"#if {NARROW_MULTIPLIER}\n{text(routine.by_halves)}\n#else\n{text(routine)}\n#endif"
        return self.dialect.routine(routine, both)

    def _named(self, value: Value) -> str:
        text = self._value(value)
        return text if text.isalnum() or value in self._names else self._name(value, text)

    def _name(self, value: Value, text: str) -> str:
        name = self._names[value] = self._fresh("t")
        self._line(f"const {self.dialect.type(value.type, value.varying)} {name} = {bare(text)};")
        return name

    def _fresh(self, hint: str) -> str:
        self._taken[hint] += 1
        return hint if self._taken[hint] == 1 and hint != "t" else f"{hint}{self._taken[hint]}"

    def _effect(self, line: str) -> None:
        while self._unread:
            pin = next(iter(self._unread))
            self._name(pin, self._unread.pop(pin))
        self._line(line)

    def _line(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def _braces(self, head: str, *opening: str) -> Iterator[None]:
        self._effect(head + " {")
        self._depth, self._names = self._depth + 1, self._names.new_child()
        for line in opening:
            self._line(line)
        yield
        self._depth, self._names = self._depth - 1, self._names.parents
        self._line("}")
