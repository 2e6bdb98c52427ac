"""`biozoo.train` and its run directory."""

import errno
import json
import os
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import biozoo
from biozoo import BiozooError, data
from biozoo.cli import main
from biozoo.runs import directories
from biozoo.training import engine
from biozoo.training.plan import create_plan
from biozoo.training.records import DivergenceError
from biozoo.training.trainer import Trainer
from biozoo.zoo.spec import resolve_model

SETTINGS = {"epochs": 3, "dense": 16, "dropout": 0.1, "learning_rate": 3e-3}


def have_same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first.get_weights(), second.get_weights(), strict=True))


def build_linear(classes=10, **dense):
    flat = [keras.Input((28, 28)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    return keras.Sequential([*flat, keras.layers.Dense(classes, **dense)])


@pytest.fixture(scope="module")
def run(few_digits, tmp_path_factory):
    directory = tmp_path_factory.mktemp("train") / "run"
    return directory, biozoo.train("tiny_lateral_net_v2", few_digits, directory, seed=1, **SETTINGS)


def test_run_directory_holds_the_returned_model(run):
    directory, model = run
    record, history = json.loads((directory / "run.json").read_text()), pd.read_csv(directory / "history.csv")
    assert (record["status"], record["seed"], record["class_names"]) == ("finished", 1, list("0123456789"))
    assert record["config"]["architecture"]["dense"] == 16
    assert record["val_loss"] == pytest.approx(history.val_loss.min())
    assert record["val_accuracy"] > 0.5
    loaded = biozoo.load(directory)
    assert have_same_weights(loaded, model)
    assert loaded.get_layer("lcl").noise_steps == 20  # one epoch of 200 images
    assert have_same_weights(keras.saving.load_model(directory / "model.keras"), model)
    logged = EventAccumulator(str(directory / "logs")).Reload()
    assert [event.step for event in logged.Tensors("val_loss")] == [1, 2, 3]


def test_a_seed_gives_the_same_weights_after_other_seeds_and_with_other_test_images(run, few_digits):
    images, labels = few_digits["test"]
    dataset = data.load({**few_digits, "test": (255 - images, labels[::-1])})
    trainer = Trainer(create_plan(resolve_model("tiny_lateral_net_v2").override(**SETTINGS), dataset), dataset)
    trainer.fit(0)
    first_engine = trainer.engine
    assert not have_same_weights(trainer.model, run[1])
    trainer.fit(1)
    assert have_same_weights(trainer.model, run[1])
    assert trainer.engine is first_engine  # and so no second compilation


def test_a_finished_run_is_loaded_and_other_settings_are_refused(run, few_digits):
    directory, model = run
    before = {path: path.read_bytes() for path in directory.glob("[!.]*.*")}
    assert have_same_weights(biozoo.train("tiny_lateral_net_v2", few_digits, directory, seed=1, **SETTINGS), model)
    with pytest.raises(BiozooError, match=r"cells was 5, now 3; seed was 1, now 2"):
        biozoo.train("tiny_lateral_net_v2", few_digits, directory, seed=2, cells=3, **SETTINGS)
    with pytest.raises(BiozooError, match="data_fingerprint"):
        biozoo.train("tiny_lateral_net_v2", "digits", directory, seed=1, **SETTINGS)
    assert before == {path: path.read_bytes() for path in directory.glob("[!.]*.*")}


def test_nonempty_directory_and_second_writer_are_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(BiozooError, match="is not empty"), directories.lock_directory(tmp_path / "run.json", {}):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    record = tmp_path / "new" / "run.json"
    with (
        directories.lock_directory(record, {}),
        pytest.raises(BiozooError, match="another process"),
        directories.lock_directory(record, {}),
    ):
        pass


def test_early_stopping_keeps_the_best_epoch(few_digits, tmp_path, monkeypatch):
    losses, kernels = iter([0.9, 0.5, 0.6, 0.7, 0.1]), []

    def validate(self):
        kernels.append(self.model.get_weights()[0])
        return next(losses), 0.5, 0.5

    monkeypatch.setattr(engine.Engine, "validate", validate)
    model = biozoo.train(build_linear(), few_digits, tmp_path, epochs=5, patience=2)
    assert len(kernels) == 4
    np.testing.assert_array_equal(model.get_weights()[0], kernels[1])


def test_nan_stops_the_run_and_keeps_the_best_epoch(few_digits, tmp_path, monkeypatch):
    train_epoch, first = engine.Engine.train_epoch, []

    def corrupt_second_epoch(self, seed, epoch, label):
        if epoch == 2:
            first.append(self.model.get_weights()[0])
            self.model.weights[0].assign(first[0] * np.nan)
        return train_epoch(self, seed, epoch, label)

    monkeypatch.setattr(engine.Engine, "train_epoch", corrupt_second_epoch)
    with pytest.raises(DivergenceError, match=r"epoch 2 \(.*kernel is the first.*epoch 1 are kept"):
        biozoo.train(build_linear(), few_digits, tmp_path, epochs=5)
    np.testing.assert_array_equal(biozoo.load(tmp_path).get_weights()[0], first[0])
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "diverged"


def test_logits_model_trains_in_place_with_its_compiled_optimizer(few_digits):
    model = build_linear()
    model.compile(keras.optimizers.SGD(0.0))
    before = model.get_weights()[0]
    assert biozoo.train(model, few_digits, epochs=1) is model
    np.testing.assert_array_equal(model.get_weights()[0], before)
    biozoo.train(model, few_digits, epochs=5, learning_rate=0.01)
    assert biozoo.evaluate(model, few_digits, None).accuracy[0] > 0.6


def test_frozen_network_copies_a_trained_convolution(run, few_digits, tmp_path):
    def get_convolution(model):
        return model.get_layer("conv").get_weights()[0]

    model = biozoo.train("tiny_cnn_frozen", few_digits, tmp_path, epochs=1)
    np.testing.assert_array_equal(get_convolution(model), get_convolution(biozoo.load(tmp_path / "convolution")))
    model = biozoo.train("tiny_cnn_frozen", few_digits, epochs=1, convolution_from=str(run[0]))
    np.testing.assert_array_equal(get_convolution(model), get_convolution(run[1]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_learns(few_digits, dtype):
    model = biozoo.train("tiny_lateral_net_v2", few_digits, mixed_precision=dtype, **SETTINGS)
    assert model.get_layer("conv").compute_dtype == dtype
    assert keras.config.dtype_policy().name == "float32"
    assert biozoo.evaluate(model, few_digits, None).accuracy[0] > 0.5


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: build_linear(3), {}, "has 3 outputs, but arrays has 10 classes"),
        (build_linear, {"cells": 2}, "unknown recipe key"),
        (build_linear, {"image_size": 20}, "takes images of"),
        (lambda: "tiny_cnn", {"seed": -1}, "seed must be"),
        (lambda: "tiny_cnn", {"classes": 3}, "comes from the data"),
        (lambda: "tiny_cnn", {"dense": -3}, "dense"),
        (lambda: "tiny_cnn_frozen", {"convolution_from": "nowhere"}, "nowhere: no such"),
    ],
)
def test_invalid_settings_create_no_directory(few_digits, tmp_path, model, options, message):
    with pytest.raises(BiozooError, match=message):
        biozoo.train(model(), few_digits, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_load_refuses_unsafe_and_truncated_files(run, tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "code.keras")
    (tmp_path / "cut.keras").write_bytes((run[0] / "model.keras").read_bytes()[:999])
    later = shutil.copytree(run[0], tmp_path / "later")
    (later / "run.json").write_text('{"format": 99}')
    cases = {"code.keras": "Lambda", "cut.keras": "not a whole", "later": "later biozoo", "": "not a run directory"}
    for name, message in cases.items():
        with pytest.raises(BiozooError, match=message):
            biozoo.load(tmp_path / name)


@pytest.mark.parametrize(("file", "kept_bytes"), [("model.keras", 999), ("model.keras", None), ("history.csv", 0)])
def test_damaged_run_error_names_the_remedy(run, few_digits, tmp_path, file, kept_bytes):
    directory = shutil.copytree(run[0], tmp_path / "run")
    content = (directory / file).read_bytes()
    (directory / file).unlink() if kept_bytes is None else (directory / file).write_bytes(content[:kept_bytes])
    with pytest.raises(BiozooError, match=f"{file}: missing or damaged; restore it, or delete"):
        biozoo.train("tiny_lateral_net_v2", few_digits, directory, seed=1, **SETTINGS)


def test_a_full_disk_names_the_file(few_digits_file, tmp_path, monkeypatch, capsys):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert main(["train", "tiny_cnn", "--data", str(few_digits_file), "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().err == f"biozoo: {tmp_path / 'run.json'}: No space left on device\n"
