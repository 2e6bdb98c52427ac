"""Measuring how well a model's novelty score separates images of no known class from its test images."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from biozoo._util.types import StrPath
from biozoo.data import Preparation, SourceOptions, Split
from biozoo.data.images import find_images, read_image
from biozoo.errors import BiozooError
from biozoo.evaluation.metrics import compute_auroc
from biozoo.inference.calibration import CHUNK_SIZE, NoveltyPredictor, add_novelty_statistics
from biozoo.inference.calibration_data import load_calibration_data
from biozoo.inference.predictor import Predictor
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.novelty_statistics import DEFAULT_ACCEPTANCE_RATE

_DECODER_COUNT = 4  # threads, each of which holds a few copies of one full-sized photograph


class UnknownDetection(NamedTuple):
    """The number of known and unknown images, the fraction of each that is flagged, and the AUROC between them."""

    known_count: int
    unknown_count: int
    known_flagged: float
    unknown_flagged: float
    auroc: float
    threshold: float

    def format_summary(self) -> str:
        """Return the result as one sentence."""
        return (
            f"Flagged as unknown: {self.unknown_flagged:.1%} of {self.unknown_count:,} unknown images, and "
            f"{self.known_flagged:.1%} of {self.known_count:,} test images (AUROC {self.auroc:.3f})."
        )


def measure_unknown_detection(
    predictor: Predictor,
    metadata: ModelMetadata,
    known: Split,
    unknown: StrPath | Iterable[StrPath],
    *,
    data: Any = None,
    source_options: SourceOptions | None = None,
    acceptance_rate: float | None = None,
    preparation: Preparation | None = None,
) -> UnknownDetection:
    """Score the novelty of `known` and `unknown` images at the threshold that an export would have.

    Args:
        predictor: Of the model.
        metadata: Of the model.
        known: Its clean test images.
        unknown: Image files, and directories to search at any depth. They need no labels.
        data: For a model without novelty statistics, the data to fit them on. By default a run's own.
        source_options: Of `data`.
        acceptance_rate: The fraction of validation images that are not flagged. By default 0.95.
        preparation: That of `known`. By default the model's.
    """
    paths = [unknown] if isinstance(unknown, str | os.PathLike) else list(unknown)
    files = find_images(paths)
    if not files:
        raise BiozooError(f"--unknown {', '.join(map(str, paths))}: no images found")
    preparation = preparation or metadata.preparation or Preparation.from_value(tuple(predictor.shape))
    if metadata.novelty is None:
        dataset = load_calibration_data(data, metadata, preparation, source_options or SourceOptions())
        metadata = add_novelty_statistics(predictor, dataset, metadata)
    predict = NoveltyPredictor(predictor, metadata)
    threshold = predict.statistics.get_threshold(
        DEFAULT_ACCEPTANCE_RATE if acceptance_rate is None else acceptance_rate
    )
    chunks = (files[start : start + CHUNK_SIZE] for start in range(0, len(files), CHUNK_SIZE))
    with ThreadPoolExecutor(_DECODER_COUNT) as pool:
        read_file = partial(read_image, preparation=preparation)
        unknown_scores = np.concatenate([predict(np.stack(list(pool.map(read_file, chunk))))[1] for chunk in chunks])
    known_scores = predict(known.images)[1]
    is_unknown = np.repeat([False, True], [len(known_scores), len(unknown_scores)])
    return UnknownDetection(
        known_count=len(known_scores),
        unknown_count=len(unknown_scores),
        known_flagged=float(np.mean(known_scores > threshold)),
        unknown_flagged=float(np.mean(unknown_scores > threshold)),
        auroc=float(compute_auroc(np.concatenate([known_scores, unknown_scores]), is_unknown)),
        threshold=threshold,
    )
