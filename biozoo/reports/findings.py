"""The scores of a comparison's models, and the significance tests between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from biozoo import corruptions, statistics
from biozoo.corruptions.registry import SUITES
from biozoo.evaluation import metrics
from biozoo.evaluation.condition import CLEAN, SEVERITIES, Condition, Kind
from biozoo.reports.stored import Outcomes, StoredComparison, average_outcomes
from biozoo.statistics import Difference

Pair = tuple[str, str]  # a model, and the reference that it is tested against
Scores = dict[str, np.ndarray]  # by model, (runs,)

GATE_PREFIX = "gate:"  # of the columns of runs.csv that hold the opening of each gate
CLEAN_METRIC_LABELS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "auroc": "Area under the ROC curve",
    "calibration_error": "Calibration error",
}


@dataclass(frozen=True)
class Contrast:
    """The test of `model` minus `reference` on one measure. `difference` is in percentage points."""

    model: str
    reference: str
    difference: Difference
    corrected_p: float

    @property
    def is_significant(self) -> bool:
        return self.corrected_p < statistics.ALPHA

    @property
    def outcome(self) -> str:
        if not self.is_significant:
            return "not significant"
        return "better" if self.difference.mean > 0 else "worse"


@dataclass(frozen=True, eq=False, kw_only=True)
class Measure(Outcomes):
    """Outcomes, with each run's score in percent and the tests between the models."""

    is_balanced: bool  # whether the scores are balanced accuracies
    weights: np.ndarray  # (N,), of the images
    scores: Scores
    contrasts: dict[Pair, Contrast]

    def estimate_interval(self, model: str) -> tuple[float, float]:
        """Return the 95% confidence interval of the model's score, in percent."""
        low, high = statistics.estimate_interval(self.correct[model], self.weights, self.groups)
        return 100 * low, 100 * high

    def estimate_variance(self, contrast: Contrast) -> statistics.Variance:
        """Return the variance components of a contrast."""
        pair = self.correct[contrast.model], self.correct[contrast.reference]
        return statistics.estimate_variance(*pair, self.weights, self.groups)

    def get_stage_scores(self, stage: str) -> Scores:
        """Return each run's accuracy in percent after a stage of an attack, for the models that had that stage."""
        return {
            model: 100 * np.array([notes["stages"][stage] for notes in runs])
            for model, runs in self.notes.items()
            if all(stage in notes["stages"] for notes in runs)
        }


class Metric(NamedTuple):
    """A table row of values in percent that are shown without a significance test."""

    label: str
    scores: Scores
    detail: str = ""


class Findings(StoredComparison):
    """A comparison's results in five families of measures. Holm's correction applies within each family.

    Attributes:
        headline: the clean images, then the mean over the corruptions of each suite.
        shifts_and_attacks: each separately.
        categories: the mean over each category of corruptions, such as blur.
        corruptions: each corruption's mean over its severities.
        severities: each corruption at each severity; empty unless some corruption has several.
        is_balanced: whether the scores are balanced accuracies, because the test classes are imbalanced.
        chance: the score from 0 to 1 of the best constant prediction.
        runs: runs.csv, with the column `near_chance`.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        outcomes = {each: self.read_outcomes(each) for each in map(Condition.parse, self.record["conditions"])}
        clean = replace(outcomes.pop(CLEAN), label="Clean")
        corrupted = [each for each in outcomes.values() if each.condition.kind == Kind.CORRUPTION]
        by_name = list(_partition(corrupted, lambda condition: condition.full_name).values())
        means = [average_outcomes(_select_averaged_severities(parts), parts[0].label) for parts in by_name]
        suites = [
            average_outcomes(parts, f"Corrupted ({SUITES[suite].title})")
            for suite, parts in _partition(means, lambda condition: condition.suite).items()
        ]
        categories = [
            average_outcomes(parts, corruptions.group_title(category))
            for category, parts in _partition(means, lambda condition: condition.category).items()
        ]
        severities = [part for parts in by_name for part in _select_largest_per_severity(parts)]

        self.is_balanced = metrics.is_imbalanced(clean.labels)
        baseline_pairs = [(model, self.baseline) for model in self.candidates]
        pairs = list(dict.fromkeys(baseline_pairs + self._list_control_pairs()))
        self.headline = self._test_family([clean, *suites], pairs)
        self.shifts_and_attacks = self._test_family(
            [each for each in outcomes.values() if each not in corrupted], pairs
        )
        self.categories = self._test_family(categories, pairs)
        self.corruptions = self._test_family(means, baseline_pairs)
        self.severities = self._test_family(severities if len(severities) > len(means) else [], baseline_pairs)

        self.chance = (
            metrics.compute_chance_level(clean.labels, "balanced_accuracy") if self.is_balanced else self.data["chance"]
        )
        scores = (self.get_run_score(self.headline[0], run.model, run.seed) for run in self.runs.itertuples())
        self.runs["near_chance"] = [statistics.is_near_chance(score / 100, self.chance) for score in scores]

    @property
    def metric_name(self) -> str:
        return "balanced accuracy" if self.is_balanced else "accuracy"

    @property
    def references(self) -> list[str]:
        """The models that others are tested against: the baseline, then any controls."""
        return list(dict.fromkeys(reference for _, reference in self.headline[0].contrasts))

    @property
    def seed_count(self) -> int:
        """The largest number of seeds of any model."""
        return max(map(len, self.seeds.values()))

    @property
    def varying_models(self) -> list[str]:
        """The models whose predictions on the clean images differ between seeds."""
        return [model for model, correct in self.headline[0].correct.items() if (correct != correct[0]).any()]

    def get_run_score(self, measure: Measure, model: str, seed: int) -> float:
        """Return one run's score in percent."""
        return measure.scores[model][self.seeds[model].index(seed)]

    def compute_costs(self, model: str) -> pd.Series:
        """Return `parameters`, `seconds` and `latency_ms` as medians over the seeds, since the first also compiles."""
        return self.runs[self.runs.model == model][["parameters", "seconds", "latency_ms"]].median()

    def compute_gate_openings(self, model: str) -> dict[str, float]:
        """Return the mean opening over the seeds of each of the model's gates, by layer name. 0 is closed."""
        means = self.runs[self.runs.model == model].filter(regex=f"^{GATE_PREFIX}").mean().dropna()
        return {column.removeprefix(GATE_PREFIX): opening for column, opening in means.items()}

    def compute_clean_metrics(self) -> list[Metric]:
        """Return the metrics of `CLEAN_METRIC_LABELS` on the clean images, without any that some run lacks."""
        rows = []
        for name, label in CLEAN_METRIC_LABELS.items():
            metric = metrics.METRICS[name]
            scores = {model: 100 * np.array([*map(metric, runs)]) for model, runs in self.clean_predictions.items()}
            if all(np.isfinite(values).all() for values in scores.values()):
                rows.append(Metric(label, scores))
        return rows

    def compute_recalls(self) -> list[Metric]:
        """Return the recall of each class among the clean images; nothing if they have only one class."""
        clean, rows = self.headline[0], []
        class_indices = np.unique(clean.labels)
        for class_index in class_indices if len(class_indices) > 1 else ():
            is_member = clean.labels == class_index
            scores = {model: 100 * correct[:, is_member].mean(1) for model, correct in clean.correct.items()}
            rows.append(Metric(self.get_class_name(class_index), scores, f"n = {is_member.sum():,}"))
        return rows

    def compute_mce(self) -> list[Metric]:
        """Return mCE and relative mCE, if the classes are ImageNet's and all of ImageNet-C was scored."""
        complete = [measure for measure in self.corruptions if measure.severities == SEVERITIES]
        values: dict[str, list] = {model: [] for model in self.models}
        for model, clean in self.headline[0].correct.items():
            for run_index, correct in enumerate(clean):
                errors = {each.condition.full_name: 1 - each.correct[model][run_index].mean() for each in complete}
                values[model].append(corruptions.mce(errors, 1 - correct.mean()))
        if not self.data["imagenet"] or None in values[self.baseline]:
            return []
        detail = "frost approximated" if any(measure.stand_in for measure in complete) else ""
        return [
            Metric(label, {model: np.array(runs)[:, column] for model, runs in values.items()}, detail)
            for column, label in enumerate(["mCE", "Relative mCE"])
        ]

    def compute_severity_curve(self) -> dict[int, Scores]:
        """Return the clean scores (key 0), and by severity the mean of the corruptions with the most severities."""
        by_name = _partition(self.severities, lambda condition: condition.full_name).values()
        severities = max(([part.condition.severity for part in parts] for parts in by_name), key=len)
        graded = [parts for parts in by_name if [part.condition.severity for part in parts] == severities]
        curve = {0: self.headline[0].scores}
        for severity, parts in zip(severities, zip(*graded, strict=True), strict=True):
            curve[severity] = self._compute_scores(average_outcomes(parts, ""))[2]
        return curve

    def _list_control_pairs(self) -> list[Pair]:
        """Return each candidate paired with its controls. A control without an owner serves every candidate."""
        return [
            (model, control)
            for control, owner in self.controls.items()
            for model in self.candidates
            if control in self.models and (model == owner or (owner is None and model not in self.controls))
        ]

    def _compute_scores(self, outcomes: Outcomes) -> tuple[bool, np.ndarray, Scores]:
        """Return whether the classes are reweighted, the images' weights, and each run's score in percent."""
        is_balanced = self.is_balanced or (
            outcomes.condition.kind == Kind.SHIFT and metrics.is_imbalanced(outcomes.labels)
        )
        weights = metrics.compute_balancing_weights(outcomes.labels) if is_balanced else np.ones(len(outcomes.labels))
        return (
            is_balanced,
            weights,
            {model: 100 * np.average(runs, 1, weights) for model, runs in outcomes.correct.items()},
        )

    def _test_family(self, family: Iterable[Outcomes], pairs: list[Pair]) -> list[Measure]:
        """Return a measure for each member of `family`, with the p-values of all `pairs` corrected together."""
        measures, tests = [], []
        for outcomes in family:
            is_balanced, weights, scores = self._compute_scores(outcomes)
            measure = Measure(**vars(outcomes), is_balanced=is_balanced, weights=weights, scores=scores, contrasts={})
            measures.append(measure)
            for pair in pairs:
                sample, reference = (outcomes.correct[model] for model in pair)
                mean, low, high, p = statistics.paired(sample, reference, weights, outcomes.groups)
                tests.append((measure, pair, Difference(100 * mean, 100 * low, 100 * high, p)))
        corrected = statistics.holm([difference.p for *_, difference in tests])
        for (measure, pair, difference), p in zip(tests, corrected, strict=True):
            measure.contrasts[pair] = Contrast(*pair, difference, float(p))
        return measures


def _partition(items: Iterable[Outcomes], get_key: Callable[[Condition], str]) -> dict[str, list[Outcomes]]:
    """Group `items` by `get_key` of their conditions, in order of first appearance."""
    partition: dict[str, list[Outcomes]] = {}
    for item in items:
        partition.setdefault(get_key(item.condition), []).append(item)
    return partition


def _select_largest_per_severity(parts: Sequence[Outcomes]) -> list[Outcomes]:
    """Return one corruption's outcomes at each severity in ascending order: on all images, or else on a subset."""
    by_severity = {part.condition.severity: part for part in sorted(parts, key=lambda part: len(part.images))}
    return [by_severity[severity] for severity in sorted(by_severity)]


def _select_averaged_severities(parts: Sequence[Outcomes]) -> list[Outcomes]:
    """Return those of one corruption's outcomes that its mean is taken over, so that all severities count equally."""
    subsets = [part for part in parts if part.condition.is_subset]
    complete = [part for part in parts if not part.condition.is_subset]
    return subsets if subsets and len(complete) < len(SEVERITIES) else complete
