"""A trial's score on the validation images, and the test of whether the best trial beats the default settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from biozoo import statistics
from biozoo._util.files import write_atomically
from biozoo.data import Split
from biozoo.evaluation import metrics
from biozoo.evaluation.condition import CLEAN, Condition
from biozoo.evaluation.evaluator import Evaluator
from biozoo.inference.predictor import Predictor

IMAGE_SCORES_FILE = "image_scores.npz"  # in a trial's directory


class TrialScore(NamedTuple):
    """A trial's score, and its terms for each validation image (N,)."""

    value: float
    image_scores: np.ndarray  # the fraction of the corruptions under which the image is classified correctly
    weights: np.ndarray
    groups: np.ndarray

    def write(self, directory: Path) -> None:
        """Write all fields to `IMAGE_SCORES_FILE` in `directory`."""
        with write_atomically(directory / IMAGE_SCORES_FILE) as temporary_path:
            np.savez_compressed(temporary_path, **self._asdict())

    @classmethod
    def read(cls, directory: Path) -> "TrialScore":
        """Read the score that `write` stored in `directory`."""
        with np.load(directory / IMAGE_SCORES_FILE) as arrays:
            return cls(**arrays)


class TrialScorer:
    """Scores models by `metric` on `split`: under the corruptions in `conditions`, or on the clean images if none."""

    def __init__(self, split: Split, conditions: Sequence[Condition], metric: str) -> None:
        self._evaluator, self._metric = Evaluator(split, conditions or [CLEAN], use_cache=True), metric

    def compute_score(self, predictor: Predictor) -> TrialScore:
        """Return the mean over the corruptions of the metric, each averaged over its severities."""
        split, all_predictions = self._evaluator.split, list(self._evaluator.score(predictor))
        names = [predictions.condition.full_name for predictions in all_predictions]
        value = pd.Series(map(metrics.METRICS[self._metric], all_predictions), names).groupby(level=0).mean().mean()
        outcomes = pd.concat([pd.Series(each.is_correct, each.images) for each in all_predictions], keys=names)
        image_scores = outcomes.groupby(level=[0, 1]).mean().groupby(level=1).mean()
        labels, groups = split.labels[image_scores.index], split.groups[image_scores.index]
        weights = (
            metrics.compute_balancing_weights(labels) if self._metric == "balanced_accuracy" else np.ones(len(labels))
        )
        return TrialScore(float(value), image_scores.to_numpy(float), weights, groups)


def compare_with_default(best: TrialScore, default: TrialScore, alternative_count: int) -> statistics.Difference:
    """Test `best` minus `default` on paired groups of images.

    The p-value has Bonferroni's correction, since `best` was selected among `alternative_count` trials on the same
    images. The interval is not corrected.
    """
    difference = statistics.paired(best.image_scores, default.image_scores, best.weights, best.groups)
    return difference._replace(p=min(1.0, difference.p * alternative_count))
