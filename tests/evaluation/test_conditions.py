"""The conditions, the images that they generate, and the metrics of the resulting predictions."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, precision_score, roc_auc_score

import biozoo
from biozoo import BiozooError, data
from biozoo._util import disk_cache
from biozoo.corruptions import registry
from biozoo.evaluation import image_sets, metrics
from biozoo.evaluation.condition import CLEAN, Condition, Kind, resolve_attacks, resolve_corruptions
from biozoo.evaluation.evaluator import Evaluator
from biozoo.evaluation.predictions import Predictions

PHOTO_SHAPE, DIGIT_SHAPE = (32, 32, 3), (28, 28, 1)


def read_pixels(image_set):
    return np.concatenate(list(image_set.iterate_chunks()))


def resolve_keys(corruptions, severities, shape):
    return [condition.key for condition in resolve_corruptions(corruptions, severities, shape)]


@pytest.fixture
def photos():
    rng = np.random.default_rng(0)
    return data.Split(rng.integers(0, 256, (30, *PHOTO_SHAPE), "uint8"), np.arange(30, dtype="int32") % 3)


def test_every_condition_round_trips_through_its_key():
    conditions = [
        CLEAN,
        Condition(Kind.SHIFT, "fog"),
        Condition.from_corruption("glare", 2),
        *resolve_attacks("pgd:2/255:7"),
    ]
    conditions += resolve_corruptions("all,imagenet-c/all,camera", None, PHOTO_SHAPE)
    assert [Condition.parse(condition.key) for condition in conditions] == conditions
    assert Condition.parse("imagenet-c/fog:3/5") == Condition(Kind.CORRUPTION, "fog", "imagenet-c", 3, is_subset=True)
    assert [Condition.parse(key).suite for key in ("fog:5", "glare:2", "shift:fog")] == ["mnist-c", "own", ""]


def test_bare_names_follow_the_default_suite_of_the_images():
    assert "shear:2" in resolve_keys("default", None, DIGIT_SHAPE)
    assert resolve_keys("contrast", [1, 5], DIGIT_SHAPE) == ["contrast:1", "contrast:5"]
    assert resolve_keys("contrast,mnist-c/fog", [2], (200, 200, 1)) == ["imagenet-c/contrast:2", "fog:2"]


def test_by_default_each_photo_gets_one_severity_and_each_class_all_five(photos):
    sets = Evaluator(photos, resolve_corruptions("default", None, PHOTO_SHAPE)).image_sets
    assert len(sets) == 15 * 5
    for name in biozoo.list_corruptions("imagenet-c"):
        indices = [image_set.indices for condition, image_set in sets.items() if condition.full_name == name]
        assert sorted(np.concatenate(indices)) == list(range(30))
    assert all(np.bincount(photos.labels[each.indices]).tolist() == [2, 2, 2] for each in sets.values())
    contrast = sets[Condition.parse("imagenet-c/contrast:4/5")]
    expected = biozoo.corrupt(photos.images[contrast.indices], "imagenet-c/contrast", 4)
    np.testing.assert_array_equal(read_pixels(contrast), expected)


def test_cached_images_equal_generated_ones_and_respect_the_size_limit(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path))
    monkeypatch.setattr(image_sets, "CHUNK_BYTES", 7 * 32 * 32 * 3)
    monkeypatch.setenv("BIOZOO_CACHE_GB", str(2.5 * photos.images.nbytes / image_sets.MAX_CACHE_FRACTION / 1e9))
    grey = data.Split(np.full_like(photos.images, 128), photos.labels)
    sets = Evaluator(grey, resolve_corruptions("mnist-c/gaussian_noise", range(1, 6), PHOTO_SHAPE)).image_sets.values()
    for image_set in sets:
        expected = read_pixels(image_set)
        assert len(np.unique(expected, axis=0)) == 30
        for _ in range(2):
            np.testing.assert_array_equal(read_pixels(image_set.with_cache()), expected)
    assert sum(disk_cache.has_entry(image_set.fingerprint) for image_set in sets) == 2


def test_custom_corruptions_shifts_and_attacks(few_digits, stock_model, monkeypatch):
    monkeypatch.setitem(registry.SUITES, "own", replace(registry.SUITES["own"], corruptions={}))
    biozoo.register_corruption("negative", lambda images, severity, rng: 255 - images)
    images, labels = few_digits["test"]
    mirrored = images[labels > 4][:, :, ::-1], labels[labels > 4]
    shifts = {"mirror": {"train": [array[::2] for array in mirrored], "test": [array[1::2] for array in mirrored]}}
    table = biozoo.evaluate(
        stock_model(), few_digits, "negative", shifts=shifts, attacks=["fgsm:64/255"], attack_images=20
    )
    scores = table.groupby("corruption").accuracy.mean()
    assert scores["negative"] == pytest.approx(stock_model.accuracy(255 - images, labels))
    assert scores["mirror"] == stock_model.accuracy(*mirrored)
    assert scores["fgsm:64/255"] < 0.2 < scores["identity"]
    assert table.images.tolist()[-2:] == [50, 20]  # both splits of the shifted set
    with pytest.raises(BiozooError, match="shift's name"):
        biozoo.evaluate(stock_model(), few_digits, None, shifts={"../x": mirrored})


def test_released_directories_are_not_corrupted_again(photos, write_image_directory, tmp_path):
    model = keras.Sequential([keras.Input(PHOTO_SHAPE), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()])
    model.add(keras.layers.Dense(3, "softmax"))
    sets = {severity: photos.images // severity for severity in range(1, 6)}
    for severity, images in sets.items():
        write_image_directory(tmp_path / "fog" / str(severity), images, photos.labels)
    table = biozoo.evaluate(model, tmp_path, "fog")
    assert list(zip(table.corruption, table.severity, strict=True)) == [("imagenet-c/fog", each) for each in sets]
    assert table.accuracy.tolist() == [
        (model(each).numpy().argmax(1) == photos.labels).mean() for each in sets.values()
    ]


def make_predictions(condition, labels, predicted, confidence=0.9):
    indices = np.arange(len(labels))
    return Predictions(
        condition, indices, labels, predicted, np.broadcast_to(confidence, len(labels)), indices, indices
    )


def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, confidence = rng.choice(3, 4000, p=[0.8, 0.15, 0.05]), rng.uniform(0.5, 1, 4000)
    predicted = np.where(rng.random(4000) < confidence - 0.2, labels, (labels + 1) % 3)
    row = metrics.tabulate_metrics([make_predictions(CLEAN, labels, predicted, confidence)]).iloc[0]
    assert row.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert row.precision == pytest.approx(precision_score(labels, predicted, average="macro"))
    assert row.calibration_error == pytest.approx(0.2, abs=0.02)
    counts = rng.integers(1, 5, (4000, 3)) + np.eye(3)[labels]  # with many ties
    probabilities = counts / counts.sum(1, keepdims=True)
    expected = roc_auc_score(labels, probabilities, multi_class="ovr")
    assert metrics.compute_macro_auroc(probabilities, labels) == pytest.approx(expected)


def test_perfect_balanced_accuracy_is_exactly_1():
    for class_sizes in np.random.default_rng(0).integers(1, 50, (100, 3)):
        labels = np.repeat(range(3), class_sizes)
        assert metrics.compute_balanced_mean(labels == labels, labels) == 1


def test_relative_mce_is_omitted_without_clean_images():
    labels = np.arange(10) % 2
    conditions = [CLEAN, *resolve_corruptions("imagenet-c", range(1, 6), PHOTO_SHAPE)]
    table = metrics.tabulate_metrics(make_predictions(each, labels, 0 * labels) for each in conditions)
    assert metrics.compute_mce(table)["relative_mce"] == 0
    assert metrics.compute_mce(table[1:]) == {"mce": metrics.compute_mce(table)["mce"]}
    assert metrics.compute_mce(table[:-1]) == {}
