"""Reading objects whose library is not imported."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.errors import CircuitError, UnsupportedError

Features = tuple[str, ...] | None
Rule = TypeVar("Rule")


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def class_name(thing: Any, package: str) -> str:
    """The exact class, in full if it is not the package's own: a subclass may compute anything."""
    cls = type(thing)
    return cls.__name__ if package_of(cls) == package else f"{cls.__module__}.{cls.__qualname__}"


def rule_for(thing: Any, package: str, rules: Mapping[str, Rule], reasons: Mapping[str, str]) -> Rule:
    """The rule for an object's class. A class without one is refused, with its reason if there is one."""
    name = class_name(thing, package)
    if name not in rules:
        reason = reasons.get(name, f"the classes known in its place are {', '.join(sorted(rules))}")
        raise UnsupportedError(f"cannot convert {package}'s {name}: {reason}")
    return rules[name]


def fitted(estimator: Any, attribute: str) -> Any:
    """An attribute that only fitting sets."""
    if (value := getattr(estimator, attribute, None)) is None:
        raise CircuitError(f"this {type(estimator).__name__} is not fitted")
    return value


def floats(tensor: Any) -> Floats:
    """A copy of a PyTorch tensor, from any device and of any precision."""
    return tensor.detach().cpu().double().numpy().copy()


def integers(tensor: Any) -> Array:
    return tensor.cpu().long().numpy()


def exp(logs: Floats) -> Floats:
    """Overflow gives infinity, which validation then refuses by name."""
    with np.errstate(over="ignore"):
        return np.exp(logs)


def softmax(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        shares = exp(logits - logits.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + exp(-logits))
