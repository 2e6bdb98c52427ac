"""The statistics that the retina measures in an image, and those that it stores for clean images."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.special import softmax

from biozoo._util.types import Tensor
from biozoo.layers import retina_filters as filters
from biozoo.layers.retina_filters import (
    CHANNELS,
    COLOUR,
    ENERGY_EPSILON,
    LEVEL_EPSILON,
    LUMINANCE,
    ORIENTATION_COUNT,
    compute_global_pool,
)

TEXTURE_COUNT = 64
BAND_COUNT = len(LUMINANCE.waves) + 2 * len(COLOUR.waves)
SAMPLED_WINDOW_COUNT = 100_000  # to which the textures are fitted
EM_ITERATIONS = 30
BAND_REDUNDANCY = 4  # A window's taper correlates neighbouring bands, so about this many carry the evidence of one.
BATCH_PIXELS = 2**20


class ImageStatistics(NamedTuple):
    """Statistics of an image, each (batch, 1, 1, 1). "Fine" is the octave at 4 pixels a cycle."""

    light: Tensor  # the mean
    black: Tensor  # the darkest colour at the darkest position
    spread: Tensor  # the log deviation
    contrast: Tensor  # the log height of the strongest coarse edge
    detail: Tensor  # the log fine energy
    floor: Tensor  # the mean of its logarithm, which low-energy windows determine
    sparseness: Tensor  # how far apart those two are. Edges are sparse, and noise is everywhere.
    slope: Tensor  # fine energy over coarse
    sharpness: Tensor  # the same in the windows with most energy, at the orientation that has least
    coherence: Tensor  # how much better a window's fine energy keeps to one orientation than the octave's below
    anisotropy: Tensor  # how much the whole image favours some orientations
    cardinal: Tensor  # how much its finest detail favours rows and columns
    kurtosis: Tensor  # of the differences between neighbours


class CleanStatistics(NamedTuple):
    """The distribution of clean images. The fields are the layer's weights, in their stored order."""

    typical: Tensor  # (statistics,): the mean of each of `Scene`
    deviation: Tensor  # (statistics,)
    spectrum: Tensor  # (channels,): the mean log energy
    textures: Tensor  # (textures, bands): the energies of each kind of window, in a mixture of Gaussians
    log_shares: Tensor  # (textures,): the log mixture weights


class OpponentPlanes:
    """Grey or RGB images of 0 to 255 as opponent planes on a scale of 0 to 1, padded to a multiple of the window step.

    Attributes:
        luminance, colours: the colours are red against blue, and green against both.
        coarse, coarse_colours: the same, downsampled.
        dark_channel: the minimum of red, green and blue, downsampled. It is near zero somewhere unless there is haze.
    """

    def __init__(self, pixels: Tensor) -> None:
        _, rows, columns, channels = self.shape = ops.shape(pixels)
        padding = [(0, 0), (0, -rows % LUMINANCE.step), (0, -columns % LUMINANCE.step), (0, 0)]
        planes = [
            ops.pad(ops.expand_dims(plane, -1), padding, mode="reflect") for plane in ops.unstack(pixels, axis=-1)
        ]
        red, green, blue = planes * (3 // channels)
        red_plus_blue = red + blue
        self.luminance = (red_plus_blue + green) * (1 / 765)
        self.colours = [(red - blue) * (1 / 510), (green - red_plus_blue * 0.5) * (1 / 510)]
        self.coarse = filters.downsample_plane(self.luminance)
        red_blue, green = self.coarse_colours = [filters.downsample_plane(plane) for plane in self.colours]
        self.dark_channel = self.coarse + ops.minimum(4 / 3 * green, -2 / 3 * green - ops.abs(red_blue))

    def to_pixels(self, luminance: Tensor, colours: list[Tensor]) -> Tensor:
        """Convert such planes to images of the input's shape and range."""
        _, rows, columns, channels = self.shape
        if channels == 1:
            return ops.clip(255 * luminance[:, :rows, :columns], 0, 255)
        red_blue, green = colours
        red_plus_blue = luminance - green * (2 / 3)
        planes = [red_plus_blue + red_blue, luminance + green * (4 / 3), red_plus_blue - red_blue]
        # Stacking them last is slower than stacking them first and transposing.
        mixed = ops.clip(255 * ops.stack([ops.reshape(plane[:, :rows, :columns], (-1,)) for plane in planes]), 0, 255)
        return ops.reshape(ops.transpose(mixed), (-1, rows, columns, 3))


def measure_statistics(opponent: OpponentPlanes) -> ImageStatistics:
    """Return the statistics of each image of the batch."""
    luminance, coarse = opponent.luminance, opponent.coarse
    channels = filters.compute_channel_energy(filters.compute_energy(LUMINANCE.compute_sparse_responses(luminance)))
    octaves = ops.matmul(channels, CHANNELS.by_octave)
    lowest, _, detail, _ = ops.split(ops.log(compute_global_pool(octaves)), 4, axis=-1)
    floor = compute_global_pool(ops.log(octaves[..., 2:3]))
    selectivity = CHANNELS.subtract_octave_means(compute_global_pool(ops.log(channels)))
    middle, finest = (
        CHANNELS.by_octave[:, 1:3].mean(1, keepdims=True),
        CHANNELS.by_octave[:, 2:].mean(1, keepdims=True),
    )
    edges = filters.apply_maximum_filter(coarse, 3) - filters.apply_minimum_filter(coarse, 3)
    fine = channels[..., 2 * ORIENTATION_COUNT : 3 * ORIENTATION_COUNT]
    weakest = ops.min(compute_global_pool(ops.square(fine)), axis=-1, keepdims=True)
    differences = luminance[:, 1::2] - luminance[:, ::2]
    mixed_differences = differences[:, :, 1:] - differences[:, :, :-1]
    return ImageStatistics(
        light=compute_global_pool(coarse),
        black=ops.min(opponent.dark_channel, axis=(1, 2), keepdims=True),
        spread=filters.compute_log_deviation(coarse),
        contrast=ops.log(ops.max(edges, axis=(1, 2), keepdims=True) + LEVEL_EPSILON),
        detail=detail,
        floor=floor,
        sparseness=ops.log(detail - floor + 0.02),
        slope=detail - lowest,
        sharpness=(ops.log(weakest) - ops.log(compute_global_pool(ops.square(octaves[..., :1])))) / 2,
        coherence=_compute_coherence(channels, octaves),
        anisotropy=ops.log(ops.matmul(ops.square(selectivity), middle) + ENERGY_EPSILON),
        cardinal=ops.matmul(selectivity * np.cos(4 * CHANNELS.angle), finest),
        kurtosis=ops.log(compute_global_pool(ops.square(mixed_differences)) + ENERGY_EPSILON)
        - ops.log(ops.square(compute_global_pool(ops.abs(mixed_differences))) + ENERGY_EPSILON),
    )


def _compute_coherence(channels: Tensor, octaves: Tensor) -> Tensor:
    """Return the orientation selectivity of the fine octave minus that of the octave below, averaged over windows."""
    waves = (CHANNELS.by_octave * wave(2 * CHANNELS.angle)[:, None] for wave in (np.cos, np.sin))
    cosine, sine = (ops.matmul(channels, wave) / octaves for wave in waves)
    length = ops.sqrt(ops.square(cosine) + ops.square(sine) + ENERGY_EPSILON)
    weight = ops.sqrt(octaves[..., 1:2])
    return compute_global_pool(weight * (length[..., 2:3] - length[..., 1:2])) / compute_global_pool(weight)


def fit_clean_statistics(images: np.ndarray) -> CleanStatistics:
    """Return the distribution of clean `images` (N, H, W, 1 or 3) of 0 to 255. The result is deterministic."""
    rng = np.random.default_rng(0)
    statistics, spectra, windows = [], [], []
    for batch in _iterate_batches(images):
        opponent = OpponentPlanes(ops.convert_to_tensor(batch))
        statistics.append(np.asarray(ops.concatenate(list(measure_statistics(opponent)), axis=-1))[:, 0, 0])
        bands = [filters.compute_energy(LUMINANCE.compute_responses(opponent.luminance))]
        spectra.append(np.asarray(compute_global_pool(ops.log(filters.compute_channel_energy(bands[0]))))[:, 0, 0])
        bands += [filters.compute_energy(COLOUR.compute_responses(plane)) for plane in opponent.coarse_colours]
        energies = np.asarray(ops.concatenate(bands, axis=-1)).reshape(-1, BAND_COUNT)
        windows.append(rng.permutation(energies)[: -(-SAMPLED_WINDOW_COUNT * len(batch) // len(images))].copy())
    table = np.concatenate(statistics)
    textures, log_shares = _fit_textures(np.concatenate(windows), rng)
    return CleanStatistics(table.mean(0), table.std(0), np.concatenate(spectra).mean(0), textures, log_shares)


def _iterate_batches(images: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `images` as float32 batches of about `BATCH_PIXELS` pixels."""
    size = max(BATCH_PIXELS // (images.shape[1] * images.shape[2]), 1)
    return (np.asarray(images[start : start + size], "float32") for start in range(0, len(images), size))


def _fit_textures(windows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Fit a mixture of zero-mean diagonal Gaussians to band energies by EM. Return its variances and log weights."""
    mean_energy = windows.mean(0) + ENERGY_EPSILON
    scales = np.mean(rng.choice(windows, TEXTURE_COUNT) / mean_energy, axis=1, keepdims=True)
    textures = mean_energy * scales + ENERGY_EPSILON
    log_shares = np.zeros(TEXTURE_COUNT, "float32")
    for _ in range(EM_ITERATIONS):
        log_likelihoods = log_shares - windows @ (1 / textures).T - np.log(textures).sum(1)
        # The floor keeps every component non-empty, and avoids denormal numbers, which are slow.
        posteriors = np.maximum(softmax(log_likelihoods / BAND_REDUNDANCY, axis=1), 1e-12)
        textures = posteriors.T @ windows / posteriors.sum(0)[:, None] + ENERGY_EPSILON
        log_shares = np.log(posteriors.mean(0))
    return textures, log_shares
