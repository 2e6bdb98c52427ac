"""The gradient of a classifier's loss with respect to its pixels, on TensorFlow or JAX."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.inference.gradients import differentiate

Forward = Callable[[Tensor], Tensor]  # pixels -> logits


def make_gradient_function(
    forward: Forward, batch_size: int
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function from float32 images (N, H, W, C) and their targets to the logits and the loss's gradient."""
    compiled = _compile(differentiate(partial(_compute_loss, forward)))

    def compute_gradient(images: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = len(images)
        # The last batch is padded with repeats, since another batch size would trigger recompilation.
        batches = np.resize(np.arange(count), (-(-count // batch_size), batch_size))
        gradients, logits = zip(
            *(compiled(images[rows], targets[rows].astype("int32")) for rows in batches), strict=True
        )
        return np.concatenate(logits)[:count], np.concatenate(gradients)[:count]

    return compute_gradient


def _compute_loss(forward: Forward, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-odds against the targets, summed over the images, and the logits.

    Cross-entropy is their softplus. Its gradient has the same signs, but underflows for a confident model.
    """
    logits = ops.cast(forward(images), "float32")
    is_target = ops.one_hot(targets, logits.shape[1], dtype="bool")
    other_logits = ops.logsumexp(ops.where(is_target, -np.inf, logits), axis=1)
    return ops.sum(other_logits) - ops.sum(ops.where(is_target, logits, 0.0)), logits


def _compile(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., tuple[Tensor, Tensor]]:
    """Return `function` compiled by the Keras backend."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, autograph=False)
