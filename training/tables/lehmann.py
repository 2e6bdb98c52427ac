"""The tables on Lehmann's thesis."""

import pandas as pd

from biozoo.corruptions import GROUPS
from biozoo.zoo import catalog
from training.plan import (
    FIXED_MAPS,
    FUTURE_WORK,
    LEHMANN_SEED_COUNTS,
    RESULTS,
    SOURCE_MODEL_COUNTS,
    get_model_source,
    read_runs,
)
from training.tables.formatting import (
    Claim,
    format_accuracy,
    format_difference,
    format_interval,
    format_table,
    format_verdicts,
)

CLAIMS = [
    Claim("Thesis: the LCL costs clean accuracy", "tiny_cnn", "tiny_lateral_net", "Clean", leading=True),
    Claim("Thesis: the LCL helps under local noise", "tiny_lateral_net", "tiny_cnn", "LN", leading=True),
    Claim("Thesis: the LCL hurts under transformations", "tiny_cnn", "tiny_lateral_net", "IT"),
    Claim("Thesis: the LCL hurts under superimposed lines", "tiny_cnn", "tiny_lateral_net", "SO"),
    Claim("Thesis: d = 1 costs clean accuracy", "tiny_lateral_net", "tiny_lateral_net_d1", "Clean"),
    Claim("Thesis: a frozen convolution costs robustness", "tiny_cnn", "tiny_cnn_frozen", "Corrupted"),
    Claim("Freezing costs robustness with other source models", "tiny_cnn", "tiny_cnn_frozen_donors", "Corrupted"),
    Claim("Thesis: on a frozen convolution the LCL hurts", "tiny_cnn_frozen", "tiny_lateral_net_frozen", "Corrupted"),
    Claim(
        "The LCL hurts with other source models",
        "tiny_cnn_frozen_donors",
        "tiny_lateral_net_frozen_donors",
        "Corrupted",
    ),
    Claim("The LCL helps over all corruptions", "tiny_lateral_net", "tiny_cnn", "Corrupted", leading=True),
    Claim("Hebbian beats random mixing", "tiny_lateral_net", "tiny_lateral_net_random", "Corrupted", leading=True),
    Claim("Hebbian learning helps under local noise", "tiny_lateral_net", "tiny_lateral_net_random", "LN"),
    Claim("The border and per-image scaling alone help", "tiny_cnn_norm", "tiny_cnn", "Corrupted", leading=True),
    Claim("The LCL adds to the border and scaling", "tiny_lateral_net_v2", "tiny_cnn_norm", "Corrupted"),
]
STEPS = [  # what is added, the model with it, and the model without
    ("the replicated border", "tiny_cnn_border", "tiny_cnn"),
    ("mixing the maps by a random kernel", "tiny_lateral_net_random", "tiny_cnn_border"),
    ("Hebbian learning of that kernel", "tiny_lateral_net", "tiny_lateral_net_random"),
    ("per-image scaling", "tiny_lateral_net_v2", "tiny_lateral_net"),
    ("**all four**", "tiny_lateral_net_v2", "tiny_cnn"),
    ("per-image scaling, with no LCL", "tiny_cnn_norm", "tiny_cnn_border"),
]
BASES = (
    {"lcl_text_rule": "tiny_lateral_net"}
    | dict.fromkeys(FUTURE_WORK, "tiny_lateral_net_v2")
    | dict.fromkeys(FIXED_MAPS, "tiny_cnn")
)


def format_lehmann_accuracy() -> str:
    """Return the table of every model's accuracy by corruption set."""
    sets = ["Clean", "Corrupted", "Standard 15", *GROUPS]
    rows = (
        [
            f"`{name}`",
            len(read_runs(name)),
            (read_runs(name).status == "diverged").sum(),
            *(format_accuracy(name, s) for s in sets),
        ]
        for name in LEHMANN_SEED_COUNTS
    )
    return format_table(["Model", "Seeds", "Diverged", *sets], rows)


def format_lehmann_claims() -> str:
    """Return the table of the claims that the overview omits."""
    return format_verdicts(CLAIMS)


def format_lehmann_contributions() -> str:
    """Return the table of the effect of each change from tiny_cnn to tiny_lateral_net_v2."""
    sets = ("Clean", "LN", "Corrupted")
    rows = ([part, f"`{a}` − `{b}`", *(format_difference(a, b, images) for images in sets)] for part, a, b in STEPS)
    return format_table(["Adding", "Measured as", *sets], rows)


def format_lehmann_variants() -> str:
    """Return the table of each variant's accuracy minus that of its base model."""
    sets = ("Clean", "Corrupted")
    rows = (
        [
            f"`{name}`",
            catalog.find_config(get_model_source(name)).description,
            *(format_difference(name, base, images) for images in sets),
        ]
        for name, base in BASES.items()
    )
    return format_table(["Model", "What it is", *sets], rows)


def format_lehmann_published() -> str:
    """Return the table of differences from the thesis's Table 4.3."""

    def create_row(gaps: dict) -> list[str]:
        means = (
            format_interval(*(gaps[f"{s}_{end}"] for end in ("gap", "low", "high"))) for s in ("Clean", "Corrupted")
        )
        return [
            f"`{gaps['model']}`",
            gaps["scaled_by"],
            *means,
            f"{gaps['within']} of {gaps['cells']}",
            gaps["outside"],
        ]

    table = pd.read_csv(RESULTS / "published.csv").fillna("")
    rows = map(create_row, table[~table.model.isin(SOURCE_MODEL_COUNTS)].to_dict("records"))
    return format_table(["Model", "Scaled by", "Clean", "Corrupted", "Within 2 SD", "Outside, in points"], rows)


def format_lehmann_sources() -> str:
    """Return the table of the frozen networks' variation over seeds and over source models."""
    gaps = pd.read_csv(RESULTS / "published.csv").query("scaled_by == 'training'").set_index("model").fillna("")
    rows = []
    for name in SOURCE_MODEL_COUNTS:
        base = name.removesuffix("_donors")
        for table, varied in ((base, "seeds on one source model"), (name, "other source models")):
            count = f"{gaps.within[table]} of {gaps.cells[table]}"
            scores = format_accuracy(table, "Clean"), format_accuracy(table, "Corrupted")
            rows.append(
                [
                    f"`{base}`",
                    f"{len(read_runs(table))} {varied}",
                    *scores,
                    count,
                    gaps.outside[table] if table == name else "",
                ]
            )
    return format_table(["Model", "Over", "Clean", "Corrupted", "Within the limit", "Outside, in points"], rows)


def format_recall() -> str:
    """Return the table of the results of `training.recall`."""
    groups = pd.read_csv(RESULTS / "recall.csv").groupby(["rule", "erased"])
    rows = (
        [f"`{rule}`", erased, *(f"{t[c].mean():.2f} ± {t[c].std():.2f}" for c in ("input", "untrained", "trained"))]
        for (rule, erased), t in groups
    )
    return format_table(["Rule", "Erased", "The input itself", "Untrained LCL", "Trained LCL"], rows)


PARTS = (
    format_lehmann_accuracy,
    format_lehmann_claims,
    format_lehmann_contributions,
    format_lehmann_variants,
    format_lehmann_published,
    format_lehmann_sources,
    format_recall,
)
