"""Reading a tf.data.Dataset of images and labels, batched or not. It is read up front, and never during training."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from biozoo._util.types import Size
from biozoo.data import storage
from biozoo.data.arrays import PixelSplit, ValueRange, convert_to_channels_last
from biozoo.data.labels import parse_labels
from biozoo.data.preparation import Preparation
from biozoo.data.raw import ImageCollector, Measurements, PreparedImages, collect_examples
from biozoo.errors import BiozooError, summarize_error

# TensorFlow cannot detect an infinite generator. This is four times the size of ImageNet.
MAX_IMAGES = 5_000_000


class _StreamSummary(NamedTuple):
    """The result of the first pass over a stream."""

    image_count: int
    classes: set[str]
    sizes: set[Size]
    has_color: bool
    value_range: ValueRange


class StreamSplit(PixelSplit):
    """A tf.data.Dataset. A first pass finds the images' count, sizes and range, and a second prepares them."""

    def __init__(self, dataset: Any, source_name: str) -> None:
        import tensorflow as tf

        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise BiozooError(f"{source_name}: the tf.data.Dataset is infinite; remove .repeat()")
        specs = dataset.element_spec
        if isinstance(specs, dict) and {"image", "label"} <= specs.keys():
            dataset = dataset.map(lambda example: (example["image"], example["label"]))
            specs = dataset.element_spec
        if not (
            isinstance(specs, tuple) and len(specs) == 2 and all(isinstance(spec, tf.TensorSpec) for spec in specs)
        ):
            raise BiozooError(
                f"{source_name}: the tf.data.Dataset must yield (image, label), or a dict with those two keys"
            )
        if all(spec.shape.is_fully_defined() for spec in specs):
            image_shape, label_shape = (tuple(spec.shape) for spec in specs)
            if not _is_batch(image_shape, label_shape):
                dataset = dataset.batch(64)  # Fetching batches is much faster than fetching single images.
            elif len(image_shape) == 3 and label_shape == (3,):
                raise BiozooError(
                    f"{source_name}: {image_shape} may be three grayscale images or one in color; put the channels last"
                )
        self._dataset = dataset
        self._source_name = source_name
        self.numbered = specs[1].dtype != tf.string

    def iterate_batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        import tensorflow as tf

        try:
            for element in self._dataset.as_numpy_iterator():
                images, labels = map(np.asarray, element)
                if not _is_batch(images.shape, labels.shape):
                    images, labels = images[None], labels[None]
                images = convert_to_channels_last(images, self._source_name)
                labels, _ = parse_labels(labels, self._source_name)
                if len(images) != len(labels):
                    raise BiozooError(f"{self._source_name}: a batch has {len(images)} images but {len(labels)} labels")
                if len(images):
                    yield images, labels
        except tf.errors.OpError as error:
            raise BiozooError(f"{self._source_name}: reading failed: {summarize_error(error)}") from error

    @cached_property
    def _summary(self) -> _StreamSummary:
        """The result of the first pass."""
        image_count = 0
        classes, sizes = set(), set()
        has_color = False
        value_range = ValueRange(self._source_name)
        for images, labels in self.iterate_batches():
            image_count += len(images)
            if image_count > MAX_IMAGES:
                raise BiozooError(
                    f"{self._source_name}: has more than the limit of {MAX_IMAGES:,} images; does it repeat?"
                )
            classes.update(labels.tolist())
            sizes.add(images.shape[1:3])
            has_color |= images.shape[3] == 3
            value_range.add_batch(images)
        return _StreamSummary(image_count, classes, sizes, has_color, value_range)

    def get_classes(self) -> set[str]:
        return self._summary.classes

    def iterate_sizes(self) -> set[Size]:
        return self._summary.sizes

    def may_have_color(self) -> bool:
        return self._summary.has_color

    def get_value_range(self) -> ValueRange:
        return self._summary.value_range

    def read_images(
        self, preparation: Preparation, collect_images: ImageCollector = storage.collect_images
    ) -> PreparedImages:
        examples = self.iterate_examples(self._iterate_second_pass(), preparation)
        prepared = collect_examples(examples, self._summary.image_count, preparation.shape, collect_images)
        labels, stats, thumbnails = prepared.measurements
        rows = np.lexsort((labels, stats.rank))  # A shuffled pipeline must give the same data set each time.
        thumbnails = storage.select_rows(cast(storage.Images, thumbnails), rows)
        measurements = Measurements(labels[rows], stats[rows].view(np.recarray), thumbnails)
        return PreparedImages(storage.select_rows(prepared.images, rows), prepared.digests[rows], measurements)

    def _iterate_second_pass(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the batches again. Raise if their count or classes differ from those of the first pass."""
        error = BiozooError(
            f"{self._source_name}: the tf.data.Dataset gave other images on a second pass; add .cache()"
        )
        remaining_count = self._summary.image_count
        for images, labels in self.iterate_batches():
            remaining_count -= len(images)
            if remaining_count < 0 or not self.get_classes().issuperset(labels.tolist()):
                raise error
            yield images, labels
        if remaining_count:
            raise error

    def describe_image(self, row: int) -> str:
        return "one image"


def _is_batch(image_shape: tuple[int, ...], label_shape: tuple[int, ...]) -> bool:
    """Return whether the shapes are a batch's. Three axes are a batch of grayscale images if each has a label."""
    if len(image_shape) == 3:
        return bool(label_shape) and label_shape[0] == image_shape[0] and image_shape[2] not in (1, 3)
    return len(image_shape) > 3
