"""Quantizing an export: calibrate on training images, and keep the result only if it passes on validation images."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from biozoo._util.log import logger
from biozoo.data import Dataset, Split
from biozoo.errors import BiozooError, summarize_error
from biozoo.evaluation import matching, metrics
from biozoo.serving.classifier import (
    Accuracy,
    ExportMetadata,
    NoveltyThreshold,
    Quantization,
    predict_array,
)
from biozoo.serving.formats import Format
from biozoo.serving.keras_models import ServedModel
from biozoo.serving.tracing import TracedModel
from biozoo.zoo.novelty_statistics import compute_threshold

CALIBRATION_IMAGE_COUNT = 64
MAX_VALIDATION_IMAGES = 1000
MAX_PROBABILITY_SHIFT = 0.05  # the mean total variation distance between the probabilities before and after
MAX_ACCURACY_LOSS = 0.01  # of balanced accuracy, unless the loss is not significant
SIGNIFICANCE_LEVEL = 0.05


class Samples(NamedTuple):
    """The images that calibrate int8 activations, and those that validate the result."""

    calibration_images: np.ndarray
    validation: Split  # whose labels index the model's outputs


def select_samples(dataset: Dataset, served: ServedModel) -> Samples:
    """Return a fixed random sample of the training images of `dataset`, and one of its validation images."""
    metadata, class_count = served.model_metadata, len(served.metadata.class_names)
    output_indices = matching.match_classes(dataset.class_names, dataset.numbered, metadata, class_count)
    validation = _sample_split(dataset.val, MAX_VALIDATION_IMAGES)
    matching.check_classes_known(output_indices, validation.labels, dataset.class_names, metadata)
    calibration_images = _sample_split(dataset.train, CALIBRATION_IMAGE_COUNT).images[:]
    return Samples(calibration_images, validation.replace(labels=output_indices[validation.labels]))


def _sample_split(split: Split, max_count: int) -> Split:
    """Return at most `max_count` images of `split`, the same at every call."""
    return split.select(np.sort(np.random.default_rng(0).permutation(len(split))[:max_count]))


def quantize_export(model: TracedModel, metadata: ExportMetadata, format: Format, path: Path, samples: Samples) -> None:
    """Replace the float32 export at `path` with an int8 one, with int8 activations if `_describe_failure` allows.

    Raises:
        BiozooError: If int8 weights alone change the predictions too much.
    """
    labels, float32_size = samples.validation.labels, path.stat().st_size
    before = predict_array(format.load_classifier(path), samples.validation.images)
    quantizers = {
        "int8": partial(format.module.quantize_activations, model, path, samples.calibration_images),
        "float32": partial(format.module.quantize_weights, path),
    }
    if model.has_attention:  # Its few very large activations leave no 8-bit range for the others.
        del quantizers["int8"]
    for activation_type, quantize in quantizers.items():
        subject = f"{model.name}: int8 weights with {activation_type} activations"
        try:
            content = quantize()
            with tempfile.TemporaryDirectory() as directory:
                format.module.write_content(content, metadata, candidate_path := Path(directory, path.name))
                after = predict_array(format.load_classifier(candidate_path), samples.validation.images)
        except OSError:
            raise
        except Exception as error:  # The converters raise many types, including a bare Exception.
            failure: str | None = f"cannot be converted ({summarize_error(error)})"
        else:
            failure = _describe_failure(before["probabilities"], after["probabilities"], labels)
        if failure is None:
            break
        if activation_type == "float32":
            raise BiozooError(f"{subject} {failure}, so nothing is published; export it without --quantize")
        logger.info(f"{subject} {failure}, so the activations stay in float32")
    quantization = Quantization(
        activations=activation_type,
        validation_images=len(labels),
        before=_measure_accuracy(before["probabilities"], labels),
        after=_measure_accuracy(after["probabilities"], labels),
    )
    novelty = metadata.novelty and _shift_threshold(metadata.novelty, before["novelty"], after["novelty"])
    metadata = metadata.model_copy(update={"quantization": quantization, "novelty": novelty})
    format.module.write_content(content, metadata, path)
    sizes = f"{float32_size / 1e6:.3g} MB to {path.stat().st_size / 1e6:.3g} MB"
    accuracies = _describe_accuracy_change(before["probabilities"], after["probabilities"], labels)
    logger.info(f"{subject} change the file size from {sizes}, and {accuracies}")


def _shift_threshold(novelty: NoveltyThreshold, before: np.ndarray, after: np.ndarray) -> NoveltyThreshold:
    """Move the threshold as far as quantization moved that quantile of the validation images' novelty."""
    shift = compute_threshold(after, novelty.acceptance_rate) - compute_threshold(before, novelty.acceptance_rate)
    return NoveltyThreshold(threshold=novelty.threshold + shift, acceptance_rate=novelty.acceptance_rate)


def _measure_accuracy(probabilities: np.ndarray, labels: np.ndarray) -> Accuracy:
    """Return the accuracy and the balanced accuracy of `probabilities` (N, classes)."""
    is_correct = probabilities.argmax(1) == labels
    return Accuracy(accuracy=is_correct.mean(), balanced_accuracy=metrics.compute_balanced_mean(is_correct, labels))


def _describe_failure(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> str | None:
    """Return why the probabilities `after` quantization are unacceptable, or None. All classes weigh the same."""
    was_correct, is_correct = before.argmax(1) == labels, after.argmax(1) == labels
    lost_count, changed_count = int(np.sum(was_correct & ~is_correct)), int(np.sum(was_correct != is_correct))
    loss = metrics.compute_balanced_mean(was_correct, labels) - metrics.compute_balanced_mean(is_correct, labels)
    if loss > MAX_ACCURACY_LOSS:
        sign_test = binomtest(lost_count, changed_count, alternative="greater")
        if sign_test.pvalue < SIGNIFICANCE_LEVEL:
            return f"would change {_describe_accuracy_change(before, after, labels)}"
    shift = metrics.compute_balanced_mean(np.abs(after - before).sum(1) / 2, labels)
    return None if shift <= MAX_PROBABILITY_SHIFT else f"would move {shift:.1%} of the probability to other classes"


def _describe_accuracy_change(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> str:
    """Return a phrase with the accuracies of both probabilities, and the balanced ones if the classes are uneven."""
    old, new = _measure_accuracy(before, labels), _measure_accuracy(after, labels)
    text = f"the accuracy on {len(labels):,} validation images from {old.accuracy:.2%} to {new.accuracy:.2%}"
    if metrics.is_imbalanced(labels):
        text += f" (balanced: {old.balanced_accuracy:.2%} to {new.balanced_accuracy:.2%})"
    return text
