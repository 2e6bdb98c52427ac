"""The state of a run after an epoch, from which it can be resumed."""

import inspect
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from biozoo._util.files import write_atomically
from biozoo._util.schema import is_json_serializable, to_builtin_types
from biozoo.errors import BiozooError
from biozoo.zoo.fingerprint import is_framework_object

CHECKPOINT = "checkpoint.npz"

Metrics = dict[str, float]


@dataclass
class Checkpoint:
    """Shuffling and augmentation need no state, since they are functions of the seed and the epoch.

    Attributes:
        best_values: The model's variables at its best epoch.
        latest_values: The model's and the optimizer's variables after the last epoch.
        history: One row of metrics per epoch.
        best_epoch: The epoch of `best_values`. 0 means the weights before the first epoch.
        initial_metrics: The validation metrics of epoch 0, if it competes for the best epoch.
        callback_states: The result of `get_callback_states`.
    """

    best_values: list[np.ndarray]
    latest_values: list[np.ndarray] = field(default_factory=list)
    history: list[Metrics] = field(default_factory=list)
    best_epoch: int = 0
    initial_metrics: Metrics | None = None
    callback_states: list[dict[str, Any]] | None = field(default_factory=list)

    @property
    def best_metrics(self) -> Metrics | None:
        """The metrics of `best_epoch`, or None if it has none."""
        return self.history[self.best_epoch - 1] if self.best_epoch else self.initial_metrics

    def write(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        progress = {key: value for key, value in vars(self).items() if not key.endswith("_values")}
        with write_atomically(path) as temporary_path:
            text = json.dumps(progress | {"best": len(self.best_values)})
            np.savez(temporary_path, text, *self.best_values, *self.latest_values)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Return the checkpoint in the file `path`."""
        try:
            with path.open("rb") as stream, np.load(stream) as file:
                text, *arrays = file.values()
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise BiozooError(f"{path}: damaged; delete it to train from the start") from None
        progress = json.loads(text.item())
        best_count = progress.pop("best")
        return cls(arrays[:best_count], arrays[best_count:], **progress)


def get_callback_states(callbacks: Sequence[keras.callbacks.Callback]) -> list[dict[str, Any]] | None:
    """Return the attributes that each callback may change, or None if a custom one has any that JSON cannot hold."""
    states = []
    for callback in callbacks:
        state = {name: value for name, value in vars(callback).items() if name not in ("_model", "params")}
        state = {name: to_builtin_types(value) for name, value in state.items() if not callable(value)}
        if is_framework_object(callback):  # Its arguments are settings, and its other objects are made anew.
            arguments = inspect.signature(type(callback)).parameters
            state = {name: value for name, value in state.items() if name not in arguments}
            state = {name: value for name, value in state.items() if isinstance(value, int | float)}
        if not is_json_serializable(state):
            return None
        states.append(state)
    return states
