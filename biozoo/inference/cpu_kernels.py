"""Faster CPU implementations of some layers. Each returns the outputs and gradients of the Keras layer.

benchmarks/rewrites.py measures the gain of each.
"""

from collections.abc import Callable
from functools import cache

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.layers.hebbian import RowPatches

MAX_FAST_WIDTH = 3  # of a depthwise kernel whose gradient oneDNN computes with a fast routine
MIN_FUSED_EPSILON = 1e-5  # TensorFlow raises a smaller epsilon to 1.001e-5
MULTI_PASS_ACTIVATIONS = (keras.activations.hard_silu, keras.activations.silu)  # several TensorFlow operations each


def convolve_pointwise(maps: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Compute a 1×1 convolution of `maps` (B, H, W, C) as one matrix product."""
    outputs = add_bias(ops.reshape(maps, (-1, maps.shape[3])) @ ops.reshape(kernel, (-1, kernel.shape[3])), bias)
    return ops.reshape(outputs, (-1, *maps.shape[1:3], kernel.shape[3]))


def convolve_im2col(maps: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Compute a "same" convolution with a square, odd kernel as one matrix product over the extracted patches."""
    row_patches = RowPatches.from_maps(maps, kernel.shape[0] // 2)
    patches = ops.concatenate([row_patches.values[:, row] for row in row_patches.rows], axis=-1)
    return convolve_pointwise(ops.reshape(patches, (-1, *maps.shape[1:3], patches.shape[-1])), kernel, bias)


def convolve_depthwise_by_shifts(maps: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str) -> Tensor:
    """Compute a depthwise convolution as a weighted sum of shifted feature maps, which XLA fuses into one loop."""
    maps = _pad_maps(maps, kernel, strides, padding)
    rows, columns = (side - size + 1 for side, size in zip(maps.shape[1:3], kernel.shape[:2], strict=True))
    first_term, *other_terms = (
        maps[:, y : y + rows : strides[0], x : x + columns : strides[1]] * kernel[y, x, :, 0]
        for y in range(kernel.shape[0])
        for x in range(kernel.shape[1])
    )
    return sum(other_terms, first_term)


def convolve_depthwise_with_split_gradient(
    maps: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str
) -> Tensor:
    """Compute TensorFlow's depthwise convolution, with the kernel's gradient in slices of `MAX_FAST_WIDTH` columns."""
    import tensorflow as tf

    nhwc_strides = [1, *strides, 1]
    height, width, channels, _ = kernel.shape

    @tf.custom_gradient
    def convolve(maps: Tensor, kernel: Tensor) -> tuple[Tensor, Callable]:
        def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            padded, slices = _pad_maps(maps, kernel, strides, padding), []
            for start in range(0, width, MAX_FAST_WIDTH):
                stop = min(start + MAX_FAST_WIDTH, width)
                window = padded[:, :, start : padded.shape[2] - width + stop]
                shape = (height, stop - start, channels, 1)
                slices.append(tf.nn.depthwise_conv2d_backprop_filter(window, shape, upstream, nhwc_strides, "VALID"))
            maps_gradient = tf.nn.depthwise_conv2d_backprop_input(
                tf.shape(maps), kernel, upstream, nhwc_strides, padding.upper()
            )
            return maps_gradient, tf.concat(slices, axis=1)

        return tf.nn.depthwise_conv2d(maps, kernel, nhwc_strides, padding.upper()), compute_gradients

    return convolve(maps, kernel)


def max_pool_by_reshape(maps: Tensor) -> Tensor:
    """Compute a 2×2 max pool from reshapes and elementwise maxima, whose gradient XLA computes faster."""
    height, width, channels = maps.shape[1] // 2, maps.shape[2] // 2, maps.shape[3]
    row_pairs = ops.reshape(maps[:, : 2 * height, : 2 * width], (-1, 2, 2 * width * channels))
    column_pairs = ops.reshape(ops.maximum(*ops.unstack(row_pairs, axis=1)), (-1, 2, channels))
    return ops.reshape(ops.maximum(*ops.unstack(column_pairs, axis=1)), (-1, height, width, channels))


def normalize_batch(layer: keras.layers.BatchNormalization, maps: Tensor) -> Tensor:
    """Apply `layer` in training mode, and update its moving statistics, with TensorFlow's fused kernel."""
    import tensorflow as tf

    gamma, beta = ops.convert_to_tensor(layer.gamma), ops.convert_to_tensor(layer.beta)
    outputs, mean, sample_variance = tf.compat.v1.nn.fused_batch_norm(maps, gamma, beta, epsilon=layer.epsilon)
    count = ops.cast(tf.size(maps) // maps.shape[-1], "float32")
    variance = sample_variance * (count - 1) / count  # Keras stores it without Bessel's correction.
    for moving_value, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving_value.assign(moving_value * layer.momentum + value * (1 - layer.momentum))
    return outputs


def rescale_by_rows(maps: Tensor, scale: list[float], offset: list[float]) -> Tensor:
    """Compute `maps * scale + offset` per channel, broadcasting over whole rows and not over the few channels."""
    width = maps.shape[2]
    scale, offset = (ops.cast(np.tile(values, width), maps.dtype) for values in (scale, offset))
    return ops.reshape(ops.reshape(maps, (-1, width * maps.shape[3])) * scale + offset, (-1, *maps.shape[1:]))


def add_bias(outputs: Tensor, bias: Tensor | None) -> Tensor:
    """Add `bias`, if any, along the last axis, with the operation that oneDNN fuses into a convolution."""
    if bias is None:
        return outputs
    if keras.backend.backend() != "tensorflow":
        return outputs + bias
    import tensorflow as tf

    return tf.nn.bias_add(outputs, bias)


@cache
def compile_activation(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Return `activation` with its forward and backward pass each compiled by XLA into one loop over the tensor."""
    import tensorflow as tf

    def compute_gradient(x: Tensor, upstream: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = activation(x)
        return tape.gradient(y, x, upstream)

    def compile_for_any_shape(function: Callable) -> Callable:
        traced = tf.function(function, jit_compile=True, autograph=False)
        return lambda *tensors: traced.get_concrete_function(*(tf.TensorSpec(None, x.dtype) for x in tensors))(*tensors)

    forward, backward = compile_for_any_shape(activation), compile_for_any_shape(compute_gradient)

    @tf.custom_gradient
    def activate(x: Tensor) -> tuple[Tensor, Callable]:
        return tf.ensure_shape(forward(x), x.shape), lambda upstream: tf.ensure_shape(backward(x, upstream), x.shape)

    return activate


def _pad_maps(maps: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str) -> Tensor:
    """Zero-pad `maps` so that a "valid" convolution of the result equals one of `maps` with `padding`."""
    if padding == "valid":
        return maps
    sizes = zip(maps.shape[1:3], kernel.shape[:2], strides, strict=True)
    totals = [max((side - 1) // stride * stride + size - side, 0) for side, size, stride in sizes]
    return ops.pad(maps, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
