"""Files of each kind, as a release wrote them. Never regenerate one: they stand for the files that users keep."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit

import spncompile as spn
from spncompile.hyper import HyperSPN, Regions

HERE = Path(__file__).parent
NAMES = {"features": ("wet", "heat", "sky"), "category_names": {0: ("no", "yes"), 2: ("clear", "grey")}}


def conditional():
    network = spn.Network.of([(np.eye(3), [0, 0, 0]), ([[2, -1, 0.1]], [0.5])])
    inputs = [spn.Input(1, centre=20, scale=4), spn.Input(2, values=(0, 1))]
    return replace(spn.condition(spn.Bernoulli(0.5, 0), network, inputs), **NAMES)


def hyperspn():
    def ramp(*shape):
        return (np.arange(np.prod(shape)).reshape(shape) * 7 % 11 - 5) / 8

    decoder = spn.Network.of([(ramp(3, 5), ramp(3)), (ramp(3, 3), ramp(3)), (ramp(4, 3), ramp(4))])
    return HyperSPN(Regions(np.array([[0, 1, 2], [2, 0, 1]]), 2), ramp(2, 6, 5), decoder, ramp(2))


def test_a_conditional_circuit_of_version_1():
    circuit = spn.load(HERE / "version-1-conditional.spnz")
    assert (circuit.features, circuit.category_names) == tuple(NAMES.values())
    rows = [["yes", 22, "grey"], ["no", 12, "clear"]]
    np.testing.assert_allclose(spn.reference.log_likelihood(circuit, rows), np.log(expit([1.6, 0.5])))
    assert circuit.fingerprint == conditional().fingerprint


def test_a_hyperspn_of_version_1():
    circuit = spn.load(HERE / "version-1-hyperspn.spnz")
    np.testing.assert_array_equal(circuit.compact.embeddings, hyperspn().embeddings)
    by_definition = [-2.760818937175854, -2.745764963984707, -2.7446693360317753]
    np.testing.assert_allclose(spn.reference.log_likelihood(circuit, np.eye(3)), by_definition, rtol=1e-12)
