"""Fitting a trained classifier's temperature and novelty statistics, and predicting with both."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from keras import ops

from biozoo._util import progress
from biozoo._util.log import logger
from biozoo.data import Dataset, Images, Split
from biozoo.errors import BiozooError
from biozoo.inference import novelty
from biozoo.inference.compiler import CompiledModel
from biozoo.inference.descriptors import MAX_EMBEDDING_SIZE, DescriptorExtractor, Descriptors
from biozoo.inference.features import HeadPredictor
from biozoo.inference.outputs import convert_to_probabilities
from biozoo.inference.predictor import Predictor
from biozoo.inference.temperature import apply_temperature, fit_temperature
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.model_signature import count_outputs
from biozoo.zoo.novelty_statistics import NoveltyStatistics

MAX_IMAGES = 2000  # per split
MIN_IMAGES_PER_CLASS = 10  # raises that limit where there are many classes
CHUNK_SIZE = 64  # images that are read at once
MAX_EAGER_LAYERS = 40  # Compiling a model of fewer layers takes longer than it saves.


def calibrate_model(predictor: Predictor, train: Split, val: Split, metadata: ModelMetadata) -> ModelMetadata:
    """Return `metadata` with the temperature and the novelty statistics of the predictor's current weights.

    A `HeadPredictor` reads its cached features, so no image is processed again.

    Args:
        predictor: Of the trained model. The temperature that it has is ignored.
        train: The images that the novelty statistics describe.
        val: Images that were not trained on, whose labels index the model's outputs. They determine the temperature
            and the scale of the novelty.
        metadata: Of the model.

    Returns:
        The metadata. Its `novelty` is None if the splits have too few images or the activations are not finite.
    """
    metadata = metadata.without_calibration()
    if len(val) < novelty.MIN_VALIDATION_IMAGES:
        return metadata
    runner = _DescriptorRunner(predictor)
    val_sample = runner.run_sample(val)
    if not np.isfinite(val_sample.probabilities).all():
        return metadata
    temperature = fit_temperature(val_sample.probabilities, val_sample.labels)
    return metadata.replace(temperature=temperature, novelty=_fit_statistics(runner, train, val_sample, temperature))


def add_novelty_statistics(predictor: Predictor, dataset: Dataset, metadata: ModelMetadata) -> ModelMetadata:
    """Return `metadata` with novelty statistics fitted on `dataset`, for a model that has none.

    The temperature is kept: the model may have been trained on these validation images, and would be overconfident.
    """
    runner = _DescriptorRunner(predictor)
    statistics = None
    if len(dataset.val) >= novelty.MIN_VALIDATION_IMAGES:
        statistics = _fit_statistics(runner, dataset.train, runner.run_sample(dataset.val), metadata.temperature)
    if statistics is None:
        logger.warning(
            f"{dataset.name}: novelty statistics need {novelty.MIN_TRAINING_IMAGES} training images, "
            f"{novelty.MIN_VALIDATION_IMAGES} validation images and finite activations, so none were fitted"
        )
    return metadata.replace(novelty=statistics)


class NoveltyPredictor:
    """Computes calibrated probabilities and novelty in one forward pass, with the weights that the model has now.

    Args:
        predictor: Of the model.
        metadata: With the model's `temperature` and `novelty` statistics.
    """

    def __init__(self, predictor: Predictor, metadata: ModelMetadata) -> None:
        if metadata.novelty is None:
            raise BiozooError(f"{predictor.model.name}: has no novelty statistics; fit them with --data (data)")
        self.statistics, self._temperature = metadata.novelty, metadata.temperature
        self._runner = _DescriptorRunner(predictor)

    def __call__(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities (N, classes) and the novelty (N,) of `images` (N, H, W, C)."""
        probabilities, rows = self._runner.run(images)
        probabilities = ops.convert_to_numpy(apply_temperature(probabilities, self._temperature))
        descriptors = Descriptors.from_rows(rows, self.statistics.channel_counts)
        scores = novelty.compute_novelty(self.statistics, descriptors, probabilities)
        return probabilities, ops.convert_to_numpy(scores)


class _Sample(NamedTuple):
    """The uncalibrated probabilities (N, classes), descriptors (N, D) and labels (N,) of some images."""

    probabilities: np.ndarray
    descriptors: np.ndarray
    labels: np.ndarray


class _DescriptorRunner:
    """Computes the uncalibrated probabilities and the descriptors of any number of images."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.extractor = DescriptorExtractor(predictor.model, predictor.shape)

    def run(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities (N, classes) and the descriptors (N, D) of `images` (N, H, W, C)."""
        starts = progress.create_bar(range(0, len(images), CHUNK_SIZE), label="scoring novelty", unit="batch", delay=1)
        rows = np.concatenate([self._forward(images[start : start + CHUNK_SIZE]) for start in starts])
        outputs, descriptors = np.split(rows, [self._output_count], axis=1)
        return self._to_probabilities(outputs), descriptors

    def run_sample(self, split: Split) -> _Sample:
        """Return the probabilities, descriptors and labels of a fixed random sample of `split`."""
        predictor = self.predictor
        count = max(MAX_IMAGES, MIN_IMAGES_PER_CLASS * predictor.class_count)
        rows = np.sort(np.random.default_rng(0).permutation(len(split))[:count])
        if isinstance(predictor, HeadPredictor) and predictor.head.kernel.shape[0] <= MAX_EMBEDDING_SIZE:
            descriptors = predictor.body.get_descriptors(split)[rows]
            outputs = ops.convert_to_numpy(predictor.head(descriptors[:, : predictor.head.kernel.shape[0]]))
            return _Sample(self._to_probabilities(outputs), descriptors, split.labels[rows])
        return _Sample(*self.run(split.select(rows).images), split.labels[rows])

    @cached_property
    def _output_count(self) -> int:
        """The width of the model's output."""
        return count_outputs(self.predictor.model, self.predictor.shape)

    @cached_property
    def _forward(self) -> Callable[[np.ndarray], np.ndarray]:
        """The function from images to `[outputs | descriptors]`."""
        if self.extractor.layer_count <= MAX_EAGER_LAYERS:
            return self._run_eagerly
        return CompiledModel(self.extractor.build_model(), self.predictor.shape, frozen=True)

    def _run_eagerly(self, images: np.ndarray) -> np.ndarray:
        """Return `[outputs | descriptors]` of `images`, in batches of the predictor's size."""
        size = self.predictor.batch_size
        batches = (images[start : start + size] for start in range(0, len(images), size))
        return np.concatenate([ops.convert_to_numpy(self.extractor.compute_rows(batch)) for batch in batches])

    def _to_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Convert the model's `outputs` to probabilities (N, classes)."""
        return ops.convert_to_numpy(convert_to_probabilities(outputs, self.predictor.returns_logits))


def _fit_statistics(
    runner: _DescriptorRunner, train: Split, val_sample: _Sample, temperature: float
) -> NoveltyStatistics | None:
    """Return the novelty statistics of `train`, or None if it has too few images or a descriptor is not finite."""
    if len(train) < novelty.MIN_TRAINING_IMAGES:
        return None
    train_sample = runner.run_sample(train)
    if not all(np.isfinite(array).all() for array in (train_sample.descriptors, *val_sample)):
        return None
    channel_counts = runner.extractor.channel_counts
    return novelty.fit_novelty(
        Descriptors.from_rows(train_sample.descriptors, channel_counts),
        train_sample.labels,
        Descriptors.from_rows(val_sample.descriptors, channel_counts),
        ops.convert_to_numpy(apply_temperature(val_sample.probabilities, temperature)),
        channel_counts,
        runner.predictor.model.count_params(),
    )
