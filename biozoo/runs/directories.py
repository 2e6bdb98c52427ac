"""Output directories. Each belongs to one job with one set of settings, and has one writer at a time."""

import csv
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from biozoo._util.files import write_text
from biozoo.errors import BiozooError
from biozoo.runs.migrations import FORMAT, Record, migrate_record

MODEL_FILE, RUN_FILE, HISTORY_FILE = "model.keras", "run.json", "history.csv"  # The files of a run.
COMPARISON_FILE, SEARCH_FILE, TRIALS_FILE = "comparison.json", "search.json", "trials.csv"
TRAINING = "training"  # A run's status until it is "finished" or "diverged".
TRAINED, NEW_HEAD, UNCHANGED = "trained", "new head", "as it is"  # The stored roles of a model in a comparison.
_LOCK_FILE = ".lock"
_MAX_DIFFERENCES = 4  # In an error message.


def get_run_directory(comparison: Path, model: str, seed: int) -> Path:
    """Return the directory of one model's run for `seed`, inside the directory `comparison`."""
    return comparison / model / f"seed-{seed}"


def find_model_file(path: Path) -> Path:
    """Return the model file that `path` stands for: itself, a run's, or that of a search's best trial."""
    if (path / SEARCH_FILE).exists():
        return find_model_file(_find_best_run(path))
    if (path / COMPARISON_FILE).exists():
        example = get_run_directory(path, read_record(path / COMPARISON_FILE)["models"][0], 0)
        raise BiozooError(f"{path}: is a comparison; name one of its runs, such as {example}")
    if not path.is_dir():
        return _validate_model_file(path)
    if not (path / RUN_FILE).exists():
        raise BiozooError(f"{path}: not a run directory, as it has no {RUN_FILE}")
    status = read_record(path / RUN_FILE)["status"]
    if zipfile.is_zipfile(path / MODEL_FILE):
        return path / MODEL_FILE
    if status == TRAINING:
        raise BiozooError(f"{path}: its training has not finished; run the same command again to resume it")
    raise make_damaged_file_error(path / MODEL_FILE)


def make_damaged_file_error(file: Path) -> BiozooError:
    """Return the error for a missing or corrupt `file` that a finished run requires."""
    return BiozooError(f"{file}: missing or damaged; restore it, or delete {file.parent} and train again")


@contextmanager
def lock_directory(path: Path, settings: Mapping[str, Any], /, **fields: Any) -> Iterator[Record]:
    """Lock the directory of the record `path`, and yield the record: a new one, or the stored one of the same job.

    Args:
        path: The record's file.
        settings: The job's identity, which must equal the stored one.
        **fields: Stored beside `settings` if the record is new.
    """
    directory = path.parent
    if directory.exists() and not directory.is_dir():
        raise BiozooError(f"{directory}: is a file; the output needs a directory")
    ignored_names = (_LOCK_FILE, f".partial-{path.name}", ".DS_Store")
    if not path.exists() and any(entry.name not in ignored_names for entry in directory.glob("*")):
        raise BiozooError(f"{directory}: is not empty and contains no {path.name}; pass a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BiozooError(f"{directory}: another process is writing there") from None
    try:
        if not path.exists():
            write_record(path, {"format": FORMAT, **settings, **fields})
        yield read_matching_record(path, settings)
    finally:
        lock.release()


def read_matching_record(path: Path, settings: Mapping[str, Any]) -> Record:
    """Return the record at `path`, after checking that it holds `settings`, apart from its `unrecorded_keys`."""
    record = read_record(path)
    keys = [key for key in settings if key not in record.get("unrecorded_keys", ())]
    check_same_settings(path.parent, {key: record.get(key) for key in keys}, {key: settings[key] for key in keys})
    return record


def check_same_settings(directory: Path, stored: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    """Raise BiozooError, naming the differences, unless the `stored` settings of `directory` equal `expected`."""
    if differences := list(_describe_differences(stored, json.loads(json.dumps(expected, default=str)))):
        summary = "; ".join(differences[:_MAX_DIFFERENCES])
        raise BiozooError(f"{directory}: was made with other settings ({summary}); pass a new output directory")


def read_record(path: Path) -> Record:
    """Return the JSON record at `path`, migrated to the current format."""
    try:
        record = json.loads(path.read_bytes())
        return migrate_record({"format": record["format"], **record}, path.stem, path)
    except FileNotFoundError:
        raise BiozooError(f"{path}: no such file") from None
    except BiozooError:
        raise
    except (ValueError, KeyError, TypeError):
        raise BiozooError(f"{path}: damaged, or not written by biozoo") from None


def read_existing_record(path: Path) -> Record:
    """Return the record of a job that is about to be resumed, or an empty one for a new job."""
    return read_record(path) if path.is_file() else {}


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write `record` to `path` as JSON, atomically."""
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False, default=str) + "\n")


def _validate_model_file(path: Path) -> Path:
    """Return `path` if it is a complete `.keras` file or is named as a legacy HDF5 model."""
    if not path.exists():
        raise BiozooError(f"{path}: no such file or directory")
    if path.name.endswith(".weights.h5"):
        raise BiozooError(f"{path}: holds only weights; pass it as weights (--weights), with the model's name")
    if path.suffix not in (".h5", ".hdf5") and not (path.suffix == ".keras" and zipfile.is_zipfile(path)):
        raise BiozooError(f"{path}: not a whole .keras file or a .h5 model")
    return path


def _find_best_run(search: Path) -> Path:
    """Return the run directory of the trial with the highest score in the directory `search`."""
    read_record(search / SEARCH_FILE)
    try:
        with (search / TRIALS_FILE).open(encoding="utf-8-sig", newline="") as file:
            best_trial = max(csv.DictReader(file), key=lambda trial: float(trial["score"] or -math.inf))
        return search / best_trial["run"]
    except (FileNotFoundError, ValueError, KeyError):
        raise BiozooError(f"{search}: has no finished trial in {TRIALS_FILE}; run the same command again") from None


def _describe_differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Yield a phrase for each leaf in which the nested dicts `old` and `new` differ. An absent key counts as None."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from _describe_differences(old.get(name), new.get(name), name)
    elif old != new:
        yield f"{key} was {old!r:.60}, now {new!r:.60}"
