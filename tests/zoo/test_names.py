"""Every way of naming a model, and the limits on what a name may ask for."""

import shutil

import keras
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.zoo import catalog


def test_a_run_its_file_and_a_yaml_on_it_are_one_model(digit_run, few_digits, tmp_path):
    copy = shutil.copy(digit_run / "model.keras", tmp_path / "c++.keras")
    (tmp_path / "mine.yaml").write_text("base: c++.keras+lcl@pool\n")
    images = few_digits["test"][0][:5]
    expected = biozoo.load(digit_run)(images)
    names = {digit_run: "digits", copy: "c__", f"{copy}+oocs+lcl": "c___oocs_lcl", tmp_path / "mine.yaml": "mine"}
    for name, label in names.items():
        model = biozoo.get(name)
        assert (model.name, model.metadata.class_names) == (label, tuple("0123456789"))
        np.testing.assert_allclose(model(images), expected, atol=1e-4)
    assert biozoo.get(digit_run, classes=3).output_shape == (None, 3)


def test_weights_are_a_yaml_key_and_go_under_parts(tmp_path, few_digits):
    (tmp_path / "mine.yaml").write_text("base: tiny_cnn\nweights: mnist\n")
    images = few_digits["test"][0][:5]
    expected = biozoo.get("tiny_cnn", weights="mnist")(images)
    for model in (biozoo.get(tmp_path / "mine.yaml"), biozoo.get("tiny_cnn+simple_cell", weights="mnist")):
        np.testing.assert_allclose(model(images), expected, atol=1e-4)


def test_weights_from_a_run_set_its_architecture_keys(few_digits, tmp_path):
    trained = biozoo.train("tiny_cnn", few_digits, tmp_path, epochs=1, activation="relu", dense=4, image_size=12)
    images = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 1))
    np.testing.assert_array_equal(biozoo.get("tiny_cnn", weights=tmp_path / "model.keras")(images), trained(images))


def test_info_lists_the_insertion_points(digit_run, capsys):
    assert main(["info", str(digit_run)]) == 0
    assert "14×14×4" in capsys.readouterr().out


def test_a_registered_model_takes_photographs_at_their_size(monkeypatch):
    monkeypatch.setattr(catalog, "_registered", {})
    layers = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")
    biozoo.register("mine", lambda input_shape, classes: keras.Sequential([keras.Input(input_shape), *layers]))
    photos = np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), "uint8"), np.arange(20) % 2
    assert biozoo.train("mine", photos, epochs=1).input_shape == (None, 64, 64, 3)


@pytest.mark.parametrize(("text", "expected"), [("no", False), ("Off", False), ("yes", True), ("'false'", False)])
def test_boolean_keys_accept_yaml_1_1_spellings(text, expected, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"base: tiny_cnn\narchitecture: {{frozen: {text}}}\nrecipe: {{flip: {text}}}")
    config = catalog.find_config(tmp_path / "mine.yaml")
    assert (config.architecture["frozen"], config.recipe.flip) == (expected, expected)


ALIASES = "".join(f"    - &a{i} [{', '.join([f'*a{i - 1}' if i else '1'] * 9)}]\n" for i in range(12))


@pytest.mark.parametrize(
    "text",
    [f"search:\n  dense:\n    values:\n{ALIASES}", "description: " + "[" * 5000 + "]" * 5000, "aliases: &a [*a]"],
    ids=["aliases", "deep", "circular"],
)
def test_config_with_unbounded_expansion_is_refused(text, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"base: tiny_cnn\n{text}")
    with pytest.raises(BiozooError, match="the limit of"):
        catalog.find_config(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tiny_lateral_net", {"cells": 1000}),
        ("tiny_cnn", {"dense": 10**9}),
        ("tiny_cnn", {"filters": 10**9}),
        ("tiny_cnn", {"image_size": 2240}),
        ("resnet34", {"image_size": 8000}),
    ],
)
def test_model_past_the_memory_limits_is_refused(name, settings, few_digits):
    with pytest.raises(BiozooError, match="the limit of"):
        biozoo.train(name, few_digits, **settings)
