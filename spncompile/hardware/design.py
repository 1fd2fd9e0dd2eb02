"""One query as hardware: unrolled for a row every few clocks, or as an engine that works through a table of tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

from spncompile.errors import DoesNotFitError, InputError, UnsupportedError
from spncompile.firmware.tasks import Tasks
from spncompile.fixed.program import FixedProgram, FixedSource
from spncompile.hardware import code, estimate, rewrites, sums
from spncompile.hardware.code import Listing
from spncompile.hardware.estimate import Estimate
from spncompile.hardware.netlist import Netlist
from spncompile.hardware.parts import Part
from spncompile.hardware.pipeline import Pipeline
from spncompile.lowering.scalar import SMALL, ScalarMachine
from spncompile.memory import collector_paused
from spncompile.program import Program, Source
from spncompile.rows import whole_number

QUERIES = "log_likelihood", "predict_proba"
DEFAULT_CLOCK, CLOCKS = 5.0, (1, 1000)  # nanoseconds
MOST_UNROLLED_EDGES = 20_000  # beyond this, synthesis takes hours whatever the part
LOGIC = replace(SMALL, table_size=rewrites.LUT_ENTRIES, is_compact=False)


@dataclass(frozen=True, kw_only=True)
class HardwareMachine(ScalarMachine):
    reuse: int | None  # the most clocks that a row may take; if None, as few as the circuit's size allows
    clock: float

    @classmethod
    def of(cls, reuse: int | None = None, clock: float = DEFAULT_CLOCK) -> HardwareMachine:
        """From a user's arguments."""
        if isinstance(clock, bool) or not isinstance(clock, Real) or not CLOCKS[0] <= float(clock) <= CLOCKS[1]:
            raise InputError(f"clock is the period in nanoseconds, from {CLOCKS[0]} to {CLOCKS[1]}, not {clock!r}")
        reuse = None if reuse is None else whole_number("reuse", reuse, least=1)
        return cls(**vars(SMALL), reuse=reuse, clock=float(clock))


class Design:
    """Every form gives the same bits. Each is built when it is first needed."""

    def __init__(self, program: Program) -> None:
        assert isinstance(program.machine, HardwareMachine)
        _require_supported(program.query.name)
        if program.source.options.changeable:
            raise UnsupportedError("an FPGA design has its parameters built in, so it cannot be changeable")
        self.program, self.clock = program, program.machine.clock
        self.edges = program.source.rewritten(program.query.form).edges
        self.can_unroll = self.edges <= MOST_UNROLLED_EDGES
        self.reuse = program.machine.reuse or (1 if self.can_unroll else self._engine_estimate.interval)

    @classmethod
    def each(cls, source: Source, queries: Sequence[str], label: int | None, machine: HardwareMachine) -> list[Design]:
        def program(query: str) -> Program:
            _require_supported(query)
            own = label if query == "predict_proba" else None
            if isinstance(source, FixedSource):
                return FixedProgram(source, query, machine, own)
            return Program(source, query, source.options.precision, machine, own)

        return [cls(program(query)) for query in queries]

    @property
    def is_engine(self) -> bool:
        return self._is_engine_at(self.reuse)

    @property
    def estimate(self) -> Estimate:
        return self._estimate_at(self.reuse)

    def listing(self, prefix: str) -> Listing:
        if self.is_engine:
            return self._engine
        self.require_fit()
        if not isinstance(self.program, FixedProgram):
            return self._unrolled_floats
        netlist, unit = (self._flat, None) if self.reuse == 1 else self._outlined
        return code.of_netlist(netlist, unit, self.program, prefix)

    @cached_property
    @collector_paused()
    def pipeline(self) -> Pipeline:
        self.require_fit()
        return Pipeline(rewrites.lowered(self._flat), self.clock)

    def require_fit(self, part: Part | None = None, peers: Sequence[Design] = ()) -> None:
        """Without a part, only the limit on unrolling is checked. The `peers` must fit at the same reuse factor."""
        if problem := self._problem_at(self.reuse, part):
            place, advice = f" {part.name}" if part else "", self._advice(part, peers or [self])
            raise DoesNotFitError(f"the design does not fit{place} at reuse {self.reuse}: {problem}. {advice}")

    def _problem_at(self, reuse: int, part: Part | None) -> str | None:
        if not self.can_unroll and not self._is_engine_at(reuse):
            return f"its {self.edges:,} edges are too many to unroll, as the limit is {MOST_UNROLLED_EDGES:,}"
        if part and (shortages := part.shortages(self._estimate_at(reuse).area)):
            return f"it needs about {' and '.join(shortages)}"
        return None

    def _advice(self, part: Part | None, designs: Sequence[Design]) -> str:
        """Every factor is tried, since sharing saves DSP slices but may cost LUTs."""
        for reuse in range(1, max(design._engine_estimate.interval for design in designs) + 1):
            if not any(design._problem_at(reuse, part) for design in designs):
                form = " as a table-driven engine" * self._is_engine_at(reuse)
                return f"With --target hls --reuse {reuse} it fits{form}, in about {self._estimate_at(reuse).area}"
        return "No reuse factor makes it fit: choose a larger part, or shrink the model with `spncompile prune`"

    def _is_engine_at(self, reuse: int) -> bool:
        return reuse > 1 and reuse >= self._engine_estimate.interval

    def _estimate_at(self, reuse: int) -> Estimate:
        if self._is_engine_at(reuse):
            return self._engine_estimate
        if reuse == 1 and isinstance(self.program, FixedProgram):
            return self._flat_estimate
        return self._shareable_estimate.reused(reuse)

    def _for_logic(self) -> FixedProgram:
        program = self.program
        assert isinstance(program, FixedProgram)
        return FixedProgram(program.source, program.query.name, LOGIC, program.label)

    @cached_property
    @collector_paused()
    def _flat(self) -> Netlist:
        return rewrites.optimised(Netlist.of(Tasks(self._for_logic())))

    @cached_property
    @collector_paused()
    def _outlined(self) -> tuple[Netlist, Netlist | None]:
        return sums.outlined(self._for_logic())

    @cached_property
    def _unrolled_floats(self) -> Listing:
        return code.unrolled(Tasks(self.program))

    @cached_property
    @collector_paused()
    def _engine(self) -> Listing:
        return code.engine(self.program)

    @cached_property
    @collector_paused()
    def _flat_estimate(self) -> Estimate:
        return estimate.of_pipeline(self.pipeline)

    @cached_property
    @collector_paused()
    def _shareable_estimate(self) -> Estimate:
        if not isinstance(self.program, FixedProgram):
            return estimate.of_straight_line(self._unrolled_floats.code, self._unrolled_floats.ranges, self.clock)
        netlist, unit = self._outlined
        each = estimate.of_datapath(Pipeline(rewrites.lowered(unit), self.clock)) if unit else None
        return estimate.of_pipeline(Pipeline(rewrites.lowered(netlist), self.clock, each.depth if each else 0), each)

    @cached_property
    @collector_paused()
    def _engine_estimate(self) -> Estimate:
        return estimate.of_engine(self._engine.code, Tasks(self.program), self._engine.ranges, self.clock)


def _require_supported(query: str) -> None:
    if query not in QUERIES:
        raise UnsupportedError(f"an FPGA design answers {' or '.join(QUERIES)}, not {query}")
