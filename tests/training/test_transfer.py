"""Trained networks on new classes: the linear head, fine-tuning and attached parts."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import biozoo
from biozoo import BiozooError
from biozoo.data import Split
from biozoo.inference import features
from biozoo.models.attach import list_part_layers
from biozoo.training import head
from biozoo.training.engine import Engine


@pytest.fixture(scope="module")
def parity(few_digits):
    return {name: (images, np.where(labels % 2, "odd", "even")) for name, (images, labels) in few_digits.items()}


@pytest.fixture
def last_epoch_wins(monkeypatch):
    """Make each validation beat the previous one, so that the fitted head of epoch 0 is not the one that is kept."""
    scores = itertools.count(1)
    monkeypatch.setattr(Engine, "validate", lambda _: [1 / next(scores), 0.5, 0.5])


def list_changed_layers(model, before):
    """Return the names of the layers of `before` whose weights differ in `model`."""
    layers = [layer for layer in before.layers if layer.weights and layer.name != "probabilities"]
    return [x.name for x in layers if not np.array_equal(x.get_weights()[0], model.get_layer(x.name).get_weights()[0])]


def test_a_run_gets_a_new_head_on_features_that_are_computed_once(digit_run, parity, tmp_path, monkeypatch):
    monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path / "cache"))
    counts, call = [], features.FeatureExtractor.__call__
    monkeypatch.setattr(
        features.FeatureExtractor, "__call__", lambda self, images: counts.append(len(images)) or call(self, images)
    )
    model = biozoo.train(digit_run, parity, tmp_path / "run")
    biozoo.train(digit_run, parity, seed=1)
    assert sum(counts) == 200 + 50
    assert list_changed_layers(model, biozoo.load(digit_run)) == []
    assert biozoo.evaluate(tmp_path / "run", parity, None).accuracy[0] > 0.7


@pytest.mark.parametrize(("fraction", "expected"), [(0.5, ["dense"]), ("all", ["conv", "dense"])])
def test_fine_tuning_trains_the_last_layers(digit_run, parity, fraction, expected, last_epoch_wins):
    assert (
        list_changed_layers(biozoo.train(digit_run, parity, fine_tune=fraction, epochs=1), biozoo.load(digit_run))
        == expected
    )


@pytest.mark.parametrize("named", [True, False])
def test_a_part_trains_with_the_head_and_the_body_stays(digit_run, parity, named, tmp_path, last_epoch_wins):
    before = biozoo.load(digit_run)
    model = f"{digit_run}+oocs" if named else biozoo.attach(before, "oocs")
    biozoo.train(model, parity, tmp_path, epochs=1)
    model, images = biozoo.load(tmp_path), parity["test"][0]
    assert list_changed_layers(model, before) == []
    outputs = model(images).numpy()
    for weight in (weight for layer in list_part_layers(model) for weight in layer.trainable_weights):
        weight.assign(0 * weight)
    assert np.abs(model(images).numpy() - outputs).max() > 1e-4


def test_augmentation_is_not_skipped_for_cached_features(digit_run, parity, tmp_path):
    losses = {}
    for key in (None, "randaugment", "augmix"):
        biozoo.train(digit_run, parity, tmp_path / str(key), epochs=1, batch_size=100, **({key: 0.5} if key else {}))
        losses[key] = pd.read_csv(tmp_path / str(key) / "history.csv").loss[0]
    assert losses[None] * 1.02 < min(losses["randaugment"], losses["augmix"])


@pytest.mark.parametrize("classes", [2, 4])
def test_the_head_finds_the_best_boundary_between_uneven_gaussians(classes):
    rng, centres = np.random.default_rng(0), 3 * np.eye(4)[:classes] + 50

    def sample_split(count, frequencies):
        labels = rng.choice(classes, count, p=frequencies / frequencies.sum())
        return Split((centres[labels] + rng.normal(size=(count, 4))).astype("float32"), labels)

    frequencies = np.array([20.0, 1, 1, 1])[:classes]
    kernel, bias = head.fit_head(
        sample_split(4000, frequencies), sample_split(1000, frequencies), 1 / frequencies, "test"
    )
    test = sample_split(4000, np.ones(classes))
    nearest = ((test.images[:, None] - centres) ** 2).sum(2).argmin(1)
    assert np.mean((test.images @ kernel + bias).argmax(1) == nearest) > 0.98


@pytest.mark.parametrize(("image_count", "class_count", "penalty"), [(300, 2, 30.0), (300, 5, 1.0), (20, 3, 3.0)])
def test_logistic_regression_matches_scikit_learn(image_count, class_count, penalty):
    rng = np.random.default_rng(image_count)
    labels, class_weights = np.arange(image_count) % class_count, rng.uniform(0.5, 2, class_count)
    features = (rng.normal(size=(image_count, 30)) + np.eye(30)[labels]) @ rng.normal(size=(30, 30)) + 7
    kernel, bias = head.LogisticRegression(features.astype("float32"), labels, class_weights).fit(penalty)
    scaled = features / features.std(0).mean()
    reference = LogisticRegression(alpha=penalty, tol=1e-9, max_iter=10_000)
    expected = reference.fit(scaled, labels, class_weights[labels]).predict_proba(scaled)
    np.testing.assert_allclose(softmax(features @ kernel + bias, axis=1), expected, atol=0.02)


def test_fitted_head_is_kept_as_epoch_0_if_training_degrades_it(digit_run, parity, tmp_path):
    biozoo.train(digit_run, parity, tmp_path, epochs=1, fine_tune="all", learning_rate=1.0)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["best_epoch"] == 0
    assert record["val_balanced_accuracy"] > pd.read_csv(tmp_path / "history.csv").val_balanced_accuracy[0]
    assert list_changed_layers(biozoo.load(tmp_path), biozoo.load(digit_run)) == []


def test_cached_frozen_layers_do_not_change_fine_tuning(digit_run, parity, last_epoch_wins, monkeypatch):
    actual = biozoo.train(digit_run, parity, fine_tune=0.5, epochs=1)
    monkeypatch.setattr("biozoo.training.trainer.MAX_CACHED_VALUES", 0)
    expected = biozoo.train(digit_run, parity, fine_tune=0.5, epochs=1)
    np.testing.assert_allclose(actual(parity["test"][0]), expected(parity["test"][0]), atol=1e-4)


def test_random_body_is_never_frozen(few_digits):
    with pytest.raises(BiozooError, match="no trained body"):
        biozoo.train("tiny_cnn", few_digits, fine_tune=0.5)
    with pytest.raises(BiozooError, match="freeze a random body"):
        biozoo.train("resnet34", few_digits, frozen=True)


def test_a_part_on_a_zoo_models_weights_trains_without_the_body(digit_run, few_digits):
    model = biozoo.train("tiny_cnn+oocs", few_digits, weights=digit_run, epochs=1)
    assert list_changed_layers(model, biozoo.load(digit_run)) == []


def test_behind_a_new_input_each_seed_fits_its_own_head(digit_run, parity, tmp_path):
    biozoo.compare([f"{digit_run}+cortex"], parity, tmp_path, seeds=2, corruptions=None, epochs=1)
    alone = biozoo.train(f"{digit_run}+cortex", parity, seed=1, epochs=1)
    compared = biozoo.load(tmp_path / "digits_cortex/seed-1")
    np.testing.assert_allclose(compared.get_weights()[-2], alone.get_weights()[-2], atol=1e-4)
