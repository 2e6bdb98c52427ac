"""Training users' own Keras models, losses and callbacks."""

import json
import random

import keras
import numpy as np
import pytest
from keras import layers, ops

import biozoo
from biozoo import BiozooError
from biozoo.inference.predictor import Predictor
from biozoo.runs.provenance import Provenance
from biozoo.zoo import catalog
from biozoo.zoo.metadata import ModelMetadata


def build_dense(input_shape=(28, 28, 1), classes=10, *body, activation=keras.activations.softmax, **options):
    head = layers.Dense(classes, activation, **options)
    return keras.Sequential([keras.Input(input_shape), layers.Rescaling(1 / 255), *body, layers.Flatten(), head])


def test_a_softmax_outside_any_layer_is_not_applied_twice(few_digits):
    images = keras.Input((28, 28, 1))
    model = keras.Model(images, ops.softmax(layers.Dense(3)(layers.Flatten()(images))))
    batch = few_digits["test"][0][:4]
    np.testing.assert_allclose(Predictor(model, (28, 28, 1))(batch), model(batch), atol=1e-4)


def test_numpy_arguments_work_and_global_random_state_is_preserved(few_digits, tmp_path):
    np.random.seed(5)
    expected = np.random.rand()
    np.random.seed(5)
    numbers = {"dense": 8, "epochs": 1, "seed": 3, "image_size": 16}
    model = biozoo.train("tiny_cnn", few_digits, tmp_path, **{key: np.int64(n) for key, n in numbers.items()})
    assert np.random.rand() == expected
    assert random.random() != random.Random(3).random()
    assert biozoo.load(tmp_path).metadata == model.metadata
    assert biozoo.evaluate(model, few_digits, "fog", severities=np.arange(1, 3)).severity.tolist() == [0, 1, 2]


def test_a_model_that_cannot_be_saved_is_refused_before_training(few_digits, tmp_path):
    class Gain(layers.Layer):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        def call(self, x):
            return self.gain[0] * x

    with pytest.raises(BiozooError, match="cannot be saved"):
        biozoo.train(build_dense((28, 28, 1), 10, Gain(np.ones(1, "float32"))), few_digits, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_changed_builder_does_not_reuse_a_comparison(few_digits, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_registered", {})
    options = {"seeds": 1, "epochs": 1, "corruptions": None}
    biozoo.register("mine", lambda input_shape, classes, act=ops.softmax: build_dense(input_shape, classes))
    biozoo.compare(["mine"], few_digits, tmp_path / "b", **options)
    biozoo.register("mine", lambda input_shape, classes: build_dense(input_shape, classes, layers.MaxPooling2D()))
    with pytest.raises(BiozooError, match="other settings"):
        biozoo.compare(["mine"], few_digits, tmp_path / "b", **options)


def test_fine_tuning_keeps_mnist_in_the_provenance(few_digits):
    model = build_dense()
    model.metadata = ModelMetadata(provenance=Provenance(datasets=("data/mnist.npz",)))
    with pytest.raises(BiozooError, match="--data mnist"):
        biozoo.evaluate(biozoo.train(model, few_digits, epochs=1), "digits")


def test_a_model_of_any_size_is_scored_at_its_training_size(few_digits):
    model = build_dense((None, None, 1), 10, layers.Resizing(8, 8, "bicubic"))  # which XLA cannot compile
    biozoo.train(model, few_digits, epochs=1, image_size=12)
    with pytest.raises(BiozooError, match="12"):  # too small to corrupt, where the data's own 28 would not be
        biozoo.evaluate(model, few_digits, "fog")


def test_one_sigmoid_learns_two_classes(few_digits):
    zeros = {name: (images, labels < 2) for name, (images, labels) in few_digits.items()}
    model = biozoo.train(build_dense(classes=1, activation="sigmoid"), zeros, epochs=8, learning_rate=0.01)
    assert biozoo.evaluate(model, zeros, None).accuracy[0] > 0.85  # always "no" scores 0.8


@pytest.mark.parametrize("as_file", [False, True])
def test_run_from_trained_external_model_has_unknown_provenance(as_file, stock_model, few_digits, tmp_path):
    stock_model().save(tmp_path / "external.keras")
    model, options = (tmp_path / "external.keras", {"pretrained": True}) if as_file else (stock_model(), {})
    assert biozoo.train(model, few_digits, epochs=1, **options).metadata.provenance.is_unknown


@pytest.mark.parametrize("part", ["", "+oocs"])
def test_a_callback_can_set_the_rate_of_a_new_head(part, digit_run, few_digits):
    callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)]
    short, long = (biozoo.train(f"{digit_run}{part}", few_digits, epochs=n, callbacks=callbacks) for n in (1, 2))
    for first, second in zip(short.get_weights(), long.get_weights(), strict=True):
        np.testing.assert_array_equal(first, second)
    assert not any(layer.get_weights()[0].any() for layer in long.layers if "gate" in layer.name)
    with pytest.raises(BiozooError, match="needs schedule=constant"):
        biozoo.train(digit_run, few_digits, callbacks=callbacks, schedule="cosine")


def read_loss_settings(directory):
    record = json.loads((directory / "run.json").read_text())
    return record["loss"], (record["recipe"] or record["config"]["recipe"])["class_weights"]


def test_plain_binary_cross_entropy_keeps_class_weights(few_digits, tmp_path):
    model = build_dense(classes=1, activation="sigmoid")
    model.compile("adam", "binary_crossentropy")
    biozoo.train(model, {name: (x, y == 0) for name, (x, y) in few_digits.items()}, tmp_path, epochs=1)
    assert read_loss_settings(tmp_path) == (None, "balanced")


def test_file_keeps_its_compiled_loss(few_digits, tmp_path):
    model = build_dense()
    model.compile("sgd", keras.losses.CategoricalFocalCrossentropy(gamma=3))
    model.save(tmp_path / "focal.keras")
    biozoo.train(tmp_path / "focal.keras", few_digits, tmp_path / "file", epochs=1)
    biozoo.train(model, few_digits, tmp_path / "object", epochs=1)
    assert read_loss_settings(tmp_path / "file") == read_loss_settings(tmp_path / "object") != (None, "balanced")


def test_unloadable_loss_prevents_training_but_not_scoring(stock_model, few_digits, tmp_path):
    model, file = stock_model(), tmp_path / "mine.keras"

    def my_loss(targets, outputs):
        return keras.losses.sparse_categorical_crossentropy(targets, outputs)

    model.compile("sgd", my_loss)
    model.save(file)
    assert len(biozoo.compare([file], few_digits, tmp_path / "scored", corruptions=None)) == 1
    with pytest.raises(BiozooError, match="my_loss"):
        biozoo.train(file, few_digits, pretrained=True)
    biozoo.train(file, few_digits, epochs=1, loss=my_loss, pretrained=True)
