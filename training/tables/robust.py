"""The tables on robust training. A model that has no result file has no row."""

from collections.abc import Mapping

import pandas as pd

from biozoo.corruptions import list_corruptions
from training.plan import RESULTS
from training.tables.formatting import format_corruption_name, format_mean_and_deviation, format_table

HEADLINE_MODELS = {
    "plain": "`photo_small`",
    "retina": "`photo_small+retina`",
    "robust": "`photo_robust`",
    "both": "`photo_robust+retina`",
}
MODELS = HEADLINE_MODELS | {"fine_tuned": "control: `photo_robust` with `robust=false`"}
COLUMNS = {"identity": "Clean", "imagenet-c": "ImageNet-C's 15", "camera": "Held-out 8"}


def _read_results(data: str, models: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """Return the per-seed results on `data` of each of `models` that has any, by its label."""
    paths = {label: RESULTS / "robust" / f"{data}-{model}.csv" for model, label in models.items()}
    return {label: pd.read_csv(path) for label, path in paths.items() if path.exists()}


def _format_percent(scores: pd.Series) -> str:
    """Return the mean of `scores` in percent, with the standard deviation if there are several."""
    return format_mean_and_deviation(100 * scores) if len(scores) > 1 else f"{100 * scores.mean():.1f}"


def _format_scores(data: str, models: Mapping[str, str], columns: Mapping[str, str]) -> str:
    """Return a table of balanced accuracy in percent on `data`, with a row per model."""
    results = _read_results(data, models)
    if not results:
        return "Not measured yet."
    rows = (
        [label, len(runs), *(_format_percent(runs[column]) for column in columns)] for label, runs in results.items()
    )
    return format_table(["Model", "Seeds", *columns.values()], rows)


def format_robust_headline() -> str:
    """Return the README's table: TrashNet with and without the retina and robust training."""
    return _format_scores("trashnet", HEADLINE_MODELS, COLUMNS)


def format_robust_trashnet() -> str:
    """Return the results on TrashNet, with the control."""
    return _format_scores("trashnet", MODELS, COLUMNS)


def format_robust_tiles() -> str:
    """Return the results on the grouped magnetic tiles."""
    return _format_scores("tiles", MODELS, COLUMNS)


def format_robust_low_light() -> str:
    """Return the results of training on daylight photographs, with ExDark's real low light."""
    return _format_scores("daylight", MODELS, COLUMNS | {"exdark": "Real low light"})


def format_robust_by_corruption() -> str:
    """Return the mean balanced accuracy on TrashNet under each corruption."""
    results = _read_results("trashnet", MODELS)
    if not results:
        return ""
    rows = (
        [
            name.partition("/")[0],
            format_corruption_name(name),
            *(f"{100 * r[name].mean():.1f}" for r in results.values()),
        ]
        for name in list_corruptions("imagenet-c") + list_corruptions("camera")
    )
    return format_table(["Suite", "Corruption", *results], rows)


PARTS = (
    format_robust_headline,
    format_robust_trashnet,
    format_robust_tiles,
    format_robust_low_light,
    format_robust_by_corruption,
)
