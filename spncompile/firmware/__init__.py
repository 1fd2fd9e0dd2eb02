"""Code for one row at a time: a loop over narrow tables where size matters, or straight-line code where speed does."""

from spncompile.firmware.compact import compact
from spncompile.firmware.inline import inline
from spncompile.firmware.tasks import Code
from spncompile.lowering.scalar import is_compact
from spncompile.program import Program

__all__ = ["Code", "code_for", "compact", "inline"]


def code_for(program: Program) -> Code:
    return compact(program) if is_compact(program.machine) else inline(program)
