"""Hashes, statistics and thumbnails of raw images. None of them depends on the preparation."""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from biozoo.data import intensity
from biozoo.data.intensity import IntensityStats

THUMBNAIL_SIDE = 32
THUMBNAIL_SHAPE = (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 1)
# A larger image is subsampled to about this side first, which leaves at least 9 samples per pixel of the thumbnail.
_SUBSAMPLED_SIDE = 96
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class ImageStats(NamedTuple):
    """The statistics of one image. `content` is its `Split.contents`, and `rank` its random sort key for splitting."""

    content: int
    rank: int
    height: int
    width: int
    has_color: bool
    intensities: IntensityStats

    def to_row(self) -> tuple[Any, ...]:
        """Return the values as a row of `STATS_DTYPE`."""
        return (*self[:-1], *self.intensities)


# A row for each image, with the fields of `ImageStats` and `IntensityStats` as columns.
StatsTable = np.recarray
STATS_DTYPE = np.dtype(
    [("content", "u8"), ("rank", "u8"), ("height", "i4"), ("width", "i4"), ("has_color", "?")]
    + [(name, "?" if field_type is bool else "i4") for name, field_type in IntensityStats.__annotations__.items()]
)


def hash_bytes(*buffers: Any) -> int:
    """Return a 64-bit hash of `buffers`. Among a million images, the probability of a collision is 3e-8."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return int.from_bytes(digest.digest()[:8])


def hash_pixels(pixels: np.ndarray) -> int:
    """Return a 64-bit hash of the shape and values of `pixels`."""
    return hash_bytes(str(pixels.shape).encode(), np.ascontiguousarray(pixels))


def measure_image(raw_image: np.ndarray) -> ImageStats:
    """Return the statistics of `raw_image`, with its content hash as its rank."""
    intensities = intensity.measure_intensities(raw_image)
    pixels = intensity.convert_to_canonical(raw_image, intensities)
    has_color = pixels.shape[2] == 3 and (_has_color(pixels[::8, ::8]) or _has_color(pixels))
    content = hash_pixels(pixels if has_color else pixels[..., :1])
    return ImageStats(content, content, raw_image.shape[0], raw_image.shape[1], has_color, intensities)


def _has_color(pixels: np.ndarray) -> bool:
    """Return whether the channels of any pixel differ."""
    return bool((pixels[..., 1:] != pixels[..., :1]).any())


def create_thumbnail(raw_image: np.ndarray, stats: ImageStats) -> np.ndarray:
    """Return the grayscale thumbnail of `raw_image`, as uint8 of THUMBNAIL_SHAPE."""
    return create_thumbnails(intensity.convert_to_canonical(raw_image, stats.intensities)[None])[0]


def create_thumbnails(images: np.ndarray) -> np.ndarray:
    """Return the grayscale thumbnails (N, *THUMBNAIL_SHAPE) of uint8 `images` (N, H, W, 1 or 3)."""
    step = max(1, min(images.shape[1:3]) // _SUBSAMPLED_SIDE)
    images = images[:, ::step, ::step]
    if images.shape[3] == 3:
        luma = sum(images[..., channel] * weight for channel, weight in enumerate(_LUMA_WEIGHTS))
    else:
        luma = images[..., 0].astype(np.float32)
    resized = _create_resize_matrix(images.shape[1]) @ luma @ _create_resize_matrix(images.shape[2]).T
    return np.rint(resized).astype(np.uint8)[..., None]


@lru_cache(maxsize=256)
def _create_resize_matrix(side: int) -> np.ndarray:
    """Return the matrix (THUMBNAIL_SIDE, side) that resizes one axis: by area averaging, or linearly if it grows."""
    scale = side / THUMBNAIL_SIDE
    distances = np.abs((np.arange(THUMBNAIL_SIDE)[:, None] + 0.5) * scale - (np.arange(side) + 0.5))
    overlaps = np.clip((max(scale, 1) + 1) / 2 - distances, 0, 1)
    return (overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32)
