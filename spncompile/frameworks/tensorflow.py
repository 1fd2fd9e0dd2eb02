"""A circuit as a Keras layer on TensorFlow, eager or under `tf.function`. XLA cannot compile it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.errors import InputError
from spncompile.extras import extra
from spncompile.frameworks.differentiable import Differentiable

if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = extra("tensorflow")


class CircuitLayer(tf.keras.layers.Layer):
    """Gives rows their log-likelihoods. Its weights are `logits`, of the sums' weights, and `leaves`.

    A call may bring either in place of the layer's own, for all rows or for each. Results have its `dtype`, and the
    arithmetic runs on the processor.
    """

    def __init__(self, circuit: Any, threads: int | None = None, dtype: str | None = None, **options: Any) -> None:
        core = Differentiable(circuit, threads)
        super().__init__(dtype=dtype or core.precision, autocast=False, **options)
        self.core, self.supports_jit, self.built = core, False, True
        self.logits, self.leaves = (
            self.add_weight(part.shape, tf.keras.initializers.Constant(part), name=name)
            for name, part in zip(("logits", "leaves"), np.split(core.initial, [core.logit_count]), strict=True)
        )

    @property
    def circuit(self) -> Circuit:
        """With the layer's present weights."""
        return self.core.circuit(self._free(None, None).numpy())

    def compute_output_shape(self, shape: Any) -> tuple[int | None, ...]:
        outputs = len(self.core.first.outputs)
        return *shape[:-1], *[outputs] * (outputs > 1)

    def call(self, x: tf.Tensor, logits: tf.Tensor | None = None, leaves: tf.Tensor | None = None) -> tf.Tensor:
        """One number per row, or per row and output if the circuit has several."""
        x, circuit = tf.convert_to_tensor(x), self.core.first
        if x.shape.rank not in (1, 2) or x.shape[-1] != circuit.variables:
            raise InputError(f"x must be one or more rows of {circuit.variables} variables, not of the shape {x.shape}")
        rows = tf.reshape(tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x, [-1, circuit.variables])
        logs = _log_likelihood(self.core, rows, self._free(logits, leaves))
        logs = logs if len(circuit.outputs) > 1 else logs[:, 0]
        return logs if x.shape.rank == 2 else logs[0]

    def _free(self, logits: tf.Tensor | None, leaves: tf.Tensor | None) -> tf.Tensor:
        logits, leaves = self.logits if logits is None else logits, self.leaves if leaves is None else leaves
        self.core.check_shapes(tuple(logits.shape), tuple(leaves.shape))
        parts = [tf.cast(part, self.variable_dtype) for part in (logits, leaves)]
        rows = tf.shape(max(parts, key=lambda part: part.shape.rank))[:-1]
        return tf.concat([tf.broadcast_to(part, tf.concat([rows, part.shape[-1:]], 0)) for part in parts], axis=-1)


def _log_likelihood(core: Differentiable, x: tf.Tensor, free: tf.Tensor) -> tf.Tensor:
    def pulled_back(x: Array, free: Array, seeds: Array) -> list[Array]:
        """TensorFlow does not say whether the gradient of x is wanted."""
        gradients = core.gradients(x, free, seeds, of_x=True)
        return [np.asarray(part, free.dtype) for part in (gradients.x, gradients.free)]

    @tf.custom_gradient
    def both_ways(x: tf.Tensor, free: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def backward(seeds: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor]:
            of_x, of_free = tf.numpy_function(pulled_back, [x, free, seeds], [free.dtype] * 2, stateful=False)
            of_x = tf.cast(tf.ensure_shape(of_x, x.shape), x.dtype) if x.dtype.is_floating else None
            return of_x, tf.ensure_shape(of_free, free.shape)

        logs = tf.numpy_function(core.log_likelihood, [x, free], free.dtype, stateful=False)
        return tf.ensure_shape(logs, (x.shape[0], len(core.first.outputs))), backward

    return both_ways(x, free)
