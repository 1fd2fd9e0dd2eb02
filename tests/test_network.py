"""The description of a multilayer perceptron, and its place in a file."""

import io

import numpy as np
import pytest

import spncompile as spn
from spncompile.formats.archive import Archive
from spncompile.network import Network


def test_only_hidden_layers_are_rectified():
    network = Network.of([([[1, -1], [-1, 1]], [0, 0]), ([[-1, -1]], [0.5])])
    assert network([[3, 1], [1, 5]]).tolist() == [[-1.5], [-3.5]]
    assert (network.widths, network.parameter_count) == ([2, 2, 1], 9)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "needs a layer"),
        ([([[1, 2]], [0, 0])], "a bias for each row"),
        ([([[1, 2]], [0]), ([[1, 2]], [0])], "layer 1 .* takes 2 inputs, but is given 1"),
        ([([[np.nan]], [0])], "not finite"),
    ],
)
def test_a_bad_network_is_refused(layers, message):
    with pytest.raises(spn.CircuitError, match=message):
        Network.of(layers)


def test_an_archive_loses_nothing():
    network, archive = Network.of([([[0.1, 1e300]], [0.5]), ([[1], [2]], [3, 4])]), Archive({})
    archive.put_network("gate", network)
    archive.write(stream := io.BytesIO())
    archive = Archive.read(stream.getvalue())
    assert list(archive.members)[:2] == ["gate_weights_0.f8", "gate_biases_0.f4"]
    for loaded, layer in zip(archive.network("gate").layers, network.layers, strict=True):
        assert all(map(np.array_equal, loaded, layer))
    for widths, message in ([2, 2, 2], "do not fit the shape"), ([2, -1, 2], "must list the widths"):
        with pytest.raises(spn.FormatError, match=message):
            Archive({"gate": widths}, archive.members).network("gate")
