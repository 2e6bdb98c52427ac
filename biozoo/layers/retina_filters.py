"""The filters of the retina: windowed Fourier transforms, and spatial pooling.

A plane is (batch, rows, columns, 1). Its size may be unknown until the call.
"""

from collections.abc import Callable

import numpy as np
from keras import ops

from biozoo._util.types import Tensor

ENERGY_EPSILON = (
    1e-6  # about the energy of rounding to 8 bits. Under a logarithm or a root it keeps blank images finite.
)
LEVEL_EPSILON = 0.02  # added to a light or a step of light before it divides
WINDOW_SIZE = 16  # pixels
POOL_SIZE = 4  # pixels that are pooled into one to judge light and colour
OCTAVE_COUNT = 4  # at 1, 2, 4 and 8 cycles a window
ORIENTATION_COUNT = 12


class FourierFilterBank:
    """A windowed Fourier transform: even and odd filters at every frequency, in square windows that overlap by half.

    A pair of filters is a band. `render_plane` inverts `compute_responses`, except for each window's mean, to which no
    filter responds. White noise of variance v gives a band an energy of v.

    Attributes:
        waves: (bands, 2): each band's vertical and horizontal cycles per window.
    """

    def __init__(self, size: int) -> None:
        self.size, self.step = size, size // 2
        half, pixels = self.step, np.arange(size)
        waves = np.array([(u, v) for u in range(1 - half, half + 1) for v in range(half + 1) if v % half or u >= 0])
        self.waves = waves = waves[waves.any(axis=1)]

        window = np.outer(*[np.sin(np.pi * (pixels + 0.5) / size)] * 2)[..., None]
        phase = 2 * np.pi / size * (pixels[:, None, None] * waves[:, 0] + pixels[:, None] * waves[:, 1])
        cells = window * np.concatenate([np.cos(phase), np.sin(phase)], axis=-1)
        power = np.sum(window**2)
        self._cells = ((cells - cells.sum((0, 1)) * window**2 / power) / power**0.5)[:, :, None].astype("float32")
        multiplicity = np.tile(
            np.where((waves % half).any(axis=1), 2, 1), 2
        )  # Most bands stand for their mirror image too.
        quarters = (cells * multiplicity * power**0.5 / size**2).reshape(2, half, 2, half, -1)[::-1, :, ::-1]
        self._quarters = quarters.transpose(0, 2, 4, 1, 3).reshape(2, 2, -1, half**2).astype("float32")

    def compute_responses(self, plane: Tensor) -> Tensor:
        """Return (batch, rows / step + 1, columns / step + 1, 2 × bands): the even responses, then the odd ones."""
        return ops.conv(pad_by_reflection(plane, self.step), self._cells, self.step, data_format="channels_last")

    def compute_sparse_responses(self, plane: Tensor) -> Tensor:
        """Return the responses in windows that do not overlap: a quarter of the work, and enough for statistics."""
        return ops.conv(plane, self._cells, self.size, data_format="channels_last")

    def render_plane(self, responses: Tensor, gains: Tensor) -> Tensor:
        """Return the inverse transform of `responses`, with each band multiplied by its entry of `gains`."""
        tiles = ops.conv(responses * ops.concatenate([gains, gains], -1), self._quarters, data_format="channels_last")
        _, rows, columns, _ = ops.shape(tiles)
        lines = ops.transpose(ops.reshape(tiles, (-1, columns, self.step, self.step)), (0, 2, 1, 3))
        return ops.reshape(lines, (-1, rows * self.step, columns * self.step, 1))


class Channels:
    """A filter bank's bands, grouped by octave and orientation. Each attribute is a matrix to multiply by, or a mask.

    Attributes:
        pool: (bands, channels) averages each channel's bands, and `spread` (channels, bands) interpolates back.
        octave: (octaves, channels), 1 at an octave's channels. `by_octave` (channels, octaves) averages over them.
        angle: (channels,) in radians.
    """

    def __init__(self, filter_bank: FourierFilterBank) -> None:
        octave, orientation = np.divmod(np.arange(OCTAVE_COUNT * ORIENTATION_COUNT), ORIENTATION_COUNT)
        self.angle = (orientation * np.pi / ORIENTATION_COUNT).astype("float32")
        self.octave = np.eye(OCTAVE_COUNT, dtype="float32")[:, octave]
        self.by_octave = self.octave.T / ORIENTATION_COUNT

        down, across = filter_bank.waves.T[..., None]
        octaves_off = np.minimum(np.log2(np.hypot(down, across)), OCTAVE_COUNT - 1) - octave
        angle_off = (np.arctan2(down, across) - self.angle + np.pi / 2) % np.pi - np.pi / 2
        width = np.maximum(
            0.5**octave, np.pi / ORIENTATION_COUNT
        )  # A low octave has few bands to tell orientations by.
        weights = np.maximum(1 - np.abs(octaves_off), 0) * np.maximum(1 - np.abs(angle_off) / width, 0)
        self.pool, self.spread = ((each / each.sum(0)).astype("float32") for each in (weights, weights.T))

    def subtract_octave_means(self, levels: Tensor) -> Tensor:
        """Return `levels` (..., channels), each minus the mean of its octave."""
        return ops.matmul(levels, np.eye(len(self.angle), dtype="float32") - self.by_octave @ self.octave)


LUMINANCE = FourierFilterBank(WINDOW_SIZE)
COLOUR = FourierFilterBank(WINDOW_SIZE // POOL_SIZE)  # the same windows, in downsampled planes
CHANNELS = Channels(LUMINANCE)


def compute_energy(responses: Tensor) -> Tensor:
    """Return even² + odd² for each band: (..., 2 × bands) -> (..., bands)."""
    even, odd = ops.split(responses, 2, axis=-1)
    return ops.square(even) + ops.square(odd)


def compute_channel_energy(bands: Tensor) -> Tensor:
    """Return the mean energy of each channel's bands: (..., bands) -> (..., channels)."""
    return ops.matmul(bands, CHANNELS.pool) + ENERGY_EPSILON


def compute_global_pool(maps: Tensor) -> Tensor:
    """Return the spatial mean of each map, (batch, 1, 1, maps)."""
    return ops.mean(maps, axis=(1, 2), keepdims=True)


def compute_log_deviation(plane: Tensor) -> Tensor:
    """Return the logarithm of each plane's standard deviation, (batch, 1, 1, 1)."""
    return ops.log(compute_global_pool(ops.square(plane - compute_global_pool(plane))) + ENERGY_EPSILON) / 2


def pad_by_reflection(maps: Tensor, pixels: int) -> Tensor:
    """Pad `maps` by `pixels` on each side, by reflection."""
    return ops.pad(maps, [(0, 0), (pixels, pixels), (pixels, pixels), (0, 0)], mode="reflect")


def downsample_plane(plane: Tensor) -> Tensor:
    """Average `plane` over blocks of `POOL_SIZE` pixels a side."""
    return _apply_separable_pool(
        plane, lambda lines: ops.average_pool(lines, (POOL_SIZE, 1), (POOL_SIZE, 1), data_format="channels_last")
    )


def upsample_plane(plane: Tensor) -> Tensor:
    """Upsample `plane` bilinearly by `POOL_SIZE`."""
    _, rows, columns, _ = ops.shape(plane)
    return ops.image.resize(plane, (rows * POOL_SIZE, columns * POOL_SIZE), data_format="channels_last")


def apply_gaussian_filter(maps: Tensor, sigma: float) -> Tensor:
    """Return a Gaussian average of `maps` over `sigma` pixels, renormalized at the border."""
    for _ in range(2):
        positions = ops.arange(ops.shape(maps)[1], dtype="float32")
        # The floor keeps denormal numbers out, which are slow.
        weights = ops.softmax(ops.maximum(-ops.square((positions[:, None] - positions) / sigma) / 2, -30))
        _, rows, columns, channels = ops.shape(maps)
        lines = ops.matmul(weights, ops.reshape(maps, (-1, rows, columns * channels)))
        maps = ops.swapaxes(ops.reshape(lines, (-1, rows, columns, channels)), 1, 2)
    return maps


def apply_maximum_filter(plane: Tensor, size: int) -> Tensor:
    """Return the maximum in a square of `size` pixels around each pixel."""
    return _apply_separable_pool(
        plane, lambda lines: ops.max_pool(lines, (size, 1), 1, "same", data_format="channels_last")
    )


def _apply_separable_pool(plane: Tensor, pool: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `pool` vertically, then horizontally. The other axis is moved to the channels, which vectorizes well."""
    columns_pooled = pool(ops.transpose(plane, (0, 1, 3, 2)))
    return ops.transpose(pool(ops.transpose(columns_pooled, (0, 3, 2, 1))), (0, 3, 1, 2))


def apply_minimum_filter(plane: Tensor, size: int) -> Tensor:
    """Return the minimum in a square of `size` pixels around each pixel."""
    return -apply_maximum_filter(-plane, size)


def get_neighbours(plane: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `plane` shifted to give each pixel's neighbour above, below, left and right."""
    wide = pad_by_reflection(plane, 1)
    return wide[:, :-2, 1:-1], wide[:, 2:, 1:-1], wide[:, 1:-1, :-2], wide[:, 1:-1, 2:]
