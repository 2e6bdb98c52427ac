"""Keeping a split's decoded images and measurements in the disk cache."""

from collections.abc import Iterable

import numpy as np
import PIL

from biozoo._util import disk_cache
from biozoo._util.types import Size
from biozoo.data import storage
from biozoo.data.image_stats import THUMBNAIL_SHAPE
from biozoo.data.preparation import Preparation
from biozoo.data.raw import ImageCollector, Measurements, PreparedImages, RawSplit

# Increment this whenever the same files would be prepared, measured or grouped differently.
CACHE_FORMAT = 4
_THUMBNAIL_BATCH_SIZE = 1024


class CachedSplit(RawSplit):
    """Wraps a split that is slow to decode. Only the entries of its current state are kept.

    Args:
        split: The split to cache.
        location: Identifies it, as its directory and split name do.
        state: A hash that changes whenever its images or labels do.
    """

    def __init__(self, split: RawSplit, location: tuple[str, ...], state: int) -> None:
        self.numbered = split.numbered
        self.file_names = split.file_names
        self.groups = split.groups
        self._split = split
        self._location_key = disk_cache.compute_key(location)[:16]
        self._state_key = f"{self._location_key}-{disk_cache.compute_key(CACHE_FORMAT, state, PIL.__version__)[:16]}"
        self._provisional_key: str | None = None  # of images that were prepared only in order to be measured
        self._measurements = self._load_measurements()

    def get_classes(self) -> set[str]:
        return self._split.get_classes()

    def describe_image(self, row: int) -> str:
        return self._split.describe_image(row)

    def iterate_sizes(self) -> Iterable[Size]:
        if self._measurements is None:
            return self._split.iterate_sizes()
        return zip(self._measurements.stats.height.tolist(), self._measurements.stats.width.tolist(), strict=True)

    def may_have_color(self) -> bool:
        if self._measurements is None:
            return self._split.may_have_color()
        return bool(self._measurements.stats.has_color.any())

    def measure_images(self, likely_preparation: Preparation) -> Measurements:
        if self._measurements is None:
            self._measurements = super().measure_images(likely_preparation)
            self._provisional_key = self._get_key(likely_preparation)
        return self._measurements

    def read_images(
        self, preparation: Preparation, collect_images: ImageCollector = storage.collect_images
    ) -> PreparedImages:
        key = self._get_key(preparation)

        def cache_images(shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> storage.Images:
            """Write `chunks` to the cache, or pass them to `collect_images` if they do not fit."""
            mapped = disk_cache.write_mapped_entry(f"{key}-images", shape, chunks)
            return collect_images(shape, chunks) if mapped is None else storage.Store(mapped)

        with disk_cache.create_lock(self._location_key):  # One process decodes, and the others wait for it.
            if self._provisional_key and self._provisional_key != key:
                disk_cache.remove_entries(self._provisional_key)
            if prepared := self._load_images(key):
                return prepared
            disk_cache.remove_entries(self._location_key, except_prefix=self._state_key)
            prepared = self._split.read_images(preparation, cache_images)
            disk_cache.write_entry(f"{key}-digests", [prepared.digests])
            if self._measurements is None:
                self._save_measurements(prepared.measurements)
            return prepared

    def _get_key(self, preparation: Preparation) -> str:
        """Return the prefix of the keys under which the images prepared by `preparation` are cached."""
        options = preparation.options() | {"bit_depth": preparation.bit_depth or 16}
        return f"{self._state_key}-{disk_cache.compute_key(options)[:16]}"

    def _load_images(self, key: str) -> PreparedImages | None:
        """Return the images cached under the prefix `key`, or None if any of their entries is missing or damaged."""
        measurements = self._measurements or self._load_measurements()
        digests = list(disk_cache.read_entry(f"{key}-digests") or ())
        mapped = disk_cache.map_entry(f"{key}-images")
        if measurements is None or not digests or mapped is None:
            return None
        return PreparedImages(storage.Store(mapped), digests[0], measurements)

    def _load_measurements(self) -> Measurements | None:
        """Return the cached measurements, or None if any of their entries is missing or damaged."""
        columns = list(disk_cache.read_entry(f"{self._state_key}-stats") or ())
        thumbnails = disk_cache.map_entry(f"{self._state_key}-thumbnails")
        if not columns or thumbnails is None:
            return None
        return Measurements(columns[0], columns[1].view(np.recarray), storage.Store(thumbnails))

    def _save_measurements(self, measurements: Measurements) -> None:
        """Write `measurements` to the cache."""
        rows = np.arange(len(measurements.labels))
        chunks = (
            measurements.thumbnails[batch] for batch in np.array_split(rows, len(rows) // _THUMBNAIL_BATCH_SIZE + 1)
        )
        disk_cache.write_mapped_entry(f"{self._state_key}-thumbnails", (len(rows), *THUMBNAIL_SHAPE), chunks)
        disk_cache.write_entry(f"{self._state_key}-stats", [measurements.labels, np.asarray(measurements.stats)])
