"""Searches that start from trained weights, in each way of naming them."""

import shlex

import keras
import numpy as np
import pytest

import biozoo
from biozoo.cli import main
from biozoo.training.plan import apply_settings
from biozoo.tuning import space
from biozoo.zoo import catalog
from biozoo.zoo.spec import resolve_model


def test_trials_share_their_features_and_best_yaml_repeats_the_best(
    digit_run, few_digits, write_image_directory, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    images, labels = few_digits["train"]
    data = [
        "--data",
        str(write_image_directory(tmp_path / "parity", np.pad(images, [(0, 0), (0, 0), (4, 4), (0, 0)]), labels % 2)),
    ]
    (tmp_path / "mine.yaml").write_text(f"base: {digit_run}+oocs\nsearch: {{fine_tune: {{min: 0.1, max: 0.9}}}}")
    options = ["--trials", "2", "--workers", "2", "--epochs", "1", "--crop", "0.9", "--seed", "5"]
    assert main(["tune", "mine.yaml", "--out", "search", *data, *options]) == 0
    assert "by accuracy on 20 validation images" in capsys.readouterr().out
    feature_entries = [path for path in tmp_path.glob("cache/*/*.arrays") if "-" not in path.name]  # not decoded files
    assert len(feature_entries) == 2  # of the training and the validation images

    first_line = (tmp_path / "search/best.yaml").read_text().splitlines()[0]
    assert (
        main(["train", "search/best.yaml", "--out", "run", *data, *shlex.split(first_line.partition(" with ")[2])]) == 0
    )
    retrained, best = biozoo.load("run"), biozoo.load("search")
    assert retrained.metadata.preparation == best.metadata.preparation
    assert best.metadata.preparation.crop == 0.9
    for actual, expected in zip(retrained.get_weights(), best.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert set(biozoo.HyperModel("search").config.search) == set(catalog.TRANSFER_SEARCH)


def test_the_features_are_cached_before_several_workers_start(
    digit_run, few_digits, mock_training, tmp_path, monkeypatch
):
    monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path / "cache"))
    mock_training(lambda settings: len(list(tmp_path.glob("cache/*/*.arrays"))) / 10)
    assert list(biozoo.tune(digit_run, few_digits, tmp_path / "out", trials=2, workers=2).score) == [0.2, 0.2]


def test_a_fitted_head_is_epoch_0_so_that_harmful_fine_tuning_loses_nothing(digit_run, few_digits, tmp_path):
    parity = {name: (images, labels % 2) for name, (images, labels) in few_digits.items()}
    (tmp_path / "harmful.yaml").write_text(f"base: {digit_run}\nsearch: {{learning_rate: {{min: 0.5, max: 1.0}}}}")
    trials = biozoo.tune(
        tmp_path / "harmful.yaml", parity, tmp_path / "out", trials=2, epochs=1, fine_tune=1, workers=1
    )
    assert trials.best_epoch[1] == 0
    assert trials.score[1] > 0.7


def get_searched_keys(model, weights=None):
    return set(space.remove_fixed_keys(apply_settings(resolve_model(model, weights), {}), {}).config.search)


def test_keys_that_the_weights_fix_are_not_get_searched_keys(digit_run, capsys):
    assert get_searched_keys("tiny_cnn", digit_run) == {"learning_rate", "dropout"}
    assert "filters is not searched, as the weights would not fit" in capsys.readouterr().err


def test_no_trial_freezes_a_body_that_has_to_train(digit_run, tmp_path):
    keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)]).save(
        tmp_path / "untrained.keras"
    )
    assert "fine_tune" in get_searched_keys(digit_run)
    assert (
        get_searched_keys(tmp_path / "untrained.keras") == get_searched_keys(f"{digit_run}+cortex") == {"learning_rate"}
    )


@pytest.mark.parametrize("weights", ["mnist", "run"])
def test_best_yaml_finds_the_weights_from_any_directory(
    weights, digit_run, few_digits, mock_training, tmp_path, monkeypatch
):
    mock_training(lambda settings: 0.5)
    monkeypatch.chdir(digit_run.parent)
    weights = digit_run.name if weights == "run" else weights
    biozoo.tune("tiny_cnn", few_digits, tmp_path, trials=1, weights=weights)
    expected = biozoo.get("tiny_cnn", weights=weights).get_weights()
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(biozoo.get("best.yaml").get_weights()[0], expected[0])
