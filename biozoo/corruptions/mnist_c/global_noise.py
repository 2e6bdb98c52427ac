"""Global Noise (GN): noise and weather that cover the whole image, background included."""

import cv2
import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.fractal import sample_fractal_corner
from biozoo.corruptions.mnist_c.frame import (
    SIDE,
    apply_gaussian_blur,
    apply_motion_blur,
    blur_axis,
    define_corruption,
    sample_frame_noise,
    truncate_levels,
)
from biozoo.corruptions.planes import resize_pattern, zoom_centre

MUD_LEVEL = 63 / 255


@define_corruption("GN", [0.08, 0.12, 0.18, 0.26, 0.38], severity=5)
def gaussian_noise(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Add Gaussian noise."""
    return x + sigma * rng.standard_normal(x.shape, np.float32)


@define_corruption("GN", [0.03, 0.06, 0.09, 0.17, 0.27], severity=4, standard=True)
def impulse_noise(x: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    """Set a `fraction` of the values to black or to white, with equal probability."""
    samples = rng.random(x.shape, np.float32)
    return x * (samples >= fraction) + (samples < fraction / 2)


@define_corruption("GN", stand_in=True)
def pessimal_noise(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Add a patch of correlated noise, of norm 10.63/4, tiled 2×2.

    The benchmark correlates it with a trained matrix. The numbers in the two lines that approximate it are fitted to
    the benchmark's images, whose noise is correlated horizontally and strongest in a band above the patch's middle.
    """
    side = SIDE // 2
    white = rng.standard_normal((len(x), 1, side, side), np.float32)
    band = 1 + 4 * np.exp(-0.5 * ((np.arange(side, dtype=np.float32)[:, None] - 5.7) / 1.1) ** 2)
    patch = band * blur_axis(blur_axis(white, 1.3, 3, cv2.BORDER_REFLECT), 0.7, 2, cv2.BORDER_REFLECT)
    patch *= 10.63 / 4 / np.linalg.norm(patch, axis=(2, 3), keepdims=True)
    return x + resize_pattern(np.tile(patch, (2, 2)), x)


@define_corruption("GN", [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)], severity=5, standard=True)
def fog(x: np.ndarray, rng: Generator, density: float, decay: float) -> np.ndarray:
    """Add a corner of a plasma fractal."""
    return effects.blend_fog(x, sample_fractal_corner(len(x), rng, decay, SIDE), density)


@define_corruption("GN", [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)], severity=5, stand_in=True)
def frost(x: np.ndarray, rng: Generator, image_weight: float, ice_weight: float) -> np.ndarray:
    """Blend with a procedural frost texture."""
    return image_weight * x + ice_weight * resize_pattern(_sample_frost_texture(x, rng), x)


def _sample_frost_texture(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Return oriented streaks over smooth patches, (N, 1, 28, 28), which approximate the benchmark's photographs.

    The constants are fitted to the brightness, contrast and autocorrelation of the benchmark's images.
    """
    grain = sample_frame_noise(x, rng)
    streaks = apply_motion_blur(
        apply_gaussian_blur(grain, 0.55, cv2.BORDER_REFLECT), rng.uniform(0, 180, len(x)), radius=2, sigma=2
    )
    texture = streaks + 1.5 * apply_gaussian_blur(grain[..., ::-1, ::-1], 3, cv2.BORDER_REFLECT)
    texture -= texture.mean(axis=(2, 3), keepdims=True)
    texture /= texture.std(axis=(2, 3), keepdims=True)
    brightness = rng.uniform(95, 232, (len(x), 1, 1, 1)).astype(np.float32)
    contrast = rng.lognormal(np.log(16), 0.48, (len(x), 1, 1, 1)).astype(np.float32)
    return np.clip((brightness + contrast * texture) / 255, 0, 1)


@define_corruption(
    "GN",
    [
        (0.1, 3, 0.5, 10, 4, 0.8),
        (0.2, 2, 0.5, 12, 4, 0.7),
        (0.55, 4, 0.9, 12, 8, 0.7),
        (0.55, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 2.5, 0.85, 12, 12, 0.55),
    ],
    severity=5,
)
def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    image_weight: float,
) -> np.ndarray:
    """Whiten the image, and add a layer of motion-blurred flakes twice: unchanged, and rotated by 180°."""
    flakes = zoom_centre(mean + 0.3 * sample_frame_noise(x, rng), zoom)
    flakes = truncate_levels(flakes * (flakes >= threshold))
    layer = truncate_levels(apply_motion_blur(flakes, rng.uniform(-135, -45, len(x)), radius, sigma))
    return image_weight * x + (1 - image_weight) * (1.5 * x + 0.5) + resize_pattern(layer + layer[..., ::-1, ::-1], x)


@define_corruption(
    "GN",
    [
        (0.65, 0.3, 4, 0.69, 0.6),
        (0.65, 0.3, 3, 0.68, 0.6),
        (0.65, 0.3, 2, 0.68, 0.5),
        (0.65, 0.3, 1, 0.65, 1.5),
        (0.67, 0.4, 1, 0.65, 1.5),
    ],
    severity=4,
    standard=True,
)
def spatter(
    x: np.ndarray, rng: Generator, mean: float, noise_sigma: float, size: float, threshold: float, softness: float
) -> np.ndarray:
    """Cover the image with mud where smoothed noise exceeds `threshold`."""
    mask = apply_gaussian_blur(mean + noise_sigma * sample_frame_noise(x, rng), size) > threshold
    return effects.blend_mud(x, apply_gaussian_blur(mask.astype(np.float32), softness), MUD_LEVEL)


@define_corruption("GN", [25, 18, 15, 10, 7], severity=5, uint8=True)
def jpeg_compression(images: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    """Apply a JPEG round trip at `quality`."""
    return effects.round_trip_jpeg(images, quality)
