"""The shape of the fitted circuit: a tree with a region per variable, found by eliminating the variables in turn.

A region holds its variable and the regions below it. Its *context* is a few variables above it. It has one sum for each
assignment of those, which chooses the variable's value. If every coupling lies within a variable and its context, the
circuit can equal the model. Where that would make a context too long, the most weakly coupled variables are left out.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import post_order

Couplings = Sequence[dict[int, float]]

HUB = 64  # a variable with more neighbours is not ranked again whenever one of them goes


class Region(NamedTuple):
    """Regions are numbered children first, and stand for their variables. The last only joins the separate trees."""

    variable: int  # the model's number for it
    clique: tuple[int, ...]  # itself, then its context: the bits of the position of a weight, from the lowest
    children: list[int]
    first: int  # the regions from here to itself are those within it

    @property
    def size(self) -> int:
        """The number of its weights."""
        return 1 << len(self.clique)

    @property
    def width(self) -> int:
        """The number of its sums."""
        return 1 << len(self.clique[1:])

    def child_with(self, inner: int) -> int:
        return self.children[bisect_left(self.children, inner)]

    def projection(self, variables: tuple[int, ...]) -> Array:
        """For each weight, the assignment of some variables of the clique, as a binary number."""
        return _projection(self.size, tuple(map(self.clique.index, variables)))


class Tree(NamedTuple):
    regions: list[Region]
    lost: float  # the strength of the couplings that no clique holds

    @property
    def size(self) -> int:
        return sum(region.size for region in self.regions)


def trees(couplings: Couplings, longest: int, most_weights: float) -> Iterator[Tree]:
    """With contexts of 1, 2, ... `longest` variables, until a tree loses nothing or the trees get too large.

    The greedy order suits irregular graphs, and the banded one suits grids.
    """
    orders = [None, _banded(couplings)]
    for limit in range(1, longest + 1):
        for order in list(orders):
            tree = eliminated(couplings, limit, order)
            if tree.size > most_weights:
                orders.remove(order)
                continue
            yield tree
            if not tree.lost:
                return


def eliminated(couplings: Couplings, limit: int, order: list[int] | None = None) -> Tree:
    """Contexts have at most `limit` variables. Without an order, the variable that loses least goes first."""
    graph = _Graph(couplings, limit)
    reaches = {variable: graph.eliminate(variable) for variable in order or graph.cheapest_first()}
    contexts: dict[int, list[int]] = {}
    for variable, reach in reversed(reaches.items()):  # a sum can only know what its parent's knew or chose
        parent = graph.parents.get(variable)
        known = [] if parent is None else [parent, *contexts[parent]]
        contexts[variable] = _strongest({other: reach[other] for other in known if other in reach}, limit)
    lost = sum(
        strength
        for a, neighbours in enumerate(couplings)
        for b, strength in neighbours.items()
        if a < b and a not in contexts[b] and b not in contexts[a]
    )
    return Tree(_numbered(graph.parents, contexts), lost)


class _Graph:
    """What is left to eliminate: variables, and finished regions that wait for a parent."""

    def __init__(self, couplings: Couplings, limit: int) -> None:
        self.limit = limit
        self.parents: dict[int, int] = {}
        self.ties = [dict(neighbours) for neighbours in couplings]  # of a variable, and later of its region
        self.waiting: list[set[int]] = [set() for _ in couplings]  # the regions that are tied to each variable

    def reach(self, variable: int) -> dict[int, float]:
        """The ties that its region would have."""
        reach = dict(self.ties[variable])
        for region in self.waiting[variable]:
            for other, strength in self.ties[region].items():
                reach[other] = reach.get(other, 0) + strength
        reach.pop(variable, None)
        return reach

    def eliminate(self, variable: int) -> dict[int, float]:
        """Returns its reach."""
        reach = self.reach(variable)
        for other in self.ties[variable]:
            del self.ties[other][variable]
        for region in list(self.waiting[variable]):
            self.parents[region] = variable
            for other in self.ties[region]:
                self.waiting[other].remove(region)
        self.ties[variable] = {other: reach[other] for other in _strongest(reach, self.limit)}
        for other in self.ties[variable]:
            self.waiting[other].add(variable)
        return reach

    def cheapest_first(self) -> Iterator[int]:
        """The caller eliminates each variable before it asks for the next."""

        def cost(variable: int) -> tuple[float, int, int]:
            strengths = sorted(self.reach(variable).values(), reverse=True)
            return sum(strengths[self.limit :]), len(strengths), variable

        costs = {variable: cost(variable) for variable in range(len(self.ties))}
        queue = sorted(costs.values())
        while queue:
            *_, variable = entry = heapq.heappop(queue)
            if costs.get(variable) == entry:
                del costs[variable]
                neighbours = self.reach(variable)
                yield variable
                for other in neighbours:
                    if len(self.ties[other]) + len(self.waiting[other]) <= HUB:
                        costs[other] = cost(other)
                        heapq.heappush(queue, costs[other])


@lru_cache(256)
def _projection(size: int, bits: tuple[int, ...]) -> Array:
    positions = np.arange(size, dtype=np.int32)
    return sum(((positions >> bit & 1) << place for place, bit in enumerate(bits)), np.zeros_like(positions))


def _strongest(ties: dict[int, float], count: int) -> list[int]:
    return sorted(ties, key=ties.__getitem__, reverse=True)[:count]


def _banded(couplings: Couplings) -> list[int]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    columns = np.array([other for neighbours in couplings for other in sorted(neighbours)], np.int32)
    starts = np.cumsum([0, *map(len, couplings)], dtype=np.int32)
    graph = csr_array((np.ones(len(columns)), columns, starts), shape=(len(couplings),) * 2)
    return reverse_cuthill_mckee(graph, symmetric_mode=True).tolist()


def _numbered(parents: dict[int, int], contexts: dict[int, list[int]]) -> list[Region]:
    top = len(contexts)
    below: list[list[int]] = [[] for _ in range(top + 1)]
    for variable in range(top):
        below[parents.get(variable, top)].append(variable)
    numbers = {variable: number for number, variable in enumerate(post_order([top], below.__getitem__))}
    regions: list[Region] = []
    for variable, number in numbers.items():
        clique = () if variable == top else (number, *sorted(numbers[other] for other in contexts[variable]))
        children = [numbers[child] for child in below[variable]]
        regions.append(Region(variable, clique, children, regions[children[0]].first if children else number))
    return regions
