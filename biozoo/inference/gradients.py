"""Automatic differentiation on either Keras backend."""

from collections.abc import Callable
from typing import Any

import keras

from biozoo._util.types import Tensor


def differentiate(function: Callable[..., tuple[Tensor, Any]]) -> Callable[..., tuple[Tensor, Any]]:
    """Turn `function(x, *args) -> (scalar, extra)` into an uncompiled function that returns `(gradient, extra)`.

    `x` is a tensor or a list of tensors. The gradient is that of the scalar, and is zero for an unconnected tensor.
    """
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function, has_aux=True)
    import tensorflow as tf

    def compute_gradient(x: Tensor, *args: Any) -> tuple[Tensor, Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            scalar, extra = function(x, *args)
        return tape.gradient(scalar, x, unconnected_gradients="zero"), extra

    return compute_gradient
