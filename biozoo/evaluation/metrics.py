"""Classification metrics. A function added to `METRICS` becomes a column of `evaluate` and of results.csv."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from biozoo import corruptions, statistics
from biozoo.evaluation.condition import SEVERITIES, Kind
from biozoo.evaluation.predictions import Predictions

MAX_BALANCED_RATIO = 1.5  # of the largest class size to the smallest
CALIBRATION_BINS = 15  # as in Guo et al. 2017


def compute_balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Return a weight (N,) for each image, with a mean of 1, that gives every class in `labels` the same total."""
    _, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / (len(counts) * counts[class_indices])


def sample_each_class(labels: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of a deterministic sample of up to `count` images, drawn round-robin by class."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    ranks_in_class = pd.Series(shuffled).groupby(labels[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(ranks_in_class, kind="stable")[:count]])


def compute_balanced_mean(values: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean of the per-class means of `values` (N,): balanced accuracy, if they mark correct predictions."""
    class_indices = np.unique(labels, return_inverse=True)[1]
    return float(np.mean(np.bincount(class_indices, values) / np.bincount(class_indices)))


def is_imbalanced(labels: np.ndarray) -> bool:
    """Return True if the class sizes differ so much that plain accuracy would mostly reflect the largest classes."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() > MAX_BALANCED_RATIO * counts.min())


def compute_chance_level(labels: np.ndarray, metric: str) -> float:
    """Return the best `metric` ("accuracy" or "balanced_accuracy") that a constant prediction can reach."""
    counts = np.unique(labels, return_counts=True)[1]
    return 1 / len(counts) if metric == "balanced_accuracy" else float(counts.max() / counts.sum())


def compute_calibration_error(predictions: Predictions) -> float:
    """Return the expected absolute difference between confidence and accuracy, over bins of equal width."""
    confidence = predictions.confidence.astype(float)
    bins = np.digitize(confidence, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS)
    return float(np.abs(np.bincount(bins, confidence - predictions.is_correct)).sum() / len(bins))


def compute_precisions(predictions: Predictions) -> np.ndarray:
    """Return the precision of each class among the labels, in ascending order: 0 for one that is never predicted."""
    is_predicted = predictions.predicted[:, None] == np.unique(predictions.labels)
    return is_predicted[predictions.is_correct].sum(0) / np.maximum(is_predicted.sum(0), 1)


def compute_auroc(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return the area under the ROC curve of each column of `scores` (N, ...), by the Mann-Whitney statistic."""
    positive_count, negative_count = is_positive.sum(0), (~is_positive).sum(0)
    rank_sum = np.sum(rankdata(scores, axis=0), axis=0, where=is_positive)
    return (rank_sum - positive_count * (positive_count + 1) / 2) / (positive_count * negative_count)


def compute_macro_auroc(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Return the mean one-vs-rest AUROC of `probabilities` (N, outputs) over the outputs in `targets`; NaN for one."""
    outputs = np.unique(targets)
    if len(outputs) < 2:
        return np.nan
    return float(compute_auroc(probabilities[:, outputs], targets[:, None] == outputs).mean())


def estimate_accuracy_interval(predictions: Predictions) -> tuple[float, float]:
    """Return the 95% confidence interval of the accuracy, with each group of images as one sample."""
    return statistics.estimate_interval(predictions.is_correct, groups=predictions.groups)


METRICS: dict[str, Callable[[Predictions], float]] = {
    "accuracy": lambda predictions: float(predictions.is_correct.mean()),
    "images": lambda predictions: len(predictions.labels),
    "balanced_accuracy": lambda predictions: compute_balanced_mean(predictions.is_correct, predictions.labels),
    "low": lambda predictions: estimate_accuracy_interval(predictions)[0],
    "high": lambda predictions: estimate_accuracy_interval(predictions)[1],
    "calibration_error": compute_calibration_error,
    "precision": lambda predictions: float(compute_precisions(predictions).mean()),
    "auroc": lambda predictions: predictions.auroc,
    "group_count": lambda predictions: len(np.unique(predictions.groups)),
}


def tabulate_metrics(all_predictions: Iterable[Predictions]) -> pd.DataFrame:
    """Return the results table: a row for each condition, with the columns that describe it and every metric."""
    return pd.DataFrame(
        {
            "corruption": predictions.condition.full_name,
            "severity": predictions.condition.severity,
            "group": predictions.condition.category,
            "stand_in": predictions.stand_in,
            **{name: metric(predictions) for name, metric in METRICS.items()},
            "suite": predictions.condition.suite or None,
        }
        for predictions in all_predictions
    )


def average_by_corruption(results: pd.DataFrame, metric: str = "accuracy") -> pd.Series:
    """Return each corruption's mean `metric` over its severities, from a results table."""
    corrupted = results[~results.group.isin(list(Kind))]
    by_severity = corrupted.groupby(["corruption", "severity"], sort=False)[metric].mean()
    return by_severity.groupby("corruption", sort=False).mean()


def compute_mce(results: pd.DataFrame) -> dict[str, float]:
    """Return `mce` if a results table has ImageNet-C in full, and `relative_mce` if it has the clean images too."""
    severity_counts = results.groupby("corruption").severity.nunique()
    accuracies = average_by_corruption(results)
    errors = {name: 1 - accuracy for name, accuracy in accuracies.items() if severity_counts[name] == len(SEVERITIES)}
    values = corruptions.mce(errors, 1 - results.accuracy[results.group == Kind.CLEAN].mean()) or (np.nan, np.nan)
    return {name: value for name, value in zip(("mce", "relative_mce"), values, strict=True) if not np.isnan(value)}
