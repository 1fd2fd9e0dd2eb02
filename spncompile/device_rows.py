"""Rows in a GPU's memory, as `__cuda_array_interface__` describes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spncompile.errors import InputError

LEGACY_STREAM = 1  # the interface and the runtime agree on this number; PyTorch and PyCUDA work there by default


@dataclass(frozen=True)
class DeviceRows:
    owner: Any  # keeps the memory alive
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stride: int  # in elements, from one row to the next
    stream: int  # on which the rows may still be being written

    @classmethod
    def of(cls, x: Any, name: str = "x") -> DeviceRows | None:
        """None if `x` is not on a GPU."""
        try:
            described = getattr(x, "__cuda_array_interface__", None)
        except (RuntimeError, TypeError) as error:  # as for a tensor that requires gradients
            raise InputError(f"{name} cannot be read on the GPU: {error}") from None
        if described is None:
            return None
        shape, dtype, address = tuple(described["shape"]), np.dtype(described["typestr"]), described["data"][0] or 0
        if described.get("mask") is not None:
            raise InputError(f"{name} has a mask: on the GPU, mark missing values with NaN")
        stride = shape[-1] if shape else 0
        if (strides := described.get("strides")) and 0 not in shape:
            stride, rest = divmod(strides[0], dtype.itemsize) if len(shape) > 1 and shape[0] > 1 else (stride, 0)
            if rest or (shape[-1] > 1 and strides[-1] != dtype.itemsize):
                raise InputError(f"each row of {name} must be contiguous on the GPU: make a copy in row-major order")
        if address % dtype.itemsize:
            raise InputError(f"{name} is not aligned for {dtype}")
        return cls(x, address, shape, dtype, stride, described.get("stream") or LEGACY_STREAM)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def repeated(self, count: int) -> DeviceRows:
        """As a table of `count` rows: itself, or its only row again and again."""
        if self.ndim == 2 and len(self) == count:
            return self
        return replace(self, shape=(count, self.shape[-1]), stride=0)
