"""Spatial Gaussian filtering, for the layers that pool over a neighbourhood."""

import numpy as np
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor


def apply_gaussian_blur(maps: Tensor, sigma: float) -> Tensor:
    """Filter each of the float32 `maps` (B, H, W, C) with a normalized Gaussian of `sigma` pixels and zero padding."""
    weights = np.repeat(kernels.make_gaussian(sigma)[:, None], maps.shape[-1], axis=1).astype("float32")
    for kernel in (weights[:, None, :, None], weights[None, :, :, None]):
        maps = ops.depthwise_conv(maps, kernel, padding="same", data_format="channels_last")
    return maps
