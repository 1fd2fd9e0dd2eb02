"""Small valid circuits of awkward shapes, and awkward rows for them. `rng` is a NumPy generator."""

import itertools

import numpy as np

import spncompile as spn
from spncompile.circuit import PRODUCT, SUM, Builder

FINITE = ("Indicator", "Bernoulli", "Categorical", "CategoricalDictionary", "Binomial", "ChowLiuTree")
COUNTS = ("Poisson", "Geometric")
CONTINUOUS = (
    *("Gaussian", "LogNormal", "Exponential", "Gamma"),
    *("Uniform", "Histogram", "PiecewiseLinear", "MultivariateGaussian"),
)
ALL = FINITE + COUNTS + CONTINUOUS
MULTIVARIATE = ("ChowLiuTree", "MultivariateGaussian")

OUTLIERS = (-1e30, -1e6, -300.0, -40.0, 40.0, 300.0, 1e6, 1e20, 1e30)
OFF_SUPPORT = (-np.inf, -1.0, -0.5, -0.0, 0.5, 1.5, 7.0, 256.0, np.inf)


def random_circuit(rng, variables=4, families=ALL, *, outputs=1, selective=False, depth=3, proper=False):
    """A decomposable DAG with shared and one-child nodes, zero weights, dense blocks and tied parameters.

    `families` are names. A selective circuit also has the leaves that tell a sum's children apart. Unless `proper`,
    histograms and piecewise-linear leaves may have floors and need not integrate to one.
    """
    maker = _Maker(rng, variables, families, selective, proper)
    roots = maker.nodes(tuple(range(variables)), outputs, depth)
    return maker.builder.build(roots, log_scale=rng.normal(size=outputs) if outputs > 1 else 0.0)


def random_rows(rng, circuit, count, *, missing=True):
    """float64 rows. A third are typical; the others have missing values, outliers, impossible values or bin edges."""
    x = spn.reference.sample(circuit.output(0), count, seed=int(rng.integers(1 << 32)))
    x[np.isnan(x)] = 0  # the columns outside the scope
    edges = _edges(circuit)
    for row in x:
        column = int(rng.integers(circuit.variables))
        match rng.integers(9):
            case 0:
                row[column] = rng.choice(OUTLIERS)
            case 1:
                row[column] = rng.choice(OFF_SUPPORT)
            case 2 | 3:
                edge = rng.choice(edges.get(column, [0.0]))
                row[column] = np.nextafter(edge, edge + rng.integers(-1, 2))
        if missing and rng.random() < 0.4:
            row[rng.random(circuit.variables) < rng.choice([0.2, 0.5, 0.9])] = np.nan
    return x


def random_leaf(rng, family, scope=0, *, proper=False):
    """An expression for one leaf of the named family. `scope` is a list for the multivariate ones."""
    size = int(rng.integers(1, 5))
    match family:
        case "Indicator":
            return spn.Indicator(rng.integers(3), scope)
        case "Bernoulli":
            return spn.Bernoulli(_chance(rng), scope)
        case "Categorical":
            return spn.Categorical(_simplex(rng, size), scope)
        case "CategoricalDictionary":
            values = rng.choice([-2, 0, 0.1, 1, 2, 1000], size, replace=False)
            return spn.CategoricalDictionary(dict(zip(values, _simplex(rng, size), strict=True)), scope)
        case "Binomial":
            return spn.Binomial(rng.integers(5), _chance(rng), scope)
        case "Poisson":
            return spn.Poisson(rng.choice([0, 1, 5, 40], p=[0.1, 0.3, 0.4, 0.2]) * rng.uniform(0.5, 1.5), scope)
        case "Geometric":
            return spn.Geometric(max(_chance(rng), 0.01), scope)
        case "Gaussian":
            return spn.Gaussian(rng.normal(0, 3), rng.lognormal(), scope)
        case "LogNormal":
            return spn.LogNormal(rng.normal(), rng.uniform(0.2, 1), scope)
        case "Exponential":
            return spn.Exponential(rng.lognormal(), scope)
        case "Gamma":
            return spn.Gamma(rng.choice([0.5, 1, rng.uniform(1, 10)]), rng.lognormal(), scope)
        case "Uniform":
            return spn.Uniform(*_knots(rng, 2), scope)
        case "Histogram":
            breaks, scale = _knots(rng, size + 1), 1 if proper else rng.choice([1, 0.6, 3])
            points = breaks[:-1] + np.diff(breaks) * rng.choice([0, 0.5, 1.5], size)
            floor = 0 if proper else rng.choice([0, 2.0**-52, 0.01])
            return spn.Histogram(
                breaks, scale * _simplex(rng, size) / np.diff(breaks), points, scope=scope, floor=floor
            )
        case "PiecewiseLinear":
            knots, heights = _knots(rng, size + 1), _simplex(rng, size + 1)
            if proper:
                return spn.PiecewiseLinear(knots, heights / np.trapezoid(heights, knots), scope=scope)
            return spn.PiecewiseLinear(knots, heights, scope=scope, outside=rng.choice([0, 0, 0.01], 2))
        case "MultivariateGaussian":
            factor = rng.normal(size=(len(scope), len(scope)))
            covariance = factor @ factor.T + 0.2 * np.eye(len(scope))
            return spn.MultivariateGaussian(rng.normal(0, 2, len(scope)), covariance, scope)
        case "ChowLiuTree":
            states, parents = rng.integers(2, 4), [-1, *(int(rng.integers(i)) for i in range(1, len(scope)))]
            return spn.ChowLiuTree(parents, np.log(rng.dirichlet(np.ones(states), (len(scope), states)).mT), scope)
    raise ValueError(family)


class _Maker:
    def __init__(self, rng, variables, families, selective, proper):
        self.rng, self.selective, self.proper = rng, selective, proper
        self.builder = Builder()
        self.allowed = [self._families_of_a_variable(families) for _ in range(variables)]
        self.made = {}  # by scope
        self.weights = {}  # by shape

    def nodes(self, scope, count, depth):
        """`count` nodes over `scope`, not always new or distinct."""
        rng, made = self.rng, self.made.setdefault(scope, [])
        if made and rng.random() < 0.25:
            return rng.choice(made, count).tolist()
        joint = [name for name in MULTIVARIATE if all(name in self.allowed[variable] for variable in scope)]
        if depth > 0 and rng.random() < (0.3 if len(scope) == 1 else 0.9 if depth > 2 else 0.65):
            nodes = self._sums(scope, count, depth - 1)
        elif rng.random() < 0.05:
            nodes = [self.builder.product([child]) for child in self.nodes(scope, count, depth - 1)]
        elif len(scope) == 1:
            nodes = self._leaves(self.allowed[scope[0]], scope, count)
        elif joint and len(scope) <= 4 and rng.random() < 0.5:
            nodes = self._leaves(joint, scope, count)
        else:
            nodes = self._products(scope, count, depth)
        made += nodes
        return nodes

    def _families_of_a_variable(self, families):
        """One family, or all those of its kind, or all there are."""
        first = self.rng.choice(families)
        kind = next(kind for kind in (FINITE, COUNTS, CONTINUOUS) if first in kind)
        choices = [first], [name for name in families if name in kind], list(families)
        return choices[self.rng.choice(3, p=[0.4, 0.5, 0.1])]

    def _sums(self, scope, count, depth):
        rng = self.rng
        arity = int(rng.choice([1, 2, 2, 3, 4, 9]))
        children = self._branches(scope, min(arity, 3), depth) if self.selective else self.nodes(scope, arity, depth)
        if rng.random() < 0.3:  # separate sums, each over some of the children
            subsets = [rng.permutation(children)[: rng.integers(len(children)) + 1].tolist() for _ in range(count)]
            return [self.builder.sum(subset, _simplex(rng, len(subset))) for subset in subsets]
        shape = count, len(children)
        if shape not in self.weights or rng.random() < 0.6:
            self.weights[shape] = self.builder.store([_simplex(rng, len(children)) for _ in range(count)])
        return self.builder.sums(children, self.weights[shape])

    def _branches(self, scope, count, depth):
        """Nodes that give one variable disjoint sets of values."""
        variable = int(self.rng.choice(scope))
        if {"Uniform", "Histogram"} & set(self.allowed[variable]):
            guards = [spn.Histogram([i, i + 0.5, i + 1], [0.5, 1.5], scope=variable) for i in range(count)]
        else:
            guards = [spn.Indicator(i, variable) for i in range(count - 1)]
            guards.append(spn.Categorical([0] * (count - 1) + list(_simplex(self.rng, 2)), variable))
        columns = [[self._graft(guard) for guard in guards]]
        if rest := tuple(other for other in scope if other != variable):
            columns.append(self.nodes(rest, count, depth))
        return self.builder.products(np.transpose(columns)).tolist()

    def _products(self, scope, count, depth):
        rng = self.rng
        parts = np.array_split(rng.permutation(scope), rng.choice([2, rng.integers(2, len(scope) + 1)]))
        # With few nodes per part, the products are all the pairs, as in a region graph.
        each = count if rng.random() < 0.5 else int(np.ceil(count ** (1 / len(parts))))
        columns = [self.nodes(tuple(sorted(part.tolist())), each, depth) for part in parts]
        rows = zip(*columns, strict=True) if each == count else itertools.islice(itertools.product(*columns), count)
        return self.builder.products(list(rows)).tolist()

    def _leaves(self, families, scope, count):
        def leaf():
            family = self.rng.choice(families)
            variables = self.rng.permutation(scope).tolist() if family in MULTIVARIATE else scope[0]
            return random_leaf(self.rng, family, variables, proper=self.proper)

        first = leaf()
        if self.rng.random() < 0.1 and len(getattr(first, "scope", ())) == 1:
            tied = self.builder.store([first.parameters])
            return [int(self.builder.leaves(type(first), scope[0], tied)[0]) for _ in range(count)]
        return [self._graft(first), *(self._graft(leaf()) for _ in range(count - 1))]

    def _graft(self, expression):
        if not expression.children:
            return self.builder.leaf(type(expression), expression.scope, expression.parameters)
        part, numbers = expression.circuit, []
        families = {family.__name__: family for family in part.families}
        for node in range(part.nodes):
            links, parameters = part.links_of(node).tolist(), part.parameters_of(node)
            if part.kind[node] == SUM:
                numbers.append(self.builder.sum([numbers[child] for child in links], parameters))
            elif part.kind[node] == PRODUCT:
                numbers.append(self.builder.product([numbers[child] for child in links]))
            else:
                numbers.append(self.builder.leaf(families[part.name_of(node)], links, parameters))
        return numbers[part.outputs[0]]


def _simplex(rng, size):
    """Probabilities, some of them zero or tiny."""
    masses = rng.dirichlet(np.ones(size)) * rng.choice([1, 0, 1e-12], size, p=[0.85, 0.12, 0.03])
    masses[rng.integers(size)] += 0.1
    return masses / masses.sum()


def _chance(rng):
    return rng.choice([0, 1, rng.uniform(0.02, 0.98)], p=[0.07, 0.07, 0.86])


def _knots(rng, count):
    """Ascending: whole numbers, or tenths, which float32 cannot hold."""
    return np.sort(rng.choice(np.arange(-4, 8), count, replace=False)) * rng.choice([1, 0.7])


def _edges(circuit):
    """Per variable, its leaves' parameters: among them are all the breaks, knots and listed values."""
    edges = {}
    for leaf in circuit.leaves:
        edges.setdefault(int(circuit.links_of(leaf)[0]), [0.0, 1.0]).extend(circuit.parameters_of(leaf))
    return edges
