"""The tables of docs/studies/probes.md."""

import pandas as pd

from training.plan import RESULTS
from training.tables.formatting import format_table


def format_tuning_validation() -> str:
    """Return the table of the tuning probe's errors on layers whose tuning is known."""
    rows = (
        [
            f"`{row.layer}`",
            row.channels,
            f"{row.orientation_error:.1f}°",
            "" if pd.isna(row.frequency_error) else f"{row.frequency_error:.1%}",
            f"{row.min_modulation_ratio:.2f} to {row.max_modulation_ratio:.2f}",
        ]
        for row in pd.read_csv(RESULTS / "tuning_validation.csv").itertuples()
    )
    return format_table(["Layer", "Channels", "Largest orientation error", "Largest frequency error", "F1/F0"], rows)


def format_shape_bias() -> str:
    """Return the table of each measured model's shape bias."""
    table = pd.concat(map(pd.read_csv, sorted((RESULTS / "shape_bias").glob("*.csv"))))
    rows = (
        [f"`{row.model}`", f"{row.value:.3f} ({row.low:.2f} to {row.high:.2f})", row.shape_count, row.texture_count]
        for row in table.itertuples()
    )
    return format_table(["Model", "Shape bias (95% interval)", "Shape decisions", "Texture decisions"], rows)


PARTS = (format_tuning_validation, format_shape_bias)
