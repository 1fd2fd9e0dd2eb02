"""Chooses the circuit's shape, climbs from several starts, and keeps the best."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit
from spncompile.errors import InputError
from spncompile.formats import uai
from spncompile.leaves import Bernoulli, Indicator
from spncompile.memory import collector_paused
from spncompile.progress import progress
from spncompile.rows import whole_number
from spncompile.variational import factors
from spncompile.variational.ascent import STARTS, Ascent
from spncompile.variational.expectation import Recurrence, recurrence
from spncompile.variational.polynomial import EPSILON, Polynomial
from spncompile.variational.regions import Couplings, eliminated, trees

WIDEST = 1 << 16
# The default size of a circuit, and of the work of a sweep: at least, for each variable or term, and at most.
WEIGHTS = 1 << 16, 64, 1 << 21
WORK = 1 << 20, 128, 1 << 23

MEAN_FIELD_ROUNDS = 4  # of STARTS starts
NOISY_SWEEPS, QUIET_SWEEPS = 50, 50
NOISE = 2.0  # at first, relative to a variable's couplings
TOLERANCE = 1e-7  # a smaller gain per variable ends the climb


class Bound(NamedTuple):
    elbo: float  # the circuit's, less an allowance for rounding: a lower bound on log Z
    circuit: Circuit
    mean_field: float  # the best bound that was found with independent variables
    width: int  # the most sums that any variable has


def bound(model: str | os.PathLike[str] | factors.Tables, *, width: int | None = None, seed: int = 0) -> Bound:
    """Fits a selective circuit to a binary graphical model: a UAI file, or pairs of a scope and a positive table.

    `width` allows each variable that many sums, in place of the default limit on the whole circuit's size.
    """
    rng = np.random.default_rng(whole_number("seed", seed))
    if width is not None and whole_number("width", width, least=1) > WIDEST:
        raise InputError(f"width must be at most {WIDEST}, not {width}")
    with collector_paused():
        polynomial = Polynomial.of(*uai.load(model) if isinstance(model, str | os.PathLike) else factors.checked(model))
        couplings = polynomial.couplings()
        independent = recurrence(polynomial, eliminated(couplings, 0).regions)
        assert independent
        mean_field, ascent = Ascent(independent), Ascent(shaped(polynomial, couplings, width) or independent)
    spread = NOISE * np.array([[math.hypot(*neighbours.values())] for neighbours in couplings])

    simple, solutions = _mean_fields(mean_field, spread, rng)
    warm = np.argsort(-simple, stable=True)[: STARTS // 2]
    chances = np.hstack([solutions[:, warm], rng.random((len(spread), STARTS - len(warm)))])
    shares = np.minimum(np.arange(STARTS) / len(warm), 1)  # without noise, the first cannot end below mean field
    chances[:, -1], shares[-1] = 0.5, 0  # the last keeps the model's symmetries, and so its mirrored modes
    elbos = _climb(ascent, chances, spread * shares, rng, "circuit")

    allowance = (polynomial.roundings + max(ascent.roundings, mean_field.roundings)) * EPSILON * polynomial.magnitude
    with collector_paused():
        return Bound(
            elbo=float(elbos.max() - allowance),
            circuit=circuit_of(ascent, int(elbos.argmax())),
            mean_field=float(simple.max() - 2 * allowance),  # so that rounding cannot put it above an equal circuit
            width=max(region.width for region in ascent.regions),
        )


def shaped(polynomial: Polynomial, couplings: Couplings, width: int | None) -> Recurrence | None:
    """On the tree that loses least, among those that are small and quick enough."""

    def budget(units: float, least: int, each: int, most: int) -> float:
        return most if width else min(max(least, each * units), most)

    candidates = trees(couplings, int(width or WIDEST).bit_length() - 1, budget(polynomial.variables, *WEIGHTS))
    ranked = sorted(progress(candidates, "choosing a shape", unit="tree"), key=lambda tree: (tree.lost, tree.size))
    work = budget(len(polynomial.terms), *WORK)
    return next(filter(None, (recurrence(polynomial, tree.regions, work) for tree in ranked)), None)


def _mean_fields(ascent: Ascent, spread: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The ELBO of each solution, and a column with each variable's chance of being 1."""
    elbos, solutions = [], np.empty((len(spread), MEAN_FIELD_ROUNDS * STARTS))
    for chances in np.hsplit(solutions, MEAN_FIELD_ROUNDS):
        elbos.append(_climb(ascent, rng.random(chances.shape), spread, rng, "mean field"))
        for at, region in enumerate(ascent.regions):
            chances[region.variable] = ascent.weights(at)[0, 1]
    return np.concatenate(elbos), solutions


def _climb(ascent: Ascent, chances: Floats, spread: Floats, rng: np.random.Generator, title: str) -> Floats:
    """Random fields, which fade, shake the circuits out of poor optima. Returns their ELBOs."""
    elbos = ascent.start(chances)
    fading = np.linspace(1, 0, NOISY_SWEEPS if ascent.has_local_optima else 0, endpoint=False)
    for share in progress([*fading, *[0] * QUIET_SWEEPS], title, unit="sweep"):
        before, elbos = elbos, ascent.sweep(share and share * spread * rng.standard_normal(chances.shape))
        if not share and abs(elbos - before).max() < TOLERANCE * len(chances):
            break
    return elbos


def circuit_of(ascent: Ascent, start: int) -> Circuit:
    """The two children of a sum have opposite indicators of the region's variable, which makes it selective."""
    builder = Builder()
    nodes: dict[int, Array] = {}  # of the regions that have no parent yet, by context
    for at, region in enumerate(ascent.regions):
        weights = ascent.weights(at)[..., start]
        if not region.children:
            nodes[at] = builder.leaves(Bernoulli, region.variable, weights[:, 1:])
            continue
        columns = [builder.leaves(Indicator, region.variable, [[0], [1]])[region.projection((at,))]]
        columns += [nodes.pop(child)[region.projection(ascent.regions[child].clique[1:])] for child in region.children]
        distinct, positions = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
        pairs = builder.products(distinct)[positions].reshape(-1, 2)
        nodes[at] = np.array(list(map(builder.sum, pairs.tolist(), weights.tolist())))
    roots = [int(root) for (root,) in nodes.values()]
    return builder.build([builder.product(roots)] if len(roots) > 1 else roots)
