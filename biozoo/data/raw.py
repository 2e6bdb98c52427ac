"""The interface between readers and the loader: splits whose images are decoded on demand, and only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from typing import NamedTuple, Protocol

import numpy as np

from biozoo._util import progress
from biozoo._util.types import Shape, Size
from biozoo.data import storage
from biozoo.data.image_stats import STATS_DTYPE, THUMBNAIL_SHAPE, ImageStats, StatsTable, hash_pixels
from biozoo.data.preparation import Preparation

_MAX_THUMBNAILS_IN_MEMORY = 4096

# Takes the shape (N, H, W, C) and the chunks (n, H, W, C) of some images, and returns them as an array or a store.
ImageCollector = Callable[[tuple[int, ...], Iterable[np.ndarray]], storage.Images]


class Thumbnails(Protocol):
    """The thumbnails of a split's images. Indexing by an array of rows returns uint8 (n, *THUMBNAIL_SHAPE)."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Example(NamedTuple):
    """One image's prepared pixels (H, W, C), class name, statistics and thumbnail."""

    pixels: np.ndarray
    label: str
    stats: ImageStats
    thumbnail: np.ndarray


class Measurements(NamedTuple):
    """The class names (N,), statistics (N,) and thumbnails of N images. They do not depend on the preparation."""

    labels: np.ndarray
    stats: StatsTable
    thumbnails: Thumbnails


class PreparedImages(NamedTuple):
    """Prepared images (N, H, W, C), the hashes of their pixels (N,), and their measurements."""

    images: storage.Images
    digests: np.ndarray
    measurements: Measurements


class RawSplit(ABC):
    """One split, as its source provides it.

    Attributes:
        numbered: Whether its labels are numbers.
        file_names: Each image's path relative to the data's root, or None if the images are not files.
        groups: Each image's group as a string, or None if the source gives no groups.
    """

    numbered = False
    file_names: np.ndarray | None = None
    groups: np.ndarray | None = None
    _last_result: tuple[Preparation, PreparedImages] | None = None

    @abstractmethod
    def get_classes(self) -> set[str]:
        """Return the class names that occur."""

    @abstractmethod
    def iterate_sizes(self) -> Iterable[Size]:
        """Return the sizes that occur, without decoding the images where possible."""

    @abstractmethod
    def may_have_color(self) -> bool:
        """Return a quick estimate of whether any image has color. `measure_images` gives the exact answer."""

    @abstractmethod
    def read_images(
        self, preparation: Preparation, collect_images: ImageCollector = storage.collect_images
    ) -> PreparedImages:
        """Decode and prepare the images, in an order that does not depend on `preparation`."""

    def prepare_images(self, preparation: Preparation) -> PreparedImages:
        """Return `read_images(preparation)`, reusing the last result if its preparation is the same."""
        if self._last_result is None or self._last_result[0] != preparation:
            self._last_result = None  # Free its memory first.
            self._last_result = preparation, self.read_images(preparation)
        return self._last_result[1]

    def measure_images(self, likely_preparation: Preparation) -> Measurements:
        """Return the measurements. Since they require decoding, also prepare the images by `likely_preparation`."""
        prepared = self._last_result[1] if self._last_result else self.prepare_images(likely_preparation)
        return prepared.measurements

    def describe_image(self, row: int) -> str:
        """Return the name of the image at `row` for a message."""
        return f"image {row}"


class RawData(NamedTuple):
    """The splits that a source has, and its class names if it defines their order."""

    splits: dict[str, RawSplit]
    class_names: tuple[str, ...] | None = None


def collect_examples(
    examples: Iterable[Example], image_count: int, shape: Shape, collect_images: ImageCollector
) -> PreparedImages:
    """Concatenate `image_count` examples, whose pixels of `shape` are passed to `collect_images`."""
    labels = []
    digests = np.empty(image_count, np.uint64)
    stats = np.empty(image_count, STATS_DTYPE)
    thumbnails_shape = (image_count, *THUMBNAIL_SHAPE)

    def iterate_pixels() -> Iterator[np.ndarray]:
        """Yield each example's pixels as a chunk, and record its other fields."""
        bar = progress.create_bar(examples, label="Reading images", total=image_count, unit=" images", delay=0.5)
        for row, example in enumerate(bar):
            labels.append(example.label)
            digests[row] = hash_pixels(example.pixels)
            stats[row] = example.stats.to_row()
            thumbnail_file.write(example.thumbnail.tobytes())
            yield example.pixels[None]

    thumbnails: storage.Images
    with BytesIO() if image_count <= _MAX_THUMBNAILS_IN_MEMORY else storage.open_temporary_file() as thumbnail_file:
        images = collect_images((image_count, *shape), iterate_pixels())
        if isinstance(thumbnail_file, BytesIO):
            thumbnails = np.frombuffer(thumbnail_file.getvalue(), np.uint8).reshape(thumbnails_shape)
        else:
            thumbnails = storage.map_file(thumbnail_file, thumbnails_shape)
    return PreparedImages(images, digests, Measurements(np.array(labels, str), stats.view(np.recarray), thumbnails))
