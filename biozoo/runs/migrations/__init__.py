"""The version of the stored format, and migrations from earlier versions. DEVELOPERS.md has the rules.

A migration changes no file. It returns a complete record, with the values that the earlier release acted on. Three
keys let it do so without a trace of the old format elsewhere:

- `pinned_settings` and `pinned_data_options`: defaults that the stored job keeps if it is resumed.
- `unrecorded_keys`: identity keys that were not stored, and that a resumed job therefore cannot be compared on.
"""

import pkgutil
from typing import Any

from biozoo.errors import BiozooError

FORMAT = 3
Record = dict[str, Any]

# Imported on use: `biozoo list` must not wait for the NumPy and pandas that a migration may need.
_MIGRATIONS = {
    "comparison": "comparison:migrate_comparison",
    "metadata": "metadata:migrate_metadata",
    "run": "run:migrate_run",
    "search": "search:migrate_search",
    "seen": "metadata:migrate_image_hashes",
}


def migrate_record(record: Record, kind: str, source: object) -> Record:
    """Return `record` in the current format.

    Args:
        record: The stored fields. Without a `format` key it has format 1.
        kind: The record's kind, such as "run" or "metadata". A kind without a migration has never changed.
        source: The file that the record came from. A migration finds it under the key "source".

    Raises:
        BiozooError: If a later release wrote the record.
    """
    record = {"format": 1} | record
    if record["format"] > FORMAT:
        raise BiozooError(f"{source}: has format {record['format']}, from a later biozoo; upgrade to open it")
    if record["format"] < FORMAT and kind in _MIGRATIONS:
        migrate = pkgutil.resolve_name(f"{__name__}.{_MIGRATIONS[kind]}")
        record = migrate(record | {"source": source})
        record.pop("source", None)
    return record | {"format": FORMAT}
