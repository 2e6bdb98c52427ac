"""The loop over epochs: validation, early stopping, checkpoints and logs."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from biozoo._util.files import write_text
from biozoo._util.log import logger
from biozoo.errors import BiozooError
from biozoo.runs import directories
from biozoo.training.checkpoint import CHECKPOINT, Checkpoint, Metrics, get_callback_states
from biozoo.training.engine import Engine, assign_values, copy_values
from biozoo.zoo.config import Recipe

VALIDATION_METRICS = ("val_loss", "val_accuracy", "val_balanced_accuracy")

Callbacks = Sequence[keras.callbacks.Callback]


@dataclass(frozen=True)
class FitOptions:
    """The options of `Trainer.fit`. Only `callbacks` is part of a run's identity.

    Attributes:
        callbacks: Keras callbacks, which are called at the start and end of training and of each epoch.
        should_stop: Is given the history before each epoch. True ends the run, as finished.
        resume_from: The directory of another run, whose checkpoint this run starts from if it has none of its own.
        keep_checkpoint: Whether the checkpoint outlives the run, for another run's `resume_from`.
        checkpoint_interval: The least number of seconds between two checkpoints.
        should_calibrate: Is called once the model has its best weights. False skips its temperature and novelty.
    """

    callbacks: Callbacks = ()
    should_stop: Callable[[list[Metrics]], bool] | None = None
    resume_from: Path | None = None
    keep_checkpoint: bool = False
    checkpoint_interval: float = 0.0
    should_calibrate: Callable[[], bool] | None = None


class EpochLoop:
    """Trains one seed, from the start or from a checkpoint.

    Args:
        engine: The compiled model and its data.
        seed: The seed of shuffling and augmentation.
        directory: The run directory, or None to write no files.
        label: Names the run in the log.
        options: The callbacks and the rules for stopping and checkpoints.
    """

    def __init__(self, engine: Engine, seed: int, directory: Path | None, label: str, options: FitOptions) -> None:
        self._engine, self._seed, self._directory = engine, seed, directory
        self._label, self._options = label, options
        self._output_directory = directory if engine.cluster.is_chief else None

    def run(self, model: keras.Model, validates_first: bool) -> tuple[Checkpoint, str | None]:
        """Train, and leave the engine's model at its best epoch.

        Args:
            model: The model that the callbacks see.
            validates_first: Whether the starting weights compete for the best epoch, as epoch 0.

        Returns:
            The final state, and the reason if the loss diverged.
        """
        engine, options, divergence = self._engine, self._options, None
        callbacks = keras.callbacks.CallbackList(
            list(options.callbacks), model=model, epochs=engine.recipe.epochs, verbose=0
        )
        model.stop_training = False
        callbacks.on_train_begin()
        state = self._read_checkpoint() or self._create_checkpoint(validates_first)
        if np.ptp(engine.cluster.gather([len(state.history)])):
            raise BiozooError(f"{self._directory}: the workers found different checkpoints; they must share it")
        resumed_epoch_count = len(state.history)
        last_write_time = time.monotonic()
        while not (model.stop_training or self._is_finished(state)):
            has_progress = len(state.history) > resumed_epoch_count
            if has_progress and time.monotonic() - last_write_time >= options.checkpoint_interval:
                self._write_checkpoint(state)
                last_write_time = time.monotonic()
            if divergence := self._run_epoch(state, callbacks):
                break
        callbacks.on_train_end()
        if options.keep_checkpoint and not divergence:
            self._write_checkpoint(state)
        elif self._output_directory:
            _write_history(state.history, self._output_directory)
        assign_values(engine.model.variables, state.best_values)
        return state, divergence

    def _run_epoch(self, state: Checkpoint, callbacks: keras.callbacks.CallbackList) -> str | None:
        """Train and validate one epoch, and add it to `state`. Return the reason if the loss diverged."""
        engine, recipe = self._engine, self._engine.recipe
        epoch, start_time = len(state.history) + 1, time.perf_counter()
        callbacks.on_epoch_begin(epoch - 1)
        loss, accuracy = engine.train_epoch(self._seed, epoch, f"{self._label}, epoch {epoch}/{recipe.epochs}")
        metrics = {"loss": loss, "accuracy": accuracy, **self._validate()}
        state.history.append({"epoch": epoch, **metrics, "seconds": time.perf_counter() - start_time})
        if not math.isfinite(loss + metrics["val_loss"]):
            return _describe_divergence(engine.model, epoch)
        best = state.best_metrics
        if best is None or _get_monitored_value(metrics, recipe) > _get_monitored_value(best, recipe):
            state.best_values, state.best_epoch = copy_values(engine.model.variables), epoch
        logger.info(f"{self._label}, epoch {epoch}: loss {loss:.4f}, validation accuracy {format_accuracy(metrics)}")
        callbacks.on_epoch_end(epoch - 1, metrics)
        return None

    def _validate(self) -> Metrics:
        """Return the validation metrics of the current weights, by name."""
        return dict(zip(VALIDATION_METRICS, self._engine.validate(), strict=True))

    def _is_finished(self, state: Checkpoint) -> bool:
        """Return whether the epoch limit, early stopping or `should_stop` ends the run."""
        recipe, should_stop, epoch_count = self._engine.recipe, self._options.should_stop, len(state.history)
        if epoch_count >= recipe.epochs or epoch_count - state.best_epoch >= (recipe.patience or math.inf):
            return True
        return bool(epoch_count and should_stop and should_stop(state.history))

    def _create_checkpoint(self, validates_first: bool) -> Checkpoint:
        """Return the state before the first epoch."""
        initial_metrics = self._validate() if validates_first else None
        return Checkpoint(copy_values(self._engine.model.variables), initial_metrics=initial_metrics)

    def _read_checkpoint(self) -> Checkpoint | None:
        """Restore the variables and callbacks from a checkpoint and return it, or return None if none is usable."""
        paths = [directory / CHECKPOINT for directory in (self._directory, self._options.resume_from) if directory]
        path = next(filter(Path.exists, paths), None)
        if path is None:
            return None
        state, variables, callbacks = Checkpoint.read(path), self._engine.variables, self._options.callbacks
        has_variables = [value.shape for value in state.latest_values] == [tuple(each.shape) for each in variables]
        if not has_variables or state.callback_states is None or len(state.callback_states) != len(callbacks):
            missing = "a callback's state" if has_variables else "these variables"
            logger.warning(f"{path}: does not hold {missing}, so training restarts from epoch 1")
            return None
        assign_values(variables, state.latest_values)
        for callback, attributes in zip(callbacks, state.callback_states, strict=True):
            vars(callback).update(attributes)
        logger.info(f"{self._label}: resuming after epoch {len(state.history)}")
        return state

    def _write_checkpoint(self, state: Checkpoint) -> None:
        """Write `state` with the current variables, and the history, if this worker writes files."""
        if self._output_directory:
            state.latest_values = copy_values(self._engine.variables)
            state.callback_states = get_callback_states(self._options.callbacks)
            state.write(self._output_directory / CHECKPOINT)
            _write_history(state.history, self._output_directory)


def format_accuracy(metrics: Metrics) -> str:
    """Return the validation accuracy as text, with the balanced accuracy if that differs by over half a point."""
    accuracy, balanced_accuracy = metrics["val_accuracy"], metrics["val_balanced_accuracy"]
    differs = abs(balanced_accuracy - accuracy) > 0.005
    return f"{accuracy:.2%} ({balanced_accuracy:.2%} balanced)" if differs else f"{accuracy:.2%}"


def _get_monitored_value(metrics: Metrics, recipe: Recipe) -> tuple[float, ...]:
    """Return the sort key of an epoch under `recipe.monitor`. Greater is better."""
    if recipe.monitor == "val_balanced_accuracy":  # On few images it often ties.
        return metrics["val_balanced_accuracy"], -metrics["val_loss"]
    return (-metrics["val_loss"] if recipe.monitor == "val_loss" else metrics["val_accuracy"],)


def _describe_divergence(model: keras.Model, epoch: int) -> str:
    """Return a message on a non-finite loss, which names the first non-finite weight."""
    path = next((weight.path for weight in model.weights if not np.isfinite(weight.numpy()).all()), None)
    cause = f"{path} is the first weight affected" if path else "the weights are finite, so an output overflowed"
    return f"the loss stopped being finite in epoch {epoch} ({cause}); try a lower learning_rate"


def _write_history(history: list[Metrics], directory: Path) -> None:
    """Rewrite history.csv and TensorBoard's events, so that a resumed run neither repeats nor skips an epoch."""
    from tensorboard.summary import Writer

    write_text(directory / directories.HISTORY_FILE, pd.DataFrame(history).to_csv(index=False, lineterminator="\n"))
    for old_events in directory.glob("logs/events.out.tfevents.*"):
        old_events.unlink()
    writer = Writer(str(directory / "logs"))
    for row in history:
        for name in row.keys() - {"epoch"}:
            writer.add_scalar(name, row[name], int(row["epoch"]))
    writer.close()
