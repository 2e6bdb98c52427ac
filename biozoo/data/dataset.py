"""`Dataset` and `Split`: the result of loading any source."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from biozoo._util.types import Shape
from biozoo.data import image_stats, storage
from biozoo.data.grouping import Exclusion, Grouping
from biozoo.data.preparation import Preparation
from biozoo.data.source_options import SourceOptions
from biozoo.data.split_names import SPLITS
from biozoo.data.storage import Images


class Split:
    """Labelled images in the source's order, which is often class by class.

    Args:
        images: uint8 (N, H, W, C).
        labels: int32 (N,), indices into the data set's `class_names`.
        groups: int (N,). Related images share a value, across all splits of one data set, so the values within a split
            are not consecutive. By default each image is its own group.
        names: str (N,), each file's path relative to the data's root. Images in arrays are named by index, as "17", or
            as "test/17" if the source has several splits. By default the indices.
        digests: The value of that property, if it is known.
        contents: The value of that property, if it is known.
    """

    def __init__(
        self,
        images: Images,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        names: np.ndarray | None = None,
        digests: np.ndarray | None = None,
        contents: np.ndarray | None = None,
    ) -> None:
        self.images = images
        self.labels = labels
        self.groups = np.arange(len(labels)) if groups is None else groups
        self.names = np.arange(len(labels)).astype(str) if names is None else names
        self._digests = digests
        self._contents = contents

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({len(self):,} images)"

    @property
    def digests(self) -> np.ndarray:
        """A uint64 hash (N,) of each image's prepared pixels."""
        if self._digests is None:
            self._digests = self._hash_images(image_stats.hash_pixels)
        return self._digests

    @property
    def contents(self) -> np.ndarray:
        """A uint64 hash (N,) of each image before it was prepared, whatever its name, lossless format or dtype."""
        if self._contents is None:
            self._contents = self._hash_images(lambda image: image_stats.measure_image(image).content)
        return self._contents

    def _hash_images(self, hash_image: Callable[[np.ndarray], int]) -> np.ndarray:
        """Return `hash_image` of each image, as uint64 (N,)."""
        return np.fromiter(map(hash_image, chain.from_iterable(storage.iterate_batches(self.images))), np.uint64)

    def replace(self, **changes: Any) -> "Split":
        """Return a copy with other values for some of the constructor's arguments.

        The hashes are kept, even if `images` is replaced. Pass `digests=None` if the new images have other pixels.
        """
        return Split(**{"images": self.images, **self._get_columns(), **changes})

    def select(self, rows: np.ndarray | slice) -> "Split":
        """Return the given `rows` as a split. Images that are on disk stay there."""
        columns = {name: column[rows] for name, column in self._get_columns().items()}
        return Split(storage.select_rows(self.images, rows), **columns)

    def _get_columns(self) -> dict[str, np.ndarray]:
        """Return the constructor's arguments of shape (N,), without hashes that have not been computed."""
        hashes = {"digests": self._digests, "contents": self._contents}
        known_hashes = {name: column for name, column in hashes.items() if column is not None}
        return {"labels": self.labels, "groups": self.groups, "names": self.names, **known_hashes}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits of one image shape, whose labels index `class_names`.

    Attributes:
        preparation: How the pixels were made from the source's images.
        fingerprint: A hash of the pixels, labels, splits, class names and given groups, wherever the files are.
        cut: The splits that were generated from the source's training images.
        numbered: Whether the source gave its labels as numbers, and not as directory names or text.
        given_splits: The splits that the source itself defines.
        grouping: A summary of the groups and exclusions.
        exclusions: The validation and test images that loading removed.
        source_options: The options with which the source was read.
    """

    name: str
    train: Split
    val: Split
    test: Split
    class_names: tuple[str, ...]
    preparation: Preparation
    fingerprint: str
    cut: tuple[str, ...]
    numbered: bool
    given_splits: tuple[str, ...] = ()
    grouping: Grouping = field(default_factory=Grouping)
    exclusions: tuple[Exclusion, ...] = field(default=(), repr=False)
    source_options: SourceOptions = field(default_factory=SourceOptions)

    @property
    def image_shape(self) -> Shape:
        """(H, W, C)."""
        return self.preparation.shape

    def replace_splits(self, splits: Mapping[str, Split], **changes: Any) -> "Dataset":
        """Return a copy that holds only `splits`, with their fingerprint and with `changes` to other fields."""
        fields = {name: value for name, value in vars(self).items() if name not in (*SPLITS, "fingerprint")}
        return create_dataset(splits, **fields | changes)


def create_dataset(splits: Mapping[str, Split], **fields: Any) -> Dataset:
    """Return a data set of `splits` and the other `fields`, with its fingerprint. Absent splits are empty."""
    shape = fields["preparation"].shape
    fingerprint = hashlib.sha256(ascii((fields["class_names"], shape)).encode())
    for name in filter(splits.__contains__, SPLITS):
        split = splits[name]
        fingerprint.update(f"{name} {len(split)}".encode())
        fingerprint.update(split.labels.astype("<i4").tobytes() + split.digests.astype("<u8").tobytes())
        if fields["grouping"].kind == "given":
            fingerprint.update(split.groups.astype("<i8").tobytes())
    empty_splits = dict.fromkeys(SPLITS, Split(np.empty((0, *shape), np.uint8), np.empty(0, np.int32)))
    return Dataset(**{**empty_splits, **splits, **fields}, fingerprint=fingerprint.hexdigest()[:16])


def concatenate_splits(splits: Sequence[Split], copy_count: int = 1) -> Split:
    """Concatenate `splits`: in memory if `copy_count` copies of the result fit in its limit, and otherwise on disk."""
    splits = [split for split in splits if len(split)] or splits[:1]
    if len(splits) == 1 and copy_count == 1:
        return splits[0]
    names = ("labels", "groups", "names", "digests", "contents")
    columns = {name: np.concatenate([getattr(split, name) for split in splits]) for name in names}
    chunks = chain.from_iterable(storage.iterate_batches(split.images) for split in splits)
    shape = (len(columns["labels"]), *splits[0].images.shape[1:])
    return Split(storage.collect_images(shape, chunks, copy_count), **columns)


def move_to_memory_if_small(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Return `splits` with their images in contiguous arrays, unless together they exceed the memory limit."""
    if sum(math.prod(split.images.shape) for split in splits.values()) > storage.MEMORY_LIMIT:
        return dict(splits)
    return {name: split.replace(images=np.ascontiguousarray(split.images)) for name, split in splits.items()}
