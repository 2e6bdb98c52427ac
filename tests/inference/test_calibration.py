"""The temperature, the descriptors and the novelty score."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy.spatial.distance import cdist
from scipy.special import softmax

from biozoo.data import Split
from biozoo.inference import novelty
from biozoo.inference.calibration import NoveltyPredictor, calibrate_model
from biozoo.inference.descriptors import DescriptorExtractor
from biozoo.inference.features import FeatureExtractor, HeadPredictor
from biozoo.inference.predictor import Predictor
from biozoo.inference.temperature import apply_temperature, fit_temperature
from biozoo.models import graph
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.novelty_statistics import compute_threshold

SHAPE = (28, 28, 1)


def build_body(shape=SHAPE):
    """Return a network with three resolutions, whose layers are called a, b and c."""
    convolutions = [layers.Conv2D(4 + i, 3, 2, activation="relu", name=name) for i, name in enumerate("abc")]
    pooled = [layers.GlobalAveragePooling2D(), layers.Dense(12, "tanh")]
    return keras.Sequential([keras.Input(shape), layers.Rescaling(1 / 255), *convolutions, *pooled])


def add_head(body):
    images = keras.Input(SHAPE)
    return keras.Model(images, layers.Dense(10, "softmax", name="probabilities")(body(images)))


class SubclassedModel(keras.Model):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, layers.Dense(10)

    def call(self, images):
        return self.head(self.body(images))


@pytest.mark.parametrize("true_temperature", [0.4, 1, 3])
def test_the_temperature_of_scaled_logits_is_recovered(true_temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # samples of softmax(logits)
    probabilities = softmax(logits * true_temperature, axis=1).astype("float32")
    temperature = fit_temperature(probabilities, labels)
    assert temperature == pytest.approx(true_temperature, rel=0.05)
    calibrated = ops.convert_to_numpy(apply_temperature(probabilities, temperature))
    np.testing.assert_allclose(calibrated, softmax(logits * true_temperature / temperature, axis=1), atol=1e-5)
    assert (calibrated.argmax(1) == logits.argmax(1)).all()


def test_a_small_perfect_sample_does_not_give_certainty():
    probabilities = np.tile(np.float32([0.8, 0.2]), (18, 1))
    calibrated = apply_temperature(probabilities, fit_temperature(probabilities, np.zeros(18, int)))
    assert float(calibrated[0, 0]) == pytest.approx(19 / 20, abs=1e-3)


def test_independent_sigmoids_are_not_scaled():
    assert fit_temperature(np.tile([0.9, 0.6, 0.1], (20, 1)), np.zeros(20, int)) == 1


@pytest.mark.parametrize("count", [5, 19, 50, 328])
def test_the_threshold_accepts_its_rate_of_old_and_new_scores(count):
    samples = np.random.default_rng(0).random((500, count))
    thresholds = np.array([compute_threshold(scores, 0.95) for scores in samples])
    assert (samples <= thresholds[:, None]).mean(axis=1).min() >= 0.95
    assert thresholds.mean() == pytest.approx(min(0.95, count / (count + 1)), abs=0.012)  # uniform scores


@pytest.mark.parametrize("form", ["nested", "free size", "subclassed", "duplicate names"])
def test_descriptors_are_the_embedding_and_the_pooled_moments(form, few_digits):
    body, images = build_body((None, None, 1) if form == "free size" else SHAPE), few_digits["val"][0][:4]
    model = SubclassedModel(body) if form == "subclassed" else add_head(body)
    if form == "duplicate names":
        model = keras.Sequential([keras.Input(SHAPE), layers.Identity(name="a"), model])
    outputs = ops.convert_to_numpy(model(images.astype("float32")))
    probe = keras.Model(body.inputs[0], [body.outputs[0], *(body.get_layer(name).output for name in "abc")])
    embedding, *feature_maps = map(ops.convert_to_numpy, probe(images))
    moments = [(feature_map**power).mean((1, 2)) for power in (1, 2) for feature_map in feature_maps]
    extractor = DescriptorExtractor(model, SHAPE)
    assert extractor.channel_counts == (4, 5, 6)
    for actual in (extractor.compute_rows(images), extractor.build_model()(images)):
        np.testing.assert_allclose(actual, np.hstack([outputs, embedding, *moments]), atol=1e-5)


def test_whitened_length_is_the_mahalanobis_distance_with_shrinkage():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))
    whitening, covariance = novelty._fit_whitening(vectors), np.cov(vectors.T, ddof=0)
    shrunk = (1 - novelty.SHRINKAGE) * covariance + novelty.SHRINKAGE * np.diag(np.diag(covariance))
    expected = cdist(vectors, vectors.mean(0, keepdims=True), "mahalanobis", VI=np.linalg.inv(shrunk))[:, 0]
    actual = np.linalg.norm(vectors @ whitening.kernel.to_numpy() + whitening.bias.to_numpy(), axis=1)
    np.testing.assert_allclose(actual, expected, rtol=0.005)


def test_no_prototype_is_the_mean_of_a_few_images():
    coordinates = np.random.default_rng(0).normal(size=(64, 3))
    coordinates[0] = 100  # an outlier, which k-means gives its own cluster
    labels = np.repeat([0, 1], [62, 2])
    prototypes = novelty._fit_prototypes(coordinates, labels).kernel.to_numpy().T * coordinates.var(0) / -2
    np.testing.assert_allclose(prototypes, [coordinates[1:62].mean(0)], atol=1e-4)


def test_cached_features_give_the_same_calibration_with_no_forward_pass(few_digits, monkeypatch):
    model, (train, val) = add_head(build_body()), (Split(*few_digits[name]) for name in ("train", "val"))
    expected = calibrate_model(Predictor(model, SHAPE), train, val, ModelMetadata())
    predictor = HeadPredictor(model, SHAPE, FeatureExtractor(graph.split_head(model)[0], SHAPE))
    for split in (train, val):
        predictor.body.extract_split(split)
    monkeypatch.setattr(FeatureExtractor, "__call__", None)
    monkeypatch.setattr(DescriptorExtractor, "__call__", None)
    actual = calibrate_model(predictor, train, val, ModelMetadata())
    assert actual.temperature == pytest.approx(expected.temperature, rel=1e-3)
    np.testing.assert_allclose(*(each.novelty.validation_scores.to_numpy() for each in (actual, expected)), atol=0.02)


@pytest.mark.parametrize("form", ["dense only", "convolutional head", "subclassed"])
def test_any_classifier_flags_noise_and_accepts_its_own_images(form, few_digits):
    start = [keras.Input(SHAPE), layers.Rescaling(1 / 255)]
    convolutional_head = [layers.Conv2D(6, 5, 2), layers.Conv2D(10, 5, 2), layers.GlobalAveragePooling2D()]
    model = {
        "dense only": lambda: keras.Sequential([*start, layers.Flatten(), layers.Dense(10, "softmax")]),
        "convolutional head": lambda: keras.Sequential([*start, *convolutional_head, layers.Softmax()]),
        "subclassed": lambda: SubclassedModel(build_body()),
    }[form]()
    predictor = Predictor(model, SHAPE)
    metadata = calibrate_model(predictor, Split(*few_digits["train"]), Split(*few_digits["val"]), ModelMetadata())
    metadata = ModelMetadata.model_validate_json(metadata.model_dump_json())
    predict, threshold = NoveltyPredictor(predictor, metadata), metadata.novelty.get_threshold()
    assert (predict(np.random.default_rng(0).integers(0, 256, (10, *SHAPE), np.uint8))[1] > threshold).all()
    assert np.mean(predict(few_digits["test"][0])[1] > threshold) < 0.15


def test_degenerate_inputs_give_finite_statistics_or_none():
    model, split = add_head(build_body()), Split(np.zeros((70, *SHAPE), np.uint8), np.zeros(70, "int32"))
    predictor = Predictor(model, SHAPE)
    metadata = calibrate_model(predictor, split, split, ModelMetadata())
    assert np.isfinite(NoveltyPredictor(predictor, metadata)(split.images + 9)[1]).all()
    assert calibrate_model(predictor, split.select(np.s_[:9]), split, metadata).novelty is None
    model.layers[-1].bias.assign(np.full(10, np.nan))
    assert calibrate_model(predictor, split, split, metadata) == ModelMetadata()
