"""Compares the study with Lehmann's Table 4.3, and writes training/results/published.csv.

    python -m training.published TABLE.csv

TABLE.csv is the thesis's table: a row per `corruption`, and the columns MODEL_mean and MODEL_std.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from training.plan import CORRUPTION_SETS, PUBLISHED, RESULTS, SOURCE_MODEL_COUNTS, compute_accuracies, read_runs


def compare_with_published(name: str, scaled_by: str, table: pd.DataFrame) -> dict[str, object]:
    """Return the model's mean accuracy minus the published one in `table`, and the corruptions beyond 2 SD."""
    published_means, deviations = (
        100 * table[f"{name.removesuffix('_donors')}_{column}"] for column in ("mean", "std")
    )
    row: dict[str, object] = {"model": name, "scaled_by": scaled_by}
    for images in ("Clean", "Corrupted"):
        gaps = compute_accuracies(name, images, scaled_by) - published_means[CORRUPTION_SETS[images]].mean()
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        row |= {f"{images}_gap": gaps.mean(), f"{images}_low": low, f"{images}_high": high}
    corruptions = CORRUPTION_SETS["Clean"] + CORRUPTION_SETS["Corrupted"]
    gaps = 100 * read_runs(name, scaled_by)[corruptions].mean() - published_means[corruptions]
    if name in SOURCE_MODEL_COUNTS:  # The published mean is of one source model, so add the variance between those.
        deviations = np.hypot(deviations[corruptions], 100 * read_runs(name)[corruptions].std())
    outliers = gaps[gaps.abs() > 2 * deviations[corruptions]].sort_values(key=abs, ascending=False)
    outside = ", ".join(f"{corruption} {gap:+.1f}" for corruption, gap in outliers.items())
    return row | {"cells": len(corruptions), "within": len(corruptions) - len(outliers), "outside": outside}


if __name__ == "__main__":
    published = pd.read_csv(sys.argv[1], index_col="corruption")
    rows = [
        compare_with_published(name, scaled_by, published)
        for name in (*PUBLISHED, *SOURCE_MODEL_COUNTS)
        for scaled_by in ("training", "test batch")
        if len(read_runs(name, scaled_by))
    ]
    pd.DataFrame(rows).round(2).to_csv(RESULTS / "published.csv", index=False)
