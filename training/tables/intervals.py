"""The tables of docs/studies/intervals.md, from the results of `training.verdict_simulation`."""

import pandas as pd

from training.plan import RESULTS
from training.tables.formatting import format_table


def format_intervals_by_group() -> str:
    """Return the range of the coverage on correlated images, when the intervals count groups and images."""
    columns = {
        "difference_by_groups": "Difference, counting groups",
        "accuracy_by_groups": "Accuracy, counting groups",
        "difference_by_images": "Difference, counting images",
        "accuracy_by_images": "Accuracy, counting images",
    }
    rows = [
        [*setting, *(f"{results[column].min():.1%} to {results[column].max():.1%}" for column in columns)]
        for setting, results in pd.read_csv(RESULTS / "group_simulation.csv").groupby(["groups", "correlation"])
    ]
    return format_table(["Groups", "Correlation", *columns.values()], rows)


def format_intervals_by_image() -> str:
    """Return the false positive rate, coverage and power of the paired test in the typical scenario."""
    results = pd.read_csv(RESULTS / "verdict_simulation.csv").query("scenario == 'typical' and seeds != 2")
    rows = [
        [f"{row.images:,}", row.seeds, *(f"{rate:.1%}" for rate in (row.false_alarms, row.coverage, row.power))]
        for row in results.itertuples()
    ]
    return format_table(
        ["Test images", "Seeds", "False positives", "Coverage", "Power at a difference of 5 points"], rows
    )


PARTS = (format_intervals_by_group, format_intervals_by_image)
