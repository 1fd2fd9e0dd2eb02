"""A compiler for probabilistic circuits. Names are imported on first use, so that importing this costs nothing."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "circuit": "Circuit Product Sum as_circuit",
    "circuit.conditioning": "Input",
    "conditional": "condition shiftable",
    "errors": (
        "CircuitError DataWarning DeviceError DoesNotFitError Error FormatError InputError ToolchainError "
        "UnsupportedError"
    ),
    "compiled.flow_kernel": "FlowKernel",
    "formats": "load save",
    "importers": "convert",
    "inspection": "inspect",
    "leaves": (
        "Bernoulli Binomial Categorical CategoricalDictionary ChowLiuTree Exponential Gamma Gaussian Geometric "
        "Histogram Indicator LogNormal MultivariateGaussian PiecewiseLinear Poisson Uniform categories"
    ),
    "compiled.model": "Model compile",
    "network": "Network",
    "compiled.row_kernel": "RowKernel",
    "targets": "export",
    "variational": "bound",
    "verification": "verify",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

_PACKAGES = "learn", "reference"
_NEED_EXTRAS = ("cluster",)

__all__ = [*_HOME_OF, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES + _NEED_EXTRAS:
        return import_module(f"spncompile.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'spncompile' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"spncompile.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
