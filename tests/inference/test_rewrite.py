"""Rewritten and compiled models against the original Keras models. This file also runs on JAX."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import biozoo
from biozoo._util import runtime
from biozoo.inference import compiler, cpu_kernels
from biozoo.inference.compiler import CompiledModel
from biozoo.inference.rewrite import optimize_model

SHAPE = (13, 10, 3)
IMAGES = np.random.default_rng(0).integers(0, 256, (7, *SHAPE), "uint8")
PIXELS = IMAGES.astype("float32")


def build_rewritable_model(frozen_norms=True):
    """Return a model with every type of node that is rewritten, each with a similar node that must not be."""
    keras.utils.set_random_seed(0)

    def apply_with_norm(layer, x, **options):
        return layers.BatchNormalization(**options)(layer(x))

    pixels = keras.Input(SHAPE)
    x = layers.ZeroPadding2D(1)(layers.Rescaling([0.01, 0.005, 0.002], [-1, 0, 0.5])(pixels))
    x = layers.DepthwiseConv2D(3, 2, trainable=False)(x) + layers.Conv2D(3, 3, 2)(layers.ZeroPadding2D(1)(pixels / 255))
    x = apply_with_norm(layers.Conv2D(6, 1, use_bias=False), x)
    stem = layers.Activation("hard_silu")(x)
    x = apply_with_norm(layers.DepthwiseConv2D(5), layers.ZeroPadding2D(2)(stem), scale=False)
    x = apply_with_norm(layers.Conv2D(6, 1, kernel_regularizer="l2"), layers.Activation("silu")(x), center=False) + stem
    x = apply_with_norm(layers.Conv2D(6, 3, activation="relu"), layers.ZeroPadding2D(((2, 0), (1, 1)))(x))
    shared = layers.Conv2D(6, 1, activation="hard_silu")(layers.MaxPooling2D()(x))
    unshared = layers.DepthwiseConv2D((3, 4), 2, "same")(shared)
    x = layers.BatchNormalization()(unshared) * unshared
    inner = keras.Sequential([layers.Conv2D(4, 1, activity_regularizer="l1"), layers.BatchNormalization(axis=1)])
    model = keras.Model(pixels, layers.Dense(3)(layers.Flatten()(inner(x))))
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(rng.uniform(0.5, 2, weight.shape))
    for layer in [*model.layers, *inner.layers]:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = not frozen_norms
    return model


def compute_loss_and_gradients(model, variables, xla=False):
    """Return the regularized loss and its gradients, computed in a compiled function."""

    def compute_loss():
        return ops.mean(ops.cast(model(PIXELS, training=True), "float32") ** 2) + sum(model.losses)

    if keras.backend.backend() == "jax":
        import jax

        def compute_stateless_loss(values):
            with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True):
                return compute_loss()

        return jax.jit(jax.value_and_grad(compute_stateless_loss))([variable.value for variable in variables])
    import tensorflow as tf

    @tf.function(jit_compile=xla, autograph=False)
    def run_step():
        with tf.GradientTape() as tape:
            value = compute_loss()
        return value, tape.gradient(value, variables)

    return run_step()


def assert_same_gradients(model):
    optimized, xla = optimize_model(model)
    actual = keras.tree.flatten(compute_loss_and_gradients(optimized, model.trainable_variables, xla))
    expected = keras.tree.flatten(compute_loss_and_gradients(model, model.trainable_variables))
    for actual_value, expected_value in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_value, expected_value, rtol=1e-3, atol=1e-5 * float(np.abs(expected[0])))
    return optimized, xla


@pytest.mark.parametrize("frozen_norms", [True, False])
def test_a_rewritten_model_has_the_same_loss_and_gradients_and_follows_the_weights(frozen_norms):
    model = build_rewritable_model(frozen_norms)
    optimized, xla = assert_same_gradients(model)
    assert not xla
    if keras.backend.backend() == "tensorflow":  # A training call also updates the moving statistics alike.
        initial_weights, updated_weights = model.get_weights(), []
        for each in (optimized, model):
            model.set_weights(initial_weights)
            each(PIXELS, training=True)
            updated_weights.append(np.concatenate(model.get_weights(), axis=None))
        np.testing.assert_allclose(*updated_weights, rtol=1e-5)
    model.set_weights([weight * 1.1 for weight in model.get_weights()])
    np.testing.assert_allclose(optimized(PIXELS), model(PIXELS), rtol=1e-4)


def test_a_frozen_model_takes_any_number_of_images_and_folds_its_normalisations(monkeypatch):
    model = build_rewritable_model(frozen_norms=False)
    expected = np.asarray(model(PIXELS))
    for layer in [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)][:3]:
        monkeypatch.setattr(layer, "call", None)
    monkeypatch.setattr(compiler, "MAX_BATCH_SIZE", 3)
    forward = CompiledModel(model, SHAPE, frozen=True)
    for count in (0, 1, 3, 7):
        np.testing.assert_allclose(forward(IMAGES[:count]), expected[:count], rtol=1e-4, strict=True)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="XLA gets the plain convolution")
def test_a_wide_frozen_convolution_uses_winograds_method(monkeypatch):
    shape = (13, 18, 128)  # The size is no multiple of the tile size.
    model = keras.Sequential([keras.Input(shape), layers.Conv2D(130, 3, padding="same", bias_initializer="ones")])
    maps = np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")
    expected = model(maps)
    monkeypatch.setattr(ops, "conv", None)
    monkeypatch.setattr(model.layers[0], "call", None)
    np.testing.assert_allclose(CompiledModel(model, shape, frozen=True)(maps), expected, atol=1e-4)


class NumpyModel(keras.Model):
    def call(self, pixels):
        return ops.convert_to_tensor(np.asarray(pixels).mean((1, 2)))


def build_variable_size_model():
    body = [layers.Reshape((13, 10, 1)), layers.Conv2D(2, 3, padding="same"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((None, None)), *body])


@pytest.mark.parametrize(("build", "channels"), [(NumpyModel, 3), (build_variable_size_model, 1)])
def test_any_model_can_be_compiled(build, channels, capsys):
    model, pixels = build(), PIXELS[..., :channels]
    np.testing.assert_allclose(CompiledModel(model, pixels.shape[1:], frozen=True)(pixels), model(pixels), rtol=1e-4)
    assert ("cannot be traced, so it runs eagerly" in capsys.readouterr().err) == (build is NumpyModel)


def test_a_failing_rewrite_is_raised(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "add_bias", None)
    with pytest.raises(TypeError, match="not callable"):
        CompiledModel(build_variable_size_model(), (13, 10, 1), frozen=True)(PIXELS[..., :1])


def test_a_compiled_model_that_is_not_frozen_uses_the_current_weights():
    model, pixels = build_variable_size_model(), PIXELS[..., :1]
    forward = CompiledModel(model, pixels.shape[1:], batch_size=3)
    for _ in range(2):
        model.set_weights([weight + 1 for weight in model.get_weights()])
        np.testing.assert_allclose(forward(pixels), model(pixels), rtol=1e-4)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="op determinism is a TensorFlow setting")
def test_op_determinism_disables_xla(monkeypatch):
    from tensorflow.python.framework import config

    monkeypatch.setattr(cpu_kernels, "compile_activation", None)
    body = [layers.Conv2D(2, 3, padding="same", activation="silu"), layers.MaxPooling2D()]
    model = keras.Sequential([keras.Input(SHAPE), layers.Rescaling(1 / 255), *body])
    assert optimize_model(model)[1]
    config.enable_op_determinism()
    try:
        assert not assert_same_gradients(model)[1]
    finally:
        config.disable_op_determinism()


def test_on_a_gpu_the_model_is_unchanged_and_xla_is_used_only_for_known_layers(monkeypatch):
    monkeypatch.setattr(runtime, "has_gpu", lambda: True)
    model = build_rewritable_model()
    assert assert_same_gradients(model) == (model, True)
    forward = CompiledModel(model, SHAPE, frozen=True)
    expected = model.predict_on_batch(PIXELS)  # On JAX this moves the weights to new buffers.
    np.testing.assert_allclose(forward(IMAGES), expected, rtol=1e-4)
    assert not optimize_model(keras.Sequential([keras.Input(SHAPE), layers.Resizing(4, 4)]))[1]


def test_bfloat16_disables_xla_on_a_cpu():
    """Two convolutions and a pool are enough for TensorFlow's XLA to give NaN."""
    with runtime.use_mixed_precision("bfloat16"):
        body = [layers.Conv2D(8, 3, padding="same", activation="hard_silu") for _ in range(2)]
        model = keras.Sequential([keras.Input(SHAPE), layers.Rescaling(1 / 255), *body, layers.AveragePooling2D(2)])
    optimized, xla = optimize_model(model)
    assert not xla and optimize_model(biozoo.get("tiny_cnn"))[1]
    losses = [compute_loss_and_gradients(each, model.trainable_variables)[0] for each in (optimized, model)]
    np.testing.assert_allclose(*losses, rtol=0.02)
