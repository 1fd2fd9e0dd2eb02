"""Proves from the structure that no complete row gives two children of a sum a positive value.

Deciding that is hard in general, so a failed proof does not show an overlap. The proof is exact where all products
over the same variables split them alike, as in a PSDD.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator
from functools import cache, reduce
from itertools import compress, product
from operator import and_, or_
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats, group_by
from spncompile.circuit import PRODUCT, Circuit
from spncompile.leaves.base import Univariate
from spncompile.leaves.binned import Histogram
from spncompile.leaves.discrete import Discrete

# The pairs of nodes that a proof may compare before it gives up.
BASE_STEPS = 2_000_000
STEPS_PER_EDGE = 20

Pair = tuple[int, int]


def first_overlapping_sum(circuit: Circuit) -> int | None:
    """A sum whose children cannot be proved disjoint, or None. Edges of weight zero count as absent."""
    prover = _Prover(circuit)
    for node, children, is_product in _live_nodes(circuit):
        if is_product:
            prover.add_product(node, children)
        elif not prover.add_sum(node, children):
            return node
    return None


def _live_nodes(circuit: Circuit) -> Iterator[tuple[int, tuple[int, ...], bool]]:
    """The sums and products that edges of positive weight reach, children first, with the children on such edges."""
    positive: dict[int, Array] = {}  # only for the sums that have a zero
    for sums, weights in circuit.sum_groups():
        has_zero = (weights == 0).any(axis=1)
        positive.update(zip(sums[has_zero].tolist(), weights[has_zero] > 0, strict=True))
    live, found = set(circuit.outputs.tolist()), []
    for kind, nodes, children in reversed(circuit.blocks):
        everyone, used = tuple(children), set()
        for node in filter(live.__contains__, reversed(nodes)):
            own = tuple(compress(everyone, positive[node])) if node in positive else everyone
            found.append((node, own, kind == PRODUCT))
            used.add(own)
        live.update(*used)
    return reversed(found)


class _Prover:
    """Summarises each node by the values that it rules out, and looks inside two nodes where that is not enough.

    A leaf's support is a union of closed intervals. Intervals that meet do so at the start of one of them, so these
    starts are the only values that matter. Each is a bit of an integer, which has one field per variable.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.ruled_out = [0] * circuit.nodes
        self.restricted = [0] * circuit.nodes  # the lowest bit of each field in which a leaf below rules out a value
        self.field_starts = self.field_ends = 0  # an end is a spare bit, which takes the carry out of a full field
        self.factors: dict[int, tuple[int, ...]] = {}
        self.terms: dict[int, tuple[int, ...]] = {}
        self.proved_terms: dict[tuple[int, ...], int] = {}  # to a sum over them
        self.verdicts: dict[Pair, bool] = {}
        self.steps_left = BASE_STEPS + STEPS_PER_EDGE * circuit.edges
        for supports in _supports(circuit):
            self._add_variable(supports)

    def add_product(self, node: int, children: tuple[int, ...]) -> None:
        self.factors[node] = children
        self.ruled_out[node] = reduce(or_, [self.ruled_out[child] for child in children])
        self.restricted[node] = reduce(or_, [self.restricted[child] for child in children])

    def add_sum(self, node: int, children: tuple[int, ...]) -> bool:
        """Whether its children are proved disjoint."""
        self.terms[node] = children
        twin = self.proved_terms.setdefault(children, node)
        if twin != node:
            self.ruled_out[node], self.restricted[node] = self.ruled_out[twin], self.restricted[twin]
            return True
        self.ruled_out[node] = reduce(and_, [self.ruled_out[child] for child in children])
        self.restricted[node] = reduce(or_, [self.restricted[child] for child in children])
        by_all_earlier = self.ruled_out[children[0]]
        for position, child in enumerate(children[1:], 1):
            is_apart = self._is_impossible(by_all_earlier | self.ruled_out[child])  # spares a wide sum its pairs
            if not (is_apart or all(self._are_disjoint(earlier, child) for earlier in children[:position])):
                return False
            by_all_earlier &= self.ruled_out[child]
        return True

    def _add_variable(self, supports: list[tuple[list[int], Floats]]) -> None:
        starts = np.unique(np.concatenate([intervals[..., 0].ravel() for _, intervals in supports]))
        starts, offset = starts[starts < np.inf], self.field_ends.bit_length()

        @cache
        def outside(packed: bytes) -> int:
            lows, highs = np.frombuffer(packed).reshape(-1, 2).T
            spans = zip(starts.searchsorted(lows).tolist(), starts.searchsorted(highs, "right").tolist(), strict=True)
            inside = reduce(or_, [(1 << end) - (1 << first) for first, end in spans if first < end], 0)
            return ((1 << len(starts)) - 1 - inside) << offset

        first_bit = 1 << offset
        for leaves, intervals in supports:
            for leaf, own in zip(leaves, intervals, strict=True):
                if ruled_out := outside(own.tobytes()):
                    self.ruled_out[leaf], self.restricted[leaf] = ruled_out, first_bit
        self.field_starts |= first_bit
        self.field_ends |= first_bit << len(starts)

    def _is_impossible(self, ruled_out: int) -> bool:
        """Whether some variable has no value left."""
        return bool((ruled_out + self.field_starts) & self.field_ends)

    def _are_disjoint(self, a: int, b: int) -> bool:
        """Runs `_argue` on a stack of its own, since circuits can be deeper than Python's."""
        stack: list[tuple[Pair, Generator[Pair, Any, bool]]] = []
        pair = a, b
        while True:
            if (verdict := self._known(*pair)) is None:
                stack.append((pair, self._argue(*pair)))
            while stack:
                try:
                    pair = stack[-1][1].send(verdict)
                    break
                except StopIteration as conclusion:
                    verdict = self.verdicts[stack.pop()[0]] = conclusion.value
            else:
                return bool(verdict)

    def _known(self, a: int, b: int) -> bool | None:
        self.steps_left -= 1
        if a == b or self.steps_left < 0 or not self.restricted[a] & self.restricted[b]:
            return False
        return self._is_impossible(self.ruled_out[a] | self.ruled_out[b]) or self.verdicts.get((a, b))

    def _argue(self, a: int, b: int) -> Generator[Pair, bool, bool]:
        """Yields the smaller pairs on which the verdict rests, and is sent theirs."""
        if a in self.terms or b in self.terms:
            for pair in product(self.terms.get(a, [a]), self.terms.get(b, [b])):
                if not (yield pair):
                    return False
            return True
        if a in self.factors or b in self.factors:
            ours, theirs = ([part for part in self.factors.get(n, [n]) if self.restricted[part]] for n in (a, b))
            for pair in product(ours, theirs):
                if (yield pair):
                    return True
        return False


def _supports(circuit: Circuit) -> Iterator[list[tuple[list[int], Floats]]]:
    """For each variable, its leaves in groups, with their intervals."""
    by_variable = defaultdict(list)
    for family, leaves, variables, p in circuit.leaf_groups():
        if issubclass(family, Univariate):
            intervals = _intervals(family, p)
            for members in group_by(variables[:, 0]):
                by_variable[variables[members[0], 0]].append((leaves[members].tolist(), intervals[members]))
    return iter(by_variable.values())


def _intervals(family: type[Univariate], p: Floats) -> Floats:
    """(leaves, intervals, 2): closed intervals that cover each leaf's support. A spare one runs from inf to -inf."""
    if issubclass(family, Discrete):
        lows = highs = family.values(p)
        used = family.log_masses(p) > -np.inf
    elif issubclass(family, Histogram):
        floor, breaks, densities, _ = family.parts(p)
        lows = np.where(floor > 0, -np.inf, breaks[:, :-1])
        highs = np.where(floor > 0, np.inf, np.nextafter(breaks[:, 1:], -np.inf))
        used = (densities > 0) & (lows <= highs)
    else:
        return np.column_stack(family.support(p))[:, None]
    return np.stack([np.where(used, lows, np.inf), np.where(used, highs, -np.inf)], axis=-1)
