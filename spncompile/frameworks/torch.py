"""A circuit as a PyTorch module. The forward pass is the compiled kernel, and the backward pass the flow kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.extras import extra
from spncompile.frameworks.differentiable import Differentiable
from spncompile.network import Network
from spncompile.rows import as_rows

if TYPE_CHECKING:
    import torch
else:
    torch = extra("torch")

__all__ = ["CircuitLayer", "NetworkModule", "array", "parameter", "torch"]


class CircuitLayer(torch.nn.Module):
    """Gives rows their log-likelihoods. Its parameters are `logits`, of the sums' weights, and `leaves`.

    A call may bring either in place of the layer's own, for all rows or for each. Results have their type, and the
    arithmetic runs on the processor.
    """

    def __init__(self, circuit: Any, threads: int | None = None) -> None:
        super().__init__()
        self.core = Differentiable(circuit, threads)
        parts = np.split(self.core.initial.astype(self.core.precision), [self.core.logit_count])
        self.logits, self.leaves = (torch.nn.Parameter(torch.tensor(part)) for part in parts)

    @property
    def circuit(self) -> Circuit:
        """With the layer's present parameters."""
        return self.core.circuit(array(self._free(None, None)))

    def forward(self, x: Any, logits: torch.Tensor | None = None, leaves: torch.Tensor | None = None) -> torch.Tensor:
        """One number per row, or per row and output if the circuit has several."""
        rows, is_single = self._rows(x)
        logs = _LogLikelihood.apply(rows, self._free(logits, leaves), self.core).squeeze(1)
        return logs[0] if is_single else logs

    def total(self, x: Any, logits: torch.Tensor | None = None, leaves: torch.Tensor | None = None) -> torch.Tensor:
        """The sum of `forward`, with its gradients from the same pass. That saves one upward sweep."""
        return _Total.apply(self._rows(x)[0], self._free(logits, leaves), self.core)

    def extra_repr(self) -> str:
        return repr(self.core.first)

    def _rows(self, x: Any) -> tuple[torch.Tensor, bool]:
        rows, is_single = as_rows(self.core.first, array(x) if torch.is_tensor(x) else x)
        return torch.atleast_2d(x) if torch.is_tensor(x) else torch.tensor(np.ascontiguousarray(rows)), is_single

    def _free(self, logits: torch.Tensor | None, leaves: torch.Tensor | None) -> torch.Tensor:
        logits = self.logits if logits is None else _real(logits)
        leaves = self.leaves if leaves is None else _real(leaves)
        self.core.check_shapes(tuple(logits.shape), tuple(leaves.shape))
        rows = logits.shape[:-1] or leaves.shape[:-1]
        return torch.cat([part.to(logits.device).expand(*rows, -1) for part in (logits, leaves)], dim=-1)


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, free: torch.Tensor, core: Differentiable) -> torch.Tensor:
        ctx.core = core
        ctx.save_for_backward(x, free)
        return _like(free, core.log_likelihood(array(x), array(free)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, free = ctx.saved_tensors
        gradients = ctx.core.gradients(array(x), array(free), array(seeds), ctx.needs_input_grad[0])
        return _like(x, gradients.x), _like(free, gradients.free), None


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, free: torch.Tensor, core: Differentiable) -> torch.Tensor:
        seeds = np.ones((len(x), len(core.first.outputs)))
        gradients = core.gradients(array(x), array(free), seeds, ctx.needs_input_grad[0])
        ctx.gradients = _like(x, gradients.x), _like(free, gradients.free)
        return free.new_tensor(gradients.total)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return *(None if part is None else part * seed.to(part) for part in ctx.gradients), None


class NetworkModule(torch.nn.Sequential):
    """A `Network` that can be trained, in float32."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        for weights, biases in network.layers:
            linear = torch.nn.Linear(*weights.shape[::-1], device="meta")  # leaves PyTorch's random numbers alone
            linear.weight, linear.bias = parameter(weights), parameter(biases)
            self.extend([torch.nn.ReLU(inplace=True), linear] if len(self) else [linear])

    @property
    def network(self) -> Network:
        return Network.of([(array(linear.weight), array(linear.bias)) for linear in list(self)[::2]])


def parameter(values: Array) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.tensor(values, dtype=torch.float32))


def array(tensor: torch.Tensor) -> Array:
    """Without a copy, where that can be. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)


def _real(values: Any) -> torch.Tensor:
    """Results take the parameters' type, so integers would truncate them."""
    tensor = torch.as_tensor(values)
    return tensor if tensor.is_floating_point() else tensor.double()


def _like(other: torch.Tensor, values: Array | None) -> torch.Tensor | None:
    return None if values is None else torch.from_numpy(values).to(other)
