"""The migration of `run.json`."""

from typing import Any

from biozoo.runs.migrations.recipe import FORMAT_1_PREPARATION, UNGROUPED, complete_recipe, get_format_1_defaults

_IDENTITY_KEYS = ("loss", "graph", "code", "initial_weights", "pretrained", "callbacks", "objective")


def migrate_run(run: dict[str, Any]) -> dict[str, Any]:
    """Return a run record of format 1 or 2 with the keys of the current format."""
    config = run["config"] and {"parts": []} | run["config"] | {"recipe": complete_recipe(run["config"]["recipe"])}
    recipe = run["recipe"] and complete_recipe(run["recipe"])
    stored_recipe = recipe or config["recipe"]
    migrated = {key: value for key, value in run.items() if key not in ("structure", "wiring", "first_weights")}
    migrated |= {"config": config, "recipe": recipe, "source_options": UNGROUPED}
    migrated |= {"pinned_settings": {}, "pinned_data_options": UNGROUPED}
    if run.get("wiring"):
        migrated["graph"] = run["wiring"]
    if run["format"] == 1:
        migrated["images"] = FORMAT_1_PREPARATION
        migrated["pinned_data_options"] = UNGROUPED | FORMAT_1_PREPARATION
        migrated["pinned_settings"] = get_format_1_defaults(stored_recipe, run["weights"])
        if config and run["weights"] == "mnist":
            migrated["weights"] = f"mnist:{config['name']}"
    if stored_recipe["transfer"] and (config is None or config["family"] == "saved"):
        migrated["pinned_settings"]["pretrained"] = True
    if run["status"] != "training":
        migrated = {"val_balanced_accuracy": run["val_accuracy"], "device": None, "final_weights": None} | migrated
    unrecorded_keys = [key for key in _IDENTITY_KEYS if key not in migrated]
    return dict.fromkeys(unrecorded_keys) | migrated | {"unrecorded_keys": unrecorded_keys}
