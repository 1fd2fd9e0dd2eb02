"""Kernel IR to LLVM assembly. A varying value is a few vectors, its *parts*, which hide each other's latency."""

from __future__ import annotations

from collections import ChainMap

from spncompile.emit.assembly import Assembly, Operand, literal, type_text
from spncompile.emit.instructions import Instructions
from spncompile.kernel import Buffer, Function, Type, Value, ir

FLOAT_OPS = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
}
UNSIGNED_OPS = {"div": "udiv", "shr": "lshr", "lt": "icmp ult", "le": "icmp ule", "eq": "icmp eq"}
SIGNED_OPS = UNSIGNED_OPS | {"add": "add nsw", "mul": "mul nsw", "shr": "ashr", "lt": "icmp slt", "le": "icmp sle"}


class Emitter:
    def __init__(self, asm: Assembly, instructions: Instructions, parts: int) -> None:
        self.asm, self.instructions, self.parts = asm, instructions, parts
        self.lanes, self.tile = instructions.lanes, instructions.lanes * parts
        self._pointers: dict[Buffer, str] = {}
        self._locals: dict[ir.Local, list[str]] = {}
        self._known: ChainMap[tuple[Value, int | str], Operand] = ChainMap()  # what dominates the current block

    def inline(self, function: Function, arguments: dict[str, Operand]) -> None:
        """Emits the function's body here. Buffers are given as operands whose text is a pointer."""
        for parameter in function.parameters:
            if isinstance(parameter, Buffer):
                self._pointers[parameter] = arguments[parameter.name].text
            else:
                self._known[parameter, 0] = self.asm.convert(arguments[parameter.detail], parameter.type)
        self._block(function.body)

    def _block(self, body: list[ir.Statement]) -> None:
        self._known = self._known.new_child()
        for statement in body:
            self._statement(statement)
        self._known = self._known.parents

    def _statement(self, statement: ir.Statement) -> None:
        asm = self.asm
        match statement:
            case ir.Pin(result, source):
                for part, operand in enumerate(self._read(source)):
                    self._known[result, part] = operand
            case ir.Store(target, value):
                is_varying = target.varying if isinstance(target, ir.Local) else target.buffer.varying or value.varying
                for part, pointer in enumerate(self._addresses(target, is_varying)):
                    asm.store(pointer, self._vector(value, part) if is_varying else self._value(value))
            case ir.Accumulate(element, value):
                (pointer,) = self._addresses(element, False)
                asm.store(pointer, asm.binary("fadd", asm.load(pointer, value.type), self._value(value)))
            case ir.Correlate():
                self._correlate(statement)
            case ir.Transfer():
                self._transfer(statement)
            case ir.Prefetch():
                self._prefetch(statement)
            case ir.For(counter, start, stop, step, body):
                with asm.counting(*map(self._index, (start, stop, step))) as wide:
                    self._known[counter, 0], self._known[counter, "index"] = asm.convert(wide, counter.type), wide
                    self._block(body)
            case ir.While(condition, body):
                loop, end = asm.name("while"), asm.name("done")
                asm.branch(self._read(condition)[0], loop, end)
                asm.start(loop)
                self._block(body)
                asm.branch(self._read(condition)[0], loop, end)
                asm.start(end)
            case ir.If(condition, body):
                then, end = asm.name("then"), asm.name("done")
                asm.branch(self._value(condition), then, end)
                self._arm(then, body, end)
                asm.start(end)
            case ir.Switch(selector, cases):
                labels, end = [asm.name("case") for _ in cases], asm.name("done")
                arms = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels))
                asm.lines.append(f"  switch {self._value(selector)}, label %{end} [{arms}]")
                for label, body in zip(labels, cases, strict=True):
                    self._arm(label, body, end)
                asm.start(end)
            case ir.Call(function, result):
                asm.lines.append(f"  ; {function.name}")
                for inner in function.body:
                    self._statement(inner)
                self._known[result, 0] = self._value(result if function.result is None else function.result)

    def _arm(self, label: str, body: list[ir.Statement], end: str) -> None:
        self.asm.start(label)
        self._block(body)
        self.asm.jump(end)

    def _addresses(self, place: ir.Local | ir.Element, is_varying: bool) -> list[str]:
        """One for each part."""
        parts, lanes = (self.parts, self.lanes) if is_varying else (1, 0)
        if isinstance(place, ir.Local):
            if place not in self._locals:
                self._locals[place] = [self.asm.allocate(place.type, lanes) for _ in range(parts)]
            return self._locals[place]
        buffer = place.buffer
        first = self.asm.advance(
            self._pointers[buffer], buffer.type, self._index(place.base), buffer.varying * self.tile
        )
        return [self.asm.advance(first, buffer.type, part * lanes) for part in range(parts)]

    def _read(self, place: ir.Local | ir.Element) -> list[Operand]:
        asm, holder = self.asm, place if isinstance(place, ir.Local) else place.buffer
        pointers = self._addresses(place, holder.varying)
        if isinstance(place, ir.Local) or place.index is None:
            return [asm.load(pointer, holder.type, holder.varying * self.lanes) for pointer in pointers]
        if place.index.op == "lane":
            return [asm.load(pointer, holder.type, self.lanes) for pointer in self._addresses(place, True)]
        indices = [self._vector(place.index, part) for part in range(self.parts)]
        permuted = self.instructions.permute(asm, pointers[0], holder.type, place.span, indices) if place.span else None
        return permuted or [self._gather(pointers[0], holder.type, index) for index in indices]

    def _gather(self, table: str, element: Type, index: Operand) -> Operand:
        """Lane by lane: gather instructions are slower than this on many processors, and absent on others."""
        result = Operand("poison", element, self.lanes)
        for lane in range(self.lanes):
            position = self.asm.emit(f"extractelement {index}, i32 {lane}", Type.I32)
            entry = self.asm.load(self.asm.advance(table, element, self.asm.convert(position, Type.I64)), element)
            result = self.asm.emit(f"insertelement {result}, {entry}, i32 {lane}", element, self.lanes)
        return result

    def _transfer(self, t: ir.Transfer) -> None:
        asm, lanes, matrix, bank = self.asm, self.lanes, t.matrix.type, t.bank.type
        width = min(len(t.slots), lanes * 32 // max(bank.bits, 32))  # so that the block fits in registers
        origin = asm.advance(self._pointers[t.matrix], matrix, self._index(t.base))
        offsets = self._addresses(t.offsets, True)[0]
        slots = [self._addresses(ir.Element(t.bank, slot), True)[0] for slot in t.slots]
        with asm.counting(*(literal(bound, Type.I64) for bound in (0, self.tile, lanes))) as first:
            starts = asm.advance(offsets, Type.I32, first)
            rows = [asm.load(asm.advance(starts, Type.I32, lane), Type.I32) for lane in range(lanes)]
            pointers = [asm.advance(origin, matrix, asm.convert(row, Type.I64)) for row in rows]
            for column in range(0, len(slots), width):
                cells = [asm.advance(pointer, matrix, column) for pointer in pointers]
                columns = [asm.advance(slot, bank, first) for slot in slots[column : column + width]]
                if t.inward:
                    stacked = [
                        asm.join([asm.load(cell, matrix, width) for cell in cells[at::width]]) for at in range(width)
                    ]
                    for pointer, vector in zip(
                        columns, self._transposed([asm.convert(v, bank) for v in stacked]), strict=True
                    ):
                        asm.store(pointer, vector)
                    continue
                stacked = self._transposed([asm.convert(asm.load(pointer, bank, lanes), matrix) for pointer in columns])
                for at, vector in enumerate(stacked):
                    for cell, piece in zip(cells[at::width], asm.split(vector, width), strict=True):
                        asm.store(cell, asm.binary("fadd", asm.load(cell, matrix, width), piece) if t.adds else piece)

    def _correlate(self, c: ir.Correlate) -> None:
        """Many totals share their shuffles, so that each costs about two, and they end up side by side."""
        asm, type, lanes = self.asm, c.target.buffer.type, self.lanes
        addresses = {factor: self._addresses(factor, True) for pair in c.pairs for factor in pair}
        sums = [literal(-0.0, type, lanes)] * len(c.pairs)
        for part in range(self.parts):
            loaded = {factor: asm.load(pointers[part], type, lanes) for factor, pointers in addresses.items()}
            sums = [
                asm.intrinsic(f"fmuladd.{so_far.suffix}", [loaded[a], loaded[b], so_far], type, lanes)
                for (a, b), so_far in zip(c.pairs, sums, strict=True)
            ]
        width, (origin,) = min(len(sums), lanes), self._addresses(c.target, False)
        for first in range(0, len(sums), width):
            vectors = sums[first : first + width]
            while size := len(vectors) // 2:
                halves = zip(vectors[:size], vectors[size:], strict=True)
                vectors = [asm.binary("fadd", *self._quadrants_swapped(a, b, size)) for a, b in halves]
            (totals,), pointer = vectors, asm.advance(origin, type, first)
            while totals.lanes > width:
                totals = asm.binary("fadd", *asm.split(totals, totals.lanes // 2))
            asm.store(pointer, asm.binary("fadd", asm.load(pointer, type, width), totals))

    def _prefetch(self, p: ir.Prefetch) -> None:
        asm, base = self.asm, self._index(p.base)
        if p.offsets is None:
            asm.prefetch(self._pointers[p.buffer], p.buffer.type, base, p.is_soon)
            return
        offsets = self._addresses(p.offsets, True)[0]
        with asm.counting(*(literal(bound, Type.I64) for bound in (0, self.tile, 4))) as first:
            for row in range(4):
                offset = asm.load(asm.advance(asm.advance(offsets, Type.I32, first), Type.I32, row), Type.I32)
                position = asm.binary("add", base, asm.convert(offset, Type.I64))
                asm.prefetch(self._pointers[p.buffer], p.buffer.type, position, p.is_soon)

    def _transposed(self, vectors: list[Operand]) -> list[Operand]:
        """Transposes each square block of n vectors by n lanes, by swapping ever smaller quadrants."""
        vectors, size = list(vectors), len(vectors) // 2
        while size:
            for at in range(len(vectors)):
                if not at & size:
                    vectors[at], vectors[at | size] = self._quadrants_swapped(vectors[at], vectors[at | size], size)
            size //= 2
        return vectors

    def _quadrants_swapped(self, a: Operand, b: Operand, size: int) -> tuple[Operand, Operand]:
        """In runs of `size` lanes: the even runs of both vectors, and their odd runs."""
        low = [self.lanes + lane - size if lane & size else lane for lane in range(self.lanes)]
        high = [self.lanes + lane if lane & size else lane + size for lane in range(self.lanes)]
        return self.asm.shuffle(a, b, low), self.asm.shuffle(a, b, high)

    def _index(self, value: Value) -> Operand:
        """A uniform integer, computed in 64 bits so that its constant parts fold into addresses."""
        if value.op in ("constant", "tile"):
            return literal(self._value(value).text, Type.I64)
        if (value, "index") not in self._known:
            if value.op in ("add", "mul"):
                result = self.asm.binary(SIGNED_OPS[value.op], *map(self._index, value.args))
            else:
                result = self.asm.convert(self._value(value), Type.I64)
            self._known[value, "index"] = result
        return self._known[value, "index"]

    def _operand(self, value: Value, part: int, lanes: int) -> Operand:
        return self._vector(value, part) if lanes else self._value(value)

    def _vector(self, value: Value, part: int) -> Operand:
        if value.op == "constant":
            return literal(value.detail, value.type, self.lanes)
        if value.varying:
            return self._value(value, part)
        if (value, "broadcast") not in self._known:
            self._known[value, "broadcast"] = self.asm.broadcast(self._value(value), self.lanes)
        return self._known[value, "broadcast"]

    def _value(self, value: Value, part: int = 0) -> Operand:
        known = self._known.get((value, part))
        if known is None:
            known = self._known[value, part] = self._compute(value, part)
        return known

    def _compute(self, value: Value, part: int) -> Operand:
        asm, op, type, lanes = self.asm, value.op, value.type, value.varying * self.lanes
        if op in ("constant", "tile"):
            return literal(self.tile if op == "tile" else value.detail, type, lanes)
        if op == "lane":
            return Operand(f"<{', '.join(f'i32 {part * lanes + lane}' for lane in range(lanes))}>", type, lanes)
        if op in ("any", "total"):
            return self._reduce(op, [self._vector(value.args[0], at) for at in range(self.parts)])
        if op == "select" and value.args[0].op == "is_nan":  # a masked instruction computes where its mask is set
            x, if_nan, otherwise = (self._operand(arg, part, lanes) for arg in (*value.args[0].args, *value.args[1:]))
            return asm.select(asm.binary("fcmp ord", x, x), otherwise, if_nan)
        args = [self._operand(arg, part, lanes) for arg in value.args]
        a = args[0]
        opcodes = FLOAT_OPS if a.element.is_float else SIGNED_OPS if a.element.is_signed else UNSIGNED_OPS
        match op:
            case "call":
                return self.instructions.routine(asm, value.detail.name, args) or self._expand(value.detail, args)
            case "convert":
                return asm.convert(a, type)
            case "bitcast":
                return asm.emit(f"bitcast {a} to {type_text(type, lanes)}", type, lanes)
            case "select":
                return asm.select(*args)
            case "min" | "max":
                return asm.select(asm.binary(opcodes["lt"], *(args if op == "min" else args[::-1])), *args)
            case "fma" | "abs":
                return asm.intrinsic(f"{'fabs' if op == 'abs' else 'fmuladd'}.{a.suffix}", args, type, lanes)
            case "neg":
                return asm.emit(f"fneg {a}", type, lanes)
            case "not":
                return asm.binary("xor", a, literal(True, type, lanes))
            case "is_nan":
                return asm.binary("fcmp uno", a, a)
        return asm.binary(opcodes.get(op, op), *args)

    def _expand(self, routine: ir.Routine, args: list[Operand]) -> Operand:
        bound: dict[tuple[Value, int | str], Operand] = {
            (p, 0): arg for p, arg in zip(routine.parameters, args, strict=True)
        }
        outer, self._known = self._known, ChainMap(bound)
        result = self._value(routine.result)
        self._known = outer
        return result

    def _reduce(self, op: str, parts: list[Operand]) -> Operand:
        opcode, vector = "or" if op == "any" else "fadd", parts[0]
        for part in parts[1:]:
            vector = self.asm.binary(opcode, vector, part)
        if op == "any":
            return self.asm.intrinsic(f"vector.reduce.or.{vector.suffix}", [vector], Type.BOOL)
        while vector.lanes > 1:
            vector = self.asm.binary(opcode, *self.asm.split(vector, vector.lanes // 2))
        return self.asm.emit(f"extractelement {vector}, i32 0", vector.element)
