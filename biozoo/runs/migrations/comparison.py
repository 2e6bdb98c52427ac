"""The migrations of `comparison.json`, and of the predictions that a comparison stores."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from biozoo.runs.migrations.recipe import FORMAT_1_PREPARATION, UNGROUPED, complete_recipe, get_format_1_defaults

Record = dict[str, Any]

_FORMAT_1_CAVEAT = (
    "This comparison stored only each run's accuracy, so the models count as tested on different images, which widens "
    "the intervals. Running it again stores each prediction."
)


def migrate_comparison(comparison: Record) -> Record:
    """Return a comparison record of format 1 or 2 with the keys of the current format."""
    comparison = {"pinned_settings": {}, "predictions": {}, "caveats": []} | comparison
    if comparison["format"] == 1:
        comparison |= _migrate_format_1(comparison)
    # A format 1 comparison that format 2 extended lists the models that keep their defaults.
    for model in comparison.pop("format_1_models", ()):
        settings = comparison["settings"][model]
        comparison["pinned_settings"][model] = get_format_1_defaults(settings, settings.get("weights"))
    settings = {
        model: keys if comparison["origins"][model] == "as it is" else complete_recipe(keys)
        for model, keys in comparison["settings"].items()
    }
    return (
        {"finished": {"models": [], "shifts": []}, "own_corruptions": {}}
        | comparison
        | {
            "settings": settings,
            "descriptions": {  # That of a model file was its path.
                model: PureWindowsPath(text).name if "digest" in settings[model] else text
                for model, text in comparison["descriptions"].items()
            },
            "model_fingerprints": {},
            "corruption_shapes": {
                model: [*each["size"], each["channels"]] for model, each in comparison["images"].items()
            },
            "source_options": UNGROUPED,
            "robust_models": [],
            "warnings": [],
            "unchecked_models": list(comparison["origins"]),  # They were scored whatever their provenance.
            "outdated_models": [  # The retina has changed since, and is now calibrated by default.
                model
                for model, keys in settings.items()
                if any(part.partition("@")[0] == "retina" for part in keys.get("parts", ()))
            ],
            "portable_command": "",
            "data": comparison["data"] | {"untested_classes": [], "pooled": False, "grouping": {}},
        }
    )


def migrate_predictions(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the arrays of a predictions file with those that format 2 lacked: each image is its own group."""
    if "groups" in arrays:
        return arrays
    about = json.dumps(json.loads(str(arrays["about"])) | {"auroc": np.nan})
    return arrays | {"about": about, "groups": arrays["images"], "names": arrays["images"].astype(str)}


def _migrate_format_1(comparison: Record) -> Record:
    """Return the keys that format 2 added."""
    models, data = comparison["models"], comparison["data"]
    height, width, channels = data["image_shape"]
    return {
        "images": {model: {"size": [height, width], "channels": channels, **FORMAT_1_PREPARATION} for model in models},
        "fingerprints": dict.fromkeys(models, comparison["data_fingerprint"]),
        "controls": {model: None for model in models if comparison["descriptions"][model].startswith("Control:")},
        "origins": dict.fromkeys(models, "trained"),
        "folds": None,
        "left_out": [],
        "shifts": {},
        "attack_images": 200,
        "finished": {"models": models, "shifts": []},
        "format_1_models": models,
        "data": {"imagenet": False, "left_out": 0, "class_names": []} | data,
        "predictions": _impute_predictions(Path(comparison["source"]).with_name("results.csv"), models),
        "caveats": [_FORMAT_1_CAVEAT],
    }


def _impute_predictions(results_path: Path, models: list[str]) -> dict[str, dict[str, list[Record]]]:
    """Return predictions with each run's stored accuracy, by condition key and model, as format 1 stored none.

    Each model is correct on the first images of its own random order, so a paired test treats the models as
    independent. The images have one class and no confidence, so nothing is reported on classes or calibration.
    """
    if not results_path.exists():
        return {}
    results = pd.read_csv(results_path, dtype={"model": str}, keep_default_na=False).sort_values("seed", kind="stable")
    images = np.arange(results.images.max())
    predictions: dict[str, dict[str, list[Record]]] = {}
    ranks = {model: np.random.default_rng(index).permutation(images) for index, model in enumerate(models)}
    shared = {"images": images, "labels": np.zeros_like(images), "confidence": np.full(len(images), np.nan)}
    shared |= {"groups": images, "names": images.astype(str)}
    for row in results.itertuples():
        is_wrong = ranks[row.model] >= round(row.accuracy * len(images))
        about = json.dumps({"auroc": np.nan, "stand_in": bool(row.stand_in), "notes": {}})
        runs = predictions.setdefault(f"{row.corruption}:{row.severity}", {}).setdefault(row.model, [])
        runs.append(shared | {"predicted": -is_wrong.astype(np.int8), "about": about})
    return predictions
