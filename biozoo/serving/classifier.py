"""The runnable form of a model or an export, and the metadata in every export. It imports no TensorFlow or Keras."""

import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from biozoo._util import progress
from biozoo._util.schema import Fraction, Schema, translate_validation_errors
from biozoo.data import Images, Preparation
from biozoo.runs.migrations import FORMAT, migrate_record

BATCH_SIZE = 32
Outputs = Mapping[str, np.ndarray]  # by the names in `ExportMetadata.output_names`
Entries = Mapping[str, str]  # JSON texts by name, which each format stores in its own container


class Accuracy(Schema):
    """The accuracy of an export on validation images."""

    accuracy: float
    balanced_accuracy: float


class Quantization(Schema):
    """The type of an int8 export's activations, and its accuracy before and after quantization."""

    activations: str  # "int8" or "float32"
    validation_images: int
    before: Accuracy
    after: Accuracy


class NoveltyThreshold(Schema):
    """The novelty above which `is_unknown` is true, and the fraction of validation images that do not exceed it."""

    threshold: float
    acceptance_rate: Fraction


class ExportMetadata(Schema):
    """The part of a model's metadata that serving needs. The rest names the user's data, and is never exported."""

    class_names: tuple[str, ...]
    preparation: Preparation
    quantization: Quantization | None = None
    temperature: float = 1.0  # already applied to `probabilities`
    novelty: NoveltyThreshold | None = None

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs that all formats have, in order."""
        return ["probabilities", "novelty", "is_unknown"] if self.novelty else ["probabilities"]

    def with_image_options(self, image_options: Mapping[str, Any]) -> Self:
        """Return a copy whose preparation has the `crop`, `bit_depth` and `background` in `image_options`."""
        with translate_validation_errors("image"):
            preparation = Preparation(**{**self.preparation.model_dump(), **image_options})
        return self.model_copy(update={"preparation": preparation})

    def to_entries(self) -> Entries:
        """Return the two JSON texts that an export stores."""
        record = {"format": FORMAT} | self.model_dump(mode="json", exclude={"class_names"})
        return {"class_names": json.dumps(self.class_names), "biozoo": json.dumps(record)}

    @classmethod
    def from_entries(cls, entries: Entries, input_shape: Sequence[int], path: Path) -> Self:
        """Parse the `entries` of the export at `path`. One without a record has only its graph's `input_shape`."""
        stored = json.loads(entries["biozoo"]) if "biozoo" in entries else {"image_shape": input_shape}
        record = migrate_record(stored, "metadata", path) | {"class_names": json.loads(entries["class_names"])}
        return cls.model_validate({key: value for key, value in record.items() if key in cls.model_fields})


class Classifier(NamedTuple):
    """A model or an export, ready to run.

    Attributes:
        metadata: Its class names, preparation and threshold.
        run: Maps pixels (N, H, W, C) to its outputs.
        resizes_images: Whether the model resizes its input itself, so that it takes each image at the image's size.
    """

    metadata: ExportMetadata
    run: Callable[[np.ndarray], Outputs]
    resizes_images: bool = False

    def classify(self, images: np.ndarray) -> np.ndarray:
        """Return the probabilities (N, classes) of `images` (N, H, W, C)."""
        return self.run(images)["probabilities"]


def predict_array(classifier: Classifier, images: Images) -> Outputs:
    """Return the classifier's outputs for any number of `images`, computed in batches of `BATCH_SIZE`."""
    starts = progress.create_bar(range(0, len(images), BATCH_SIZE), label="predicting", unit="batch", delay=0.5)
    batches = [classifier.run(images[start : start + BATCH_SIZE]) for start in starts]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in classifier.metadata.output_names}


def read_entries(directory: Path | zipfile.Path) -> Entries:
    """Read the entries of a format that stores each as NAME.json in `directory`."""
    paths = (path for path in directory.iterdir() if path.name in ("class_names.json", "biozoo.json"))
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}
