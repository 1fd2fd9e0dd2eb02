"""Models of other libraries, read from live objects. No library is imported: classes are known by their names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spncompile.circuit import Circuit, Node, as_circuit
from spncompile.circuit.builder import checked
from spncompile.circuit.validate import check_features
from spncompile.errors import UnsupportedError
from spncompile.importers import cirkit, deeprob, pyjuice, sklearn, spflow, spflow_legacy
from spncompile.importers.objects import Features, package_of

__all__ = ["convert"]

_IMPORTERS: dict[str, Callable[[Any, Features], Circuit]] = {
    "cirkit": cirkit.convert,
    "deeprob": deeprob.convert,
    "pyjuice": pyjuice.convert,
    "sklearn": sklearn.convert,
    "spflow": spflow.convert,
    "spn": spflow_legacy.convert,
}


def convert(model: Any, features: Sequence[str] | None = None) -> Circuit:
    """The circuit of a trained SPFlow, DeeProb, cirkit, PyJuice or scikit-learn model. `features` names the columns."""
    names = check_features(features)
    if isinstance(model, Circuit | Node):
        circuit = as_circuit(model)
        return circuit if names is None else checked(replace(circuit, features=names))
    if isinstance(model, type):
        raise UnsupportedError(f"cannot convert the class {model.__name__} itself: pass a trained model")
    for ancestor in type(model).__mro__:
        if importer := _IMPORTERS.get(package_of(ancestor)):
            return importer(model, names)
    raise UnsupportedError(
        f"cannot convert a {type(model).__name__}: expected a model of SPFlow, DeeProb, cirkit, PyJuice or "
        "scikit-learn (spncompile.load reads files)"
    )
