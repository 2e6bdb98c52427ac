"""Storing the thumbnails of test images that a comparison's report shows."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from biozoo._util.files import write_atomically
from biozoo.data import Split
from biozoo.evaluation.condition import Kind
from biozoo.evaluation.evaluator import Evaluator
from biozoo.evaluation.predictions import NO_CLASS, Predictions
from biozoo.inference.explanation import can_explain, compute_heat_maps
from biozoo.inference.predictor import Predictor
from biozoo.reports import thumbnails
from biozoo.reports.stored import StoredComparison

SAMPLE_COUNT = 6  # images of each condition
MISTAKE_COUNT = 4  # images of each model
MAX_SIDE = 96  # pixels


def write_samples(directory: Path, evaluators: Iterable[Evaluator]) -> None:
    """Store a few images of each condition that the comparison in `directory` has none of yet."""
    path = directory / thumbnails.SAMPLES_FILE
    samples = thumbnails.read_arrays(path)
    for evaluator in evaluators:
        for condition, image_set in evaluator.image_sets.items():
            key = f"{condition.full_name}:{condition.severity}"
            if key not in samples and condition.kind != Kind.ATTACK:
                chunk = next(image_set.iterate_chunks())
                indices = np.linspace(0, len(chunk) - 1, SAMPLE_COUNT).astype(int)
                samples[key] = thumbnails.make_thumbnails(chunk[indices], MAX_SIDE)
    _write_arrays(path, samples)


def write_disagreements(directory: Path, test: Split) -> None:
    """Store the images of `test` on which the models of the comparison in `directory` disagree most consistently."""
    path = directory / thumbnails.DISAGREEMENTS_FILE
    path.unlink(missing_ok=True)
    if len(indices := np.array(thumbnails.select_disagreement_examples(StoredComparison(directory)), int)):
        _write_arrays(path, {"rows": indices, "images": thumbnails.make_thumbnails(test.images[indices], MAX_SIDE)})


def write_mistakes(path: Path, predictor: Predictor, test: Split, predictions: Predictions) -> None:
    """Store the most confident mistakes on `test`, at most one per group, with heat maps if the model has any."""
    indices = np.flatnonzero(~predictions.is_correct & (predictions.predicted != NO_CLASS))
    indices = indices[np.argsort(-predictions.confidence[indices], kind="stable")]
    first_of_each_group = np.sort(np.unique(predictions.groups[indices], return_index=True)[1])
    indices = indices[first_of_each_group[:MISTAKE_COUNT]]
    if not len(indices):
        return
    images = np.stack([test.images[index] for index in indices.tolist()])
    arrays = {name: getattr(predictions, name)[indices] for name in ("labels", "predicted", "confidence")}
    arrays["images"] = thumbnails.make_thumbnails(images, MAX_SIDE)
    if can_explain(predictor.model, predictor.shape):
        heat_maps = np.round(255 * compute_heat_maps(predictor, images)).astype(np.uint8)
        arrays["heat_maps"] = thumbnails.make_thumbnails(heat_maps[..., None], MAX_SIDE)
    _write_arrays(path, arrays)


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write a compressed .npz file atomically."""
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **arrays)
