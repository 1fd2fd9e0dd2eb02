"""One function per query. NaN in a row is a missing value; NaN in a result means that the evidence is impossible.

`x` is (rows, variables). A single 1-D row gives its result without the row axis.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats, group_by
from spncompile.circuit import Circuit, Node, as_circuit
from spncompile.errors import InputError, UnsupportedError
from spncompile.leaves import categories
from spncompile.reference.conditional import PerRow
from spncompile.reference.layers import Sums, log_terms
from spncompile.reference.special import softmax
from spncompile.reference.sweeps import Sweeps
from spncompile.rows import Column, Moments, as_column, as_evidence, as_intervals, as_mask, as_rows, whole_number
from spncompile.support import require

Source = Circuit | Node | Sequence[Node]

_quietly = np.errstate(all="ignore")  # log 0 is routine, and `np.where` computes the cases that it discards


@_quietly
def log_likelihood(circuit: Source, x: Any) -> Floats:
    """(rows,), or (rows, outputs) if there are several. Missing values are integrated out."""
    sweeps = _prepare(circuit, "log_likelihood")
    return _by_rows(sweeps, x, lambda sweeps, x: sweeps.answers(sweeps.log_likelihoods(x)))


@_quietly
def log_conditional(circuit: Source, x: Any, given: Column | Iterable[Column]) -> Floats:
    """The log-likelihood of the other observed columns, given these."""
    sweeps = _prepare(circuit, "log_conditional")
    is_given = as_mask(sweeps.circuit, given)

    def conditional(sweeps: Sweeps, x: Floats) -> Floats:
        evidence = sweeps.at_outputs(sweeps.log_likelihoods(np.where(is_given, x, np.nan)))
        return sweeps.at_outputs(sweeps.log_likelihoods(x)) - evidence

    return _by_rows(sweeps, x, conditional)


@_quietly
def log_probability(circuit: Source, lower: Any, upper: Any) -> Floats:
    """That every variable lies in its closed interval. An end that is NaN sets no bound."""
    sweeps = _prepare(circuit, "log_probability")
    lows, highs, single = as_intervals(sweeps.circuit, lower, upper)

    def probability(lower: Floats, upper: Floats) -> Floats:
        given = sweeps.given(np.where(lower == upper, lower, np.nan))
        return given.answers(given.log_probabilities(lower, upper))

    return _joined(map(probability, sweeps.chunks(lows), sweeps.chunks(highs)), single)


@_quietly
def max_product(circuit: Source, x: Any) -> Floats:
    """The log score of the best induced tree, with missing values at their modes. `mpe` attains it."""
    sweeps = _prepare(circuit, "mpe")
    return _by_rows(sweeps, x, lambda sweeps, x: sweeps.answers(sweeps.log_bests(x)))


@_quietly
def mpe(circuit: Source, x: Any) -> Floats:
    """`x` with its missing values filled by max-product, which is exact on a selective circuit."""
    sweeps = _prepare(circuit, "mpe")

    def explain(sweeps: Sweeps, x: Floats) -> Floats:
        return sweeps.complete(x, sweeps.log_bests(x), np.add, lambda leaves, seen: leaves.modes(seen))

    return _by_rows(sweeps, x, explain)


@_quietly
def sample(circuit: Source, count: int | None = None, evidence: Any = None, seed: int | None = None) -> Floats:
    """`count` rows, or the rows of `evidence` with their missing values drawn given the rest."""
    sweeps = _prepare(circuit, "sample")
    rows, single = as_evidence(sweeps.circuit, count, evidence)
    rng = np.random.default_rng(None if seed is None else whole_number("the seed", seed))

    def score(log_weights: Floats, inputs: Floats) -> Floats:
        """With Gumbel noise, each term is the largest in proportion to its share."""
        return log_terms(log_weights, inputs, axis=1) + rng.gumbel(size=inputs.shape)

    def draw(sweeps: Sweeps, x: Floats) -> Floats:
        return sweeps.complete(x, sweeps.log_likelihoods(x), score, lambda leaves, seen: leaves.draws(seen, rng))

    return _joined(_each_chunk(sweeps, rows, draw), single)


@_quietly
def posteriors(circuit: Source, x: Any) -> dict[int, Floats]:
    """For each variable in `categories(circuit)`, the probabilities of its values: (rows, values)."""
    sweeps = _prepare(circuit, "posteriors")
    if not (discrete := categories(sweeps.circuit)):
        raise UnsupportedError("posteriors needs a variable with finitely many values, and the circuit has none")
    rows, single = as_rows(sweeps.circuit, x)
    chunks = list(_each_chunk(sweeps, rows, _posteriors_of(sweeps, discrete)))
    return {variable: _joined((chunk[variable] for chunk in chunks), single) for variable in discrete}


@_quietly
def predict_proba(circuit: Source, x: Any, label: Column | None = None) -> Floats:
    """(rows, classes). The classes are the values of the column `label`, whose content is ignored, or the outputs."""
    sweeps = _prepare(circuit, "predict_proba")
    circuit = sweeps.circuit
    if (label is None) != (len(circuit.outputs) > 1):
        raise InputError("predict_proba needs either a label column or a circuit with one output per class, not both")
    if label is None:
        priors = circuit.log_partitions - circuit.log_partitions.max()

        def by_output(sweeps: Sweeps, x: Floats) -> Floats:
            return softmax(
                log_terms(np.zeros(1), sweeps.at_outputs(sweeps.log_likelihoods(x)), axis=1) + priors, axis=1
            )

        return _by_rows(sweeps, x, by_output)
    column, discrete = as_column(circuit, label), categories(circuit)
    if column not in discrete:
        raise InputError(f"the label must be a variable with finitely many values, and {label!r} is not")
    posterior, is_label = _posteriors_of(sweeps, {column: discrete[column]}), as_mask(circuit, column)
    return _by_rows(sweeps, x, lambda sweeps, x: posterior(sweeps, np.where(is_label, np.nan, x))[column])


@_quietly
def moments(circuit: Source, x: Any) -> Moments:
    """The mean and variance of every variable, given the observed ones: each (rows, variables)."""
    sweeps = _prepare(circuit, "moments")
    both = _by_rows(sweeps, x, _moments)
    return Moments(both[..., 0].copy(), both[..., 1].copy())


def expectation(circuit: Source, x: Any) -> Floats:
    """`x` with each missing value replaced by its mean, given the observed ones."""
    require(circuit := as_circuit(circuit), "expectation")
    return moments(circuit, x).mean


@_quietly
def flows(circuit: Source, x: Any) -> Floats:
    """The expected number of rows whose induced tree holds each edge, in the order of `Circuit.sum_edges`."""
    sweeps = _prepare(circuit, "flows")
    parents = sweeps.circuit.sum_edges()[0]
    totals = np.zeros(len(parents))

    def add(layer: Sums, on_edges: Floats) -> None:
        totals[np.searchsorted(parents, layer.nodes)[..., None] + np.arange(on_edges.shape[2])] += on_edges.sum(axis=3)

    for chunk in sweeps.chunks(as_rows(sweeps.circuit, x)[0]):
        if sweeps.given(chunk).flows(chunk, add)[1].any():
            return np.full(len(parents), np.nan)
    return totals


@_quietly
def entropy(circuit: Source) -> float:
    """Of a selective circuit, in nats."""
    sweeps = _prepare(circuit, "entropy")
    return sweeps.at_outputs(sweeps.up(1, lambda leaves: leaves.distribution.entropy(), "entropy")).item()


def _prepare(source: Source, query: str) -> Sweeps:
    require(circuit := as_circuit(source), query)
    return Sweeps(circuit)


def _by_rows(sweeps: Sweeps, x: Any, query: Callable[[Sweeps, Floats], Floats]) -> Floats:
    rows, single = as_rows(sweeps.circuit, x)
    return _joined(_each_chunk(sweeps, rows, query), single)


def _each_chunk(sweeps: Sweeps, rows: Array, query: Callable[[Sweeps, Floats], Any]) -> Iterator[Any]:
    return (query(sweeps.given(x), x) for x in sweeps.chunks(rows))


def _joined(chunks: Iterable[Floats], single: bool) -> Floats:
    result = np.ascontiguousarray(np.concatenate(list(chunks)))
    return result[0] if single else result


def _posteriors_of(sweeps: Sweeps, discrete: dict[int, Floats]) -> Callable[[Sweeps, Floats], dict[int, Floats]]:
    """A missing variable follows the mixture of its leaves, weighted by their flows."""
    tables: dict[int, list[tuple[Array, Floats]]] = {variable: [] for variable in discrete}
    for nodes, variables, finite in sweeps.leaves:
        for members in group_by(variables[:, 0]):
            if (variable := int(variables[members[0], 0])) in discrete:
                leaf, position = np.nonzero(shares := finite.shares[members])
                table = np.zeros((len(members), len(discrete[variable])))
                value = np.searchsorted(discrete[variable], finite.values[members[leaf], position])
                table[leaf, value] = shares[leaf, position]
                tables[variable].append((nodes[members], table))

    def posteriors(sweeps: Sweeps, x: Floats) -> dict[int, Floats]:
        flows, impossible = sweeps.flows(x)
        result = {}
        for variable, values in discrete.items():
            column = x[:, [variable]]
            mixture = sum(flows[nodes].T @ table for nodes, table in tables[variable])
            for nodes, variables, shifted in sweeps.leaves:
                if isinstance(shifted, PerRow) and (own := variables[:, 0] == variable).any():
                    mixture = mixture + np.einsum("lr,lrv->rv", flows[nodes[own]], shifted.masses(own, values))
            result[variable] = np.where(np.isnan(column), mixture, column == values)
            result[variable][impossible] = np.nan
        return result

    return posteriors


def _moments(sweeps: Sweeps, x: Floats) -> Floats:
    """(rows, variables, 2). Deviations are measured from a first estimate of the mean, so no large squares cancel."""
    flows, impossible = sweeps.flows(x)

    def about(centre: Floats) -> tuple[Floats, Floats]:
        first, second = np.zeros((2, *x.T.shape))
        for leaves in sweeps.leaves:
            flow = flows[leaves.nodes][..., None]
            mean, variance = leaves.distribution.moments(leaves.seen(x))
            deviation = mean - leaves.seen(centre)
            for totals, term in (first, deviation), (second, variance + deviation**2):
                np.add.at(totals, leaves.variables, np.where(flow > 0, flow * term, 0).mT)
        return first.T, second.T

    estimate, _ = about(np.zeros_like(x))
    error, squares = about(estimate)
    mean = np.where(np.isnan(x), estimate + error, x)
    variance = np.where(np.isnan(x), np.maximum(squares - error**2, 0), 0)
    unknown = impossible[:, None] | (np.isnan(x) & ~np.isin(np.arange(x.shape[1]), sweeps.circuit.scope))
    return np.where(unknown[..., None], np.nan, np.stack([mean, variance], axis=-1))
