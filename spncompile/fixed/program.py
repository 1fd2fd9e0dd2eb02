"""The driver for fixed point: finds the narrowest format whose proved error is within what was asked."""

from __future__ import annotations

import math
import sys
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from spncompile import support
from spncompile.circuit import Circuit, as_circuit
from spncompile.errors import DataWarning, InputError, UnsupportedError
from spncompile.fixed import queries
from spncompile.fixed.format import MOST_BITS, MOST_FRACTION_BITS, Format
from spncompile.fixed.grid import Grid
from spncompile.fixed.ops import I32, FixedSetting
from spncompile.fixed.system import Fixed
from spncompile.kernel import Type
from spncompile.leaves.base import Formula
from spncompile.lowering.columns import write_columns
from spncompile.lowering.dataflow import Dataflow, Machine
from spncompile.lowering.scalar import ScalarMachine
from spncompile.memory import collector_paused
from spncompile.program import Options, Program, Source

DEFAULT_ERROR = 0.01
TRIAL = Format(fraction=12, bits=MOST_BITS)  # whose errors show which format to try first
OUTLIER_NATS = 900  # of range, for leaves with a formula


@dataclass(frozen=True)
class FixedOptions(Options):
    max_error: float = DEFAULT_ERROR


class Proof(NamedTuple):
    """What holds for one query, on the values that its integer inputs stand for."""

    format: Format
    error: float  # no result that is not flagged is further than this from the truth, in nats
    floor: float  # no row is flagged whose log probability is above this, unless an input is out of range

    def __str__(self) -> str:
        words = f"{self.format.bits}-bit words with {self.format.fraction} fraction bits"
        return f"proved within {rounded_up(self.error):g} nats, down to a log probability of {self.floor:g}; {words}"


class FixedSource(Source):
    options: FixedOptions

    def __init__(self, circuit: Circuit, options: FixedOptions) -> None:
        super().__init__(circuit, options)
        self.grid = Grid(circuit)
        self.proofs: dict[tuple[str, int | None], Proof] = {}

    @classmethod
    def within(cls, circuit: Any, max_error: float | None, passes: bool) -> FixedSource:
        max_error = DEFAULT_ERROR if max_error is None else max_error
        if isinstance(max_error, bool) or not isinstance(max_error, Real) or not 0 < max_error <= sys.float_info.max:
            raise InputError(f"max_error must be a positive number of nats, not {max_error!r}")
        source = cls(as_circuit(circuit), FixedOptions(I32, passes, max_error=float(max_error)))
        scales = source.grid.scales
        if coarse := [v for v, scale in enumerate(scales) if scale.coarseness > source.options.max_error]:
            others = f", and so for {len(coarse) - 1:,} more of the variables" * (len(coarse) > 1)
            warnings.warn(
                f"variable {coarse[0]} is rounded to steps of {scales[coarse[0]].step:.2g}, which is coarse for its "
                f"narrowest leaf{others}. Rounding can cost more than the proved error, which is for rounded values",
                DataWarning,
                stacklevel=4,
            )
        return source

    def program(self, query: str, row: Type, machine: Machine, label: int | None = None) -> FixedProgram:
        return FixedProgram(self, query, machine, label)


class FixedProgram(Program):
    source: FixedSource

    def __init__(self, source: FixedSource, query: str, machine: Machine, label: int | None = None) -> None:
        if query not in queries.QUERIES:
            support.require(source.circuit, query)
            raise UnsupportedError(f"fixed point answers {', '.join(queries.QUERIES)}; {query} needs a float precision")
        super().__init__(source, query, I32, machine, label)
        self.row = source.grid.type if isinstance(machine, ScalarMachine) else I32
        self.result = self.row if self.query.gives_values else I32
        self._lowered: dict[Format, tuple[Fixed, queries.Answer]] = {}

    @property
    def proof(self) -> Proof:
        if (key := (self.query.name, self.label)) not in self.source.proofs:
            self.source.proofs[key] = self._prove()
        return self.source.proofs[key]

    def dataflow(self) -> Dataflow:
        return self._lower(self.proof.format)[0].flow

    def _prove(self) -> Proof:
        max_error, (system, trial) = self.source.options.max_error, self._lower(TRIAL)
        margin = max(map(system.margin, trial.roots)) + trial.spare
        has_tails = any(issubclass(family, Formula) for family in self.source.circuit.families)
        wanted = max(root.worst for root in trial.roots) + OUTLIER_NATS * has_tails + margin
        needed = min(wanted, max(root.usual for root in trial.roots) * 1.5 + 32 + margin)
        spare_bits = MOST_BITS - math.ceil(math.log2(needed + 12))
        finest = max(min(MOST_FRACTION_BITS, spare_bits), 1)
        trial_error = max(root.error for root in trial.roots)
        guess = TRIAL.fraction + math.log2(min(trial_error / max_error, 2.0**30) + 1e-9)
        best = math.inf
        for fraction in range(min(max(math.floor(guess), 2), finest), finest + 1):
            # The margin grows with the fraction, by log 2 a bit.
            error = min(max_error, math.ldexp(trial_error, TRIAL.fraction - fraction))
            nats = wanted + max(fraction - TRIAL.fraction, 0) * math.log(2) + 4 * error
            form = Format(fraction, min(fraction + math.ceil(math.log2(nats)), MOST_BITS))
            system, answer = self._lower(form)
            if answer.error <= max_error:
                floors = (root.offset - system.limit(root) * form.unit for root in answer.roots)
                return Proof(form, answer.error, math.ceil(max(floors) + answer.spare + answer.error))
            best = min(best, answer.error)
        verdict = f"the best is {rounded_up(best):g}" if best < math.inf else "its log densities overflow 32 bits"
        raise UnsupportedError(
            f"fixed point cannot prove an error of {max_error:g} nats for {self.query.name} on this model: {verdict}"
        )

    def _lower(self, form: Format) -> tuple[Fixed, queries.Answer]:
        if form not in self._lowered:
            grid, circuit = self.source.grid, self.source.rewritten(self.query.form)
            flow = Dataflow(FixedSetting(self.row, form.slot, self.machine, format=form, missing=grid.missing))
            system = Fixed(flow, circuit, maximising=self.query.name == "mpe")
            with collector_paused():
                answer = queries.QUERIES[self.query.name](queries.Request(system, circuit, grid, self.values))
            write_columns(flow, answer.columns)
            self._lowered = {form: (system, answer)}
        return self._lowered[form]


def rounded_up(number: float) -> float:
    """To two digits."""
    power = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / power) * power:.2g}")
