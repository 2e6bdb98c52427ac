"""Attaching parts to networks that were not designed for them."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import biozoo
from biozoo import kernels
from biozoo.errors import BiozooError
from biozoo.layers import LCL, Gate, Shuffled
from biozoo.layers.parts import PARTS, Part
from biozoo.models.attach import (
    attach,
    get_default_insertion_point,
    get_gate_openings,
    list_insertion_points,
    list_part_layers,
)

GATED_PARTS = [name for name, part in PARTS.items() if part.gate]
IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3)).astype("float32")
LABELS = np.arange(4) % 3


def build_residual():
    pixels = keras.Input((16, 16, 3), name="images")
    x = layers.ZeroPadding2D(name="pad")(layers.Rescaling(1 / 255, name="scale")(pixels))
    x = layers.ReLU(name="stem")(layers.BatchNormalization(name="norm")(layers.Conv2D(6, 3, 2, name="conv")(x)))
    x = layers.Add(name="block")([x, ops.tanh(layers.Conv2D(6, 3, padding="same", name="inner")(x))])
    x = layers.Conv2D(8, 3, 4, name="narrow")(layers.Conv2D(12, 1, name="wide")(x))
    return keras.Model(pixels, layers.Dense(3, "softmax", name="head")(layers.Flatten(name="flat")(x)))


def build_nested():
    """Return a model with a nested base of free input size, and a repeated layer name."""
    base = [keras.Input((None, None, 3)), layers.Conv2D(4, 3, activation="relu", name="same"), layers.MaxPooling2D()]
    top = [layers.Conv2D(5, 3, name="same"), layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")]
    norm = layers.Normalization()
    norm.adapt(IMAGES)
    return keras.Sequential([keras.Input((16, 16, 3)), norm, keras.Sequential(base), *top])


def build_transformer():
    pixels = keras.Input((16, 16, 3))
    x = layers.Reshape((16, 8))(layers.Conv2D(8, 4, 4, name="patches")(pixels / 255))
    x = layers.ZeroPadding1D((1, 0))(x)
    for name in ("block0", "block1"):
        x = layers.Add(name=name)([x, layers.MultiHeadAttention(2, 4)(x, x)])
    return keras.Model(pixels, layers.Dense(3, "softmax")(layers.LayerNormalization()(x)[:, 0]))


@pytest.fixture(autouse=True)
def set_seed():
    keras.utils.set_random_seed(0)


def attach_gated_parts(model, **options):
    for part in GATED_PARTS:
        model = attach(model, part, **options)
    return model


def get_gate_kernels(model):
    return [np.asarray(layer.kernel) for layer in model.layers if isinstance(layer, Gate)]


@pytest.mark.parametrize(
    ("build", "control"), [(build_residual, False), (build_nested, True), (build_transformer, False)]
)
def test_parts_change_nothing_until_they_are_trained_and_the_rest_stays_frozen(build, control, tmp_path):
    model = build()
    model.trainable = False
    expected, attached = model(IMAGES), attach_gated_parts(model, control=control)
    assert list(get_gate_openings(attached).values()) == [0] * len(GATED_PARTS)
    np.testing.assert_allclose(attached(IMAGES), expected, atol=1e-6)
    assert not {id(weight) for weight in model.weights} & {id(weight) for weight in attached.weights}
    assert {id(w) for w in attached.trainable_weights} == {
        id(w) for p in list_part_layers(attached) for w in p.trainable_weights
    }

    (lcl,) = (layer for layer in list_part_layers(attached) if isinstance(layer, LCL))
    lateral = np.asarray(lcl.kernel).copy()
    attached.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", run_eagerly=True)
    attached.train_on_batch(IMAGES, LABELS)
    assert len(get_gate_kernels(attached)) == len(GATED_PARTS) and all(
        np.abs(gate).max() > 0.01 for gate in get_gate_kernels(attached)
    )
    assert np.array_equal(lateral, lcl.kernel) == control
    assert np.abs(attached(IMAGES) - expected).max() > 1e-3
    np.testing.assert_array_equal(model(IMAGES), expected)

    attached.save(tmp_path / "model.keras")
    loaded = biozoo.load(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(IMAGES), attached(IMAGES))
    assert [layer.name for layer in list_part_layers(loaded)] == [layer.name for layer in list_part_layers(attached)]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="export needs TensorFlow")
@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_every_part_exports(format, tmp_path):
    """`export` itself compares the file's outputs with the model's."""
    model = attach(attach_gated_parts(build_transformer(), identity=False), "cortex", control=True)
    assert biozoo.export(model, tmp_path, format).exists()


def test_insertion_points_are_the_feature_maps_and_the_defaults_follow_the_visual_pathway():
    model = build_residual()
    assert list(list_insertion_points(model, trunk=True)) == ["images", "scale", "stem", "block", "wide", "narrow"]
    assert list_insertion_points(model)["inner"] == (8, 8, 6)
    defaults = {part: get_default_insertion_point(model, part) for part in ("cortex", "oocs", "divisive_norm", "lcl")}
    assert defaults == {"cortex": "images", "oocs": "scale", "divisive_norm": "stem", "lcl": "narrow"}
    assert get_default_insertion_point(attach(model, "oocs"), "simple_cell") == "attached_oocs_gate"
    assert (list_insertion_points(build_nested())["same"], list_insertion_points(build_nested())["same_2"]) == (
        (14, 14, 4),
        (5, 5, 5),
    )
    assert get_default_insertion_point(build_transformer(), "lcl") == "block0" and list_insertion_points(
        build_transformer()
    )["block0"] == (4, 4, 8)


def get_layer_output(model, name):
    return np.asarray(keras.Model(model.input, model.get_layer(name).output)(IMAGES))


def test_an_open_gate_puts_the_layer_in_series_and_an_lcl_on_the_scale_of_its_maps():
    model = build_residual()
    model.get_layer("inner").set_weights([100 * weight for weight in model.get_layer("inner").get_weights()])
    maps = get_layer_output(model, "inner")
    normalised = get_layer_output(
        attach(model, "divisive_norm", "inner", identity=False), "attached_divisive_norm_gate"
    )
    np.testing.assert_allclose(normalised, biozoo.layers.DivisiveNorm(tuned=0.5)(maps), atol=1e-4)
    lateral = get_layer_output(attach(model, "lcl", "inner", identity=False), "attached_lcl_gate")
    np.testing.assert_allclose((lateral**2).mean((1, 2, 3)), (maps**2).mean((1, 2, 3)), rtol=1e-4)
    assert np.abs(lateral - maps).mean() > 1


def test_a_gate_that_is_created_open_has_an_opening_of_1():
    openings = get_gate_openings(
        attach(attach(build_residual(), "oocs", identity=False), "divisive_norm", identity=False)
    )
    assert openings == pytest.approx({"attached_oocs_gate": 1, "attached_divisive_norm_gate": 1})


def test_an_attached_lcl_connects_correlated_channels():
    rng = np.random.default_rng(0)
    maps = 50 * rng.normal(size=(4, 28, 28, 3)).repeat(2, axis=-1).astype(
        "float32"
    )  # three pairs of identical channels
    model = attach(keras.Sequential([keras.Input((28, 28, 6)), layers.Identity()]), "lcl", identity=False, noise=0)
    for _ in range(30):
        model(maps, training=True)
    assert np.corrcoef(np.ravel(model(maps)), maps.ravel())[0, 1] > 0.75  # The "code" rule stays at 0.5.


def test_shuffled_kernels_keep_their_sums_norms_and_angles_and_follow_the_seed():
    def draw_kernels(seed):
        keras.utils.set_random_seed(seed)
        model = attach(build_residual(), "simple_cell", control=True, size=7)
        (control,) = (layer for layer in model.layers if isinstance(layer, Shuffled))
        return np.asarray(control.layer.kernels).reshape(4, -1)

    actual, original = draw_kernels(0), kernels.simple_cell(7).reshape(4, -1)
    np.testing.assert_allclose(
        [*actual @ actual.T, actual.sum(1)], [*original @ original.T, original.sum(1)], atol=1e-3
    )
    assert (
        not np.allclose(actual, original)
        and np.array_equal(actual, draw_kernels(0))
        and not np.allclose(actual, draw_kernels(1))
    )


def test_a_part_at_the_input_sees_0_to_255_whatever_the_models_range(monkeypatch):
    clip = Part("", lambda channels: [layers.ReLU(max_value=51)], None, "pixels", None)
    monkeypatch.setitem(PARTS, "clip", clip)
    model = keras.Sequential([keras.Input((16, 16)), layers.Flatten()])
    grey = IMAGES[..., 0] / 127.5 - 1
    clipped = attach(model, "clip", pixel_range=(-1, 1))(grey)
    np.testing.assert_allclose(clipped, np.minimum(grey, -0.6).reshape(4, -1), atol=1e-6)
    assert (clip.trains, clip.has_control, clip.replaces_input) == (False, False, False)
    for first, second in (("clip", "cortex"), ("cortex", "clip")):
        assert list_part_layers(attach(attach(build_residual(), first), second))[0].name == "attached_clip_relu"
    with pytest.raises(BiozooError, match="has no control"):
        attach(model, "clip", control=True)


def test_a_part_computes_in_the_precision_of_its_insertion_point(build_small):
    model = attach_gated_parts(build_small("resnet34", (16, 16, 3), mixed_precision="bfloat16"))
    assert {layer.compute_dtype for layer in list_part_layers(model)} == {"bfloat16"}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["occs"], {}, "did you mean oocs"),
        (["oocs", "steam"], {}, "did you mean stem"),
        (["oocs", "head"], {}, "head: no part can go after it"),
        (["cortex", "stem"], {}, "only at the input"),
        (["oocs"], {"radios": 3}, "oocs: .*'radios'"),
        (["oocs"], {"strides": 2}, "not of the size"),
        (["lcl"], {"cells": 0}, "cells"),
    ],
)
def test_invalid_arguments_are_refused(arguments, options, message):
    with pytest.raises(BiozooError, match=message):
        attach(build_residual(), *arguments, **options)
