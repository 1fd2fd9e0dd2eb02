"""Circuits of the shapes that learners produce, with random parameters. Each is the same on every call."""

import itertools
import math

import numpy as np

from spncompile import Bernoulli, Categorical, Circuit, Gaussian, Histogram, Indicator
from spncompile.circuit import Builder


def learnt_tree(variables: int, depth: int, leaf: str = "bernoulli", seed: int = 0) -> Circuit:
    """Like LearnSPN's output: two-way sums, under which products split off some variables as leaves."""
    rng, builder = np.random.default_rng(seed), Builder()

    def leaves(scope: np.ndarray) -> list[int]:
        if leaf == "bernoulli":
            return builder.leaves(Bernoulli, scope, rng.beta(0.6, 2, (len(scope), 1)).clip(1e-3, 0.999)).tolist()
        if leaf == "gaussian":
            parameters = np.column_stack([rng.normal(size=len(scope)), rng.uniform(0.4, 1.5, len(scope))])
            return builder.leaves(Gaussian, scope, parameters).tolist()
        bins = [Histogram(np.arange(41), rng.dirichlet(np.ones(40)), scope=variable) for variable in scope]
        return [builder.leaf(Histogram, one.scope, one.parameters) for one in bins]

    def product(scope: np.ndarray, depth: int) -> int:
        alone, rest = np.split(rng.permutation(scope), [int(len(scope) * rng.uniform(0, 0.3))])
        if depth == 0 or len(rest) < 3:
            return builder.product(leaves(scope))
        return builder.product([mixture(rest, depth - 1), *(leaves(alone) if len(alone) else [])])

    def mixture(scope: np.ndarray, depth: int) -> int:
        depths = depth, int(rng.integers(depth // 2, depth + 1))
        return builder.sum([product(scope, below) for below in depths], rng.dirichlet([4, 4]))

    return builder.build([mixture(np.arange(variables), depth)])


def gaussian_mixture(variables: int, components: int, seed: int = 0) -> Circuit:
    rng, builder = np.random.default_rng(seed), Builder()
    products = [_gaussians(builder, rng, np.arange(variables)) for _ in range(components)]
    return builder.build([builder.sum(products, rng.dirichlet(np.ones(components)))])


def decision_diagram(variables: int, width: int, seed: int = 0) -> Circuit:
    """Selective and sparse, like a PSDD: each sum branches on one variable, and its branches are shared."""
    rng, builder = np.random.default_rng(seed), Builder()
    below = builder.leaves(Bernoulli, 0, rng.uniform(0.1, 0.9, (width, 1))).tolist()
    for variable in range(1, variables):
        literals = builder.leaves(Indicator, variable, [[0], [1]]).tolist()
        below = [
            builder.sum([builder.product([literal, rng.choice(below)]) for literal in literals], rng.dirichlet([2, 2]))
            for _ in range(min(width, 2 ** (variables - 1 - variable)))
        ]
    return builder.build(below)


def grid_tree(variables: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A random spanning tree of an image's pixels, like a Chow-Liu tree: the pixels from its root down, and parents."""
    from scipy.sparse import coo_array, csgraph

    side = math.isqrt(variables - 1) + 1
    links = [(p, q) for p in range(variables) for q in (p + 1, p + side) if q < variables and (q % side or q - p > 1)]
    lengths = np.random.default_rng(seed).random(len(links)) + 1
    tree = csgraph.minimum_spanning_tree(coo_array((lengths, np.int32(links).T), (variables, variables)).tocsr())
    centre = csgraph.shortest_path(tree, directed=False, unweighted=True).max(axis=1).argmin()
    order, parents = csgraph.breadth_first_order(tree, centre, directed=False)
    return order, np.maximum(parents, -1)


def hclt(variables: int, states: int, categories: int = 256, seed: int = 0) -> Circuit:
    """A hidden Chow-Liu tree. As in PyJuice and cirkit, a variable without children has no sums of its own."""
    rng, builder = np.random.default_rng(seed), Builder()
    order, parents = grid_tree(variables, seed)
    messages: dict[int, list[list[int]]] = {}
    for variable in reversed(order):
        units = builder.leaves(Categorical, variable, _simplex(rng, states, categories)).tolist()
        if variable in messages:
            products = builder.products(np.column_stack([units, *messages[variable]]))
            units = builder.sums(products, _simplex(rng, states if parents[variable] >= 0 else 1, states))
        messages.setdefault(parents[variable], []).append(units)
    return builder.build(units)


def quad_tree(side: int, units: int, categories: int = 256, seed: int = 0) -> Circuit:
    """Over a square image: every region has a dense layer, and four regions at a time are multiplied unit by unit."""
    rng, builder = np.random.default_rng(seed), Builder()
    regions = {
        divmod(pixel, side): builder.leaves(Categorical, pixel, _simplex(rng, units, categories))
        for pixel in range(side * side)
    }
    while len(regions) > 1:
        quarters: dict[tuple[int, int], list[list[int]]] = {}
        for (row, column), nodes in regions.items():
            quarters.setdefault((row // 2, column // 2), []).append(builder.sums(nodes, _simplex(rng, units, units)))
        regions = {place: builder.products(np.column_stack(parts)) for place, parts in quarters.items()}
    return builder.build(builder.sums(regions[0, 0], _simplex(rng, 1, units)))


def rat_spn(variables: int, depth: int, repetitions: int, units: int, seed: int = 0) -> Circuit:
    """Random halvings of the variables, with Gaussian leaves and all pairs of two regions' nodes as products."""
    rng, builder = np.random.default_rng(seed), Builder()

    def pairs(scope: np.ndarray, depth: int) -> np.ndarray:
        left, right = (region(half, depth - 1) for half in np.array_split(rng.permutation(scope), 2))
        return builder.products(list(itertools.product(left, right)))

    def region(scope: np.ndarray, depth: int) -> list[int]:
        if depth == 0:
            return [_gaussians(builder, rng, scope) for _ in range(units)]
        return builder.sums(pairs(scope, depth), _simplex(rng, units, units**2))

    tops = np.concatenate([pairs(np.arange(variables), depth) for _ in range(repetitions)])
    return builder.build(builder.sums(tops, _simplex(rng, 1, len(tops))))


def images(count: int, seed: int = 0) -> np.ndarray:
    """Rows of 784 bytes, of which four in five are zero, as in MNIST."""
    rng = np.random.default_rng(seed)
    return (rng.integers(256, size=(count, 784)) * (rng.random((count, 784)) < 0.2)).astype(np.uint8)


def _gaussians(builder: Builder, rng: np.random.Generator, scope: np.ndarray) -> int:
    parameters = np.column_stack([rng.normal(size=len(scope)), rng.uniform(0.5, 1.5, len(scope))])
    return builder.product(builder.leaves(Gaussian, scope, parameters).tolist())


def _simplex(rng: np.random.Generator, rows: int, size: int) -> np.ndarray:
    masses = np.exp(rng.normal(size=(rows, size)))
    return masses / masses.sum(axis=1, keepdims=True)
