"""The tables of docs/studies/data.md."""

import pandas as pd

from training.plan import RESULTS
from training.tables.formatting import format_table

_DATA_NAMES = {
    "mnist.npz": "MNIST",
    "photos-test": "NIPS 2017 photographs",
    "exdark/test": "ExDark",
    "trashnet": "TrashNet",
    "tiles": "tiles",
    "digits": "digits",
}
_GROUPING_NAMES = {"none": "`--no-groups`", "inferred": "near duplicates (the default)", "given": "`--group`"}


def read_results(part: str) -> pd.DataFrame:
    """Return the results of one part of `training.grouping`."""
    return pd.read_csv(RESULTS / "grouping" / f"{part}.csv")


def format_grouping_tiles() -> str:
    """Return the table of scores on the tiles, by how they were grouped."""
    rows = [
        (_GROUPING_NAMES[row.grouping], row.groups, f"{row.accuracy:.1%}", f"{row.balanced_accuracy:.1%}")
        for row in read_results("tiles").itertuples()
    ]
    return format_table(["Grouping", "Groups", "Accuracy", "Balanced accuracy"], rows)


def format_grouping_edits() -> str:
    """Return the table of detection rates, by the edit that made the copy."""
    rows = [(row.edit, f"{row.found} of {row.copies}") for row in read_results("edits").itertuples()]
    return format_table(["Copy", "Grouped with its original"], rows)


def format_grouping_prevalence() -> str:
    """Return the table of how many images of each data set are grouped with another."""
    rows = [
        (_DATA_NAMES[row.data], f"{row.images:,}", f"{row.grouped} ({row.grouped / row.images:.1%})", row.largest)
        for row in read_results("prevalence").itertuples()
    ]
    return format_table(["Data", "Images", "Grouped with another", "Largest group"], rows)


def format_grouping_label_noise() -> str:
    """Return the table of listed and found labels, as ranges over the seeds."""
    rows = []
    for name, results in read_results("label_noise").groupby("data", sort=False):
        noisy = results[results.changed > 0]
        recall = noisy.found / noisy.changed
        listed = f"{noisy.listed.min()}–{noisy.listed.max()}"
        baseline = results[results.changed == 0].listed.item()
        rows.append(
            (_DATA_NAMES[name], noisy.changed.max(), listed, f"{recall.min():.0%}–{recall.max():.0%}", baseline)
        )
    return format_table(["Data", "Labels changed", "Listed", "Changed labels found", "Listed with none changed"], rows)


def format_grouping_outliers() -> str:
    """Return the table of listed and found outliers."""
    rows = [
        (_DATA_NAMES[row.data], row.images, row.listed, f"{row.found} of {row.added}")
        for row in read_results("outliers").itertuples()
    ]
    return format_table(["Data", "Its images", "Listed", "Added photographs found"], rows)


PARTS = (
    format_grouping_tiles,
    format_grouping_edits,
    format_grouping_prevalence,
    format_grouping_label_noise,
    format_grouping_outliers,
)
