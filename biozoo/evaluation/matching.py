"""Checks that a model and a data set agree on what each output means, and on the range of the pixels.

Labels may justify an error that asks for an option. Selecting a class order or a range by them would bias the score.
"""

import re
import unicodedata
from collections.abc import Sequence

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from biozoo import statistics
from biozoo._util.keras_internals import flatten_layers, get_wordnet_ids
from biozoo.data import Split
from biozoo.data.labels import normalize_name
from biozoo.errors import BiozooError, format_names
from biozoo.evaluation import metrics
from biozoo.inference.predictor import Predictor
from biozoo.zoo import pixel_range
from biozoo.zoo.metadata import ModelMetadata

MIN_SAMPLE_SIZE, SAMPLE_SIZE_PER_CLASS = 256, 4  # the images on which other ranges and class orders are tried
# An alternative fits far better if its balanced accuracy is higher by `MIN_GAIN`, at a p-value under `MAX_P_VALUE`.
MIN_GAIN, MAX_P_VALUE = 0.05, 0.01
GREY_RANGES: tuple[pixel_range.PixelRange, ...] = ((0, 1), (-1, 1))
COLOUR_RANGES: tuple[pixel_range.PixelRange, ...] = (*GREY_RANGES, "imagenet", "caffe")


class UnknownClassesError(BiozooError):
    """The model has no output for some of the data's classes."""


def match_classes(class_names: Sequence[str], numbered: bool, metadata: ModelMetadata, output_count: int) -> np.ndarray:
    """Return the model's output index for each of the data's `class_names`, or -1 if it has none.

    `numbered` is True if the data's labels were integers, and not names that look like them.
    """
    if metadata.class_names is None:
        return _match_unnamed_outputs(class_names, numbered, output_count)
    indices = {normalize_name(name): index for index, name in enumerate(metadata.class_names)}
    if metadata.has_imagenet_classes:
        if any(re.fullmatch(r"n\d{8}", name) for name in class_names):
            indices |= {name: index for index, name in enumerate(get_wordnet_ids())}
        indices |= {name: int(name) for name in class_names if name.isdecimal() and int(name) < output_count}  # as 007
    return np.array([indices.get(name, -1) for name in class_names])


def check_classes_known(
    output_indices: np.ndarray, labels: np.ndarray, class_names: Sequence[str], metadata: ModelMetadata
) -> None:
    """Raise UnknownClassesError if a class among `labels` has no output in `output_indices`."""
    if unknown_classes := [class_names[label] for label in np.unique(labels) if output_indices[label] < 0]:
        raise UnknownClassesError(
            f"the model does not know the class {format_names(unknown_classes)}; "
            f"it knows {format_names(metadata.class_names or ())}"
        )


def draw_sample(split: Split) -> Split:
    """Return a deterministic class-balanced sample of `split`, large enough for the checks of this module."""
    size = max(MIN_SAMPLE_SIZE, SAMPLE_SIZE_PER_CLASS * len(np.unique(split.labels)))
    return split.select(metrics.sample_each_class(split.labels, size))


def check_pixel_range(model: keras.Model, metadata: ModelMetadata, split: Split, output_indices: np.ndarray) -> None:
    """Raise BiozooError if an external model's accuracy on `split` suggests that it expects another pixel range.

    A model that scales its input is rejected if another range fits far better. Any other is rejected unless it is above
    chance on 0 to 255, and does best there.
    """
    has_adapter = any(layer.name == pixel_range.ADAPTER_LAYER for layer in flatten_layers(model))
    if metadata.config or metadata.preparation or has_adapter:
        return
    sample, shape = draw_sample(split), split.images.shape[1:]
    pixels, targets = sample.images[:].astype("float32"), output_indices[sample.labels]
    predictor, weights = Predictor(model, shape, metadata=metadata), metrics.compute_balancing_weights(targets)
    scales_input = pixel_range.accepts_raw_pixels(model, shape)

    def score_pixels(images: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Return whether each prediction is correct, and the class-balanced accuracy and Brier score."""
        probabilities = np.nan_to_num(predictor(images))
        squared_errors = np.sum((probabilities - np.eye(predictor.class_count)[targets]) ** 2, axis=1)
        is_correct = probabilities.argmax(1) == targets
        return is_correct, metrics.compute_balanced_mean(is_correct, targets), np.mean(weights * squared_errors)

    is_correct, accuracy, brier_score = score_pixels(pixels)
    chance = 1 / len(np.unique(targets))
    chance_bound = min(chance + 3 * np.sqrt(chance * (1 - chance) * np.mean(weights**2) / len(targets)), 0.9)
    for other_range in COLOUR_RANGES if shape[2] == 3 else GREY_RANGES:
        rescaled = keras.ops.convert_to_numpy(pixel_range.rescale_pixels(pixels, other_range))
        other_is_correct, other_accuracy, other_brier_score = score_pixels(rescaled)
        if scales_input:
            is_better = _fits_far_better(other_is_correct, is_correct, weights)
        else:
            is_better = other_accuracy > accuracy or other_brier_score < brier_score
        if is_better and other_accuracy > chance_bound:
            evidence = (
                f"balanced accuracy is {other_accuracy:.2f} on the range {other_range} and {accuracy:.2f} on 0 to 255"
            )
            raise pixel_range.make_pixel_range_error(model, evidence)
    if not scales_input and accuracy <= chance_bound:
        evidence = (
            f"does not scale its pixels, and balanced accuracy on 0 to 255 is {accuracy:.2f} (chance: {chance:.2f})"
        )
        raise pixel_range.make_pixel_range_error(model, evidence)


def check_class_order(
    predictor: Predictor, metadata: ModelMetadata, split: Split, output_indices: np.ndarray, class_names: Sequence[str]
) -> None:
    """Raise BiozooError if the model's outputs have no names, and another assignment to the classes fits far better."""
    if metadata.class_names is not None:
        return
    sample = draw_sample(split)
    labels, predicted = sample.labels, predictor(sample.images).argmax(1)

    def fit_assignment(indices: np.ndarray) -> np.ndarray:
        """Return the output for each class that is most accurate on these images. Ties keep `output_indices`."""
        counts = np.zeros((len(output_indices), predictor.class_count))
        counts[np.arange(len(output_indices)), output_indices] = 0.5
        np.add.at(counts, (labels[indices], predicted[indices]), 1)
        return linear_sum_assignment(counts, maximize=True)[1]

    # Each half is scored with the other's assignment, since one fitted to all images would also fit their noise.
    by_class, is_correct = np.argsort(labels, kind="stable"), np.zeros(len(labels), bool)
    for fitted, held_out in ((by_class[::2], by_class[1::2]), (by_class[1::2], by_class[::2])):
        is_correct[held_out] = predicted[held_out] == fit_assignment(fitted)[labels[held_out]]
    was_correct = predicted == output_indices[labels]
    if _fits_far_better(is_correct, was_correct, metrics.compute_balancing_weights(labels)):
        order = [class_names[index] for index in np.argsort(fit_assignment(by_class))]
        raise BiozooError(
            f"{predictor.model.name}: its outputs have no names; balanced accuracy is "
            f"{metrics.compute_balanced_mean(was_correct, labels):.2f} in the data's class order, and "
            f"{metrics.compute_balanced_mean(is_correct, labels):.2f} in the order {format_names(order, 10)}; "
            "pass their order as --class-names (class_names)"
        )


def _fits_far_better(is_correct: np.ndarray, was_correct: np.ndarray, weights: np.ndarray) -> bool:
    """Return True if the weighted accuracy of `is_correct` is far and significantly above that of `was_correct`."""
    difference = statistics.paired(is_correct, was_correct, weights)
    return difference.mean >= MIN_GAIN and difference.p < MAX_P_VALUE


def _match_unnamed_outputs(class_names: Sequence[str], numbered: bool, output_count: int) -> np.ndarray:
    """Return the output index of each class, if all usual conventions for numbering classes agree on it."""
    orders = set()
    # Keras and torchvision sort directory names as strings: 1, 10, 2. In macOS's decomposed names, é sorts with e.
    sorted_names = [sorted(class_names), sorted(class_names, key=lambda name: unicodedata.normalize("NFD", name))]
    if all(name.isdecimal() and int(name) < output_count for name in class_names):
        orders.add(tuple(map(int, class_names)))
    if len(class_names) == output_count and not (numbered and orders):
        orders.add(tuple(range(output_count)))
        if not numbered:
            orders |= {tuple(map(names.index, class_names)) for names in sorted_names}
    if not orders:
        raise UnknownClassesError(
            f"the model has {output_count} unnamed outputs, but the data has {len(class_names)} classes; "
            "name the outputs with --class-names (class_names)"
        )
    if len(orders) > 1:
        raise BiozooError(
            f"the model's outputs have no names, and could be {format_names(class_names, 3)} or, as Keras sorts "
            f"directories, {format_names(sorted_names[-1], 3)}; pass their order as --class-names (class_names)"
        )
    return np.array(orders.pop())
