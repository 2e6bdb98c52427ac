"""`predict`: the most probable classes of image files, from a model or any export."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from biozoo._util import progress, quiet
from biozoo._util.threads import prefetch_items
from biozoo._util.types import StrPath
from biozoo.data.image_files import UnreadableImagesError
from biozoo.data.images import find_images, read_image, read_pillow_image
from biozoo.errors import BiozooError, validate_integer
from biozoo.serving.classifier import BATCH_SIZE, Classifier
from biozoo.serving.formats import CONVERSION_LOCK, find_export

if TYPE_CHECKING:
    from biozoo.zoo.spec import ModelLike

_DECODER_COUNT = 4  # threads, each of which holds a few copies of one full-sized photograph
_IMAGE_OPTIONS = ("crop", "bit_depth", "background")


class PredictionBatch(NamedTuple):
    """The rows for some files, and an error message for each file that could not be read."""

    table: pd.DataFrame
    problems: list[str]


class IncompletePredictionError(UnreadableImagesError):
    """Some files could not be read. `problems` has a message for each, and `table` the rows of all other files."""

    def __init__(self, problems: list[str], table: pd.DataFrame) -> None:
        super().__init__(problems)
        self.table = table


def predict(model: "ModelLike", paths: StrPath | Iterable[StrPath], top_k: int = 1, **options: Any) -> pd.DataFrame:
    """Label image files with a model or an export.

    Args:
        model: An export, a run, a model file, a Keras classifier, or a zoo name with `weights`.
        paths: Image files, and directories to search at any depth.
        top_k: The number of rows for each image, the most probable class first.
        **options: `crop`, `bit_depth` and `background`, to override the recorded preparation of images. Unless `model`
            is an export, also `weights`, `class_names`, `pixel_range`, `outputs`, `pretrained`, `data`,
            `calibrate` and `acceptance_rate`, as in `export`.

    Returns:
        The columns `file`, `label` and `probability`. If the model has novelty statistics, as every run does, `novelty`
        and `is_unknown` follow.

    Raises:
        IncompletePredictionError: If a file cannot be read. Its `table` has the rows of the other files.

    Examples:
        >>> table = biozoo.predict("serve/photos", "new_photos/")
        >>> table[~table.is_unknown].label.value_counts()
    """
    batches = list(predict_in_batches(model, paths, top_k, **options))
    tables = [batch.table for batch in batches if len(batch.table)] or [batches[0].table]
    table = pd.concat(tables, ignore_index=True)
    if problems := [problem for batch in batches for problem in batch.problems]:
        raise IncompletePredictionError(problems, table)
    return table


def predict_in_batches(
    model: "ModelLike", paths: StrPath | Iterable[StrPath], top_k: int, **options: Any
) -> Iterator[PredictionBatch]:
    """Return the rows of `predict`, a batch of files at a time. Invalid arguments raise here, before any batch."""
    top_k = validate_integer("top_k", top_k)
    files = list_image_files(paths)
    with CONVERSION_LOCK:
        classifier = open_classifier(model, **options)
    return _generate_batches(classifier, files, top_k)


def list_image_files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return the files in `paths` and the images under its directories, or raise `BiozooError` if there are none."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = find_images(paths)
    if not files:
        raise BiozooError(f"{', '.join(map(str, paths)) or 'paths'}: no images found")
    return files


def open_classifier(model: "ModelLike", **options: Any) -> Classifier:
    """Load an export or any form of model, with the `options` of `predict`."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, str | os.PathLike) and (found := find_export(Path(model))):
        for name in sorted(options.keys() - _IMAGE_OPTIONS):
            raise BiozooError(f"{model}: is an export, whose {name} cannot change; pass that option to `export`")
        format, path = found
        classifier = format.load_classifier(path)
        return classifier._replace(metadata=classifier.metadata.with_image_options(options))
    quiet.import_keras()
    from biozoo.serving.keras_models import open_served_model

    data, acceptance_rate = options.pop("data", None), options.pop("acceptance_rate", None)
    return open_served_model(model, **options).with_novelty(data, acceptance_rate).to_classifier()


def _generate_batches(classifier: Classifier, files: list[Path], top_k: int) -> Iterator[PredictionBatch]:
    """Yield the predictions for `files` in batches. The next batch is decoded while the model runs on one."""
    batch_size = 1 if classifier.resizes_images else BATCH_SIZE
    file_batches = [files[start : start + batch_size] for start in range(0, len(files), batch_size)]
    with ThreadPoolExecutor(_DECODER_COUNT) as pool:
        decoded = prefetch_items(list(pool.map(partial(_read_file, classifier), batch)) for batch in file_batches)
        bar = progress.create_bar(file_batches, label="predicting", unit="batch", delay=0.5)
        for batch_files, results in zip(bar, decoded, strict=True):
            readable_files = [
                file for file, result in zip(batch_files, results, strict=True) if not isinstance(result, str)
            ]
            images = [result for result in results if not isinstance(result, str)]
            problems = [result for result in results if isinstance(result, str)]
            yield PredictionBatch(_tabulate_predictions(classifier, readable_files, images, top_k), problems)


def _read_file(classifier: Classifier, file: Path) -> np.ndarray | str:
    """Return the image in `file` as the classifier's input (H, W, C), or the error message if it cannot be read."""
    preparation = classifier.metadata.preparation
    try:
        if classifier.resizes_images:
            return np.atleast_3d(
                read_pillow_image(file, preparation).convert("RGB" if preparation.shape[2] == 3 else "L")
            )
        return read_image(file, preparation)
    except BiozooError as error:
        return str(error)


def _tabulate_predictions(
    classifier: Classifier, files: list[Path], images: list[np.ndarray], top_k: int
) -> pd.DataFrame:
    """Run the classifier on `images`, and return `top_k` rows for each of their `files`."""
    metadata = classifier.metadata
    novelty_columns = metadata.output_names[1:]
    if not files:
        return pd.DataFrame(columns=["file", "label", "probability", *novelty_columns])
    outputs = classifier.run(np.stack(images))
    probabilities = outputs["probabilities"]
    for index in np.flatnonzero(~np.isfinite(probabilities).all(axis=1)):
        raise BiozooError(f"{files[index]}: the model's outputs are not finite; its training may have diverged")
    top_classes = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    image_indices = np.repeat(np.arange(len(files)), top_classes.shape[1])
    columns: dict[str, Any] = {
        "file": [os.fsencode(files[index]).decode(errors="backslashreplace") for index in image_indices],
        "label": [metadata.class_names[index] for index in top_classes.flat],
        "probability": probabilities[image_indices, top_classes.ravel()].astype(float),
    }
    return pd.DataFrame(columns | {name: outputs[name][image_indices] for name in novelty_columns})
