"""What SPFlow 0.0.x and DeeProb have in common: one object per node, with an `id`, a `scope` and `children`."""

from collections.abc import Callable
from typing import Any

from spncompile.circuit import Builder, Circuit, post_order
from spncompile.errors import CircuitError, FormatError, UnsupportedError
from spncompile.formats.draft import Draft
from spncompile.formats.fields import Record, vector
from spncompile.importers.objects import Features, class_name, fitted

AddLeaf = Callable[[Builder, str, list[int], Record], int]


def convert_graph(model: Any, features: Features, package: str, add_leaf: AddLeaf, root_attribute: str) -> Circuit:
    """`model` is a root node, or one of the library's scikit-learn wrappers, which keep it in `root_attribute`."""
    is_wrapper = class_name(model, package) in ("SPNClassifier", "SPNEstimator")
    root = fitted(model, root_attribute) if is_wrapper else model
    draft: Draft[Any] = Draft(lambda node: f"node {node.id}")
    added: dict[Any, int] = {}
    for node in post_order([root], _children):
        draft.at(node)
        kind, children = class_name(node, package), [added[child] for child in _children(node)]
        try:
            if kind == "Sum":
                added[node] = draft.sum(children, vector(vars(node), "weights"))
            elif kind == "Product":
                added[node] = draft.product(children)
            else:
                added[node] = add_leaf(draft, kind, list(map(int, node.scope)), vars(node))
        except (CircuitError, FormatError) as error:
            raise CircuitError(f"cannot convert {draft.here()} ({kind}): {error}") from None
    return draft.finish(added[root], features)


def _children(node: Any) -> list[Any]:
    if not (hasattr(node, "id") and hasattr(node, "scope")):
        raise UnsupportedError(f"cannot convert a {type(node).__name__}: expected a Sum, a Product or a leaf")
    return getattr(node, "children", [])
