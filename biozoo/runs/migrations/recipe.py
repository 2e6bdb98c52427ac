"""The recipes and image preparation of earlier formats, which runs, comparisons and searches share."""

from typing import Any

# How format 1 prepared every image, and how formats 1 and 2 split every data set.
FORMAT_1_PREPARATION = {"crop": 1.0, "interpolation": "bilinear", "bit_depth": 16, "background": "white"}
UNGROUPED = {"group": False}

# The recipe keys that were added after format 1, each with a value that changes no stored model.
_ADDED_KEYS: dict[str, Any] = {
    "min_steps": 0,
    "class_weights": None,
    "randaugment": 0,
    "augmix": 0,
    "transfer": False,
    "fine_tune": 0,
    "zoom": 0,
    "robust": False,
    "skip_degradations": [],
    "update_batch_norm": False,
    "warmup": 0,
    "calibrate_retina": True,  # It has no effect on the retina of a stored model.
}
# The keys whose defaults changed after format 1: for all models, and for those with ImageNet weights.
_CHANGED_KEYS = ("monitor", "class_weights", "min_steps", "transfer", "convolution_from")
_CHANGED_IMAGENET_KEYS = (
    *("optimizer", "learning_rate", "momentum", "weight_decay", "schedule", "decay_epochs"),
    *("batch_size", "epochs", "patience", "flip", "rotate", "shift"),
)


def complete_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    """Return a stored recipe with the keys that its format lacked."""
    return _ADDED_KEYS | recipe


def get_format_1_defaults(recipe: dict[str, Any], weights: str | None) -> dict[str, Any]:
    """Return the values of a format 1 `recipe` for the keys whose defaults have since changed."""
    keys = _CHANGED_KEYS + (_CHANGED_IMAGENET_KEYS if weights == "imagenet" else ())
    return {key: value for key, value in complete_recipe(recipe).items() if key in keys}
