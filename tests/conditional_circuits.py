"""Conditional circuits of awkward shapes, and what one of them is in a given row."""

from dataclasses import replace

import numpy as np
from random_circuits import ALL, random_circuit, random_rows
from scipy.special import expit, logit, softmax

import spncompile as spn

SHIFTED = "Bernoulli", "Categorical", "CategoricalDictionary", "Gaussian", "Poisson", "Exponential"


def random_conditional(rng, variables=4, families=ALL, *, outputs=1, gain=3.0, share=1.0):
    """Given three more columns: two numbers, and a category. The network shifts a `share` of what it could."""
    while not len(targets := spn.shiftable(plain := random_circuit(rng, variables, families, outputs=outputs))):
        pass
    return conditioned(rng, plain, rng.permutation(targets)[: max(1, int(share * len(targets)))], gain)


def mixed_circuit():
    """With every family that can be shifted."""

    def component(p):
        counts = spn.Sum([p, 1 - p], [spn.Poisson(4 * p, 1), spn.Poisson(30 * p, 1)])
        number = spn.Sum([p, 1 - p], [spn.Gaussian(p, 2 * p, 2), spn.Exponential(3 * p, 2)])
        listed = spn.CategoricalDictionary({-1: p, 2: 0, 7: 1 - p}, 4)
        return spn.Bernoulli(p, 0) * counts * number * spn.Categorical([p / 2, p / 2, 1 - p], 3) * listed

    return spn.Sum([0.2, 0.3, 0.5], map(component, [0.2, 0.5, 0.9])).circuit


def mixed_conditional():
    return conditioned(np.random.default_rng(0), plain := mixed_circuit(), spn.shiftable(plain))


def conditioned(rng, plain, targets, gain=3.0):
    first = plain.variables
    inputs = [first, spn.Input(first + 1, 100.0, 0.1), spn.Input(first + 2, values=(0, 1, 5))]
    layers = spn.Network.random([5, *[6] * rng.integers(3), len(targets)], rng).layers
    network = spn.Network.of([*layers[:-1], (gain * layers[-1].weights, layers[-1].biases)])
    return spn.condition(plain, network, inputs, targets)


def random_inputs(rng, count):
    return np.column_stack([rng.normal(size=count), rng.normal(100, 0.1, count), rng.choice([0, 1, 5], count)])


def awkward_rows(rng, circuit, count):
    """Some of the inputs are far out, and some are not known."""
    x = random_rows(rng, replace(circuit, conditioning=None), count)
    x[:, -3:] = random_inputs(rng, count)
    odd = np.arange(0, count, 6)
    x[odd, rng.integers(-3, 0, len(odd))] = rng.choice([np.nan, np.inf, 1e20, -3e4, 99, 2], len(odd))
    return x


def in_row(circuit, row):
    """The ordinary circuit that has the row's parameters. No two of its nodes are tied."""
    conditioning, shifts = circuit.conditioning, np.zeros(len(circuit.parameters))
    inputs = [row[c] == np.array(values) if values else (row[c] - m) / s for c, m, s, values in conditioning.inputs]
    shifts[conditioning.targets] = conditioning.network(np.hstack(inputs))
    parts = []
    for node in range(circuit.nodes):
        p = circuit.parameters_of(node)
        s, name = shifts[circuit.parameter_start[node] :][: len(p)], circuit.name_of(node)
        with np.errstate(divide="ignore", invalid="ignore"):
            if name in ("Sum", "Categorical"):
                p = softmax(np.log(p) + s)
            elif name == "CategoricalDictionary":
                p = np.append(p[: len(p) // 2], softmax((np.log(p) + s)[len(p) // 2 :]))
            elif name == "Bernoulli":
                p = expit(logit(p) + s)
            elif name == "Gaussian":
                p = [p[0] + p[1] * s[0], p[1] * np.exp(s[1])]
            elif name in ("Poisson", "Exponential"):
                p = p * np.exp(s)
        parts.append(p)
    starts = np.cumsum(circuit.parameter_count) - circuit.parameter_count
    return replace(circuit, conditioning=None, parameters=np.concatenate(parts), parameter_start=starts)
