"""Training one model of a comparison for each seed and fold, and storing its predictions."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from biozoo._util import runtime
from biozoo._util.log import logger
from biozoo._util.types import Shape
from biozoo.comparison import example_images
from biozoo.comparison.candidates import Candidate
from biozoo.data import Dataset, Split, folds, pooled
from biozoo.evaluation import matching, selection
from biozoo.evaluation.condition import CLEAN, Condition, Kind
from biozoo.evaluation.evaluator import Evaluator
from biozoo.evaluation.predictions import get_predictions_path, read_predictions
from biozoo.inference.predictor import Predictor
from biozoo.models.attach import get_gate_openings
from biozoo.reports.thumbnails import MISTAKES_FILE
from biozoo.runs import directories
from biozoo.runs.directories import UNCHANGED
from biozoo.runs.migrations import FORMAT
from biozoo.training.plan import create_plan
from biozoo.training.trainer import Trainer
from biozoo.zoo import model_files, model_signature

SCORES_FILE = "scores.json"  # in each run directory: the model's size, latency and gate openings
LATENCY_REPEATS = 20


@dataclass(frozen=True)
class Protocol:
    """The settings that all models of a comparison share."""

    directory: Path
    seed_count: int
    fold_count: int | None
    conditions: Sequence[Condition]
    excluded_indices: Sequence[int]  # of the test images that some model is trained on
    attack_image_count: int
    stores_images: bool


@dataclass(frozen=True)
class Fold:
    """The data to train on, and the evaluator of its test split. Without cross-validation there is one."""

    name: str  # of its directory inside a seed's, or empty
    dataset: Dataset
    evaluator: Evaluator
    indices: Mapping[Condition, np.ndarray]  # of the evaluator's images, among those of all folds


class ModelRuns:
    """All runs of one model. Creating it validates the model's settings, and writes no file.

    Args:
        candidate: the model and its data.
        protocol: the comparison's settings.
        shifted_sets: prepared for this model.
        corruption_data: the candidate's data at the shape at which all models' images are corrupted.

    Attributes:
        fingerprint: the hashes of the model's graph, code and initial weights.
    """

    def __init__(
        self,
        candidate: Candidate,
        protocol: Protocol,
        shifted_sets: Mapping[Condition, Split],
        corruption_data: Dataset,
    ) -> None:
        self.candidate, self.protocol = candidate, protocol
        self.seed_count = 1 if candidate.origin == UNCHANGED else protocol.seed_count
        self.folds = self._create_folds(shifted_sets, corruption_data)
        self._latency_ms: float | None = None
        self._output_indices: np.ndarray | None = None
        spec, dataset = candidate.spec, candidate.dataset
        if candidate.origin == UNCHANGED:
            self._plan, predictor = None, self._fixed_predictor
            indices = matching.match_classes(
                dataset.class_names, dataset.numbered, spec.metadata, predictor.class_count
            )
            matching.check_pixel_range(predictor.model, spec.metadata, dataset.test, indices)
            matching.check_class_order(predictor, spec.metadata, dataset.test, indices, dataset.class_names)
            self._output_indices, self.fingerprint = indices, spec.identify(predictor.model)
        else:
            self._plan = create_plan(spec, dataset, protocol.directory)
            with runtime.use_seed(0):
                self.fingerprint = self._plan.spec.identify(self._plan.build_model())

    def get_directory(self, seed: int, fold: Fold | None = None) -> Path:
        """Return the directory of a seed, or of one of its folds."""
        directory = directories.get_run_directory(self.protocol.directory, self.candidate.name, seed)
        return directory / fold.name if fold else directory

    def has_all_predictions(self) -> bool:
        """Return whether the output directory holds the predictions of every seed, fold and condition."""
        return all(
            get_predictions_path(self.get_directory(seed, fold), condition).exists()
            for fold in self.folds
            for seed in range(self.seed_count)
            for condition in fold.evaluator.conditions
        )

    def run_missing(self, baseline: "ModelRuns") -> None:
        """Train and score whatever the output directory lacks. Attacks also try the baseline's adversarial images."""
        for fold_index, fold in enumerate(self.folds):
            trainer = self._plan and Trainer(self._plan, fold.dataset)
            for seed in range(self.seed_count):
                directory = self.get_directory(seed, fold)
                missing = [
                    each for each in fold.evaluator.conditions if not get_predictions_path(directory, each).exists()
                ]
                if not missing and (directory / SCORES_FILE).exists():
                    continue
                predictor = _fit_seed(trainer, seed, directory) if trainer else self._fixed_predictor
                transfer_source = None
                if baseline is not self and any(condition.kind == Kind.ATTACK for condition in missing):
                    transfer_source = baseline.load_predictor(seed, fold_index, predictor.shape)
                for predictions in fold.evaluator.score(predictor, self._output_indices, missing, transfer_source):
                    replace(predictions, images=fold.indices[predictions.condition][predictions.images]).write(
                        directory
                    )
                mistakes_path = self.get_directory(seed) / MISTAKES_FILE
                if self.protocol.stores_images and seed == fold_index == 0 and not mistakes_path.exists():
                    clean = read_predictions(directory, CLEAN)
                    example_images.write_mistakes(mistakes_path, predictor, fold.dataset.test, clean)
                if not (directory / SCORES_FILE).exists():
                    self._write_scores(directory, predictor)
        self._plan = None  # frees the features that it holds

    def load_predictor(self, seed: int, fold_index: int, shape: Shape) -> Predictor | None:
        """Return the model of a finished run, or None if it does not take images of `shape`."""
        if shape != self.candidate.dataset.image_shape:
            return None
        if self.candidate.origin == UNCHANGED:
            return self._fixed_predictor
        return Predictor(model_files.load(self.get_directory(seed, self.folds[fold_index])), shape)

    @cached_property
    def _fixed_predictor(self) -> Predictor:
        """The model of a candidate that is scored without training."""
        spec, shape = self.candidate.spec, self.candidate.dataset.image_shape
        if spec.network is None:
            return Predictor(spec.build(shape), shape, frozen=True)
        model_signature.validate_input_shape(spec.network, shape)
        return Predictor(spec.load_classifier(), shape, metadata=spec.metadata, frozen=True)

    def _create_folds(self, shifted_sets: Mapping[Condition, Split], corruption_data: Dataset) -> list[Fold]:
        """Return the folds. Each scores its own part of every shifted set, so that a seed scores each image once."""
        dataset, protocol, fold_count = self.candidate.dataset, self.protocol, self.protocol.fold_count
        if fold_count:
            fold_datasets = folds(dataset, fold_count)
            source = dataset.test if corruption_data is dataset else pooled(corruption_data)
        else:
            test, source = (
                selection.exclude_images(each.test, protocol.excluded_indices, each.name, log=False)
                for each in (dataset, corruption_data)
            )
            fold_datasets = [(replace(dataset, test=test), np.arange(len(test)))]
        all_folds, stride = [], len(fold_datasets)
        for fold_index, (fold_dataset, test_indices) in enumerate(fold_datasets):
            shift_indices = {shift: np.arange(fold_index, len(split), stride) for shift, split in shifted_sets.items()}
            evaluator = Evaluator(
                fold_dataset.test,
                protocol.conditions,
                provided_splits={shift: shifted_sets[shift].select(rows) for shift, rows in shift_indices.items()},
                corruption_source=None if corruption_data is dataset else source.select(test_indices),
                attack_image_count=math.ceil(protocol.attack_image_count / stride),
                use_cache=True,
            )
            indices = dict.fromkeys(protocol.conditions, test_indices) | shift_indices
            all_folds.append(Fold(f"fold-{fold_index}" if fold_count else "", fold_dataset, evaluator, indices))
        return all_folds

    def _write_scores(self, directory: Path, predictor: Predictor) -> None:
        """Write the run's `SCORES_FILE`. The latency is measured once for all seeds."""
        if self._latency_ms is None:
            self._latency_ms = _measure_latency_ms(predictor, self.candidate.dataset.test.images[:1])
        scores = {"format": FORMAT, "parameters": predictor.model.count_params(), "latency_ms": self._latency_ms}
        gates = get_gate_openings(predictor.model)
        directories.write_record(directory / SCORES_FILE, scores | ({"gates": gates} if gates else {}))


def _fit_seed(trainer: Trainer, seed: int, directory: Path) -> Predictor:
    """Train or load one seed, and return its predictor. A run that diverged is logged, and scored at its best epoch."""
    result = trainer.fit(seed, directory)
    if result.divergence:
        logger.info(f"{result.model.name}, seed {seed}: {result.divergence}. Scoring epoch {result.best_epoch}")
    return trainer.create_predictor()


def _measure_latency_ms(predictor: Predictor, image: np.ndarray) -> float:
    """Return the median time in milliseconds to classify `image` (1, H, W, C)."""
    if not predictor.frozen:  # it would pad the image to a full batch
        predictor = Predictor(predictor.model, predictor.shape, batch_size=1)
    durations = []
    for _ in range(LATENCY_REPEATS):
        start = time.perf_counter()
        predictor.predict_outputs(image)
        durations.append(time.perf_counter() - start)
    return 1000 * float(np.median(durations))
