"""Each stage of the compiler as text, as it is for this processor."""

from spncompile.circuit import Circuit
from spncompile.emit.c import Dialect, define
from spncompile.errors import UnsupportedError
from spncompile.lowering.queries import QUERIES, Form
from spncompile.targets import source_for
from spncompile.targets.processor import host


def listing(
    circuit: Circuit,
    stage: str,
    query: str,
    label: int | None = None,
    precision: str | None = None,
    max_error: float | None = None,
) -> str:
    source = source_for(circuit, "cpu", precision, max_error, passes=True, changeable=False)
    if stage in ("circuit", "optimised"):
        return (
            circuit
            if stage == "circuit"
            else source.rewritten(QUERIES[query].form if query in QUERIES else Form.OPTIMISED)
        ).listing()
    if query == "entropy":
        raise UnsupportedError("entropy is worked out at compile time, so it has no kernel")
    row = source.options.precision
    program = source.program(query, row, host().machine(row), label)
    if stage == "dataflow":
        return program.dataflow().listing()
    if stage == "schedule":
        return program.schedule.listing()
    if stage == "llvm":
        return host().assembly(program, row, host().parts(program.schedule))
    dialect = Dialect("kernel")  # scalar C is the kernel IR's readable form
    define(dialect, program.function(hints=False))
    return "\n\n".join(dialect.definitions.values())
