"""What the projects of targets `hls` and `verilog` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spncompile.fixed.program import FixedProgram
from spncompile.hardware.design import Design, HardwareMachine
from spncompile.hardware.parts import Part
from spncompile.program import Source
from spncompile.targets import Files
from spncompile.targets.c_source import Entry, check_request, entry_name, header_values


def project(
    source: Source,
    name: str,
    queries: Sequence[str],
    label: int | None,
    machine: HardwareMachine,
    part: Part,
    write: Callable[[Design], Files],
) -> Files:
    """A design answers one query, so several queries get a folder each."""
    check_request(source, name, queries, label)
    designs = Design.each(source, queries, label, machine)
    for design in designs:
        design.require_fit(part, designs)
    files, reports = Files(), []
    for query, own in zip(queries, map(write, designs), strict=True):
        files |= {f"{query}/" * (len(queries) > 1) + path: content for path, content in own.items()}
        reports.append(own.report)
    files.report = "\n".join(reports)
    return files


def template_values(design: Design, name: str) -> dict[str, Any]:
    """The query's name follows the model's in that of the top, which therefore is never a keyword."""
    program = design.program
    return header_values(program.source, name, []) | {
        "design": design,
        "program": program,
        "entry": Entry(program, "", []),
        "top": f"{name}_{entry_name(program)}",
        "grid": program.source.grid if isinstance(program, FixedProgram) else None,
    }


def report(design: Design, part: Part, form: str, *remarks: str, least_interval: int = 1) -> str:
    program, estimate = design.program, design.estimate
    estimate = estimate._replace(interval=max(estimate.interval, least_interval))
    proof = [f"{program.query.name}: {program.proof}"] if isinstance(program, FixedProgram) else []
    head = f"{program.query.name}, {form}, estimated for a clock of {design.clock:g} ns:"
    return "\n".join(
        [*proof, head, *(f"  {line}" for line in (*estimate.lines(), part.verdict(estimate.area), *remarks))]
    )
