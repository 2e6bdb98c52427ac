"""A Keras classifier with all that `export`, `predict` and `explain` must know about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np

from biozoo._util.log import logger
from biozoo._util.types import Shape
from biozoo.data import Dataset, Preparation, SourceOptions
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.inference.calibration import NoveltyPredictor, add_novelty_statistics
from biozoo.inference.calibration_data import load_calibration_data
from biozoo.inference.predictor import Predictor
from biozoo.serving.classifier import Classifier, ExportMetadata, NoveltyThreshold, Outputs
from biozoo.zoo import model_signature
from biozoo.zoo.config import METADATA_KEYS
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.novelty_statistics import DEFAULT_ACCEPTANCE_RATE
from biozoo.zoo.pixel_range import accepts_raw_pixels, make_pixel_range_error
from biozoo.zoo.retina_calibration import apply_calibration
from biozoo.zoo.spec import ModelLike, resolve_model


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A resolved classifier of pixels from 0 to 255.

    Attributes:
        network: The model, which may be the caller's object and is never changed.
        model_metadata: Its metadata, with the user's overrides.
        metadata: The part of that which an export stores.
        source_options: The options with which `load_dataset` reads its data.
    """

    network: keras.Model
    model_metadata: ModelMetadata
    metadata: ExportMetadata
    source_options: SourceOptions

    @cached_property
    def predictor(self) -> Predictor:
        """A predictor of the network, for images of the preparation's shape."""
        return Predictor(self.network, self.metadata.preparation.shape, metadata=self.model_metadata, frozen=True)

    def load_dataset(self, data: Any) -> Dataset:
        """Load `data`, or a run's own if that is None, with the model's preparation."""
        return load_calibration_data(data, self.model_metadata, self.metadata.preparation, self.source_options)

    def with_novelty(self, data: Any, acceptance_rate: float | None, dataset: Dataset | None = None) -> Self:
        """Return a copy with a novelty threshold, if the model has novelty statistics or `data` to fit them on.

        Args:
            data: Any form of data, or None.
            acceptance_rate: The fraction of validation images that are not unknown. None is the default.
            dataset: `data`, if the caller has loaded it already.
        """
        model_metadata = self.model_metadata
        if data is not None and model_metadata.novelty is None:
            model_metadata = add_novelty_statistics(self.predictor, dataset or self.load_dataset(data), model_metadata)
        elif data is not None and dataset is None:
            logger.info(f"{self.network.name}: has novelty statistics already, so --data (data) is not used")
        if model_metadata.novelty is None:
            if acceptance_rate is not None:
                raise BiozooError(
                    f"{self.network.name}: acceptance_rate needs novelty statistics; fit them with --data"
                )
            return self
        rate = DEFAULT_ACCEPTANCE_RATE if acceptance_rate is None else acceptance_rate
        novelty = NoveltyThreshold(threshold=model_metadata.novelty.get_threshold(rate), acceptance_rate=rate)
        metadata = self.metadata.model_copy(update={"novelty": novelty})
        return replace(self, model_metadata=model_metadata, metadata=metadata)

    def to_classifier(self) -> Classifier:
        """Return a classifier with the outputs that an export of this model has."""
        if self.metadata.novelty:
            predict, threshold = NoveltyPredictor(self.predictor, self.model_metadata), self.metadata.novelty.threshold

            def predict_with_novelty(images: np.ndarray) -> Outputs:
                probabilities, novelty = predict(images)
                return {"probabilities": probabilities, "novelty": novelty, "is_unknown": novelty > threshold}

            return Classifier(self.metadata, predict_with_novelty)
        if self.model_metadata.preparation is None and None in model_signature.get_input_shape(self.network)[:2]:
            return Classifier(self.metadata, self._predict_eagerly, resizes_images=True)
        return Classifier(self.metadata, lambda images: {"probabilities": self.predictor(images)})

    def _predict_eagerly(self, images: np.ndarray) -> Outputs:
        """Return the outputs for `images` of any size, each of which a compiled function would be traced for."""
        outputs = self.network(model_signature.cast_input(self.network, images), training=False)
        return {"probabilities": self.predictor.to_probabilities(outputs)}


def open_served_model(
    model: ModelLike, allow_untrained: bool = False, calibrate: Any = None, **options: Any
) -> ServedModel:
    """Resolve `model`, and check that its input size and pixel range are known.

    Args:
        model: Any form of model.
        allow_untrained: Whether to accept a model that is recorded as untrained.
        calibrate: Clean images on which an attached retina is calibrated.
        **options: The keywords of `resolve_model`, the image options and the source options.
    """
    source_options, image_options = SourceOptions.pop_from(options), model_signature.pop_image_options(options)
    for name in sorted(options.keys() - {"weights", *METADATA_KEYS}):
        raise make_unknown_name_error("option", name, ["weights", *METADATA_KEYS, *model_signature.IMAGE_OPTIONS])
    spec = apply_calibration(resolve_model(model, **options), calibrate)
    if allow_untrained and spec.is_trained is False:
        network = spec.network if spec.is_object else spec.build()
    else:
        network = spec.load_classifier()
    preparation = spec.metadata.preparation or Preparation.from_value(_get_input_shape(network))
    class_count = model_signature.count_classes(network, preparation.shape)
    with keras.StatelessScope():  # The check calls the model, whose state must not change.
        if not accepts_raw_pixels(network, preparation.shape):
            raise make_pixel_range_error(network)
    metadata = ExportMetadata(
        class_names=spec.metadata.class_names or tuple(map(str, range(class_count))),
        preparation=preparation,
        temperature=spec.metadata.temperature,
    )
    return ServedModel(network, spec.metadata, metadata.with_image_options(image_options), source_options)


def _get_input_shape(model: keras.Model) -> Shape:
    """Return the shape of the model's input, or else that to which a `Resizing` layer inside it resizes."""
    height, width, channels = model_signature.get_input_shape(model)
    if height and width and channels:
        return height, width, channels
    if resized_shape := model_signature.find_resizing_shape(model):
        return resized_shape
    raise BiozooError(
        f"{model.name}: has neither a fixed input size nor a Resizing layer; "
        "wrap it as keras.Sequential([keras.Input((height, width, channels)), model])"
    )
