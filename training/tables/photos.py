"""The tables on pretrained networks."""

import json

import pandas as pd

from biozoo.zoo import catalog
from training.plan import RESULTS
from training.tables.formatting import format_mean_and_deviation, format_table

SCORE_COLUMNS = ("clean", "corrupted")


def _read_results(name: str) -> pd.DataFrame:
    """Return the result CSV of the study `name`."""
    return pd.read_csv(RESULTS / "photos" / f"{name}.csv")


def _format_scores(runs: pd.DataFrame) -> list[str]:
    """Return the clean and corrupted scores of `runs`, in percent, as mean ± standard deviation."""
    return [format_mean_and_deviation(100 * runs[column]) for column in SCORE_COLUMNS]


def format_photo_heads() -> str:
    """Return the table of linear heads on each pretrained network."""
    rows = (
        [
            f"`{name}`",
            catalog.find_config(name).description,
            f"{runs.parameters.mean() / 1e6:.1f} M",
            *_format_scores(runs),
        ]
        for name, runs in _read_results("heads").groupby("model", sort=False)
    )
    return format_table(["Model", "What it is", "Weights", "Clean", "Corrupted"], rows)


def format_photo_fine_tuning() -> str:
    """Return the table of fine-tuning recipes."""
    rows = (
        [
            f"`{run.model}`",
            ", ".join(f"`{key}={json.dumps(value)}`" for key, value in json.loads(run["keys"]).items()),
            f"{100 * run.validation:.1f}",
            "" if pd.isna(run.test) else f"{100 * run.test:.1f}",
        ]
        for _, run in _read_results("fine_tuning").iterrows()
    )
    return format_table(["Model", "Keys", "Validation", "Test"], rows)


def format_photo_oocs() -> str:
    """Return the printed summary of the OOCS comparison, as a code block."""
    return f"```text\n{(RESULTS / 'photos' / 'oocs.txt').read_text(encoding='utf-8').strip()}\n```"


def format_resnet50_attacked() -> str:
    """Return ResNet-50's accuracy before and under attack, as a phrase."""
    clean, attacked = (row for _, row in _read_results("attack").iterrows())
    return f"from {clean.accuracy:.1%} to {attacked.accuracy:.1%}"


PARTS = (format_photo_heads, format_photo_fine_tuning, format_photo_oocs, format_resnet50_attacked)
