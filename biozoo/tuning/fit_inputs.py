"""The data that a stock tuner passes to `HyperModel.fit`: validating it, and augmenting it as `biozoo.train` does."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import keras_tuner
import numpy as np
from keras import ops

from biozoo.errors import BiozooError
from biozoo.training.batches import Augmenter
from biozoo.zoo.config import Recipe

MAX_SCALED_PIXEL = 1.0  # Images whose values are all at most this have been divided by 255.
MAX_STANDARDIZED_PIXEL = 16.0  # Images with negative values and none above this have been standardized.
SAMPLE_SIZE = 1000  # images whose values are checked


class SearchError(BiozooError, keras_tuner.errors.FatalError):
    """Bad input that would fail every trial. KerasTuner stops for it, whereas it only logs any other error."""


def to_class_indices(labels: Any) -> np.ndarray:
    """Return integer labels (N,) for integer labels (N,) or (N, 1), or for one-hot labels (N, classes)."""
    labels = ops.convert_to_numpy(labels)
    return labels.argmax(axis=1) if is_one_hot(labels) else labels.ravel().astype(int)


def is_one_hot(labels: Any) -> bool:
    """Return True if `labels` has one column per class."""
    return len(labels.shape) == 2 and labels.shape[1] > 1


def peek_batch(x: Any, y: Any = None) -> tuple[Any, Any] | None:
    """Return (images, labels): the arrays, or the first batch of a data set. None for a one-shot iterator."""
    if y is not None:
        return x, y if hasattr(y, "shape") else np.asarray(y)
    if isinstance(x, Iterator):
        return None
    batch = x[0] if isinstance(x, keras.utils.PyDataset) else next(iter(x))
    return batch[0], batch[1]


def _matches_shape(shape: tuple[int, ...], expected_shape: tuple[int | None, ...]) -> bool:
    """Return True if `shape` equals `expected_shape`, in which None matches any size."""
    if len(shape) != len(expected_shape):
        return False
    return all(expected in (None, size) for size, expected in zip(shape, expected_shape, strict=True))


def validate_batch(model: keras.Model, images: Any, labels: Any) -> None:
    """Raise `SearchError` unless `images` are pixels of 0 to 255 in the model's shape, and `labels` fit its outputs."""
    shape, class_count = tuple(images.shape[1:]), max(model.output_shape[1], 2)
    expected_shape = model.input_shape[1:]
    if not (_matches_shape(shape, expected_shape) or _matches_shape((*shape, 1), expected_shape)):
        raise SearchError(f"{model.name}: takes images of {expected_shape}, not {shape}; give input_shape")
    pixels = ops.convert_to_numpy(images[:SAMPLE_SIZE])
    low, high = float(pixels.min()), float(pixels.max())
    if 0 < high <= MAX_SCALED_PIXEL or (low < 0 and high < MAX_STANDARDIZED_PIXEL):
        raise SearchError(
            f"{model.name}: takes pixels of 0 to 255 and scales them itself, but the images range from {low:.3g} to "
            f"{high:.3g}; pass them unscaled"
        )
    indices = to_class_indices(labels)
    has_wrong_width = is_one_hot(labels) and labels.shape[1] != model.output_shape[1]
    if has_wrong_width or len(indices) != len(labels) or indices.min() < 0 or indices.max() >= class_count:
        raise SearchError(
            f"{model.name}: takes one label from 0 to {class_count - 1} per image, or a one-hot row of "
            f"{model.output_shape[1]}; see `classes`"
        )


def count_steps(x: Any, y: Any, options: dict[str, Any]) -> int:
    """Return the number of batches in an epoch of `model.fit(x, y, **options)`."""
    if options.get("steps_per_epoch"):
        return options["steps_per_epoch"]
    if y is not None:
        return math.ceil(len(y) / options["batch_size"])
    try:
        return len(x)
    except TypeError:
        raise SearchError("the data has no known length: give `search` a steps_per_epoch") from None


def generate_augmented_batches(x: Any, y: Any, recipe: Recipe, options: dict[str, Any]) -> Iterator[tuple]:
    """Return an endless iterator of augmented (images, labels, sample weights) for `model.fit`.

    The keys of `options` that Keras does not accept with an iterator are removed from it, and applied here.
    """
    rng = np.random.default_rng(np.random.randint(2**31))  # which `keras.utils.set_random_seed` determines
    augmenter, class_weights = Augmenter(recipe, rng), options.pop("class_weight", None) or {}
    sample_weights, batch_size = options.pop("sample_weight", None), options.pop("batch_size", None)
    shuffles, options["shuffle"] = options.get("shuffle", True), False

    def iterate_epoch() -> Iterable[tuple]:
        if isinstance(x, keras.utils.PyDataset):
            x.on_epoch_end()
            return (x[index] for index in range(len(x)))
        if y is None:
            return x
        arrays = [ops.convert_to_numpy(array) for array in (x, y, sample_weights) if array is not None]
        order = rng.permutation(len(y)) if shuffles else np.arange(len(y))
        starts = range(0, len(y), batch_size)
        return (tuple(array[order[start : start + batch_size]] for array in arrays) for start in starts)

    def generate_batches() -> Iterator[tuple]:
        is_exhausted = False
        while not is_exhausted:
            is_exhausted = True
            for images, labels, *batch_weights in iterate_epoch():
                is_exhausted = False
                augmented = augmenter(to_uint8_images(images)[None])[0].reshape(images.shape)
                weights = np.array([class_weights.get(index, 1.0) for index in to_class_indices(labels)], "float32")
                weights = weights * ops.convert_to_numpy(batch_weights[0]) if batch_weights else weights
                yield augmented, ops.convert_to_numpy(labels), weights

    return generate_batches()


def to_uint8_images(images: Any) -> np.ndarray:
    """Return a uint8 copy (N, H, W, C) of `images` of 0 to 255, which may lack the channel axis."""
    pixels = ops.convert_to_numpy(images)
    pixels = pixels.copy() if pixels.dtype == np.uint8 else np.rint(pixels).clip(0, 255).astype(np.uint8)
    return pixels.reshape(*pixels.shape[:3], -1)
