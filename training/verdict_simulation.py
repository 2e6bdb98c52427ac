"""Measure the error rates of the report's tests and intervals, on simulated models of known accuracy.

    python -m training.verdict_simulation            # independent images, in a few minutes
    python -m training.verdict_simulation groups     # groups of 1 to 20 correlated images, in about a minute

They write verdict_simulation.csv and group_simulation.csv in training/results.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from biozoo import statistics
from biozoo.evaluation.metrics import compute_balancing_weights

RESULTS_DIRECTORY = Path(__file__).parent / "results"
REPEATS, GROUP_REPEATS = 10_000, 2_000
TRUE_DIFFERENCE = 0.05
MAX_GROUP_SIZE = 20


@dataclass(frozen=True)
class Scenario:
    """A run classifies an image correctly when a standard normal difficulty is below the run's threshold.

    Of the difficulty's variance, `image_variance` is shared by both models and `model_variance` by one model's runs.
    The rest is drawn for each run and corruption.
    """

    accuracy: float = 0.8  # of the reference
    seed_deviations: tuple[float, float] = (0.01, 0.01)  # the standard deviation of each model's true accuracy
    image_variance: float = 0.6
    model_variance: float = 0.1
    corruption_count: int = 1
    rare_fraction: float = 0.0  # of the images in a rare class, which has half of the weight
    correlation: float = 0.0  # of each component of the difficulty, between images of one group

    def draw_scores(
        self, rng: np.random.Generator, groups: np.ndarray, seed_count: int, difference: float
    ) -> tuple[list[np.ndarray], list[float]]:
        """Return each model's scores (seeds, images) and true accuracy: that of its recipe, or of its only run."""

        def draw_group_effects(variance: float) -> np.ndarray:
            """Draw the fraction `correlation` of `variance`, with one value (images,) for each group."""
            if not self.correlation:
                return np.zeros(len(groups))
            return rng.normal(0, (variance * self.correlation) ** 0.5, groups.max() + 1)[groups]

        def draw_difficulty(variance: float) -> np.ndarray:
            """Draw a difficulty (images,) of this variance, correlated within each group."""
            return rng.normal(0, (variance * (1 - self.correlation)) ** 0.5, len(groups)) + draw_group_effects(variance)

        shared_difficulty, scores, accuracies = draw_difficulty(self.image_variance), [], []
        run_variance = 1 - self.image_variance - self.model_variance
        for accuracy, deviation in zip((self.accuracy + difference, self.accuracy), self.seed_deviations, strict=True):
            run_accuracies = np.clip(rng.normal(accuracy, deviation, (seed_count, 1)), 0, 1)
            difficulty = shared_difficulty + draw_difficulty(self.model_variance)
            difficulty = difficulty + np.stack([draw_group_effects(run_variance) for _ in range(seed_count)])
            probabilities = ndtr((ndtri(run_accuracies) - difficulty) / (run_variance * (1 - self.correlation)) ** 0.5)
            scores.append(rng.binomial(self.corruption_count, probabilities) / self.corruption_count)
            accuracies.append(accuracy if seed_count > 1 else run_accuracies.item())
        return scores, accuracies


SCENARIOS = {
    "typical": Scenario(),
    "unlike models": Scenario(accuracy=0.7, image_variance=0.3, model_variance=0.3),
    "nearly perfect": Scenario(accuracy=0.94, seed_deviations=(0.003, 0.003), image_variance=0.8, model_variance=0.15),
    "unsteady seeds": Scenario(accuracy=0.7, seed_deviations=(0.05, 0.05)),
    "15 corruptions": Scenario(accuracy=0.6, image_variance=0.5, model_variance=0.03, corruption_count=15),
    "a class of 4%": Scenario(accuracy=0.7, model_variance=0.2, rare_fraction=0.04),
    "one unsteady model": Scenario(
        accuracy=0.6, seed_deviations=(0.02, 0.0), image_variance=0.5, model_variance=0.03, corruption_count=15
    ),
}


def simulate_tests(
    scenario: Scenario, image_count: int, seed_count: int, difference: float, repeats: int = REPEATS
) -> tuple[float, float]:
    """Return the fraction of paired tests on independent images that are significant, and that cover the truth."""
    rng = np.random.default_rng([image_count, seed_count, round(1000 * difference)])
    groups = np.arange(image_count)
    weights = compute_balancing_weights(groups < scenario.rare_fraction * image_count)
    significant_count = covered_count = 0
    for _ in range(repeats):
        scores, accuracies = scenario.draw_scores(rng, groups, seed_count, difference)
        result = statistics.paired(*scores, weights)
        significant_count += result.p < statistics.ALPHA
        covered_count += result.low <= accuracies[0] - accuracies[1] <= result.high
    return significant_count / repeats, covered_count / repeats


def measure_error_rates(
    scenario: Scenario, image_count: int, seed_count: int, repeats: int = REPEATS
) -> dict[str, float]:
    """Return the false positive rate between equal models, and the coverage and power at `TRUE_DIFFERENCE`."""
    # The truth for a single run is its own accuracy, so two are equal only without variance from seeds.
    null_scenario = scenario if seed_count > 1 else replace(scenario, seed_deviations=(0, 0))
    false_positive_rate, _ = simulate_tests(null_scenario, image_count, seed_count, 0, repeats)
    power, coverage = simulate_tests(scenario, image_count, seed_count, TRUE_DIFFERENCE, repeats)
    return {"false_alarms": false_positive_rate, "coverage": coverage, "power": power}


def measure_group_coverage(
    scenario: Scenario, group_count: int, seed_count: int, repeats: int = GROUP_REPEATS
) -> dict[str, float]:
    """Return the coverage of the intervals of a difference and of an accuracy, counting groups and counting images.

    Each group has 1 to `MAX_GROUP_SIZE` images, drawn uniformly.
    """
    rng = np.random.default_rng([group_count, seed_count, round(100 * scenario.correlation)])
    rows = []
    for _ in range(repeats):
        groups = np.repeat(np.arange(group_count), rng.integers(1, MAX_GROUP_SIZE + 1, group_count))
        scores, accuracies = scenario.draw_scores(rng, groups, seed_count, TRUE_DIFFERENCE)
        row = {}
        for unit, unit_ids in {"groups": groups, "images": None}.items():
            _, low, high, _ = statistics.paired(*scores, groups=unit_ids)
            row[f"difference_by_{unit}"] = low <= accuracies[0] - accuracies[1] <= high
            low, high = statistics.estimate_interval(scores[1], groups=unit_ids)
            row[f"accuracy_by_{unit}"] = low <= accuracies[1] <= high
        rows.append(row)
    return pd.DataFrame(rows).mean().to_dict()


def tabulate_error_rates() -> pd.DataFrame:
    """Return the error rates on independent images, for every scenario, test set size and number of seeds."""
    rows = []
    for (name, scenario), image_count, seed_count in itertools.product(SCENARIOS.items(), (100, 1000), (1, 2, 3, 8)):
        row = {"scenario": name, "images": image_count, "seeds": seed_count}
        row |= measure_error_rates(scenario, image_count, seed_count)
        if seed_count == 1:  # the rate for a reader who takes a verdict on two runs for one on their recipes
            row["false_alarms_on_recipes"] = simulate_tests(scenario, image_count, seed_count, 0)[0]
        rows.append(row)
    return pd.DataFrame(rows)


def tabulate_group_coverage() -> pd.DataFrame:
    """Return the coverage on correlated images, by scenario, correlation, number of groups and number of seeds."""
    rows = []
    for name, correlation, group_count, seed_count in itertools.product(
        ("typical", "unlike models", "nearly perfect"), (0.3, 0.9), (10, 100), (1, 3)
    ):
        scenario = replace(SCENARIOS[name], correlation=correlation)
        row = {"scenario": name, "correlation": correlation, "groups": group_count, "seeds": seed_count}
        rows.append(row | measure_group_coverage(scenario, group_count, seed_count))
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("unit", nargs="?", choices=("images", "groups"), default="images")
    if parser.parse_args().unit == "groups":
        table, file_name = tabulate_group_coverage(), "group_simulation.csv"
    else:
        table, file_name = tabulate_error_rates(), "verdict_simulation.csv"
    table.to_csv(RESULTS_DIRECTORY / file_name, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
