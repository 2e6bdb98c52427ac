"""Trained models in a comparison: equal training budgets, equal images, and no training image among those scored."""

import json
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.corruptions import registry
from biozoo.evaluation.condition import Condition
from biozoo.evaluation.predictions import read_predictions
from biozoo.models.attach import get_gate_openings
from biozoo.training.loop import EpochLoop

FAST_OPTIONS = {"seeds": 1, "corruptions": None}


@pytest.fixture
def keep_trained_epoch(monkeypatch):
    """Exclude epoch 0 from model selection, so that a run's weights show which layers were trained."""
    run = EpochLoop.run
    monkeypatch.setattr(EpochLoop, "run", lambda loop, model, validates_first: run(loop, model, False))


def read_origins(directory):
    return list(json.loads((directory / "comparison.json").read_text())["origins"].values())


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.usefixtures("keep_trained_epoch")
def test_model_without_the_part_gets_a_new_head_too(in_memory, digit_run, stock_model, few_digits, tmp_path):
    pair = [digit_run, biozoo.attach(digit_run, "oocs") if in_memory else f"{digit_run}+oocs"]
    results = biozoo.compare([*pair, stock_model()], few_digits, tmp_path, epochs=1, **FAST_OPTIONS)
    assert read_origins(tmp_path) == ["new head", "new head", "as it is"]
    assert results.accuracy[2] == stock_model.accuracy(*few_digits["test"])
    trained = biozoo.load(tmp_path / results.model[1] / "seed-0")
    assert trained.get_layer("attached_oocs_gate").get_weights()[0].any()
    expected_opening = get_gate_openings(trained)["attached_oocs_gate"]
    assert pd.read_csv(tmp_path / "runs.csv")["gate:attached_oocs_gate"][1] == pytest.approx(expected_opening)


def test_zoo_model_without_the_part_gets_a_new_head_too(few_digits, tmp_path):
    data = {name: (images, np.where(labels % 2, "odd", "even")) for name, (images, labels) in few_digits.items()}
    biozoo.compare(["tiny_cnn", "tiny_cnn+oocs"], data, tmp_path, weights="mnist", epochs=1, **FAST_OPTIONS)
    assert read_origins(tmp_path) == ["new head", "new head"]


def test_part_cannot_be_added_beside_a_model_scored_without_training(digit_run, few_digits, tmp_path):
    biozoo.compare([digit_run], few_digits, tmp_path, **FAST_OPTIONS)
    with pytest.raises(BiozooError, match="beside digits_oocs it needs a new head too"):
        biozoo.compare([digit_run, f"{digit_run}+oocs"], few_digits, tmp_path, **FAST_OPTIONS)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.usefixtures("keep_trained_epoch")
def test_cortex_trains_the_body_however_it_was_attached(saved, stock_model, few_digits, tmp_path):
    hidden = stock_model(activation="relu")
    model = biozoo.attach(keras.Sequential([hidden, keras.layers.Dense(10, "softmax")]), "cortex")
    if saved:
        biozoo.save(model, model := tmp_path / "mine.keras")
    trained = biozoo.train(model, few_digits, pretrained=True, epochs=1)
    body = next(weight for weight in trained.get_weights() if weight.shape == (784, 10))
    assert not np.array_equal(body, hidden.get_weights()[0])


@pytest.mark.parametrize("part", ["", "+oocs"])
def test_folds_reject_unknown_provenance(part, stock_model, few_digits, tmp_path):
    stock_model().save(tmp_path / "mine.keras")
    with pytest.raises(BiozooError, match="may have been trained on these images"):
        biozoo.compare([f"{tmp_path}/mine.keras{part}"], few_digits, tmp_path / "out", folds=2, pretrained=True)


def test_a_pixel_range_goes_only_to_the_model_that_needs_one(stock_model, few_digits, tmp_path):
    models = [stock_model(), stock_model(inside=False)]
    results = biozoo.compare(models, few_digits, tmp_path, pixel_range=(0, 1), **FAST_OPTIONS)
    assert results.accuracy.tolist() == [stock_model.accuracy(*few_digits["test"])] * 2


def test_outputs_at_chance_are_not_taken_for_the_classes(stock_model, few_digits, tmp_path):
    data = {name: (images, np.arange(len(labels)) % 10) for name, (images, labels) in few_digits.items()}
    with pytest.raises(BiozooError, match="--pretrained"):
        biozoo.compare([stock_model()], data, tmp_path, epochs=1, **FAST_OPTIONS)
    biozoo.compare([stock_model()], data, tmp_path, epochs=1, pretrained=True, **FAST_OPTIONS)
    assert read_origins(tmp_path) == ["new head"]


def test_permuted_outputs_are_rejected(stock_model, few_digits, tmp_path):
    with pytest.raises(BiozooError, match="--class-names"):
        biozoo.compare([stock_model(order=np.roll(range(10), 5))], few_digits, tmp_path, **FAST_OPTIONS)


def test_unknown_provenance_needs_a_given_or_named_split(digit_run, stock_model, few_digits, tmp_path):
    assert biozoo.compare([digit_run], few_digits["test"], tmp_path / "run", **FAST_OPTIONS).images.tolist() == [100]
    for model, weights in ((stock_model(), None), ("tiny_cnn", "mnist")):
        with pytest.raises(BiozooError, match="pass --split all"):
            biozoo.compare([model], few_digits["test"], tmp_path / "out", weights=weights, **FAST_OPTIONS)
    results = biozoo.compare([stock_model()], few_digits["test"], tmp_path / "out", split="all", **FAST_OPTIONS)
    assert results.accuracy.tolist() == [stock_model.accuracy(*few_digits["test"])]


def test_overwritten_weights_do_not_return_the_stored_score(few_digits, tmp_path):
    model, path = biozoo.get("tiny_cnn", weights="mnist"), tmp_path / "best.weights.h5"
    model.save_weights(path)
    biozoo.compare(["tiny_cnn"], few_digits, tmp_path / "out", weights=path, **FAST_OPTIONS)
    model.set_weights([0.9 * weight for weight in model.get_weights()])
    model.save_weights(path)
    with pytest.raises(BiozooError, match="weights was"):
        biozoo.compare(["tiny_cnn"], few_digits, tmp_path / "out", weights=path, **FAST_OPTIONS)


def test_models_of_different_input_sizes_get_the_same_corrupted_images(stock_model, few_digits, tmp_path):
    small = stock_model()
    large = keras.Sequential([keras.Input((84, 84, 1)), keras.layers.AveragePooling2D(3), *small.layers], name="large")
    images, labels = few_digits["test"]
    data = {"test": (images.repeat(3, 1).repeat(3, 2), labels)}
    results = biozoo.compare([small, large], data, tmp_path, corruptions="shot_noise", severities=[5])
    assert results.corruption.tolist() == ["identity", "imagenet-c/shot_noise"] * 2
    condition = Condition.parse("imagenet-c/shot_noise:5")
    first, second = (read_predictions(tmp_path / name / "seed-0", condition) for name in results.model[::2])
    assert np.corrcoef(first.confidence, second.confidence)[0, 1] > 0.98


def test_model_that_trains_cannot_join_when_every_image_was_scored(digit_run, few_digits, tmp_path):
    biozoo.compare([digit_run], few_digits["test"], tmp_path, **FAST_OPTIONS)
    with pytest.raises(BiozooError, match="scored 100 images, but these models have a test split of 20"):
        biozoo.compare([digit_run, "tiny_cnn"], few_digits["test"], tmp_path, **FAST_OPTIONS)


def test_folds_accept_unknown_provenance_with_split_all(stock_model, few_digits, tmp_path):
    biozoo.compare(
        [stock_model()],
        few_digits,
        tmp_path,
        folds=2,
        split="all",
        class_names=list("abcdefghij"),
        pretrained=True,
        epochs=1,
        **FAST_OPTIONS,
    )
    assert read_origins(tmp_path) == ["new head"]
    assert "Cross-validation pooled the data" in (tmp_path / "report.html").read_text()


@pytest.fixture
def register_glare(monkeypatch):
    """Registers the corruption `glare` as a new process would."""

    def register(function):
        monkeypatch.setitem(
            registry.SUITES, registry.CUSTOM_SUITE, replace(registry.SUITES[registry.CUSTOM_SUITE], corruptions={})
        )
        biozoo.register_corruption("glare", function)

    return register


def test_an_edited_corruption_does_not_get_the_cached_images_of_the_old(
    digit_run, few_digits, tmp_path, register_glare
):
    scores = []
    for number, function in enumerate([lambda x, severity, rng: x, lambda x, severity, rng: x * (severity == 1)]):
        register_glare(function)
        results = biozoo.compare([digit_run], few_digits, tmp_path / str(number), corruptions="glare", severities=[5])
        scores.append(results.accuracy.tolist())
    clean = scores[0][0]
    assert scores == [[clean, clean], [clean, 0.1]]


def test_a_registered_corruption_cannot_change_between_two_models(digit_run, few_digits, tmp_path, register_glare):
    register_glare(lambda images, severity, rng: 255 - images)
    for _ in range(2):
        biozoo.compare([digit_run], few_digits, tmp_path, corruptions="glare")
    register_glare(lambda images, severity, rng: images // severity)
    with pytest.raises(BiozooError, match="glare was"):
        biozoo.compare([digit_run], few_digits, tmp_path, corruptions="glare")
    with pytest.raises(BiozooError, match="'shift' is taken"):
        biozoo.register_corruption("shift", lambda images, severity, rng: images)
