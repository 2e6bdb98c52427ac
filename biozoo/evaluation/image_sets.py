"""The images of a condition, generated in chunks so that a corrupted test set need not fit in memory."""

import math
import uuid
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from biozoo import corruptions
from biozoo._util import disk_cache
from biozoo._util.types import Shape
from biozoo.corruptions.registry import CUSTOM_SUITE
from biozoo.data import Images, Preparation, Split
from biozoo.data.images import crop_and_resize
from biozoo.evaluation.condition import SEVERITIES, Condition

CHUNK_BYTES = 8_000_000  # each chunk has its own random seed, so changing this changes every seeded result
MAX_CACHE_FRACTION = 0.75  # the rest of the cache is left for features, which save more time per byte
_PROCESS_ID = uuid.uuid4().hex


@dataclass(frozen=True, eq=False)
class ImageSet:
    """The images `indices` of `split`, as one condition presents them."""

    split: Split
    indices: np.ndarray
    iterate_chunks: Callable[[], Iterator[np.ndarray]]
    fingerprint: str  # equal for equal pixels
    stand_in: bool = False  # whether the corruption only approximates the published one

    @classmethod
    def from_split(cls, split: Split) -> "ImageSet":
        """Create the set of all images of `split`, unchanged."""
        fingerprint = disk_cache.compute_key(split.digests)
        return cls(split, np.arange(len(split)), lambda: iterate_chunks(split.images), fingerprint)

    def with_cache(self) -> "ImageSet":
        """Return a set that generates its images once and then reads them from the disk cache, if they fit there."""
        key, size_bytes = self.fingerprint, len(self.indices) * math.prod(self.split.images.shape[1:])

        def iterate_cached_chunks() -> Iterator[np.ndarray]:
            cached_chunks = disk_cache.read_entry(key)
            return cached_chunks or disk_cache.write_through(key, self.iterate_chunks(), size_bytes, MAX_CACHE_FRACTION)

        return replace(self, iterate_chunks=iterate_cached_chunks)

    def with_shape(self, shape: Shape) -> "ImageSet":
        """Return a set whose images are resized to `shape` (H, W, C) after they are generated."""
        if self.split.images.shape[1:] == shape:
            return self
        preparation = Preparation.from_value(shape)

        def iterate_resized_chunks() -> Iterator[np.ndarray]:
            return (
                np.stack([crop_and_resize(image, preparation) for image in chunk]) for chunk in self.iterate_chunks()
            )

        fingerprint = disk_cache.compute_key(self.fingerprint, shape)
        return replace(self, iterate_chunks=iterate_resized_chunks, fingerprint=fingerprint)


def iterate_chunks(images: Images, indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield `images`, or only those at `indices`, in arrays of about `CHUNK_BYTES`."""
    chunk_size = max(1, CHUNK_BYTES // math.prod(images.shape[1:]))
    for start in range(0, len(images if indices is None else indices), chunk_size):
        rows = slice(start, start + chunk_size)
        yield images[rows if indices is None else indices[rows]]


def corrupt_split(split: Split, condition: Condition, seed: int, corruption_hash: str) -> ImageSet:
    """Return the images of `split` under a corruption. `corruption_hash` is the result of `hash_corruption`."""
    name, indices = condition.full_name, np.arange(len(split))
    if condition.is_subset:
        # Severities cycle through the images sorted by class, so that each class gets each severity equally often.
        ranks = np.argsort(np.argsort(split.labels, kind="stable"))
        indices = np.flatnonzero((ranks + zlib.crc32(name.encode())) % len(SEVERITIES) == condition.severity - 1)

    def iterate_corrupted_chunks() -> Iterator[np.ndarray]:
        for chunk_index, chunk in enumerate(iterate_chunks(split.images, indices)):
            yield corruptions.as_scored(chunk, name, condition.severity, (seed, chunk_index))

    fingerprint = disk_cache.compute_key(condition.key, seed, corruption_hash, split.digests[indices], CHUNK_BYTES)
    return ImageSet(split, indices, iterate_corrupted_chunks, fingerprint, corruptions.find(name).stand_in)


def hash_corruption(name: str, split: Split, seed: int) -> str:
    """Return a cache key for the corruption's behaviour on the first image. Raises if it rejects that image's size."""
    corruption = corruptions.find(name)
    sample = corruptions.as_scored(split.images[:1], name, corruption.severity or 1, seed)
    # A custom function may have been edited for other images or severities, so no other process shares its entries.
    return disk_cache.compute_key(
        sample, (_PROCESS_ID, id(corruption)) if corruption.suite == CUSTOM_SUITE else corruption.suite
    )
