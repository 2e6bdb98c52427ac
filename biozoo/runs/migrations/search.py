"""The migration of `search.json`."""

from typing import Any

from biozoo.runs.migrations.recipe import FORMAT_1_PREPARATION, UNGROUPED, complete_recipe, get_format_1_defaults

_UNRECORDED_KEYS = ["defaults", "prune", "pretrained", "fingerprint", "corruption_code"]


def migrate_search(search: dict[str, Any]) -> dict[str, Any]:
    """Return a search record of format 1 or 2 with the keys of the current format.

    Such a search has no trial of the default settings, stops no trial early, and trains each of Hyperband's trials from
    the start.
    """
    settings = {key: value for key, value in complete_recipe(search["settings"]).items() if key not in search["search"]}
    migrated = search | {
        "settings": settings,
        "defaults": None,
        "prune": False,
        "resumes_promoted_trials": False,
        "source_options": UNGROUPED,
        "pinned_settings": {},
        "pinned_data_options": UNGROUPED,
        "unrecorded_keys": _UNRECORDED_KEYS,
    }
    if search["format"] == 1:
        migrated |= {
            "images": FORMAT_1_PREPARATION,
            "metric": "accuracy",
            "pinned_settings": get_format_1_defaults(search["settings"], search.get("weights")),
            "pinned_data_options": UNGROUPED | FORMAT_1_PREPARATION,
            "unrecorded_keys": [*_UNRECORDED_KEYS, "parts"],
        }
    return migrated
