"""The recipe defaults that `robust=true` implies. See docs/robust.md."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

FINE_TUNING_DEFAULTS = {
    "fine_tune": 1.0,
    "update_batch_norm": True,
    "learning_rate": 5e-4,
    "schedule": "cosine",
    "warmup": 0.15,
    "epochs": 15,
    "min_steps": 400,
    "flip": True,
    "zoom": 0.3,
}


def get_robust_defaults(
    recipe: Mapping[str, Any], changes: Mapping[str, Any], transfer_defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the keys to insert between `recipe` and `changes`, if `changes` turns `robust` on.

    A pretrained network gets `FINE_TUNING_DEFAULTS`, except for keys that `recipe` has already changed from
    `transfer_defaults`. A network that trains from scratch keeps its own recipe, with degradations added.
    """
    merged = {**recipe, **changes}
    is_switched_on = TypeAdapter(bool).validate_python(merged.get("robust", False)) and not recipe.get("robust")
    if not (is_switched_on and (merged.get("transfer") or merged.get("fine_tune"))):
        return {}
    unchanged = transfer_defaults or recipe
    return {key: value for key, value in FINE_TUNING_DEFAULTS.items() if recipe.get(key) == unchanged.get(key)}
