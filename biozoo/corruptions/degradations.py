"""Random degradations for training, applied in the order in which light meets them: scene, optics, sensor, codec.

A family is a function `(image, rng) -> image` on uint8 RGB of shape (H, W, 3). It samples its own parameters from wide,
continuous ranges, and calls no corruption of any suite. Lengths are in pixels of a 224 px image, and scale with the
shorter side.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, exp, log
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.batches import create_generator, validate_images
from biozoo.corruptions.planes import BILINEAR_INVERSE_MAP
from biozoo.corruptions.sampling import get_normal_quantiles, sample_normal, sample_quantiles
from biozoo.errors import BiozooError, make_unknown_name_error

REFERENCE_SIDE = 224
LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601
INTERPOLATIONS = (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA)


def add_haze(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Attenuate by a transmission of 0.05 to 0.7, and add spatially uneven airlight."""
    transmission = _sample_log_uniform(rng, 0.05, 0.7)
    unevenness = max(0, rng.uniform(-0.3, 0.7)) * transmission  # relative to the contrast that remains
    texture = _sample_texture(image, rng, slope=rng.uniform(0.6, 1.4))
    airlight = 255 * ((1 - transmission) * rng.uniform(0.2, 0.9) + unevenness * texture)
    return cv2.addWeighted(image, transmission, cv2.merge([airlight] * 3), 1, 0, dtype=cv2.CV_8U)


def add_reflection(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Blend in a tinted fractal texture with an opacity of 0.2 to 0.55, as a window in front of the scene does."""
    texture = _sample_texture(image, rng, slope=rng.uniform(-0.2, 0.8)) * rng.uniform(15, 70)
    colour = rng.uniform(70, 240) + rng.normal(0, 25, 3)
    opacity = rng.uniform(0.2, 0.55)
    overlay = cv2.merge([texture + level for level in colour.tolist()])
    return cv2.addWeighted(image, 1 - opacity, overlay, opacity, 0, dtype=cv2.CV_8U)


def add_particles(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Occlude the image with light or dark particles: thresholded noise, elongated along a random direction."""
    height, width = image.shape[:2]
    thickness = max(1, _sample_log_uniform(rng, 1, 6) * _get_scale(image))
    length, angle = thickness * _sample_log_uniform(rng, 1, 8), rng.uniform(0, np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0]])
    noise = sample_normal(rng, (ceil(height / thickness), ceil(width / thickness)))
    matrix = rotation / [[thickness], [length]]
    field = cv2.warpAffine(noise, matrix, (width, height), flags=BILINEAR_INVERSE_MAP, borderMode=cv2.BORDER_WRAP)
    opacity = np.clip((field - rng.uniform(0.4, 1.4)) * _sample_log_uniform(rng, 0.7, 4), 0, rng.uniform(0.5, 1))
    level = rng.uniform(190, 255) if rng.random() < 0.65 else rng.uniform(0, 90)
    return cv2.blendLinear(image, np.full_like(image, round(level)), 1 - opacity, opacity)


def change_light(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a gamma of 0.5 to 2, a gain of 0.3 to 2.2 and, in half of the calls, a smooth spatial gain."""
    gamma, gain = _sample_log_uniform(rng, 0.5, 2), _sample_log_uniform(rng, 0.3, 2.2)
    curve = (255 * gain * np.linspace(0, 1, 256) ** gamma).astype(np.float32)
    light: np.ndarray = cv2.LUT(image, curve)
    if rng.random() < 0.5:
        cell_count = int(rng.integers(2, 5))
        log_gain = rng.standard_normal((cell_count, cell_count), np.float32) * rng.uniform(0.2, 0.7)
        light *= cv2.merge([np.exp(_resize_like(log_gain - log_gain.max() / 2, image))] * 3)
    return cv2.convertScaleAbs(light)


def change_colour(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Scale the saturation by 0.15 to 2.5, and each channel by its own gain."""
    saturation = _sample_log_uniform(rng, 0.15, 2.5)
    matrix = saturation * np.eye(3) + (1 - saturation) * LUMA
    return cv2.transform(image, np.exp(rng.normal(0, 0.15, (3, 1))) * matrix)


def apply_local_warp(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Displace pixels by a random field of up to a few pixels, with a correlation length of 1.5 to 50 pixels."""
    height, width = image.shape[:2]
    correlation_length = _sample_log_uniform(rng, 1.5, 50)
    amplitude = rng.uniform(0.5, 2) * correlation_length**0.3 * _get_scale(image)
    cell_size = max(1, correlation_length * _get_scale(image))
    shape = (2, ceil(height / cell_size) + 1, ceil(width / cell_size) + 1)
    columns, rows = (_resize_like(offsets, image) for offsets in sample_normal(rng, shape, 0, amplitude))
    columns += np.arange(width, dtype=np.float32)
    rows += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)


def apply_optical_blur(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Convolve with a Gaussian, a disc or a curved line, up to 32 pixels wide."""
    extent = _sample_log_uniform(rng, 5, 32) * _get_scale(image)
    kernel_type = rng.integers(3)
    if kernel_type == 0:
        return cv2.GaussianBlur(image, (0, 0), extent / 6)
    kernel = _make_disc(extent / 3) if kernel_type == 1 else _sample_trajectory(rng, extent)
    return cv2.filter2D(image, -1, kernel)


def resample(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Downsample to 45 to 150 pixels and upsample again, each with a random interpolation."""
    factor = (_sample_log_uniform(rng, 45, 150) / REFERENCE_SIDE) ** _get_attenuation(image)
    size = ceil(image.shape[1] * factor), ceil(image.shape[0] * factor)
    downsampled = cv2.resize(image, size, interpolation=int(rng.choice(INTERPOLATIONS)))
    return _resize_like(downsampled, image, int(rng.choice(INTERPOLATIONS)))


def add_noise(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Add noise that is grey or coloured, white or correlated, Gaussian or heavy-tailed, signal-dependent or not."""
    is_grey, is_correlated, is_heavy_tailed, is_signal_dependent = rng.random(4) < 0.3
    sigma = 255 * _sample_log_uniform(rng, 0.04, 0.4) * _get_attenuation(image) / (1 + is_grey + is_correlated) ** 0.5
    quantiles = get_normal_quantiles()
    if is_heavy_tailed:
        quantiles = quantiles * quantiles * quantiles / 3
    grain_size = rng.uniform(1.2, 3) if is_correlated else 1
    shape = ceil(image.shape[0] / grain_size), ceil(image.shape[1] / grain_size), 1 if is_grey else 3
    noise = _resize_like(sample_quantiles(rng, shape, quantiles), image)
    if is_grey:
        noise = cv2.merge([noise] * 3)
    if is_signal_dependent:
        noise *= cv2.LUT(image, np.sqrt(np.linspace(0, 2, 256, dtype=np.float32)))
    return cv2.addWeighted(image, 1, noise, sigma, 0, dtype=cv2.CV_8U)


def compress(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a JPEG round trip: at a quality of 5 to 30 in a fifth of the calls, and otherwise of 60 to 95."""
    quality = _sample_log_uniform(rng, 5, 30) if rng.random() < 0.2 else rng.uniform(60, 95)
    return effects.round_trip_jpeg(image[None], round(100 * (quality / 100) ** _get_attenuation(image)))[0]


class Family(NamedTuple):
    """A family of degradations, and the probability that it is applied to an image."""

    function: Callable[[np.ndarray, Generator], np.ndarray]
    probability: float


FAMILIES = {
    "haze": Family(add_haze, 0.16),
    "reflection": Family(add_reflection, 0.1),
    "particles": Family(add_particles, 0.12),
    "light": Family(change_light, 0.2),
    "colour": Family(change_colour, 0.1),
    "warp": Family(apply_local_warp, 0.12),
    "blur": Family(apply_optical_blur, 0.24),
    "resampling": Family(resample, 0.08),
    "noise": Family(add_noise, 0.24),
    "compression": Family(compress, 0.5),
}


def degrade(images: np.ndarray, seed: int | Sequence[int] = 0, skip: str | Iterable[str] | None = None) -> np.ndarray:
    """Return a copy of `images` with the random degradations that `robust=True` trains on.

    Each family is applied to each image with its own probability, so some images get several and some none.

    Args:
        images: uint8 of shape (N, H, W), (N, H, W, 1) or (N, H, W, 3), with sides of up to 8,192 pixels.
        seed: a non-negative integer, or a sequence of them such as `(epoch, batch)`.
        skip: the names of families to leave out, as a list or as `"blur,colour"`.

    Returns:
        A new array of the same shape and dtype. The same arguments give the same bytes.

    Examples:
        >>> degrade(np.zeros((8, 64, 64, 3), np.uint8), seed=1, skip="blur").shape
        (8, 64, 64, 3)
    """
    images = validate_images(images, min_side=1)
    batch = images if images.ndim == 4 else images[..., None]
    return apply_families(batch, create_generator("degrade", seed), get_probabilities(skip)).reshape(images.shape)


def parse_family_names(names: str | Iterable[str] | None) -> list[str]:
    """Return the family names in a list or a comma-separated string, validated and in the order of `FAMILIES`."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    if not isinstance(names, Iterable | None):
        raise BiozooError(f"degradation families must be a list of names or a string like 'blur,noise', not {names!r}")
    names = list(() if names is None else names)
    for name in names:
        if not isinstance(name, str) or name not in FAMILIES:
            raise make_unknown_name_error("degradation family", name, FAMILIES)
    return [name for name in FAMILIES if name in names]


def get_probabilities(skip: str | Iterable[str] | None = None) -> dict[str, float]:
    """Return the default probability of each family that `skip` does not name."""
    skipped = parse_family_names(skip)
    return {name: family.probability for name, family in FAMILIES.items() if name not in skipped}


def apply_families(images: np.ndarray, rng: Generator, probabilities: Mapping[str, float]) -> np.ndarray:
    """Return a copy of uint8 `images` (N, H, W, C), applying each named family to each image with its probability."""
    is_grey = images.shape[3] == 1
    result = np.array(images, order="C")
    is_applied = rng.random((len(images), len(probabilities))) < list(probabilities.values())
    for index in np.flatnonzero(is_applied.any(axis=1)):
        image = cv2.cvtColor(result[index], cv2.COLOR_GRAY2RGB) if is_grey else result[index]
        for name in itertools.compress(probabilities, is_applied[index]):
            image = FAMILIES[name].function(image, rng)
        result[index] = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if is_grey else image
    return result


def _get_scale(image: np.ndarray) -> float:
    """Return the shorter side of `image` as a multiple of `REFERENCE_SIDE`."""
    return min(image.shape[:2]) / REFERENCE_SIDE


def _get_attenuation(image: np.ndarray) -> float:
    """Return a factor of at most 1 that weakens per-pixel degradations on small images, which have less redundancy."""
    return min(1.0, _get_scale(image) ** 0.5)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number from `low` to `high` whose logarithm is uniformly distributed."""
    return exp(rng.uniform(log(low), log(high)))


def _resize_like(array: np.ndarray, image: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Resize `array` to the height and width of `image`."""
    return cv2.resize(array, (image.shape[1], image.shape[0]), interpolation=interpolation)


def _sample_texture(image: np.ndarray, rng: Generator, slope: float) -> np.ndarray:
    """Return standardised fractal noise (H, W). Each octave has 2^-`slope` times the amplitude of the coarser one."""
    octave_count = max(1, min(image.shape[:2]).bit_length() - 1)
    texture: np.ndarray = np.zeros((1, 1), np.float32)
    for octave in range(octave_count):
        height, width = (ceil(side / 2 ** (octave_count - 1 - octave)) for side in image.shape[:2])
        texture = cv2.resize(texture, (width, height)) + sample_normal(rng, (height, width), 0, 2 ** (-slope * octave))
    return (texture - texture.mean()) / max(float(texture.std()), 1e-6)


def _make_disc(radius: float) -> np.ndarray:
    """Return a disc kernel of unit sum with an antialiased edge."""
    offsets = np.arange(-ceil(radius), ceil(radius) + 1, dtype=np.float32)
    kernel = np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)
    return kernel / kernel.sum()


def _sample_trajectory(rng: Generator, length: float) -> np.ndarray:
    """Return a motion kernel of unit sum: a centred circular arc of `length` pixels, traversed at a varying speed."""
    times = np.linspace(-0.5, 0.5, 4 * ceil(length))
    headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 1.2) * times
    points = np.cumsum(np.exp(1j * headings)) * length / len(times)  # column + i·row
    weights = np.exp(rng.uniform(-3, 3) * times)
    points -= np.average(points, weights=weights)
    rows, columns = np.rint([points.imag, points.real]).astype(int)
    kernel = np.zeros((2 * np.abs(rows).max() + 1, 2 * np.abs(columns).max() + 1), np.float32)
    np.add.at(kernel, (rows + kernel.shape[0] // 2, columns + kernel.shape[1] // 2), weights / weights.sum())
    return kernel
