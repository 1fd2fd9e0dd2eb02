"""Each query, as a choice of leaf rule, sum rule and readout around the two sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import Circuit
from spncompile.errors import InputError, UnsupportedError
from spncompile.kernel.elementary import LOG_4
from spncompile.leaves import categories
from spncompile.lowering import evidence, intervals
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.columns import read_columns, write_columns
from spncompile.lowering.dataflow import Dataflow, Slot
from spncompile.lowering.networks import shifts_of
from spncompile.lowering.randomness import Sites
from spncompile.lowering.readouts import Readout, RootFlow, Softmax, Tally
from spncompile.lowering.scaled import Scaled
from spncompile.lowering.scaled_ops import Combine
from spncompile.lowering.shifts import Shifts
from spncompile.lowering.sweeps import Downward, Share, sweep_down, sweep_up


class Form(Enum):
    """How far a query lets the circuit be rewritten."""

    WRITTEN = "as written"
    OPTIMISED = "optimised"
    MIXED = "with its mixtures of tables as tables"


class Request(NamedTuple):
    flow: Dataflow
    circuit: Circuit
    values: dict[int, Floats]  # for the variables whose posteriors are wanted
    inputs: list[list[Slot]]
    shifts: Shifts | None  # of a conditional circuit

    @property
    def swept(self) -> Circuit:
        """With the circuit's own nodes under their own numbers."""
        return self.shifts.circuit if self.shifts else self.circuit

    def leaves(self, system: Scaled, x: Sequence[Slot]) -> Bundles:
        return evidence.at_values(system, self.swept, x, self.shifts)


@dataclass(frozen=True)
class Query:
    name: str
    summary: str
    lower: Callable[[Request], Sequence[Slot]]  # gives the output's columns
    inputs: tuple[str, ...] = ("x",)
    gives_values: bool = False  # values of the variables, in the rows' type, rather than probabilities
    is_random: bool = False
    is_total: bool = False  # one result for all rows
    form: Form = Form.MIXED

    def dataflow(self, flow: Dataflow, circuit: Circuit, values: dict[int, Floats]) -> None:
        inputs = [read_columns(flow, name, circuit.variables) for name in self.inputs]
        shifts = shifts_of(flow, circuit, self._points(flow, inputs)) if circuit.conditioning else None
        if columns := self.lower(Request(flow, circuit, values, inputs, shifts)):
            write_columns(flow, columns)

    def _points(self, flow: Dataflow, inputs: list[list[Slot]]) -> list[Slot]:
        """The values that a network reads."""
        if "upper" not in self.inputs:
            return inputs[0]
        return [flow.add(intervals.Point(), [flow.setting.row], pair)[0] for pair in zip(*inputs, strict=True)]

    def wanted_values(self, circuit: Circuit, label: int | None) -> dict[int, Floats]:
        """The variables whose posteriors the query gives, with their values."""
        if self.name == "posteriors":
            if not (found := categories(circuit)):
                raise UnsupportedError("posteriors needs a variable with finitely many values; see `moments`")
            return found
        if self.name != "predict_proba":
            return {}
        if (label is None) == (len(circuit.outputs) == 1):
            raise InputError("predict_proba needs either a label column, or a circuit with one output per class")
        if label is not None and label not in (found := categories(circuit)):
            raise InputError(f"column {label} cannot be a label: it is not a variable with finitely many values")
        return {} if label is None else {label: found[label]}

    def width(self, circuit: Circuit, values: dict[int, Floats]) -> int:
        """The number of results per row, or in all if it is a total."""
        if self.is_total:
            return int(circuit.link_count[circuit.sums].sum())
        if self.gives_values:
            return circuit.variables * (2 if self.name == "moments" else 1)
        return sum(map(len, values.values())) or len(circuit.outputs)


def log_likelihood(r: Request) -> list[Slot]:
    system = Scaled(r.flow)
    return _logs(r, system, r.leaves(system, r.inputs[0]))


def log_probability(r: Request) -> list[Slot]:
    system = Scaled(r.flow)
    return _logs(r, system, intervals.in_intervals(system, r.swept, r.inputs[0], r.inputs[1], r.shifts))


def log_conditional(r: Request) -> list[Slot]:
    system, row = Scaled(r.flow), [r.flow.setting.row]
    given = [r.flow.add(evidence.KeepIf(), row, pair)[0] for pair in zip(*r.inputs, strict=True)]
    joint, marginal = (sweep_up(system, r.leaves(system, x)) for x in (r.inputs[0], given))
    return list(map(system.log_ratio, joint.outputs, marginal.outputs))


def mpe(r: Request) -> list[Slot]:
    return list(map(_readout(r, r.inputs[0], Share.BEST).completion, range(r.circuit.variables)))


def sample(r: Request) -> list[Slot]:
    return list(map(_readout(r, r.inputs[0], Share.RANDOM).completion, range(r.circuit.variables)))


def posteriors(r: Request) -> list[Slot]:
    readout = _readout(r, r.inputs[0])
    return [slot for variable, values in r.values.items() for slot in readout.posterior(variable, values)]


def expectation(r: Request) -> list[Slot]:
    readout = _readout(r, r.inputs[0])
    return [readout.moments(variable, with_variance=False)[0] for variable in range(r.circuit.variables)]


def moments(r: Request) -> list[Slot]:
    readout = _readout(r, r.inputs[0])
    means, variances = zip(*(readout.moments(v, with_variance=True) for v in range(r.circuit.variables)), strict=True)
    return [*means, *variances]


def predict_proba(r: Request) -> Sequence[Slot]:
    if r.values:
        missing = r.flow.constant(np.nan, r.flow.setting.row)
        return posteriors(r._replace(inputs=[[missing if v in r.values else x for v, x in enumerate(r.inputs[0])]]))
    system = Scaled(r.flow)
    classes = map(system.normalised, sweep_up(system, r.leaves(system, r.inputs[0])).outputs)
    terms = [slot for number in classes for slot in number.mantissas + number.exponents]
    priors = (r.circuit.log_partitions - r.circuit.log_partitions.max()) / LOG_4
    weights = np.column_stack([4 ** (priors % 1), priors // 1]).ravel()
    return r.flow.add(Softmax(), [system.real] * len(priors), terms, weights, len(priors))


def flows(r: Request) -> list[Slot]:
    first, downward = 0, _both_sweeps(r, r.inputs[0], Share.PROPORTIONAL, None, tallied=True)[2]
    for edges in map(downward.edges.__getitem__, r.circuit.sums.tolist()):
        r.flow.add(Tally(), [], [edges.factor, *edges.slots], edges.weights, len(edges.slots), [first])
        first += len(edges.slots)
    return []


def _logs(r: Request, system: Scaled, leaves: Bundles) -> list[Slot]:
    """An input that is not known is impossible evidence, so what is conditioned on it is NaN."""
    known = r.shifts.known if r.shifts else None
    return [
        system.log_ratio(value, known) if known else system.log(value) for value in sweep_up(system, leaves).outputs
    ]


def _both_sweeps(
    r: Request, x: list[Slot], share: Share, sites: Sites | None, tallied: bool = False
) -> tuple[Scaled, Slot, Downward]:
    system = Scaled(r.flow, Combine.MAX if share is Share.BEST else Combine.ADD)
    upward = sweep_up(system, r.leaves(system, x), for_flows=True)
    (root,) = r.flow.add(RootFlow(tallied), [system.real], [system.log(upward.outputs[0])])
    return system, root, sweep_down(system, r.swept, upward, [root], share, sites)


def _readout(r: Request, x: list[Slot], share: Share = Share.PROPORTIONAL) -> Readout:
    sites = Sites(r.flow) if share is Share.RANDOM else None
    system, root, downward = _both_sweeps(r, x, share, sites)
    return Readout(system, r.swept, downward, x, root, sites, r.shifts)


QUERIES = {
    query.name: query
    for query in (
        Query("log_likelihood", "The natural log of the row's probability or density.", log_likelihood),
        Query(
            "log_conditional",
            "The log probability of the observed values, given those whose flag in `given` is 1.",
            log_conditional,
            inputs=("x", "given"),
        ),
        Query(
            "log_probability",
            "The log probability that every variable lies in its closed interval. NaN or an infinity is an open end.",
            log_probability,
            inputs=("lower", "upper"),
            form=Form.OPTIMISED,
        ),
        Query(
            "mpe",
            "The row with its missing values filled in by max-product.",
            mpe,
            gives_values=True,
            form=Form.OPTIMISED,
        ),
        Query("sample", "The row with its missing values drawn at random.", sample, gives_values=True, is_random=True),
        Query("posteriors", "The probability of each value of each discrete variable.", posteriors),
        Query("expectation", "The mean of each variable.", expectation, gives_values=True),
        Query("moments", "The mean of each variable, then the variance of each.", moments, gives_values=True),
        Query("predict_proba", "The probability of each class.", predict_proba),
        Query(
            "flows", "Adds the row's flow along each weighted edge to `out`.", flows, is_total=True, form=Form.WRITTEN
        ),
    )
}
