"""Resuming runs whose process was killed or interrupted."""

import signal
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo.training.engine import Engine

SETTINGS = {"epochs": 6, "patience": 2, "dense": 16, "dropout": 0.2, "shift": 0.1, "noise_steps": 100}

# Kills itself at the nth call of a function, so that the kill points are chosen and not left to a race.
SELF_KILLING_SCRIPT = """
import os, signal, sys
import biozoo
from biozoo.runs import directories
from biozoo.training.engine import Engine

data, out, kill_point, count = sys.argv[1:]
owner, name = {"step": (Engine, "validate"), "write": (os, "fsync"), "end": (directories, "write_record")}[kill_point]
original, calls = getattr(owner, name), []

def call_or_kill(*args):
    calls.append(1)
    if len(calls) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*args)

setattr(owner, name, call_or_kill)
biozoo.train("tiny_lateral_net", data, out, **%r)
"""


def test_a_run_killed_at_several_points_equals_an_uninterrupted_run(few_digits_file, tmp_path):
    uninterrupted = biozoo.train("tiny_lateral_net", few_digits_file, tmp_path / "uninterrupted", **SETTINGS)
    out, epochs = tmp_path / "killed", []
    # Within epoch 2; while the checkpoint of epoch 3 is half written; with the model saved but not yet recorded.
    for kill_point, count in [("step", 2), ("write", 3), ("end", 1)]:
        command = [sys.executable, "-c", SELF_KILLING_SCRIPT % SETTINGS, few_digits_file, out, kill_point, str(count)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert process.returncode == -signal.SIGKILL, process.stderr
        epochs.append(len(pd.read_csv(out / "history.csv")))
    assert epochs[:2] == [1, 2]
    resumed = biozoo.train("tiny_lateral_net", few_digits_file, out, **SETTINGS)
    for first, second in zip(uninterrupted.get_weights(), resumed.get_weights(), strict=True):
        np.testing.assert_array_equal(first, second)
    histories = [
        pd.read_csv(directory / "history.csv").drop(columns="seconds")
        for directory in (tmp_path / "uninterrupted", out)
    ]
    pd.testing.assert_frame_equal(*histories)
    assert not list(out.glob(".partial*"))


class DecayByCallCount(keras.callbacks.Callback):
    """Keeps its state in a set, which a checkpoint cannot hold."""

    def __init__(self, epochs_seen):
        super().__init__()
        self.epochs_seen = epochs_seen

    def on_epoch_end(self, epoch, logs=None):
        self.epochs_seen.add(epoch)
        self.model.optimizer.learning_rate = 0.01 / (1 + len(self.epochs_seen))


@pytest.mark.parametrize(
    ("create_callback", "resumed_epochs"),
    [
        (lambda: keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=9.0, factor=0.3), [3, 4]),
        (lambda: DecayByCallCount(set()), [1, 2, 3, 4]),
    ],
    ids=["restored", "restarted"],
)
def test_interrupted_run_with_a_stateful_callback_equals_an_uninterrupted_run(
    create_callback, resumed_epochs, few_digits, tmp_path, monkeypatch
):
    def build_model():
        keras.utils.set_random_seed(0)
        body = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
        return keras.Sequential([keras.Input((28, 28, 1)), *body])

    def train(model, directory):
        return biozoo.train(model, few_digits, directory, epochs=4, callbacks=[create_callback()])

    def interrupt_once(self, seed, epoch, label):
        epochs.append(epoch)
        if epochs == [1, 2, 3]:
            raise KeyboardInterrupt
        return train_epoch(self, seed, epoch, label)

    expected, model = train(build_model(), None), build_model()
    train_epoch, epochs = Engine.train_epoch, []
    monkeypatch.setattr(Engine, "train_epoch", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train(model, tmp_path)
    np.testing.assert_array_equal(train(model, tmp_path).get_weights()[0], expected.get_weights()[0])
    assert epochs[3:] == resumed_epochs
