"""Feeds rows to a GPU's engine, from the host or from its own memory. The launcher divides the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spncompile.arrays import Array
from spncompile.compiled.batches import Batches
from spncompile.device_rows import DeviceRows
from spncompile.errors import InputError
from spncompile.targets.base import GpuEngine

PIECE_BYTES = 1 << 28  # several of the launcher's chunks; it bounds a converted copy, and the wait for an interrupt


class GpuBatches(Batches):
    engine: GpuEngine

    def is_brief(self, x: Array) -> bool:
        return False

    def run(self, inputs: Sequence[Array | DeviceRows], seed: int = 0, first_row: int = 0) -> Any:
        on_host = [x for x in inputs if not isinstance(x, DeviceRows)]
        if len(on_host) == len(inputs):
            return super().run(on_host, seed, first_row)
        rows = len(inputs[0])
        # PyCUDA cannot slice an array that has no memory.
        shape = (self._width + 1,) if self._is_total else (max(rows, 1), self._width)
        like = np.zeros(shape) if self._is_total else np.broadcast_to(self._result.type(0), shape)
        out = self.engine.device_array(like, copy=self._is_total)
        self.engine.run_on_device([self._on_device(x) for x in inputs], _described(out), seed, first_row)
        return out.get()[:-1] if self._is_total else out[:rows]

    def _run_pieces(self, inputs: list[Array], out: Array, seed: int, first_row: int) -> None:
        rows, columns = inputs[0].shape
        size = max(1, PIECE_BYTES // (columns * self._dtype.itemsize))
        for start in range(0, rows, size):
            parts = [np.require(x[start : start + size], self._dtype, ["C", "A"]) for x in inputs]
            self.engine.run(parts, out if self._is_total else out[start : start + size], seed, first_row + start)

    def _on_device(self, x: Array | DeviceRows) -> DeviceRows:
        if not isinstance(x, DeviceRows):
            distinct = np.ascontiguousarray(x if x.strides[0] else x[:1], self._dtype)
            return _described(self.engine.device_array(distinct, copy=True)).repeated(len(x))
        if (np.uint8 if x.dtype == np.bool_ else x.dtype) != self._dtype:
            raise InputError(f"rows on the GPU are read as they are, so convert these from {x.dtype} to {self._dtype}")
        return x


def _described(array: Any) -> DeviceRows:
    rows = DeviceRows.of(array)
    assert rows is not None
    return rows
