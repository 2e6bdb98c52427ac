"""The tables of docs/studies/retina.md, and the retina's headline."""

from collections.abc import Iterable

import pandas as pd

from biozoo.corruptions import select
from training.retina import NETWORKS, RESULTS
from training.tables.formatting import format_corruption_name, format_interval, format_table

GAIN_HEADER = "Gain (95% interval)"
MODELS = (
    ("resnet18", "retina", "resnet18", "photos-test, every severity"),
    ("opencv", "opencv", "resnet18, with OpenCV in the retina's place", "photos-test"),
    ("resnet50", "retina", "resnet50", "photos-test"),
    ("mobilenetv3_large", "retina", "mobilenetv3_large", "photos-test"),
    ("efficientnet_b0", "retina", "efficientnet_b0", "photos-test"),
    ("trashnet_mobilenet", "retina", "mobilenetv3_large, new head", "trashnet"),
    ("trashnet_mobilenet", "calibrated", "mobilenetv3_large, new head, retina calibrated", "trashnet"),
    ("trashnet_dinov2", "retina", "DINOv2-small, new head", "trashnet"),
)


def _read_results(experiment: str, variant: str = "retina") -> pd.DataFrame:
    """Return the rows of `variant` in the CSV of `experiment`, indexed by corruption."""
    table = pd.read_csv(RESULTS / f"{experiment}.csv")
    return table[table.variant == variant].set_index("corruption")


def _format_cells(row: pd.Series) -> list[str]:
    """Return two cells for `row`: the accuracies before and after, and the gain with its interval."""
    return [f"{row.before:.1f} → {row.after:.1f}", format_interval(row.gain, row.low, row.high)]


def _read_finished_results(prefix: str, names: Iterable[str], variant: str = "retina") -> dict[str, pd.DataFrame]:
    """Return the results of each experiment `PREFIX_NAME` that has been run, by name."""
    finished = [name for name in names if (RESULTS / f"{prefix}_{name}.csv").exists()]
    return {name: _read_results(f"{prefix}_{name}", variant) for name in finished}


def format_retina_headline() -> str:
    """Return resnet18's accuracies without and with the retina, as the end of a sentence."""
    keys = ("resnet18", "standard"), ("cameras", "held_out"), ("resnet18", "identity")
    rows = [_read_results(experiment).loc[name] for experiment, name in keys]
    fitted, held_out, clean = (f"from {row.before:.1f}% to {row.after:.1f}%" for row in rows)
    return (
        f"{fitted} under ImageNet-C's corruptions, to which it was fitted, {held_out} under eight held-out "
        f"distortions, and {clean} on clean photographs"
    )


def format_retina_low_light() -> str:
    """Return the gains of the retina and of the gamma curve on ExDark's test split."""
    controls, rows = _read_finished_results("low_light", NETWORKS, "gamma"), []
    for network, results in _read_finished_results("low_light", NETWORKS).items():
        rows.append([network, *_format_cells(results.loc["exdark"]), _format_cells(controls[network].loc["exdark"])[1]])
    return format_table(["Network", "Accuracy", GAIN_HEADER, "The gamma curve's gain"], rows)


def format_retina_side_effects() -> str:
    """Return what light adaptation adds to the circuit on photos-test."""
    labels = {"identity": "clean", "imagenet-c": "ImageNet-C's 15", "camera": "the held-out eight"}
    rows = (
        [labels[suite], format_interval(*results.loc[suite, ["gain", "low", "high"]])]
        for suite, results in _read_finished_results("low_light", labels).items()
    )
    return format_table(["photos-test", "Change (95% interval)"], rows)


def format_retina_defaults() -> str:
    """Return the effect of `RUN+retina`, with default settings, on `photo_small` trained on other images."""
    rows = (
        [
            f"{name}, {results.images.iloc[0]} test images",
            *_format_cells(results.loc["standard"]),
            *_format_cells(results.loc["identity"]),
        ]
        for name, results in _read_finished_results("defaults", ("tiles", "trashnet")).items()
    )
    return format_table(["Images", "Corrupted", GAIN_HEADER, "Clean", GAIN_HEADER], rows)


def format_retina_models() -> str:
    """Return the circuit's effect on each network."""
    rows = []
    for experiment, variant, model, images in MODELS:
        results = _read_results(experiment, variant)
        rows.append([model, images, *_format_cells(results.loc["standard"]), *_format_cells(results.loc["identity"])])
    return format_table(["Network", "Images", "Corrupted", GAIN_HEADER, "Clean", GAIN_HEADER], rows)


def format_retina_corruptions() -> str:
    """Return resnet18's gain under each corruption of ImageNet-C, beside that of the OpenCV baseline."""
    retina, opencv = (
        pd.concat([_read_results("resnet18"), _read_results("extra")]),
        _read_results("opencv", "opencv").gain,
    )
    rows = (
        [
            format_corruption_name(name),
            "yes" if name in opencv else "no",
            *_format_cells(retina.loc[name]),
            f"{opencv[name]:+.1f}" if name in opencv else "",
        ]
        for name in select("imagenet-c/all")
    )
    return format_table(["Corruption", "In the fit", "Accuracy", GAIN_HEADER, "OpenCV's gain"], rows)


def format_retina_cameras() -> str:
    """Return resnet18's gain under each camera distortion."""
    labels = {"fitted": "**mean of the first eight**", "held_out": "**mean of the last eight**"}
    rows = (
        [labels.get(name, name.removeprefix("camera/").replace("_", " ")), *_format_cells(row)]
        for name, row in _read_results("cameras").drop("identity").iterrows()
    )
    return format_table(["Distortion", "Accuracy", GAIN_HEADER], rows)


def format_retina_ablation() -> str:
    """Return the change in accuracy when each mechanism is disabled."""
    rows = []
    for name in pd.read_csv(RESULTS / "ablation.csv").variant.unique():
        results = _read_results("ablation", name)
        mean, largest_losses = results.loc["standard"], results.gain[select("imagenet-c")].nsmallest(2)
        losses = ", ".join(
            f"{corruption.partition('/')[2]} {change:+.0f}" for corruption, change in largest_losses.items()
        )
        rows.append([f"`{name}`", format_interval(mean.gain, mean.low, mean.high), losses])
    return format_table(["Without", "Change under corruption (95% interval)", "Largest losses"], rows)


def format_retina_attack() -> str:
    """Return resnet18's accuracy under each attack."""
    rows = ([f"`{name}`", *_format_cells(row)] for name, row in _read_results("attack").drop("identity").iterrows())
    return format_table(["Attack", "Accuracy", GAIN_HEADER], rows)


PARTS = (
    format_retina_low_light,
    format_retina_side_effects,
    format_retina_defaults,
    format_retina_headline,
    format_retina_models,
    format_retina_corruptions,
    format_retina_cameras,
    format_retina_ablation,
    format_retina_attack,
)
