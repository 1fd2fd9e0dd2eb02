"""Bounds the stack of a linked program.

gcc reports the frames of the functions that it compiled. A library routine's frame is taken as the sum of everything in
its disassembly that lowers the stack pointer. The calls between them all come from the disassembly.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spncompile.boards.build import PROGRAM, Build
from spncompile.errors import UnsupportedError


class InstructionSet(NamedTuple):
    """Patterns for the start of an instruction as objdump prints it, with single spaces."""

    call: str
    jump: str
    end: str  # the next instruction does not follow
    lowers: dict[str, Callable[[str], int]]  # the bytes taken, from the pattern's group
    unknown: str  # any other way to take stack, or to call


def _register_bytes(registers: str) -> int:
    spans = re.findall(r"(\w)(\w+)(?:-\w(\d+))?", registers)
    return sum((8 if bank == "d" else 4) * (int(last) - int(first) + 1 if last else 1) for bank, first, last in spans)


CONDITION = "(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
SETS = {
    "arm": InstructionSet(
        call=rf"bl{CONDITION} ",
        jump=rf"(b{CONDITION}(\.[nw])?|cbn?z) ",
        end=r"(b(\.[nw])?|bx) |(pop|ldmia)(\.w)? .*pc}|(ldr|mov)(\.w)? pc,",
        lowers={
            r"(?:v?push\S*|v?stmdb\S* sp!,) {(.*)}": _register_bytes,
            r"sub\S* sp, (?:sp, )?#(\d+)": int,
            r"str.*\[sp, #-(\d+)\]!": int,
        },
        unknown=r"(mov|sub|add)\S* sp, (sp, )?(r\d|ip|fp|sl|lr)|blx",
    ),
    "riscv": InstructionSet(
        call=r"jalr? ",
        jump=r"(jr?|b\w+) ",
        end=r"jr? |ret",
        lowers={r"addi? sp,sp,-(\d+)": int},
        unknown=r"(mv|sub) sp,|add sp,sp,[a-z]|jal t0,|jalr [^<]*$",
    ),
    "avr": InstructionSet(
        call=r"r?call ",
        jump=r"(r?jmp|br\w\w) ",
        end=r"r?jmp |ret|e?ijmp",
        lowers={r"push (r)": len},
        unknown=r"out 0x3[de],|e?icall",
    ),
}
SKIPS = r"sb[ri][cs] |cpse "  # these AVR instructions make the next one conditional
# Some AVR routines jump to shared code to make their frame: up to 18 registers, and as many bytes as X says.
SHARED_FRAME_CODE, SHARED_FRAME_REGISTERS = ("__prologue_saves__", "__epilogue_restores__"), 18
SHARED_FRAME = r"ldi r26, (\w+).*\nldi r27, (\w+).*\nldi r30.*\nldi r31.*\n.*<__prologue_saves__"


@dataclass(eq=False)
class Routine:
    """The instructions from one symbol to the next."""

    name: str
    address: int
    instructions: list[str] = field(default_factory=list)
    reported_frame: int | None = None


def worst_stack(build: Build, entries: Sequence[str]) -> int:
    if re.search(r"Address is taken|[Ii]ndirect call", (build.folder / "object.calls").read_text(errors="replace")):
        raise UnsupportedError("the stack cannot be bounded: the source uses pointers to functions")
    graph, symbols = CallGraph(build), build.symbols(PROGRAM)
    return max((build.board.return_bytes + graph.depth(graph.at(symbols[name].address)) for name in entries), default=0)


class CallGraph:
    def __init__(self, build: Build) -> None:
        self._set, self._return_bytes = SETS[build.board.family], build.board.return_bytes
        self._routines = _disassemble(build)
        self._addresses = [routine.address for routine in self._routines]
        self._depths: dict[Routine, int] = {}
        frames = _reported_frames(build)
        for name, symbol in build.symbols(PROGRAM).items():
            if symbol.kind in "Tt" and (stem := name.partition(".")[0]) in frames:
                self.at(symbol.address).reported_frame = frames[stem] - self._return_bytes

    def at(self, address: int) -> Routine:
        return self._routines[bisect_right(self._addresses, address) - 1]

    def depth(self, routine: Routine, callers: tuple[Routine, ...] = ()) -> int:
        """Below the return address."""
        frame = routine.reported_frame
        if routine in callers:
            if frame is not None:
                raise UnsupportedError(f"the stack cannot be bounded: {routine.name} is recursive")
            return 0  # hand-written routines jump to and fro, but do not recurse
        if routine.name in SHARED_FRAME_CODE:
            return 0
        if routine in self._depths:
            return self._depths[routine]
        is_compiled = frame is not None
        deepest = frame = self._counted_frame(routine) if frame is None else frame
        for target, is_call in set(self._exits(routine)):
            held = frame + self._return_bytes if is_call else 0 if is_compiled else frame  # gcc pops before a tail call
            deepest = max(deepest, held + self.depth(target, (*callers, routine)))
        if is_compiled:
            self._depths[routine] = deepest
        return deepest

    def _counted_frame(self, routine: Routine) -> int:
        listing = "\n".join(routine.instructions)
        shared = re.findall(SHARED_FRAME, listing)
        if len(shared) != listing.count(SHARED_FRAME_CODE[0]):
            raise UnsupportedError(f"the stack cannot be bounded: the frame of {routine.name} is unknown")
        total = sum(SHARED_FRAME_REGISTERS + int(low, 0) + 256 * int(high, 0) for low, high in shared)
        for text in routine.instructions:
            if re.match(self._set.unknown, text):
                raise UnsupportedError(f"the stack cannot be bounded: {routine.name} has the instruction {text!r}")
            total += sum(size(m[1]) for pattern, size in self._set.lowers.items() if (m := re.match(pattern, text)))
            if re.match(self._set.call, text) and self.at(_target(text) or 0) is routine:
                total += self._return_bytes
        return total

    def _exits(self, routine: Routine) -> Iterator[tuple[Routine, bool]]:
        """The routines that control can pass to, and whether by a call."""
        for text in routine.instructions:
            is_call = bool(re.match(self._set.call, text))
            address = _target(text) if is_call or re.match(self._set.jump, text) else None
            if address is not None and (self.at(address) is not routine or (is_call and address == routine.address)):
                yield self.at(address), is_call
        *_, before, last = ["", "", *routine.instructions]
        falls_through = not re.match(self._set.end, last) or re.match(SKIPS, before)
        if routine.reported_frame is None and falls_through and routine is not self._routines[-1]:
            yield self._routines[self._routines.index(routine) + 1], False


def _target(instruction: str) -> int | None:
    found = re.search(r"([0-9a-f]+) <[^>]*>$", instruction)
    return int(found[1], 16) if found else None


def _disassemble(build: Build) -> list[Routine]:
    routines: list[Routine] = []
    for line in build.tool("objdump", "--disassemble", "--no-show-raw-insn", PROGRAM).splitlines():
        if label := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
            routines.append(Routine(label[2], int(label[1], 16)))
        elif instruction := re.fullmatch(r" *[0-9a-f]+:\t(?!nop)([a-z].*)", line):
            routines[-1].instructions.append(" ".join(instruction[1].split()))
    return routines


def _reported_frames(build: Build) -> dict[str, int]:
    """By the name in the source, so the largest of a function's clones."""
    frames: dict[str, int] = {}
    for line in (build.folder / "object.su").read_text(errors="replace").splitlines():
        place, size, kind = line.rsplit("\t", 2)
        name = place.rpartition(":")[2].partition(".")[0]
        if kind == "dynamic":
            raise UnsupportedError(f"the stack cannot be bounded: the frame of {name} has no fixed size")
        frames[name] = max(frames.get(name, 0), int(size))
    return frames
