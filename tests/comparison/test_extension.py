"""Comparisons of trained models, with controls and folds, and extending a stored comparison."""

import json

import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.evaluation.condition import Condition
from biozoo.evaluation.predictions import read_predictions
from biozoo.reports import summarise_comparison
from biozoo.training.loop import EpochLoop

SMALL = {"epochs": 1, "dense": 8, "filters": 2}


@pytest.fixture
def fits(monkeypatch):
    """The label of each run that is trained."""
    labels, initialize = [], EpochLoop.__init__
    monkeypatch.setattr(EpochLoop, "__init__", lambda *args: labels.append(args[4]) or initialize(*args))
    return labels


def test_extension_adds_seeds_models_and_conditions_without_retraining(few_digits, tmp_path, fits):
    first = biozoo.compare(["tiny_cnn"], few_digits, tmp_path, seeds=1, corruptions="fog", **SMALL)
    more = {"shifts": {"dim": (few_digits["test"][0] // 2, few_digits["test"][1])}, "attacks": "fgsm:8/255"}
    models = ["tiny_cnn", "tiny_cnn_norm"]
    extended = biozoo.compare(
        models, few_digits, tmp_path, seeds=2, corruptions="snow", attack_images=10, **more, **SMALL
    )
    assert fits == [f"{model}, seed {seed}" for model in models for seed in (0, 1)]
    assert extended.corruption.tolist() == ["identity", "fog", "snow", "dim", "fgsm:8/255"] * 4
    pd.testing.assert_frame_equal(extended[:2], first)
    standalone = biozoo.evaluate(tmp_path / "tiny_cnn/seed-0", few_digits, ["fog", "snow"], shifts=more["shifts"])
    assert extended.accuracy[:4].tolist() == standalone.accuracy.tolist()
    assert (
        "transfer"
        in read_predictions(tmp_path / "tiny_cnn_norm/seed-1", Condition.parse("attack:fgsm:8/255")).notes["stages"]
    )

    before = (tmp_path / "comparison.json").read_bytes()
    for changes, message in [
        ({"models": models[1:]}, "also holds 'tiny_cnn'"),
        ({"dense": 9}, "dense was 8"),
        ({"data": "digits"}, "other settings"),
        ({"shifts": None}, "also holds 'dim'"),
    ]:
        with pytest.raises(BiozooError, match=message):
            biozoo.compare(**{"models": models, "data": few_digits, "out": tmp_path, **more, **SMALL} | changes)
    assert (tmp_path / "comparison.json").read_bytes() == before


def test_trained_models_are_scored_on_images_that_none_was_trained_on(
    digit_run, few_digits, stock_model, tmp_path, fits
):
    images, labels = few_digits["test"]
    leaky = [
        np.concatenate([test, train[:7]]) for test, train in zip(few_digits["test"], few_digits["train"], strict=True)
    ]
    results = biozoo.compare([digit_run, stock_model()], {"test": leaky}, tmp_path, corruptions=None)
    assert fits == []
    assert results.images.tolist() == [100, 100]
    assert results.accuracy.tolist() == [
        biozoo.evaluate(digit_run, corruptions=None).accuracy[0],
        stock_model.accuracy(images, labels),
    ]
    assert set(json.loads((tmp_path / "comparison.json").read_text())["origins"].values()) == {"as it is"}


def test_other_classes_get_a_new_head_and_each_part_its_control(digit_run, few_digits, tmp_path, capsys):
    data = {name: (images, np.where(labels % 2, "odd", "even")) for name, (images, labels) in few_digits.items()}
    results = biozoo.compare(
        [digit_run, f"{digit_run}+oocs"], data, tmp_path, seeds=1, corruptions="fog", controls=True, epochs=1
    )
    assert "digits: gets a new head" in capsys.readouterr().err
    record = json.loads((tmp_path / "comparison.json").read_text())
    assert record["controls"] == {"digits_oocs_control": "digits_oocs"}
    assert pd.read_csv(tmp_path / "runs.csv").epochs.tolist() == [1, 1, 1]
    standalone = biozoo.evaluate(
        tmp_path / "digits/seed-0", data, "fog"
    )  # through the whole model, not cached features
    assert results.accuracy[:2].tolist() == standalone.accuracy.tolist()


def test_folds_test_every_image_once_with_a_model_that_never_saw_it(few_digits, tmp_path):
    results = biozoo.compare(["tiny_cnn"], few_digits["train"], tmp_path, seeds=1, corruptions="fog", folds=2, **SMALL)
    pooled = read_predictions(tmp_path / "tiny_cnn/seed-0", Condition.parse("fog:5"))
    assert pooled.images.tolist() == list(range(200))
    unseen = [
        biozoo.evaluate(tmp_path / f"tiny_cnn/seed-0/fold-{n}", few_digits["train"], None).iloc[0] for n in (0, 1)
    ]
    assert results.accuracy[0] == pytest.approx(sum(row.accuracy * row.images for row in unseen) / 200)


def test_weights_go_to_the_zoo_models_and_their_controls(few_digits, tmp_path, fits):
    results = biozoo.compare(
        ["tiny_lateral_net"], few_digits, tmp_path, weights="mnist", controls=True, corruptions=None
    )
    assert (fits, results.model.tolist()) == ([], ["tiny_lateral_net", "tiny_lateral_net_random"])
    assert results.accuracy.min() > 0.9


def test_added_model_cannot_have_been_trained_on_the_stored_test_images(digit_run, few_digits, stock_model, tmp_path):
    data, baseline = {"test": few_digits["train"]}, stock_model()
    biozoo.compare([baseline], data, tmp_path, corruptions=None)
    with pytest.raises(BiozooError, match="digits: trains on 200 of this comparison's test images"):
        biozoo.compare([baseline, digit_run], data, tmp_path, corruptions=None)


def test_added_severity_keeps_the_stored_rows_and_mean(digit_run, few_digits, tmp_path):
    before = biozoo.compare([digit_run], few_digits, tmp_path, corruptions="imagenet-c/contrast")
    summary = summarise_comparison(tmp_path)
    after = biozoo.compare([digit_run], few_digits, tmp_path, corruptions="imagenet-c/contrast", severities=[5])
    pd.testing.assert_frame_equal(after[:6], before)
    assert after[["severity", "images"]][6:].to_numpy().tolist() == [[5, 100]]
    assert summarise_comparison(tmp_path) == summary


def test_incompatible_image_size_is_rejected(digit_run, few_digits, tmp_path):
    with pytest.raises(BiozooError, match="takes images of"):
        biozoo.compare([digit_run], few_digits, tmp_path, image_size=32)
