import math
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from biozoo.errors import BiozooError
from biozoo.evaluation.metrics import compute_balancing_weights
from biozoo.statistics import (
    ALPHA,
    compute_standard_deviation,
    estimate_interval,
    estimate_variance,
    holm,
    is_near_chance,
    paired,
    welch,
)

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "training" / "verdict_simulation.py"))
SCENARIOS, Scenario = SIMULATION["SCENARIOS"], SIMULATION["Scenario"]


def draw_scores(scenario, rng, image_count, seed_count):
    return scenario.draw_scores(rng, np.arange(image_count), seed_count, 0)[0]


def test_welch_matches_a_manual_computation():
    # Both variances are 1, so the error is √(2/3) with 4 degrees of freedom, whose 97.5% point is 2.7764.
    mean, low, high, p = welch([4, 5, 6], [1, 2, 3])
    margin = 2.7764 * math.sqrt(2 / 3)
    assert (mean, low, high) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-4)
    assert p == pytest.approx(0.0213, abs=1e-4)


def test_standard_deviation_uses_the_sample_formula():
    assert (compute_standard_deviation([1, 2, 6]), compute_standard_deviation([3])) == (pytest.approx(7**0.5), 0)


@pytest.mark.parametrize(
    ("sample", "reference"),
    [
        ([0.9, 0.9, 0.9], [0.9, 0.9, 0.9]),
        ([0.901, 0.901, 0.901], [0.9, 0.9, 0.9]),
        ([0.1 + 0.2, 0.3, 0.3], [0.2, 0.2, 0.2]),
        ([0, 0], [0, 0]),
        ([0.9], [0.1]),
        ([0.9], [0.1, 0.2, 0.3]),
    ],
)
def test_zero_variance_gives_neither_nan_nor_significance(sample, reference):
    difference = welch(sample, reference)
    assert difference == pytest.approx((np.mean(sample) - np.mean(reference), -math.inf, math.inf, 1))


def test_one_constant_sample_leaves_a_one_sample_test():
    assert welch([0.8, 0.9, 0.85], [0.1] * 3).p == pytest.approx(stats.ttest_1samp([0.8, 0.9, 0.85], 0.1).pvalue)


def test_holm_matches_a_manual_computation():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.6, 0.02]) == pytest.approx([1, 1, 0.06])
    assert holm([]).size == 0


def test_holm_rejects_what_the_stepwise_procedure_does():
    rng = np.random.default_rng(0)
    for _ in range(200):
        p, rejected = rng.uniform(size=rng.integers(1, 9)) ** 4, set()
        for rank, index in enumerate(np.argsort(p)):
            if p[index] >= ALPHA / (len(p) - rank):
                break
            rejected.add(index)
        assert set(np.flatnonzero(holm(p) < ALPHA)) == rejected


@pytest.mark.parametrize("seeds", [1, 3, 8])
@pytest.mark.parametrize("images", [100, 1000])
def test_false_positive_rate_coverage_and_power_in_a_simulation(images, seeds):
    rates = SIMULATION["measure_error_rates"](SCENARIOS["typical"], images, seeds, repeats=3000 if seeds == 1 else 800)
    assert rates["false_alarms"] <= 0.06
    assert rates["coverage"] >= 0.93
    assert rates["power"] >= (0.8 if images == 1000 else 0.1)


@pytest.mark.parametrize(("won", "lost"), [(30, 12), (60, 45), (20, 40), (6, 0), (5, 0), (3, 0)])
def test_one_run_each_agrees_with_mcnemars_exact_test(won, lost):
    sample, reference = np.repeat([[1, 0, 1], [0, 1, 1]], [won, lost, 500], axis=1)
    p, exact = paired(sample, reference).p, stats.binomtest(won, won + lost).pvalue
    assert (p < ALPHA) == (exact < ALPHA)
    assert p == pytest.approx(exact, rel=0.3)


def test_where_only_the_seeds_vary_it_is_welchs_test():
    sample, reference = [0.8, 0.85, 0.83, 0.9], [0.7, 0.79, 0.74]
    scores = [np.repeat(np.array(runs)[:, None], 50_000, axis=1) for runs in (sample, reference)]
    assert paired(*scores) == pytest.approx(welch(sample, reference), abs=1e-5)


def test_standard_error_matches_the_deviation_of_repeated_experiments():
    rng, scenario = np.random.default_rng(0), Scenario(seed_deviations=(0.03, 0.02))
    draws = [(sample, reference[:4]) for sample, reference in (draw_scores(scenario, rng, 400, 8) for _ in range(500))]
    errors = [estimate_variance(*draw).standard_error for draw in draws]
    assert np.mean(errors) == pytest.approx(np.std([paired(*draw).mean for draw in draws]), rel=0.1)


@pytest.mark.parametrize(("seeds", "images"), [(2, 1), (1, 2)])
def test_extrapolated_variance_matches_a_larger_experiment(seeds, images):
    rng, scenario = np.random.default_rng(0), Scenario(seed_deviations=(0.02, 0.02))
    forecast = [
        estimate_variance(*draw_scores(scenario, rng, 500, 4)).extrapolate(seeds, images).margin for _ in range(200)
    ]
    larger = [estimate_variance(*draw_scores(scenario, rng, 500 * images, 4 * seeds)).margin for _ in range(200)]
    assert np.mean(forecast) == pytest.approx(np.mean(larger), rel=0.07)


def test_a_class_of_four_images_gives_a_wide_interval():
    rare = np.arange(100) < 4
    all_four = paired(np.ones((8, 100)), np.tile(~rare, (8, 1)), compute_balancing_weights(rare))
    assert all_four.mean == pytest.approx(0.5)
    assert all_four.p > ALPHA
    assert paired(np.ones(100), np.ones(100), compute_balancing_weights(rare)).high > 0.25


def test_swapping_the_models_mirrors_the_difference():
    rng = np.random.default_rng(0)
    for images in (1, 2, 50):
        a, b = (rng.random((runs, images)) < 0.7 for runs in rng.integers(1, 5, 2))
        mean, low, high, p = paired(a, b)
        assert -1 <= low <= mean <= high <= 1
        assert paired(b, a) == pytest.approx((-mean, -high, -low, p))


@pytest.mark.parametrize("scores", [([1, 0], [1, 0, 1]), ([92.1], [90.2]), ([], []), ([np.nan], [1])])
def test_invalid_scores_are_rejected(scores):
    with pytest.raises(BiozooError, match="from 0 to 1"):
        paired(*scores)


def test_near_chance_tolerance_shrinks_near_0_and_1():
    assert all(is_near_chance(*case) for case in [(0.14, 0.1), (0.54, 0.5), (0.96, 0.96), (0.001, 0.001), (0, 0.5)])
    assert not any(is_near_chance(*case) for case in [(0.16, 0.1), (0.56, 0.5), (0.995, 0.96), (0.02, 0.001)])


@pytest.mark.parametrize(("group_count", "seed_count"), [(10, 1), (100, 1), (30, 3)])
def test_intervals_cover_the_truth_on_correlated_groups(group_count, seed_count):
    scenario = replace(SCENARIOS["unlike models"], correlation=0.9)
    coverage = SIMULATION["measure_group_coverage"](scenario, group_count, seed_count, repeats=600)
    assert min(coverage["difference_by_groups"], coverage["accuracy_by_groups"]) >= 0.93
    assert max(coverage["difference_by_images"], coverage["accuracy_by_images"]) < 0.93


def test_repeating_images_within_their_groups_adds_no_evidence():
    sample, reference = np.random.default_rng(0).random((2, 3, 50)) < 0.7
    repeated, groups = [scores.repeat(6, axis=1) for scores in (sample, reference)], np.arange(300) // 6
    assert paired(*repeated, groups=groups) == pytest.approx(paired(sample, reference))
    assert estimate_interval(repeated[0], groups=groups) == pytest.approx(estimate_interval(sample), abs=0.005)


@pytest.mark.parametrize(("correct_count", "image_count"), [(8, 10), (0, 7), (30, 30), (129, 1000), (1, 1)])
def test_interval_of_independent_images_is_wilsons(correct_count, image_count):
    expected = stats.binomtest(correct_count, image_count).proportion_ci(method="wilson")
    assert estimate_interval(np.arange(image_count) < correct_count) == pytest.approx(tuple(expected))
