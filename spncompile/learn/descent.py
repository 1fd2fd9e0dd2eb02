"""The one loop that trains a PyTorch module: Adam, stopped early on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from spncompile.arrays import Array
from spncompile.frameworks.torch import array, torch
from spncompile.learn.stopping import Epochs, Score, Split


def fit(
    module: torch.nn.Module,
    total: Callable[[Array], torch.Tensor],
    judge: Callable[[Array], torch.Tensor],
    split: Split,
    rng: np.random.Generator,
    *,
    batch: int,
    rates: Sequence[float],
    epochs: int,
    patience: int,
    title: str,
    decay: float = 0.0,
    least_steps: int = 1,
    boosts: Mapping[str, float] | None = None,
) -> Score:
    """Climbs `total(rows)` over batches, and leaves the module where the mean of `judge(split.judging)` was highest.

    Each rate in turn starts from the best so far, and lasts for `epochs`, or until `patience` of them bring nothing.
    An epoch goes over the rows as often as it takes to make `least_steps`. `decay` times a parameter adds to its
    gradient. `boosts` multiply the rates of the parameters that they name.
    """
    state = _State(module)

    def judged() -> Array:
        with torch.no_grad():
            return array(judge(split.judging))

    passes = -(-least_steps // -(-len(split.learning) // batch))
    for rate in rates:
        groups = [
            {"params": [tensor], "lr": rate * (boosts or {}).get(name, 1)} for name, tensor in state.tensors.items()
        ]
        adam = torch.optim.Adam(groups, weight_decay=decay, maximize=True, fused=True)
        for _ in (counter := Epochs(state, judged, epochs, patience, title)):
            for rows in (rows for _ in range(passes) for rows in split.batches(batch, rng)):
                adam.zero_grad()
                total(rows).backward()
                adam.step()
    return counter.best


class _State:
    """A module's trained parameters, as `Epochs` keeps and restores them."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.tensors = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [tensor.detach().clone() for tensor in self.tensors.values()]

    def set_parameters(self, parameters: list[torch.Tensor]) -> None:
        for tensor, kept in zip(self.tensors.values(), parameters, strict=True):
            tensor.detach().copy_(kept)
