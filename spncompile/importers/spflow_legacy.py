"""The node graphs of SPFlow 0.0.x, whose package is called `spn`."""

from typing import Any

from spncompile.circuit import Circuit
from spncompile.formats.conventions import spflow_leaf
from spncompile.importers.nodes import convert_graph
from spncompile.importers.objects import Features


def convert(model: Any, features: Features) -> Circuit:
    return convert_graph(model, features, "spn", spflow_leaf, root_attribute="_spn")
