"""The tables and the figure of docs/studies/lateral.md."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd

import biozoo
from biozoo import data as datasets
from biozoo import kernels
from biozoo.corruptions import CORRUPTIONS
from biozoo.layers.association_field import propagate_bursts as evoked
from biozoo.layers.blur import apply_gaussian_blur
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet
from training.lateral import MODEL, VARIANTS
from training.plan import RESULTS, STANDARD_CORRUPTIONS, read_runs
from training.tables.formatting import (
    format_accuracy,
    format_corruption_name,
    format_difference,
    format_mean_and_deviation,
    format_table,
)

COLUMNS = ("Clean", "Standard 15", "Held-out 16", "Clutter")
REFERENCES = {name: label for name, (label, _) in VARIANTS.items()} | {"cortex_net": "`cortex_net`"}


def format_lateral_accuracy() -> str:
    """Return the table of accuracies of cortex_lateral and its references."""
    labels = {MODEL: f"`{MODEL}`"} | REFERENCES
    rows = (
        [label, len(read_runs(name)), *(format_accuracy(name, images) for images in COLUMNS)]
        for name, label in labels.items()
    )
    return format_table(["Network", "Seeds", *COLUMNS], rows)


def format_lateral_differences() -> str:
    """Return the table of cortex_lateral's accuracy minus each reference's."""
    rows = (
        [label, *(format_difference(MODEL, name, images) for images in COLUMNS)] for name, label in REFERENCES.items()
    )
    return format_table([f"`{MODEL}` minus", *COLUMNS], rows)


def format_lateral_corruptions() -> str:
    """Return the table of mean accuracies by corruption, in decreasing order of gain over no layer."""
    labels = {MODEL: f"`{MODEL}`", "field_none": "No layer", "field_shuffled": "Shuffled", "cortex_net": "`cortex_net`"}
    gains = read_runs(MODEL)[list(CORRUPTIONS)].mean() - read_runs("field_none")[list(CORRUPTIONS)].mean()
    rows = (
        [format_corruption_name(corruption), "standard" if corruption in STANDARD_CORRUPTIONS else "held out"]
        + [f"{100 * read_runs(name)[corruption].mean():.1f}" for name in labels]
        for corruption in gains.sort_values(ascending=False).index
    )
    return format_table(["Corruption", "Set", *labels.values()], rows)


def format_lcl_diagnosis() -> str:
    """Return the table of the statistics from `training.lcl_diagnosis`."""
    means = pd.read_csv(RESULTS / "lcl_diagnosis.csv").groupby(["place", "layer"], sort=False).mean()
    rows = (
        [
            *labels,
            f"{m.maps_in:.1f} → {m.maps_out:.1f}",
            f"{m.correlation:.2f}",
            f"{m.inhibitory:.0%}",
            f"{m.clutter_kept:.2f}",
        ]
        for labels, m in means.iterrows()
    )
    return format_table(["After", "Layer", "Independent maps", "Correlation", "Inhibitory", "Clutter kept"], rows)


def format_field_on_photos() -> str:
    """Return the table of accuracies of a pretrained network with the attached layer."""
    table = pd.read_csv(RESULTS / "lateral" / "field_on_photos.csv").set_index(["model", "seed"])
    sets = 100 * pd.DataFrame({"Clean": table.identity, "Corrupted": table.drop(columns="identity").mean(axis=1)})
    rows = (
        [f"`{model}`", *(format_mean_and_deviation(seeds[images]) for images in sets)]
        for model, seeds in sets.groupby("model", sort=False)
    )
    return format_table(["Model", *sets], rows)


def draw_field(path: Path) -> None:
    """Save a figure of the shipped association field's kernel, and of its effect on bundled digits."""
    model = biozoo.get(MODEL, weights="mnist")
    field = model.get_layer("association_field")
    kernel, count = np.asarray(field.get_effective_kernel()), field.kernel.shape[-1]
    bursts = np.zeros((count, 15, 15, count), "float32")
    bursts[range(count), 7, 7, range(count)] = 1
    digits = np.asarray(datasets.load("digits").val.images)
    digits = biozoo.corrupt(digits[:: len(digits) // count][:count], "zigzag", seed=0)
    before, after = map(np.asarray, keras.Model(model.input, [field.input, field.output])(digits.astype("float32")))
    strips = [
        Strip("A cell", "its even Gabor patch", kernels.gabor_pairs()[:count]),
        Strip("Its weights from cells of its orientation", "7×7", [kernel[..., n, n] for n in range(count)]),
        Strip("From those at right angles", "7×7", [kernel[..., n - count // 2, n] for n in range(count)]),
        Strip(
            "What its burst evokes",
            "all maps",
            np.linalg.norm(evoked(apply_gaussian_blur(bursts, 1.0), kernel), axis=-1),
        ),
        Strip("Digits under zigzag", "which training never shows", digits),
        Strip("Their complex cells", "all maps", np.linalg.norm(before, axis=-1)),
        Strip("What the gain changes", "summed over the maps", (after - before).sum(axis=-1)),
    ]
    draw_contact_sheet("A learned association field", "Red is positive, blue negative.", strips, 0.85).savefig(
        path, dpi=110
    )


PARTS = (
    format_lateral_accuracy,
    format_lateral_differences,
    format_lateral_corruptions,
    format_lcl_diagnosis,
    format_field_on_photos,
)
IMAGES = {"association-field.png": draw_field}
