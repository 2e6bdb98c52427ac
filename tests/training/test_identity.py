"""A stored run is returned only for the same model, settings and data, and the caller's model is left unchanged."""

import shutil
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from PIL import Image

import biozoo
from biozoo import BiozooError, data
from biozoo.cli import main
from biozoo.layers import Retina
from biozoo.runs.provenance import UNTRAINED
from biozoo.training.datasets import exclude_seen_validation_images
from biozoo.training.plan import create_plan
from biozoo.training.trainer import Trainer
from biozoo.zoo.config import Recipe
from biozoo.zoo.fingerprint import compute_fingerprint
from biozoo.zoo.spec import resolve_model


def build_model(gain=1.0, activation="relu", frozen=False, seed=0):
    """Return the same untrained external model for the same arguments. `gain` is visible only in a closure."""

    class Gain(layers.Layer):
        def call(self, x):
            return x * gain

    keras.utils.set_random_seed(seed)
    body = [layers.Rescaling(1 / 255), Gain(), layers.Flatten(), layers.Dense(8, activation, trainable=not frozen)]
    return keras.Sequential([keras.Input((28, 28, 1)), *body, layers.Dense(10, "softmax")], name="mlp")


def schedule_rate(rate):
    return [keras.callbacks.LearningRateScheduler(lambda epoch: rate)]


@pytest.fixture(scope="module")
def stored_run(few_digits, tmp_path_factory):
    directory = tmp_path_factory.mktemp("identity") / "run"
    return directory, biozoo.train(build_model(), few_digits, directory, epochs=1, callbacks=schedule_rate(0.01))


def repeat_run(stored_run, few_digits, model, **changes):
    return biozoo.train(model, few_digits, stored_run[0], **{"epochs": 1, "callbacks": schedule_rate(0.01)} | changes)


def test_same_call_returns_the_stored_run(stored_run, few_digits):
    expected = compute_fingerprint(stored_run[1]).weights
    for model in (build_model(), stored_run[1]):
        assert compute_fingerprint(repeat_run(stored_run, few_digits, model)).weights == expected
    assert compute_fingerprint(biozoo.load(stored_run[0])).weights == expected  # `Gain` is not registered.
    assert stored_run[1].metadata.provenance.status == "known"


def test_any_changed_weight_is_refused_and_kept(stored_run, few_digits):
    rng = np.random.default_rng(0)
    for index in range(4):
        model = build_model()
        arrays = model.get_weights()
        arrays[index].flat[rng.integers(arrays[index].size)] += 1e-3
        model.set_weights(arrays)
        with pytest.raises(BiozooError, match="initial_weights was"):
            repeat_run(stored_run, few_digits, model)
        np.testing.assert_array_equal(model.get_weights()[index], arrays[index])


@pytest.mark.parametrize(
    ("arguments", "key"),
    [({"gain": 2.0}, "code"), ({"activation": "tanh"}, "graph"), ({"frozen": True}, "initial_weights")],
)
def test_any_changed_layer_is_refused(arguments, key, stored_run, few_digits):
    with pytest.raises(BiozooError, match=f"{key} was"):
        repeat_run(stored_run, few_digits, build_model(**arguments))


def test_any_changed_setting_is_refused(stored_run, few_digits):
    changes = {"optimizer": "sgd", "monitor": "val_loss", "class_weights": None, "patience": 2, "epochs": 2}
    changes |= {"seed": 1, "loss": "mse", "callbacks": schedule_rate(0.02), "skip_degradations": "blur"}
    changes |= {"batch_size": 7, "decay_epochs": 7, "min_steps": 7, "flip": True, "robust": True}
    changes |= {"update_batch_norm": True, "calibrate_retina": False}
    defaults = Recipe().model_dump()
    changes |= {key: 0.5 for key, value in defaults.items() if isinstance(value, float) and key != "fine_tune"}
    for key, value in changes.items():
        with pytest.raises(BiozooError, match="other settings"):
            repeat_run(stored_run, few_digits, build_model(), **{key: value})


def test_overwritten_weights_file_is_refused(few_digits, tmp_path):
    options = {"weights": tmp_path / "start.weights.h5", "epochs": 1, "filters": 2, "dense": 4}
    biozoo.get("tiny_cnn", filters=2, dense=4).save_weights(options["weights"])
    assert biozoo.train("tiny_cnn", few_digits, tmp_path / "run", **options).metadata.provenance.is_unknown
    biozoo.get("tiny_cnn", filters=2, dense=4).save_weights(options["weights"])
    with pytest.raises(BiozooError, match="initial_weights was"):
        biozoo.train("tiny_cnn", few_digits, tmp_path / "run", **options)


def test_only_in_place_training_changes_the_callers_model(digit_run, few_digits, tmp_path):
    def get_state():
        return compute_fingerprint(model), [layer.trainable for layer in model.layers], model.metadata, model.name

    model = biozoo.load(digit_run)
    Image.fromarray(few_digits["test"][0][0, ..., 0]).save(image := tmp_path / "digit.png")
    letters = {name: (x, np.array(list("bcdefghija"))[y]) for name, (x, y) in few_digits.items()}
    expected = get_state()
    commands = [
        lambda: biozoo.train(model, letters, epochs=1, transfer=False),
        lambda: biozoo.train(model, few_digits, epochs=1, fine_tune="all", learning_rate=0.01),
        lambda: biozoo.compare([model], letters, tmp_path / "comparison", seeds=1, epochs=1, corruptions=None),
        lambda: biozoo.evaluate(model, few_digits, None, class_names=list("0123456789"), outputs="probabilities"),
        lambda: biozoo.predict(model, image, class_names=list("abcdefghij")),
        lambda: biozoo.attach(model, "oocs"),
        lambda: biozoo.save(model, tmp_path / "copy.keras"),
    ]
    for command in commands:
        assert command() is not model
        assert get_state() == expected


def test_object_and_run_get_the_same_head_for_renamed_classes(digit_run, few_digits):
    letters = {name: (x, np.array(list("bcdefghija"))[y]) for name, (x, y) in few_digits.items()}
    actual, expected = (biozoo.train(model, letters, epochs=1) for model in (biozoo.load(digit_run), digit_run))
    np.testing.assert_array_equal(actual.get_weights()[-2], expected.get_weights()[-2])


def test_all_commands_prefer_a_zoo_name_to_a_directory(digit_run, few_digits_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(digit_run, "tiny_oocs")
    source = ["--data", str(few_digits_file)]
    for arguments in (["evaluate", *source], ["export", "--out", "served"], ["predict", str(few_digits_file)]):
        assert main([arguments[0], "tiny_oocs", *arguments[1:]]) == 1
        assert "untrained; pass its weights (--weights) or a run; write ./tiny_oocs" in capsys.readouterr().err
    assert resolve_model("tiny_oocs").is_trained is False
    for name in ("./tiny_oocs", tmp_path.joinpath("tiny_oocs").relative_to(tmp_path)):
        assert resolve_model(name).provenance.status == "known"


def test_provenance_is_unknown_after_outside_changes_and_for_a_copied_file(digit_run, few_digits, tmp_path):
    dataset, model = data.load(few_digits), biozoo.load(digit_run)
    provenance = resolve_model(model).provenance
    assert provenance.may_overlap(dataset) and not provenance.may_overlap(dataset.test)
    model.weights[0].assign(model.weights[0] * 1.01)
    copy = shutil.copy(digit_run / "model.keras", tmp_path / "copy.keras")
    assert all(resolve_model(each).provenance.may_overlap(dataset.test) for each in (model, copy))


def test_model_file_holds_no_directory_names(digit_run, few_digits_file, tmp_path):
    biozoo.train(digit_run, few_digits_file, tmp_path / "head", epochs=1)
    biozoo.train("tiny_cnn", few_digits_file, tmp_path / "whole", epochs=1, weights=digit_run)
    for run in ("head", "whole"):
        with zipfile.ZipFile(tmp_path / run / "model.keras") as archive:
            assert tmp_path.parent.name.encode() not in b"".join(map(archive.read, archive.namelist()))


def test_validation_excludes_images_of_earlier_training(few_digits):
    first = data.load(few_digits)
    provenance = UNTRAINED.add_dataset(first)
    assert exclude_seen_validation_images(first, provenance, "model") is first
    mixed = [np.concatenate([few_digits["train"][axis][:30], few_digits["val"][axis]]) for axis in (0, 1)]
    for val, expected_count in [(tuple(mixed), 50), (few_digits["train"], 20)]:
        second = data.load({"train": few_digits["test"], "val": val, "test": few_digits["val"]}, group=False)
        actual = exclude_seen_validation_images(second, provenance, "model")
        assert len(actual.val) == expected_count
        assert not np.isin(actual.val.contents, [*first.train.contents, *actual.train.contents]).any()


def test_retina_is_calibrated_on_the_training_images(few_digits):
    dataset = data.load(few_digits, size=(32, 32))
    spec = resolve_model("tiny_cnn+retina").override(filters=2, dense=4)
    expected = Retina().calibrate(dataset.train.images).get_weights()[0]
    for calibrates in (True, False):
        trainer = Trainer(create_plan(spec.override(calibrate_retina=calibrates), dataset), dataset)
        trainer.initialize(0)
        assert np.array_equal(trainer.model.get_weights()[0], expected) == calibrates


def test_source_options_are_recorded(few_digits_file, tmp_path):
    arguments = ["tiny_cnn", "--data", str(few_digits_file), "--epochs", "1", "--set", "dense=4", "--no-groups"]
    assert main(["train", *arguments, "--out", str(tmp_path)]) == 0
    assert pd.read_json(tmp_path / "run.json", typ="series").source_options == {"group": False}
    assert biozoo.load(tmp_path).metadata.provenance.data_options == {"group": False}
