"""The properties that every layer must have inside any model."""

import keras
import numpy as np
import pytest

from biozoo import layers

SHAPE = (9, 12, 4)
CASES = [
    (layers.OOCS, {"radius": 1, "gamma": 0.5, "polarity": "both", "strides": 2, "padding": "valid"}),
    (layers.SimpleCell, {"size": 7, "precise": True, "strides": (1, 2), "orientations": 6}),
    (layers.SimpleCell, {"gabor": 3.0}),
    (layers.Angle, {"version": 1, "threshold": -50.0, "centred": True, "pool": 2, "padding": "valid"}),
    (layers.Angle, {}),
    (layers.RandomFilter, {"radius": 3, "gamma": 0.75, "strides": 2}),
    (layers.AddMaps, {"pipeline": 1, "pipelines": 2}),
    (layers.LCL, {"cells": 2, "distance": 1, "seed": 0}),
    (layers.Gate, {"mode": "add", "closed": False}),
    (layers.Gate, {"mode": "blend_rescaled"}),
    (layers.Shuffled, {"layer": keras.saving.serialize_keras_object(layers.OOCS(polarity="both"))}),
    (layers.AssociationField, {"distance": 2, "modulation": 0.5, "connections": "shuffled"}),
    (layers.ImageNorm, {}),
    (layers.MendBorder, {}),
    (layers.EdgePadding, {"pixels": 2}),
    (layers.DivisiveNorm, {"sigma": 1.5, "constant": 0.1, "exponent": 0.5, "tuned": 0.3}),
    (layers.PushPull, {"filters": 3, "kernel_size": 5, "alpha": 0.5}),
    (layers.GaborBank, {"wavelength": 3, "orientations": 3, "cells": "both", "noise": 0.5, "strides": 2}),
    (layers.SpontaneousActivity, {"rate": 0.1, "strength": 1.0, "sigma": 2.0}),
    (layers.Retina, {"without": ("grid",), "constants": {"noise.limit": -0.5}}),
]
MAPS = np.random.default_rng(0).integers(0, 9, (3, *SHAPE)).astype("float32")  # Exact in every type.

every_layer = pytest.mark.parametrize(
    ("layer_class", "options"), CASES, ids=[layer_class.__name__ for layer_class, _ in CASES]
)


def apply_layer(layer, maps):
    """Call `layer` on `maps`, in the form of input that it takes."""
    if isinstance(layer, layers.Retina):  # It takes images, of 32 pixels or more.
        maps = keras.ops.tile(maps[..., :3], (1, 4, 3, 1))
    return layer([maps, maps] if isinstance(layer, layers.AddMaps | layers.Gate) else maps)


def build_model(layer):
    """Return a model of `layer` alone."""
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, apply_layer(layer, inputs))


def test_no_layer_is_missing_from_the_cases():
    assert {layer_class.__name__ for layer_class, _ in CASES} == set(layers.__all__)


@every_layer
def test_it_gives_the_shape_that_it_declares_and_only_push_pull_and_gate_have_weights_to_train(layer_class, options):
    model = build_model(layer_class(**options))
    assert tuple(model(MAPS).shape) == (3, *model.output_shape[1:])
    assert bool(model.trainable_weights) == (layer_class in (layers.PushPull, layers.Gate))


@every_layer
def test_it_is_saved_with_its_options(layer_class, options, tmp_path):
    model = build_model(layer_class(**options))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    assert keras.saving.get_registered_name(layer_class) == f"biozoo>{layer_class.__name__}"
    assert loaded.layers[-1].get_config() == model.layers[-1].get_config()
    np.testing.assert_array_equal(loaded(MAPS), model(MAPS))


@every_layer
def test_it_gives_the_same_output_in_a_compiled_batch_and_alone(layer_class, options):
    model = build_model(layer_class(**options))
    np.testing.assert_allclose(model.predict_on_batch(MAPS)[1:2], model(MAPS[1:2]), rtol=1e-4, atol=1e-4)


@every_layer
def test_it_computes_in_bfloat16(layer_class, options):
    float32_model, bfloat16_model = (
        build_model(layer_class(**options)),
        build_model(layer_class(**options, dtype="mixed_bfloat16")),
    )
    bfloat16_model.set_weights(float32_model.get_weights())
    outputs, expected = bfloat16_model(MAPS), np.asarray(float32_model(MAPS))
    assert keras.backend.standardize_dtype(outputs.dtype) == "bfloat16"
    np.testing.assert_allclose(keras.ops.cast(outputs, "float32"), expected, atol=0.05 * np.abs(expected).max())


@every_layer
def test_gradients_pass_through_it(layer_class, options):
    inputs, dense = keras.Input(SHAPE), keras.layers.Dense(4, kernel_initializer="identity")
    model = keras.Model(inputs, apply_layer(layer_class(**options), dense(inputs)))
    model.compile("sgd", "mse")
    model.train_on_batch(MAPS, np.random.default_rng(1).normal(size=(3, *model.output_shape[1:])).astype("float32"))
    change = np.abs(dense.get_weights()[0] - np.eye(4)).max()
    assert 0 < change < np.inf


@pytest.mark.parametrize("layer_class", [layers.OOCS, layers.SimpleCell, layers.Angle, layers.GaborBank])
def test_a_fixed_layer_takes_uint8(layer_class):
    bright = (MAPS + 240).astype("uint8")  # Their sum over the channels would overflow a byte.
    np.testing.assert_array_equal(layer_class()(bright), layer_class()(bright.astype("float32")))
