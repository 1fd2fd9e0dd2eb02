"""Target `c` on an emulated board: cross-compiles the files that `export` writes, and runs them a row at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from spncompile import boards
from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.lowering.scalar import SMALL, ScalarMachine, optimised_for
from spncompile.program import Program
from spncompile.targets.base import Engine
from spncompile.targets.c import NAME, CEngine
from spncompile.targets.c_project import goal
from spncompile.targets.c_source import Unit, entry_name, returns_value


@dataclass(frozen=True, kw_only=True)
class BoardMachine(ScalarMachine):
    board: boards.Board


class BoardEngine(Engine):
    takes_strides = False
    stored_types = CEngine.stored_types

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        assert isinstance(program.machine, BoardMachine)
        self.board = program.machine.board
        self.counts: list[int] = []  # of every row that has run, in `board.counts`
        unit = Unit(program.source, NAME, [program.query.name], program.label, program.machine)
        self._files, self._goal = unit.files(), goal(unit)
        self._suffix = "_double" * (stored is Type.F64 and program.source.options.precision is Type.F32)
        if self._suffix:
            self._files[f"{NAME}.h"] = f"#define {NAME}_DOUBLE\n{self._files[f'{NAME}.h']!s}"

    @classmethod
    def machine(cls, precision: Type, board: str = "", optimize: str | None = None) -> Machine:
        return BoardMachine(**vars(optimised_for(optimize, precision) or SMALL), board=boards.find_board(board))

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        program, query = self.program, self.program.query
        call = boards.Call(
            f"{NAME}.h",
            f"{NAME}_{entry_name(program)}{self._suffix}",
            f"{NAME}{self._suffix}_workspace",
            [boards.Row(self.stored.dtype, program.source.circuit.variables)] * len(inputs),
            boards.Row(program.result.dtype, program.width),
            returns=returns_value(program),
            accumulates=query.is_total,
            seed=seed % 2**64 if query.is_random else None,
            first_row=first_row,
        )
        results, counts = boards.run(self.board, self._files, f"{NAME}.c", call, inputs, self._goal)
        out[...] = out + results if query.is_total else results
        self.counts += counts.tolist()
