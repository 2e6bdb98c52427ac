"""The record of which images a model's weights were trained on."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from biozoo._util.files import write_atomically
from biozoo._util.schema import Schema
from biozoo.errors import BiozooError
from biozoo.runs.migrations import FORMAT, migrate_record

HASHES_FILE = "seen.npz"  # Beside the model file and not inside it, so that sharing a model shares no hash or path.
UNRECORDED_DATASET = "(unrecorded)"  # In `datasets`, for weights that were trained outside biozoo.

# `biozoo.data` is a sibling package and cannot be imported here.
type Split = Any
type Dataset = Any


class Provenance(Schema):
    """What a model's weights were trained on.

    Attributes:
        status: "untrained" for freshly initialized weights. "known" if every training image is among `hashes`, or
            belongs to a public pretraining set. "unknown" otherwise.
        datasets: The names of all data sets that the weights were trained on, oldest first.
        last_dataset: The last of those, if biozoo trained the weights on it.
        data_path: A name with which `biozoo.data.load` finds that data set from any directory, if there is one.
        data_options: The source options with which it was loaded, as `SourceOptions.to_record` gives them.
        data_option_names: The names of those that were set, which a model file stores without their values.
        packed_hashes: The bytes of `hashes`.
        packed_training_hashes: The bytes of `training_hashes`.

    Examples:
        >>> Provenance().is_unknown
        True
    """

    status: Literal["untrained", "known", "unknown"] = "unknown"
    datasets: tuple[str, ...] = ()
    last_dataset: str | None = None
    data_path: str | None = Field(default=None, exclude=True)
    data_options: dict[str, Any] = Field(default={}, exclude=True)
    data_option_names: tuple[str, ...] = ()
    packed_hashes: bytes = Field(default=b"", exclude=True, repr=False)
    packed_training_hashes: bytes = Field(default=b"", exclude=True, repr=False)

    @property
    def is_untrained(self) -> bool:
        """Whether the weights are recorded as freshly initialized."""
        return self.status == "untrained"

    @property
    def is_unknown(self) -> bool:
        """Whether the weights may have been trained on images that are not among `hashes`."""
        return self.status == "unknown"

    @property
    def hashes(self) -> np.ndarray:
        """The sorted uint64 hashes of the recorded training and validation images."""
        return np.frombuffer(self.packed_hashes, "<u8")

    @property
    def training_hashes(self) -> np.ndarray:
        """The subset of `hashes` whose images were used for gradient steps."""
        return np.frombuffer(self.packed_training_hashes, "<u8")

    def find_seen_indices(self, split: Split) -> np.ndarray:
        """Return the indices of the images of `split` that were used for training or validation."""
        return find_matching_indices(split, [self.hashes])

    def may_overlap(self, data: Split | Dataset) -> bool:
        """Return whether the weights may have been trained or validated on any image of a split or data set."""
        splits = [data.train, data.val, data.test] if hasattr(data, "train") else [data]
        return self.is_unknown or any(len(self.find_seen_indices(split)) for split in splits)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields."""
        return self.model_copy(update=changes)

    def add_dataset(self, dataset: Dataset) -> Self:
        """Return the provenance of these weights after training on `dataset`."""
        training_hashes = [dataset.train.contents, dataset.train.digests]
        options = dataset.source_options.to_keywords()
        return self.replace(
            status="unknown" if self.is_unknown else "known",
            datasets=tuple(dict.fromkeys([*self.datasets, dataset.name])),
            last_dataset=dataset.name,
            data_path=_resolve_data_path(dataset.name),
            data_options=dataset.source_options.resolve_paths().to_record(),
            data_option_names=tuple(name for name, value in options.items() if value is not False),
            packed_hashes=_pack_hashes([self.hashes, *training_hashes, dataset.val.contents, dataset.val.digests]),
            packed_training_hashes=_pack_hashes([self.training_hashes, *training_hashes]),
        )

    def write_hashes(self, run_directory: Path) -> None:
        """Write the fields that a model file omits to `run_directory`."""
        with write_atomically(run_directory / HASHES_FILE) as temporary_path:
            np.savez(
                temporary_path,
                format=FORMAT,
                hashes=self.hashes,
                training_hashes=self.training_hashes,
                complete=not self.is_unknown,
                data=self.data_path or "",
                data_options=json.dumps(self.data_options),
            )

    def read_hashes(self, run_directory: Path | None) -> Self:
        """Return a provenance from a model file, completed from its run. A trained model without one is unknown."""
        if self.last_dataset is None:
            return self
        if run_directory is None or not (run_directory / HASHES_FILE).exists():
            return self.replace(status="unknown")
        path = run_directory / HASHES_FILE
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                stored = migrate_record(dict(arrays), "seen", path)
            return self.replace(
                status="known" if stored["complete"] else "unknown",
                data_path=str(stored["data"]) or None,
                data_options=json.loads(str(stored["data_options"])),
                packed_hashes=_pack_hashes([stored["hashes"]]),
                packed_training_hashes=_pack_hashes([stored["training_hashes"]]),
            )
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise BiozooError(f"{path}: damaged; delete it, and the run's training images count as unknown") from None


UNTRAINED = Provenance(status="untrained")


def disambiguate_file_name(name: str) -> str:
    """Return the last component of a path, with "./" before a `name` that would mean a built-in data set."""
    return f"./{name}" if name in ("digits", "imagenet") else name


def find_matching_indices(split: Split, hash_arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the indices of the images of `split` whose hash, before or after preparation, is in `hash_arrays`."""
    hashes = np.concatenate([np.empty(0, np.uint64), *hash_arrays])
    return np.flatnonzero(np.isin(split.contents, hashes) | np.isin(split.digests, hashes))


def _pack_hashes(hash_arrays: Sequence[np.ndarray]) -> bytes:
    """Return the sorted union of `hash_arrays` as little-endian uint64 bytes."""
    return np.unique(np.concatenate(hash_arrays)).astype("<u8").tobytes()


def _resolve_data_path(name: str) -> str | None:
    """Return a data set's name in a form that is valid from any directory, or None for data passed as an object."""
    if name in ("arrays", "tf.data"):
        return None
    path = Path(name).expanduser()
    return str(path.resolve()) if name != "digits" and path.exists() else name
