"""The migrations of a model's metadata (`biozoo.json`, and that of an export) and of its run's `seen.npz`."""

import json
from typing import Any

from biozoo.runs.migrations.recipe import FORMAT_1_PREPARATION, UNGROUPED


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return metadata of format 1 or 2 with the keys of the current format."""
    metadata = dict(metadata)
    datasets = metadata.pop("trained_on", None) or []
    last_dataset = metadata.pop("data", None)
    if metadata["format"] == 1:
        shape = metadata.pop("image_shape", None)
        metadata["preparation"] = shape and {"shape": shape, **FORMAT_1_PREPARATION}
        last_dataset = datasets[-1] if datasets else None
    status = "known" if datasets == ["imagenet"] else "unknown"  # A run's seen.npz supersedes this.
    provenance = {"status": status, "datasets": datasets, "last_dataset": last_dataset}
    return metadata | {"provenance": provenance | {"data_options": UNGROUPED if last_dataset else {}}}


def migrate_image_hashes(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a format 2 `seen.npz`, which did not tell training images from validation images."""
    return arrays | {"training_hashes": arrays["hashes"], "data_options": json.dumps(UNGROUPED)}
