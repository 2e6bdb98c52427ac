"""Confidence intervals and significance tests for accuracies, over training seeds and groups of test images."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit
from scipy.stats import ttest_ind

from biozoo.errors import BiozooError

ALPHA = 0.05  # the significance level of every test, so intervals cover 95%
_RELATIVE_TOLERANCE = 1e-12  # equal scores that are summed in another order can differ by this fraction


class Difference(NamedTuple):
    """A difference of means, its 95% confidence interval, and the two-sided p-value for a difference of zero."""

    mean: float
    low: float
    high: float
    p: float


class SeedVariance(NamedTuple):
    """The contribution of one model's seeds to the variance of its mean score."""

    main_effect: float  # from runs that differ in accuracy
    interaction: float  # from runs of equal accuracy that are correct on different images
    run_count: int


class Variance(NamedTuple):
    """The variance of a mean score or of a paired difference, by component."""

    sampling: float  # from the choice of test groups. It includes the seeds' `interaction`
    group_count: float  # the effective number of groups behind `sampling`: fewer where weights or sizes are unequal
    seeds: tuple[SeedVariance, ...]  # one for each model that has several runs

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.sampling + sum(model.main_effect for model in self.seeds))

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's (1946) approximation."""
        seed_term = sum((model.main_effect + model.interaction) ** 2 / (model.run_count - 1) for model in self.seeds)
        sampling_term = self.sampling**2 / max(1, self.group_count - 1)
        return max(1, self.standard_error**4 / (sampling_term + seed_term))

    @property
    def margin(self) -> float:
        """The half-width of the 95% confidence interval."""
        return _get_t_quantile(self.degrees_of_freedom) * self.standard_error

    def extrapolate(self, seed_factor: int = 1, image_factor: int = 1) -> "Variance":
        """Return the expected variance with `seed_factor` times the seeds and `image_factor` times the test groups."""
        interaction = min(self.sampling, sum(model.interaction for model in self.seeds))
        sampling = (self.sampling - interaction + interaction / seed_factor) / image_factor
        seeds = tuple(
            SeedVariance(
                model.main_effect / seed_factor,
                model.interaction / (seed_factor * image_factor),
                model.run_count * seed_factor,
            )
            for model in self.seeds
        )
        return Variance(sampling, self.group_count * image_factor, seeds)


def paired(
    sample: ArrayLike, reference: ArrayLike, weights: ArrayLike | None = None, groups: ArrayLike | None = None
) -> Difference:
    """Test the mean of `sample` minus that of `reference`, with an interval over both the runs and the test groups.

    Args:
        sample: (runs, images) from 0 to 1: whether each run classified each image correctly, or the fraction of the
            image's corrupted versions that it did. A single run contributes no variance from seeds.
        reference: the same for the other model, on the same images. The number of runs may differ.
        weights: (images,), such as the class weights of balanced accuracy. By default all are equal.
        groups: (images,), equal for correlated images such as those of one patient. By default all are independent.

    Returns:
        The difference as a fraction, its 95% confidence interval and its p-value.

    Examples:
        >>> paired([1, 1, 1, 0] * 50, [1, 0, 0, 0] * 50, groups=np.arange(200) // 4).p < 0.05
        True
    """
    variance = estimate_variance(sample, reference, weights, groups)
    mean = _compute_weighted_mean(_average_runs(sample) - _average_runs(reference), weights)
    p = 2 * float(stdtr(variance.degrees_of_freedom, -abs(mean) / variance.standard_error))
    return Difference(mean, max(mean - variance.margin, -1.0), min(mean + variance.margin, 1.0), p)


def estimate_variance(
    sample: ArrayLike, reference: ArrayLike, weights: ArrayLike | None = None, groups: ArrayLike | None = None
) -> Variance:
    """Return the variance of `paired` for the same arguments, with runs and groups as crossed random effects."""
    scores, group_weights = _average_by_group([sample, reference], weights, groups)
    differences = scores[0].mean(0) - scores[1].mean(0)
    squared_weights, group_count = group_weights**2, _count_effective_groups(group_weights)
    observed = (differences - differences @ group_weights) ** 2 @ squared_weights
    # Models that agree on a few groups may differ on others. As in Bonett and Price 2012, each wins one more group.
    # That group is scaled down as far as the images of a group are seen to be independent.
    image_variance = _compute_weighted_variance((_average_runs(sample) + _average_runs(reference)) / 2, weights)
    group_variance = _compute_weighted_variance((scores[0].mean(0) + scores[1].mean(0)) / 2, group_weights)
    between_fraction = (group_variance + squared_weights.sum()) / (image_variance + squared_weights.sum())
    pseudocounts = 2 * squared_weights.sum() / group_count * between_fraction**2
    return Variance(float(observed + pseudocounts), group_count, _estimate_seed_variances(scores, group_weights))


def estimate_interval(
    scores: ArrayLike, weights: ArrayLike | None = None, groups: ArrayLike | None = None
) -> tuple[float, float]:
    """Estimate the 95% confidence interval of one model's accuracy.

    It is Wilson's interval at the effective sample size of Korn and Graubard (1998). For one run on independent images
    of equal weight, that size is the number of images.

    Args:
        scores: (runs, images) or (images,), as `sample` in `paired`.
        weights: as in `paired`.
        groups: as in `paired`.

    Returns:
        The lower and upper bound, from 0 to 1.

    Examples:
        >>> np.round(estimate_interval([1] * 8 + [0] * 2), 2).tolist()
        [0.49, 0.94]
    """
    (runs,), group_weights = _average_by_group([scores], weights, groups)
    means, squared_weights = runs.mean(0), group_weights**2
    accuracy = float(np.clip(means @ group_weights, 0, 1))
    # One pseudo-group that is wrong as a whole: a few errors cannot show how strongly errors are correlated.
    pseudocount = squared_weights.sum()
    sampling = (means - accuracy) ** 2 @ squared_weights + pseudocount * squared_weights.sum()
    variance = Variance(
        sampling, _count_effective_groups(group_weights), _estimate_seed_variances([runs], group_weights)
    )
    t_ratio = _get_t_quantile(max(1, np.shape(scores)[-1] - 1)) / _get_t_quantile(variance.degrees_of_freedom)
    sample_size = (accuracy * (1 - accuracy) + pseudocount) / variance.standard_error**2 * t_ratio**2
    return _compute_wilson_interval(accuracy, sample_size)


def welch(sample: ArrayLike, reference: ArrayLike) -> Difference:
    """Test the mean of `sample` minus that of `reference` with Welch's (1947) t-test.

    Args:
        sample: one score for each seed.
        reference: the same for the other model.

    Returns:
        The difference, its 95% confidence interval and its p-value. With one value on either side, or no variance on
        both, the standard error is unknown: the interval is then unbounded, and p is 1.

    Examples:
        >>> round(welch([4, 5, 6], [1, 2, 3]).p, 3)
        0.021
    """
    samples = np.asarray(sample, float), np.asarray(reference, float)
    difference = float(samples[0].mean() - samples[1].mean())
    if min(values.size for values in samples) < 2 or not any(map(compute_standard_deviation, samples)):
        return Difference(difference, -math.inf, math.inf, 1.0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # SciPy warns of one constant sample
        test = ttest_ind(*samples, equal_var=False)
    low, high = test.confidence_interval(1 - ALPHA)
    return Difference(difference, float(low), float(high), float(test.pvalue))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Correct p-values for multiple testing with Holm's (1979) method.

    Args:
        p_values: those of one family of tests.

    Returns:
        The corrected p-values in the same order. Rejecting those under 0.05 keeps the family-wise error rate at 5%.

    Examples:
        >>> holm([0.01, 0.04]).tolist()
        [0.02, 0.04]
    """
    p = np.asarray(p_values, float)
    order = np.argsort(p)
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1.0)


def compute_standard_deviation(sample: ArrayLike) -> float:
    """Return the sample standard deviation: 0 for one value, or for values that differ only by rounding error."""
    values = np.asarray(sample, float)
    return 0.0 if np.ptp(values) <= _RELATIVE_TOLERANCE * np.abs(values).max() else float(values.std(ddof=1))


def is_near_chance(score: float, chance: float) -> bool:
    """Return True if `score` is at most slightly above `chance`, the score of a constant prediction (both 0 to 1)."""
    return bool(score <= chance + min(0.05, chance / 2, (1 - chance) / 10))


def _average_by_group(
    models: list[ArrayLike], weights: ArrayLike | None, groups: ArrayLike | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Validate each model's scores, and return their weighted means (runs, groups) and group weights that sum to 1."""
    scores = [np.atleast_2d(np.asarray(model, float)) for model in models]
    image_count = scores[0].shape[1]
    weights = np.ones(image_count) if weights is None else np.asarray(weights, float)
    groups = np.arange(image_count) if groups is None else np.asarray(groups)
    for runs in scores:
        if not (runs.size and runs.shape[1:] == weights.shape == groups.shape and 0 <= runs.min() <= runs.max() <= 1):
            raise BiozooError("scores must be (runs, images) from 0 to 1, with the same images as weights and groups")
    is_counted = weights > 0
    group_indices = np.unique(groups[is_counted], return_inverse=True)[1]
    totals = np.bincount(group_indices, weights[is_counted])
    means = [
        np.stack([np.bincount(group_indices, (run * weights)[is_counted]) for run in runs]) / totals for runs in scores
    ]
    return means, totals / totals.sum()


def _average_runs(scores: ArrayLike) -> np.ndarray:
    """Return each image's mean score (images,) over the runs."""
    return np.atleast_2d(scores).mean(0)


def _compute_weighted_mean(values: np.ndarray, weights: ArrayLike | None) -> float:
    """Return the mean of `values` (N,) under `weights`, which None makes uniform."""
    return float(np.average(values, weights=None if weights is None else np.asarray(weights)))


def _compute_weighted_variance(values: np.ndarray, weights: ArrayLike | None) -> float:
    """Return the population variance of `values` (N,) under `weights`."""
    return _compute_weighted_mean((values - _compute_weighted_mean(values, weights)) ** 2, weights)


def _count_effective_groups(group_weights: np.ndarray) -> float:
    """Return the number of equally weighted groups that would estimate a variance as precisely as these."""
    return float((group_weights**2).sum() ** 2 / (group_weights**4).sum())


def _estimate_seed_variances(models: list[np.ndarray], group_weights: np.ndarray) -> tuple[SeedVariance, ...]:
    """Return a `SeedVariance` for each model whose scores (runs, groups) have more than one run."""
    variances = []
    for scores in models:
        if (run_count := len(scores)) > 1:
            run_means = scores @ group_weights
            interaction = float((scores - run_means[:, None]).var(0, ddof=1) @ group_weights**2) / run_count
            main_effect = max(0.0, float(run_means.var(ddof=1)) / run_count - interaction)
            variances.append(SeedVariance(main_effect, interaction, run_count))
    return tuple(variances)


def _get_t_quantile(degrees_of_freedom: float) -> float:
    """Return the two-sided critical value of Student's t distribution at `ALPHA`."""
    return float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's (1927) 95% score interval. `sample_size` need not be an integer."""
    k = float(ndtri(1 - ALPHA / 2)) ** 2 / sample_size
    margin = math.sqrt(k * proportion * (1 - proportion) + k**2 / 4)
    return max(0.0, (proportion + k / 2 - margin) / (1 + k)), min(1.0, (proportion + k / 2 + margin) / (1 + k))
