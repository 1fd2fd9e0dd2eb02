"""The instructions of each processor family that LLVM would not find by itself."""

from collections.abc import Callable

from spncompile.emit.assembly import Assembly, Operand, literal
from spncompile.kernel import Type

MOST_TABLE_REGISTERS = 8


class Instructions:
    """Vectors of 128 bits, and nothing special."""

    lanes = 4  # of float32
    named: tuple[str, ...] = ("sqrt",)  # routines that LLVM knows by the same name, and has an instruction for

    def routine(self, asm: Assembly, name: str, args: list[Operand]) -> Operand | None:
        """An instruction that does the work of a `Routine`, if there is one."""
        x = args[0]
        return asm.intrinsic(f"{name}.{x.suffix}", args, x.element, x.lanes) if name in self.named else None

    def permute(
        self, asm: Assembly, table: str, element: Type, span: int, indices: list[Operand]
    ) -> list[Operand] | None:
        """Looks indices up in a table that is read into registers, if it fits."""
        return None


class Neon(Instructions):
    named = "sqrt", "floor"


class Avx2(Instructions):
    lanes = 8
    named = "sqrt", "floor"
    sources = 1  # the registers that one permutation can read

    def permute(
        self, asm: Assembly, table: str, element: Type, span: int, indices: list[Operand]
    ) -> list[Operand] | None:
        width = self.lanes * 32 // element.bits
        if span > MOST_TABLE_REGISTERS * width or not self._permutes(element):
            return None
        loaded = [asm.load(asm.advance(table, element, at), element, min(span, width)) for at in range(0, span, width)]
        if span < width:
            loaded = [asm.shuffle(loaded[0], loaded[0], [lane % span for lane in range(width)])]

        def choose(registers: list[Operand], index: Operand) -> Operand:
            if len(registers) <= self.sources:
                return self._permutation(asm, registers, index)
            half = len(registers) // 2
            bit = asm.binary("and", index, literal(half * width, index.element, width))
            in_first = asm.binary("icmp eq", bit, literal(0, index.element, width))
            return asm.select(in_first, choose(registers[:half], index), choose(registers[half:], index))

        return [
            _by_register(asm, width, lambda i: choose(loaded, asm.convert(i, element.integer)), index)
            for index in indices
        ]

    def _permutes(self, element: Type) -> bool:
        return element is Type.F32

    def _permutation(self, asm: Assembly, registers: list[Operand], index: Operand) -> Operand:
        return asm.intrinsic("x86.avx2.permps", [registers[0], index], Type.F32, 8)


class Avx512(Avx2):
    lanes = 16
    sources = 2

    def routine(self, asm: Assembly, name: str, args: list[Operand]) -> Operand | None:
        instruction = {"exponent": "getexp", "mantissa": "getmant", "scale": "scalef"}.get(name)
        if instruction is None or not args[0].lanes:
            return super().routine(asm, name, args)
        element, width = args[0].element, 512 // args[0].element.bits
        intrinsic = f"x86.avx512.mask.{instruction}.{'ps' if element is Type.F32 else 'pd'}.512"
        interval = ["i32 4"] * (name == "mantissa")  # [1, 2), without the sign
        unmasked: list[Operand | str] = [literal(0.0, element, width), f"i{width} -1", "i32 4"]
        return _by_register(
            asm, width, lambda *x: asm.intrinsic(intrinsic, [*x, *interval, *unmasked], element, width), *args
        )

    def _permutes(self, element: Type) -> bool:
        return element.is_float

    def _permutation(self, asm: Assembly, registers: list[Operand], index: Operand) -> Operand:
        first, is_single = registers[0], registers[0].element is Type.F32
        name = (
            ("permvar.sf" if is_single else "permvar.df") if len(registers) == 1 else f"vpermi2var.p{'ds'[is_single]}"
        )
        return asm.intrinsic(f"x86.avx512.{name}.512", [first, index, *registers[1:]], first.element, first.lanes)


def _by_register(asm: Assembly, width: int, compute: Callable[..., Operand], *args: Operand) -> Operand:
    """Applies an instruction of `width` lanes to vectors that may be wider."""
    return asm.join([compute(*pieces) for pieces in zip(*(asm.split(arg, width) for arg in args), strict=True)])
