"""The ELBO as a recurrence over the regions.

Given its context, a region has some *moments*. Moment 0 is its entropy plus the expectation of the terms that are
finished within it. A term finishes in the lowest region that holds or knows all its variables. Each other moment is
the expectation of a product of the region's spins, for terms that finish further up.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

from spncompile.variational.polynomial import Polynomial, Term
from spncompile.variational.regions import Region

OVERHEAD = 8  # of planning a summand, in units of running it for one weight


class Summand(NamedTuple):
    """Adds the expectation of `coefficient * spins * inputs` to one of a region's moments."""

    moment: int
    coefficient: float
    spins: Term  # in the clique
    inputs: list[tuple[int, int]]  # a child, and one of its moments


class Recurrence(NamedTuple):
    regions: list[Region]
    local: list[dict[Term, float]]  # by region: the terms within its clique
    summands: list[list[Summand]]
    moments: list[int]  # how many


def recurrence(polynomial: Polynomial, regions: list[Region], most_work: float = math.inf) -> Recurrence | None:
    """None if a sweep would take more than `most_work` products."""
    numbers = {region.variable: number for number, region in enumerate(regions)}
    parents = {child: number for number, region in enumerate(regions) for child in region.children}
    local: list[dict[Term, float]] = [{} for _ in regions]
    finished: list[dict[Term, float]] = [{} for _ in regions]
    work = 0
    for variables, coefficient in polynomial.terms.items():
        term = tuple(sorted(numbers[variable] for variable in variables))
        at = term[0] if term else len(regions) - 1
        while not all(v <= at or v in regions[at].clique for v in term):
            at, work = parents[at], work + 1
        if work > most_work:
            return None
        (local if term and term[0] == at else finished)[at][term] = coefficient

    wanted: list[dict[Term, int]] = [{(): 0} for _ in regions]
    summands: list[list[Summand]] = [[] for _ in regions]
    for at, region in reversed(list(enumerate(regions))):
        products = [(0, coefficient, term) for term, coefficient in finished[at].items()]
        products += [(moment, 1.0, term) for term, moment in wanted[at].items() if term]
        work += (len(products) + len(region.children)) * (region.size + OVERHEAD)
        if work > most_work:
            return None
        summands[at] = [Summand(0, 1.0, (), [(child, 0)]) for child in region.children]
        for moment, coefficient, term in products:
            inside = bisect_left(term, at)
            parts = groupby(term[:inside], region.child_with)
            inputs = [(child, wanted[child].setdefault(tuple(part), len(wanted[child]))) for child, part in parts]
            summands[at].append(Summand(moment, coefficient, term[inside:], inputs))
    return Recurrence(regions, local, summands, list(map(len, wanted)))
