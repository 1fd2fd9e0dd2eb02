"""The rows of a test bench, and the interval in which the reference evaluator says that each result must lie."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spncompile import reference
from spncompile.arrays import Array, Floats
from spncompile.fixed.ops import SATURATED
from spncompile.fixed.program import FixedProgram
from spncompile.fixed.queries import CLASS_NATS
from spncompile.program import Program
from spncompile.reference.trials import ABSOLUTE, RELATIVE, generated_rows, log_evidence

ROWS = 64


class Vectors(NamedTuple):
    rows: Array
    lowest: Array
    highest: Array


def vectors(program: Program) -> Vectors:
    """Samples of the circuit, some with missing values or outliers."""
    x = generated_rows(program.source.circuit, ROWS)
    with np.errstate(all="ignore"):
        return _fixed(program, x) if isinstance(program, FixedProgram) else _floating(program, x)


def _fixed(program: FixedProgram, x: Floats) -> Vectors:
    """The flag for saturation is the least integer, so an interval that starts there allows it."""
    grid, proof = program.source.grid, program.proof
    rows = grid.quantised(x)
    expected, evidence = _answers(program, grid.values(rows))
    is_sure = evidence > proof.floor
    if program.query.name == "predict_proba":
        expected = np.log(np.maximum(expected, np.finfo(float).tiny))
        is_sure = is_sure & (expected > proof.error - CLASS_NATS)
    lowest = np.where(is_sure, np.ceil((expected - proof.error) / proof.format.unit), SATURATED)
    highest = np.fmax(np.floor((expected + proof.error) / proof.format.unit), SATURATED)
    return Vectors(rows, lowest.astype(np.int32), highest.astype(np.int32))


def _floating(program: Program, x: Floats) -> Vectors:
    """A row whose answer is NaN, or beyond the range of the type, gives way to another."""
    rows = x.astype(program.row.dtype)
    expected, evidence = _answers(program, rows)
    tolerance = np.nan_to_num(ABSOLUTE + RELATIVE * abs(evidence), posinf=0)
    is_in_range = (evidence > -program.result.largest / 2) | (evidence == -np.inf)
    kept = np.resize(np.flatnonzero((is_in_range & ~np.isnan(expected)).all(axis=1)), ROWS)
    lowest, highest = ((expected + sign * tolerance)[kept].astype(program.result.dtype) for sign in (-1, 1))
    return Vectors(rows[kept], lowest, highest)


def _answers(program: Program, x: Array) -> tuple[Floats, Floats]:
    """And the log probability of the evidence on which each rests."""
    circuit = program.source.circuit
    if program.query.name == "log_likelihood":
        logs = reference.log_likelihood(circuit, x).reshape(len(x), -1)
        return logs, logs
    return reference.predict_proba(circuit, x, program.label), log_evidence(circuit, x, program.label)
