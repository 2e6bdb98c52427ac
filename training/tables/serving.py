"""The tables on unknown images, calibration and class activation maps."""

import pandas as pd

from training.plan import RESULTS
from training.tables.formatting import format_table

IMAGE_SETS = ("test", "photos-test", "tiles", "noise", "blank")


def _read_results(part: str) -> dict[str, pd.DataFrame]:
    """Return each model's table of one part of the study, by the model's name."""
    paths = sorted((RESULTS / "serving").glob(f"*_{part}.csv"), reverse=True)
    return {path.stem.removesuffix(f"_{part}"): pd.read_csv(path) for path in paths}


def _format_range(fractions: pd.Series) -> str:
    """Return the mean of `fractions` in percent, with their range if there are several."""
    mean = f"{100 * fractions.mean():.1f}"
    return f"{mean} ({100 * fractions.min():.1f}–{100 * fractions.max():.1f})" if len(fractions) > 1 else mean


def format_serving_flagged() -> str:
    """Return the percentage of each image set that each export flags."""
    rows = (
        [f"`{model}`", row["export"], *(f"{100 * row[name]:.1f}" for name in IMAGE_SETS)]
        for model, table in _read_results("exports").items()
        for _, row in table.iterrows()
    )
    return format_table(["Model", "Export", "Its test images", "Photographs", "Tiles", "Noise", "Blank"], rows)


def format_serving_calibration() -> str:
    """Return the calibration error of each export, beside that of the uncalibrated Keras model."""
    rows = (
        [
            f"`{model}`",
            row.export,
            f"{row.temperature:.2f}",
            f"{100 * row.uncalibrated_error:.1f}",
            f"{100 * row.calibration_error:.1f}",
            f"{row.changed_classes} of {row.test_images}",
        ]
        for model, table in _read_results("exports").items()
        for row in table.itertuples()
    )
    return format_table(["Model", "Export", "Temperature", "Error before", "Error after", "Changed classes"], rows)


def format_serving_classes() -> str:
    """Return the AUROC for each class that is left out of training, and the mean over the classes."""
    table = _read_results("classes")["photo_small"].set_index("class")
    table.loc["mean"] = table.mean()
    rows = (
        [name, f"{row.auroc:.3f}", f"{row.softmax_auroc:.3f}", f"{100 * row.flagged:.0f}"]
        for name, row in table.iterrows()
    )
    return format_table(["Class left out", "AUROC of novelty", "AUROC of the top probability", "Flagged, %"], rows)


def format_serving_corruptions() -> str:
    """Return the flagged percentage and the accuracies at each severity, pooled over the corruptions."""
    rows = (
        [
            f"`{model}`",
            severity,
            f"{100 * counts.flagged / counts.images:.0f}",
            f"{100 * counts.correct / counts.images:.0f}",
            f"{100 * counts.accepted_correct / (counts.images - counts.flagged):.0f}",
        ]
        for model, table in _read_results("corruptions").items()
        for severity, counts in table.groupby("severity").sum(numeric_only=True).iterrows()
    )
    return format_table(["Model", "Severity", "Flagged", "Accuracy on all", "Accuracy on those not flagged"], rows)


def format_serving_digits() -> str:
    """Return how often the peak of each model's class activation map lies on the digit."""
    columns = ("accuracy", "hits", "hits_if_correct", "hits_with_random_weights")
    rows = (
        [f"`{model}`", f"{len(table)} × {table.images[0]}", *(_format_range(table[name]) for name in columns)]
        for model, table in _read_results("digits").items()
    )
    header = ["Model", "Seeds × images", "Accuracy", "Peak on the digit", "If classified correctly", "Random weights"]
    return format_table(header, rows)


PARTS = (
    format_serving_flagged,
    format_serving_calibration,
    format_serving_classes,
    format_serving_corruptions,
    format_serving_digits,
)
