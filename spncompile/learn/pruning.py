"""Pruning the edges that little flows through, and growing what is left."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import PRODUCT, SUM, Builder, Circuit, as_circuit
from spncompile.circuit.builder import Stored
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.compiled.model import compile
from spncompile.errors import InputError
from spncompile.learn.expectation import fit_to_judge, require_possible_rows, train
from spncompile.learn.stopping import Score, Split, generator
from spncompile.learn.units import batch_for
from spncompile.leaves import Indicator, PiecewiseLinear
from spncompile.leaves.base import Tabular, shares
from spncompile.passes import DENSE_SUMS, merge_equal_nodes, reached_by_weight, remove_zero_edges
from spncompile.progress import progress
from spncompile.rows import as_rows, whole_number, within
from spncompile.support import require_plain

SCORES = "flows", "weights", "random"
HELD_OUT, FEWEST_TO_SPLIT = 0.5, 200
IMAGINED_ROWS = 100  # that the circuit's own expectation counts for, beside the rows that rank the edges
STANDARD_ERRORS = 2
BISECTIONS = 10
LOST_ROW = 100  # nats; the kernel shows a row that has become impossible as a loss of 2**300
DRAWN_ROWS, DRAWN_CELLS = 20_000, 2_000_000
NUDGE = 1e-6
FLOOR = 2.0**-20  # at most; nor does a floor exceed any weight that its sum had


class Size(NamedTuple):
    """Zeros are not counted, and a sum's floor counts as one edge."""

    weighted_edges: int
    nodes: int
    parameters: int


class Shrunk(NamedTuple):
    circuit: Circuit
    loss: float  # in nats per row, measured on `rows` rows that had no say in the order of the edges
    fresh_loss: float  # a cautious estimate of that on other such rows. It is what `max_loss` limits
    bound: float  # on the measured loss, from the flows. It is infinite if some row's pruned flows add up to one
    flow: float  # per row, through the pruned edges. Where it is small, so is the bound
    rows: int


def prune(
    circuit: Any,
    x: Any,
    fraction: float,
    *,
    score: str = "flows",
    floors: bool = True,
    seed: int = 0,
    threads: int | None = None,
) -> Circuit:
    """Without that fraction of its weighted edges, those with the lowest `score`. Every sum keeps its best.

    With `floors`, the edges that a sum of a dense block loses share one tiny weight, which compiles to one edge and
    spares the block the checks that zeros need. Without them they are zero, and stay so under EM.
    """
    within("fraction", fraction, 0, 1)
    kernel = FlowKernel(circuit, threads=threads)
    if not len(rows := kernel.rows(x)) and score == "flows":
        raise InputError("pruning by flows needs some rows")
    return _Ranking(kernel, rows, floors, score, seed).without(fraction)


def shrink(circuit: Any, x: Any, max_loss: float, *, seed: int = 0, threads: int | None = None) -> Shrunk:
    """Prunes by flows as far as `max_loss`, in nats per fresh row, allows.

    No row of `x` becomes impossible, nor does any of thousands that are drawn from the circuit.
    """
    within("max_loss", max_loss, 0, np.inf)
    require_plain(circuit := as_circuit(circuit), "pruning")
    kernel = FlowKernel(merge_equal_nodes(circuit), precision="float64", threads=threads)
    original, rows = kernel.circuit, as_rows(kernel.circuit, x)[0]

    def exact(circuit: Circuit, *tables: Array) -> list[Floats]:
        model = compile(circuit, precision="float64", threads=threads)
        return [_mixed(circuit, model.log_likelihood(table)) for table in tables]

    def judged(parameters: Floats, table: Array) -> Floats:
        kernel.set_parameters(parameters)
        return _mixed(original, kernel.log_likelihood(table))

    before, drawn_before = exact(original, rows, drawn := _drawn(original, seed, threads))
    if len(rows):
        require_possible_rows(before)
    rows, before = rows[before > -np.inf], before[before > -np.inf]
    drawn, drawn_before = drawn[drawn_before > -np.inf], drawn_before[drawn_before > -np.inf]
    if len(rows) < FEWEST_TO_SPLIT:
        split = Split(np.arange(0), Split.of(len(rows), 0, generator(seed)).judging)
    else:
        split = Split.of(len(rows), HELD_OUT, generator(seed))
    ranking, judging = _Ranking(kernel, rows[split.learning], True, imagined_rows=IMAGINED_ROWS), rows[split.judging]

    def most_edges(watched: Array, high: int) -> int:
        """Fewer than `high`, that can go. The watched rows start with those that judge."""
        table = np.vstack([drawn, watched])
        unpruned, low = judged(original.parameters, table), 0
        for _ in progress(range(BISECTIONS), "Pruning"):
            if (middle := (low + high) // 2) > low:
                drawn_losses, losses = np.split(unpruned - judged(ranking.parameters(middle), table), [len(drawn)])
                is_within = _fresh_loss(losses[: len(judging)], drawn_losses) <= max_loss and losses.max() < LOST_ROW
                low, high = (middle, high) if is_within else (low, middle)
        return low

    count = most_edges(watched := judging, len(ranking.order) + 1)
    for attempt in itertools.count():  # the search saw neither all the rows nor true zeros
        after, drawn_after = exact(pruned := ranking.circuit(count), rows, drawn)
        if not len(lost := np.vstack([rows[after == -np.inf], drawn[drawn_after == -np.inf]])):
            fresh_loss = _fresh_loss(losses := (before - after)[split.judging], drawn_before - drawn_after)
            if not count or fresh_loss <= max_loss:
                break
        count = most_edges(watched := np.vstack([watched, lost]), count * 3 // 4 if attempt else count)

    # A row's flow through some edges is the slope of its log-likelihood in their log weights. That is convex, so a
    # forward difference errs on the safe side.
    nudged = original.parameters.copy()
    nudged[ranking.order[:count]] *= np.exp(NUDGE)
    flows = (judged(nudged, judging) - judged(original.parameters, judging)) / NUDGE
    bound = abs(float(np.log1p(-flows).mean())) if flows.max() < 1 else np.inf
    return Shrunk(pruned, float(losses.mean()), fresh_loss, bound, float(flows.mean()), len(judging))


def _fresh_loss(losses: Floats, drawn_losses: Floats) -> float:
    """Most of a loss falls on a few rare rows, which a sample of n may well lack, so its own spread is not enough.

    The worst rows that the circuit expects stand in for those, up to a share of one in n. A gain, which is mostly luck,
    pays for nothing.
    """
    worst = np.sort(drawn_losses)[::-1][: -(-len(drawn_losses) // len(losses))]
    unseen = max(worst.sum(), 0) / max(len(drawn_losses), 1)
    return float(max(losses.mean(), 0) + STANDARD_ERRORS * losses.std() / np.sqrt(len(losses)) + unseen)


def _drawn(circuit: Circuit, seed: int, threads: int | None) -> Floats:
    """Rows from all of the circuit's outputs."""
    builder = Builder(circuit)
    root = builder.sums(circuit.outputs, shares(np.ones((1, len(circuit.outputs))), 0))
    model = compile(builder.build(root, variables=circuit.variables), precision="float64", threads=threads)
    rows: Floats = model.sample(min(DRAWN_ROWS, DRAWN_CELLS // circuit.variables + 1), seed=seed)
    return rows


def grow(circuit: Any, noise: float = 0.3, *, seed: int = 0) -> Circuit:
    """Two copies of every node, with each sum over both copies of its children: four times the weighted edges.

    Each weight is multiplied by noise of that deviation. Without any, the distribution is unchanged. The first copies
    of tied nodes are tied, and so are the second.
    """
    circuit, rng, builder = as_circuit(circuit), generator(seed), Builder()
    require_plain(circuit, "growing")
    within("noise", noise, 0, 10)
    copies = np.zeros((2, circuit.nodes), int)

    def stored(parameters: Floats, nodes: Any, *which: int) -> Stored:
        owners = np.column_stack([circuit.kind[nodes], circuit.parameter_start[nodes], circuit.parameter_count[nodes]])
        return builder.store(parameters, itertools.product(which, map(tuple, owners.tolist())))

    for family, nodes, variables, p in circuit.leaf_groups():
        for copy in range(2):
            is_shared = copy and family is Indicator
            copies[copy, nodes] = (
                copies[0, nodes] if is_shared else builder.leaves(family, variables, stored(p, nodes, copy))
            )
    for kind, block, children in circuit.blocks:
        if kind == PRODUCT:
            copies[:, block[0]] = [builder.product(own) for own in copies[:, children].tolist()]
        elif len(children) == 1:
            copies[:, block] = [builder.sums(own, circuit.weights_of(block)) for own in copies[:, children]]
        else:
            weights = np.tile(circuit.weights_of(block), (2, 2))
            weights = shares(weights * np.maximum(rng.normal(1, noise, weights.shape), 0.1), 0)
            copies[:, block] = np.reshape(
                builder.sums(copies[:, children].ravel(), stored(weights, block, 0, 1)), (2, -1)
            )
    return builder.build(copies[0, circuit.outputs], log_scale=circuit.log_partitions).with_columns_of(circuit)


def prune_and_grow(
    circuit: Any,
    x: Any,
    *,
    rounds: int = 3,
    fraction: float = 0.75,
    noise: float = 0.3,
    epochs: int = 20,
    held_out: float = 0.1,
    seed: int = 0,
    precision: str | None = None,
    threads: int | None = None,
) -> Circuit:
    """Rounds of pruning, growing and EM, for as long as the held-out rows gain. Gives the best circuit."""
    within("fraction", fraction, 0, 1)
    kernel, rng = FlowKernel(circuit, precision=precision, threads=threads), generator(seed)
    require_one_output(kernel.circuit)
    rows = as_rows(best := kernel.circuit, x)[0]
    split = Split.of(len(rows), held_out, rng)
    split = split._replace(judging=fit_to_judge(kernel, rows, split.judging))
    require_possible_rows(kernel.log_likelihood(rows))

    def score(circuit: Circuit) -> Score:
        return Score.of(compile(circuit, threads=threads).log_likelihood(rows[split.judging]))

    best_score, batch = score(best), batch_for(len(split.learning))
    for number in range(whole_number("rounds", rounds)):
        grown = grow(_Ranking(kernel, rows[split.learning], floors=False).without(fraction), noise, seed=seed + number)
        kernel = FlowKernel(grown, precision=kernel.precision, threads=threads)
        trained = train(kernel, rows, split, rng, batch=batch, epochs=epochs, title=f"Round {number + 1}").circuit
        if not (new_score := score(trained)).is_well_above(best_score):
            break
        best, best_score = trained, new_score
    return best


def require_one_output(circuit: Circuit) -> None:
    if len(circuit.outputs) > 1:
        raise InputError(f"the circuit has {len(circuit.outputs)} outputs, and the rows do not say which is theirs")


def size_of(circuit: Any) -> Size:
    circuit = as_circuit(circuit)
    edges = sum(int(_edges(weights).sum()) for _, weights in circuit.sum_groups())
    return Size(edges, circuit.nodes, edges + int(circuit.parameter_count[circuit.leaves].sum()))


def _edges(weights: Floats) -> Array:
    floors = weights.min(axis=1, keepdims=True, where=weights > 0, initial=FLOOR)
    return (weights > floors).sum(axis=1) + (weights == floors).any(axis=1)


class _Ranking:
    """The weights that may go, the least useful first. Tied edges go together.

    A sum keeps its best edge, and the best of its widest.
    """

    def __init__(
        self, kernel: FlowKernel, x: Array, floors: bool, score: str = "flows", seed: int = 0, imagined_rows: int = 1
    ) -> None:
        if score not in SCORES:
            raise InputError(f"score must be one of {', '.join(SCORES)}, not {score!r}")
        rng = generator(seed)
        self._circuit = circuit = kernel.circuit
        self._sums = [group.parameters for group in kernel.groups if not group.family]
        self._weights = weights = circuit.parameters[: self._sums[-1].stop if self._sums else 0]
        scores = self._flows(kernel, x, imagined_rows) if score == "flows" else weights.copy()
        if score == "random":
            scores = rng.random(len(weights))
        scores[weights == 0] = -1
        self._floors, is_best = np.zeros(len(weights)), np.zeros(len(weights), bool)
        for span, among in itertools.product(self._sums, [scores, np.where(_widest_edges(circuit), scores, -1)]):
            span.of(is_best)[np.arange(span.rows), span.of(among).argmax(axis=1)] |= span.of(among).max(axis=1) >= 0
        scores[is_best] = -1
        for span in self._sums:
            span.of(self._floors)[:] = span.of(weights).min(axis=1, keepdims=True, initial=FLOOR)
            span.of(self._floors)[:] *= rng.uniform(0.5, 1, (span.rows, 1))  # sums that are alike repeat their rounding
        order = np.lexsort((weights, scores))
        self.order = order[scores[order] >= 0]
        self._blocks = [
            circuit.parameter_start[nodes, None] + np.arange(len(children))
            for kind, nodes, children in circuit.blocks
            if floors and kind == SUM and len(nodes) >= DENSE_SUMS and circuit.weights_of(nodes).all()
        ]

    def without(self, fraction: float) -> Circuit:
        """Edges that nothing leads to any more count as removed."""

        def edges_left(count: int) -> int:
            circuit = replace(self._circuit, parameters=self.parameters(count))
            vars(circuit)["blocks"] = self._circuit.blocks
            is_reached = reached_by_weight(circuit)
            return sum(int(_edges(weights)[is_reached[sums]].sum()) for sums, weights in circuit.sum_groups())

        most = (1 - fraction) * edges_left(0)
        return self.circuit(bisect_left(range(len(self.order)), True, key=lambda count: edges_left(count) <= most))

    def parameters(self, count: int) -> Floats:
        is_kept, floors = np.ones(len(self._weights), bool), np.zeros(len(self._weights))
        is_kept[self.order[:count]] = False
        for block in self._blocks:  # a child that has lost all its edges goes altogether
            floors[block] = self._floors[block] * (~is_kept[block] & is_kept[block].any(axis=0))
        parameters, kept = self._circuit.parameters.copy(), self._weights * is_kept
        for span in self._sums:
            scale = (span.of(self._weights).sum(axis=1) - span.of(floors).sum(axis=1)) / span.of(kept).sum(axis=1)
            span.of(parameters)[:] = span.of(kept) * scale[:, None] + span.of(floors)
        return parameters

    def circuit(self, count: int) -> Circuit:
        return remove_zero_edges(replace(self._circuit, parameters=self.parameters(count)))

    def _flows(self, kernel: FlowKernel, x: Array, imagined_rows: int) -> Floats:
        seeds, outputs = None, len(self._circuit.outputs)
        if outputs > 1:
            logs = kernel.log_likelihood(x)
            with np.errstate(invalid="ignore"):
                log_seeds = logs + self._circuit.log_partitions - _mixed(self._circuit, logs)[:, None]
            seeds = np.nan_to_num(np.exp(log_seeds))
        # A row with everything missing ranks the edges that the others never use by their probability in the model.
        unseen = kernel.statistics(np.full((1, x.shape[1]), np.nan), np.full((1, outputs), imagined_rows / outputs))
        return kernel.flows(kernel.statistics(x, seeds)) + kernel.flows(unseen)


def _widest_edges(circuit: Circuit) -> Array:
    """For each weight of a kernel's circuit: whether its child reaches as far as any of that sum's children.

    Where a variable has leaves that end and leaves that do not, few rows need the latter, but those rows need them
    wholly. A node is as narrow as the number of such variables that end in it.
    """
    bounded, is_endless = [], np.zeros(circuit.variables, bool)
    for family, nodes, variables, _ in circuit.leaf_groups():
        if issubclass(family, Tabular | PiecewiseLinear):
            bounded.append((nodes, variables[:, 0]))
        else:
            is_endless[variables] = True
    narrowness = np.zeros(circuit.nodes)
    for nodes, variables in bounded:
        narrowness[nodes] = is_endless[variables]
    starts = circuit.parameter_start
    is_widest = np.ones((starts + circuit.parameter_count)[circuit.sums].max(initial=0), bool)
    for kind, block, children in circuit.blocks if narrowness.any() else ():
        if kind == PRODUCT:
            narrowness[block] = narrowness[children].sum()
            continue
        through = np.where(circuit.weights_of(block) > 0, narrowness[children], np.inf)
        narrowness[block] = through.min(axis=1)
        is_widest[starts[block, None] + np.arange(len(children))] &= through == narrowness[block, None]
    return is_widest


def _mixed(circuit: Circuit, logs: Array) -> Floats:
    """Several outputs count as the classes of one mixture."""
    return np.logaddexp.reduce(logs.reshape(len(logs), len(circuit.outputs)) + circuit.log_partitions, axis=1)
