"""What biozoo records about a model besides its layers and weights."""

import zlib
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from biozoo._util.schema import Schema
from biozoo.data.preparation import Preparation
from biozoo.runs.provenance import UNRECORDED_DATASET, Provenance
from biozoo.zoo.config import Config
from biozoo.zoo.novelty_statistics import NoveltyStatistics

if TYPE_CHECKING:
    import keras

IMAGENET_CLASSES = tuple(map(str, range(1000)))  # In the order of their WordNet ids.
Outputs = Literal["probabilities", "logits"]


class ModelMetadata(Schema):
    """The attribute `model.metadata`, which is also stored inside the `.keras` files that biozoo writes.

    Attributes:
        config: The config that the model was built from.
        class_names: The name of each output, in order.
        preparation: How the training images were prepared.
        outputs: The output type, if the model's last operation does not determine it.
        provenance: What the weights were trained on.
        temperature: Divides the logits in every command and export. It is fitted on validation images.
        novelty: The statistics with which images of no known class are detected, if there are any.
        weights_checksum: A checksum of the weights that `provenance` describes. It is not stored.
    """

    config: Config | None = None
    class_names: tuple[str, ...] | None = None
    preparation: Preparation | None = None
    outputs: Outputs | None = None
    provenance: Provenance = Field(default_factory=Provenance)
    temperature: PositiveFloat = 1.0
    novelty: NoveltyStatistics | None = Field(default=None, repr=False)
    weights_checksum: int | None = Field(default=None, exclude=True, repr=False)

    @property
    def has_imagenet_classes(self) -> bool:
        """Whether the outputs are ImageNet's 1,000 classes."""
        return self.class_names == IMAGENET_CLASSES and self.provenance.datasets[-1:] == ("imagenet",)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields."""
        return self.model_copy(update=changes)

    def without_head(self) -> Self:
        """Return a copy for a model whose classification head was removed or replaced."""
        return self.without_calibration().replace(class_names=None, outputs=None)

    def without_calibration(self) -> Self:
        """Return a copy without the temperature and novelty statistics, which fit only one set of weights."""
        return self.replace(temperature=1.0, novelty=None)

    def as_pretrained(self) -> Self:
        """Return a copy that records the weights as trained, on unknown images unless it already names data sets."""
        if self.provenance.datasets:
            return self
        return self.replace(provenance=Provenance(datasets=(UNRECORDED_DATASET,)))


def get_metadata(model: "keras.Model") -> ModelMetadata:
    """Return `model.metadata`, or empty metadata for an external model."""
    metadata = getattr(model, "metadata", None)
    return metadata if isinstance(metadata, ModelMetadata) else ModelMetadata()


def set_metadata(model: "keras.Model", metadata: ModelMetadata) -> None:
    """Attach `metadata` to `model`, as a description of the weights that it has now."""
    model.metadata = metadata.replace(weights_checksum=_compute_checksum(model))


def get_current_metadata(model: "keras.Model") -> ModelMetadata:
    """Return the metadata of a model that its caller may have changed, as by `fit` or `load_weights`.

    The provenance is unknown if the weights have changed since `set_metadata`. Keras's own record, the step count of
    the compiled optimizer, shows whether such a model or an external one was trained.
    """
    metadata = get_metadata(model)
    if metadata.weights_checksum is not None and metadata.weights_checksum != _compute_checksum(model):
        metadata = metadata.without_calibration().replace(provenance=metadata.provenance.replace(status="unknown"))
    optimizer = getattr(model, "optimizer", None)
    if metadata.provenance.is_unknown and optimizer is not None and optimizer.iterations.numpy() > 0:
        return metadata.as_pretrained()
    return metadata


def _compute_checksum(model: "keras.Model") -> int:
    """Return the CRC-32 of all weights of `model`."""
    checksum = 0
    for weight in model.weights:
        checksum = zlib.crc32(np.ravel(weight.numpy()).view(np.uint8), checksum)
    return checksum
