"""The compiled steps against Keras's own training. This file also runs on JAX."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import biozoo
from biozoo.data import Split
from biozoo.inference.rewrite import optimize_model
from biozoo.models.attach import list_part_layers
from biozoo.training import batches, optimizers
from biozoo.training.losses import Loss
from biozoo.training.steps import compile_steps
from biozoo.zoo import catalog
from biozoo.zoo.config import Recipe


def build_xla_model():
    return biozoo.get("tiny_lateral_net", (9, 7, 3), 4, dense=8, distance=1, cells=2, hebbian_rate=0.1, noise=0)


def build_onednn_model():
    convolution = layers.Conv2D(4, 3, strides=2, kernel_regularizer="l2")
    body = [layers.Rescaling(1 / 255), convolution, layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input((9, 7, 3)), *body, layers.Dense(4, "softmax")])


@pytest.mark.parametrize(("build", "xla"), [(build_xla_model, True), (build_onednn_model, False)])
def test_steps_equal_stock_training(build, xla):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (3, 5, 9, 7, 3), "uint8"), rng.integers(0, 4, (3, 5), "int32")
    keras.utils.set_random_seed(0)
    model, reference = build(), build()
    reference.set_weights(model.get_weights())
    assert optimize_model(model)[1] == xla
    optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
    optimizer.build(model.trainable_variables)
    run_steps = compile_steps(model, optimizer, Loss(4, logits=False))
    loss, _ = run_steps(images[:2], labels[:2]) + run_steps(images[2:], labels[2:])  # the second call is padded
    reference.compile(keras.optimizers.SGD(0.01, momentum=0.9), "sparse_categorical_crossentropy")
    flat = images.reshape(15, 9, 7, 3).astype("float32")
    history = reference.fit(flat, labels.ravel(), batch_size=5, shuffle=False, verbose=0).history
    assert loss / 3 == pytest.approx(history["loss"][0], abs=1e-4)
    for actual, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_a_part_a_loss_and_class_weights_train_as_in_stock_keras():
    """The part has a separate optimizer, inside a MultiOptimizer."""
    rng, weights = np.random.default_rng(0), np.array([0.5, 1, 2, 3])
    images, labels = rng.integers(0, 256, (2, 5, 9, 7, 3), "uint8"), rng.integers(0, 4, (2, 5), "int32")
    smoothed, recipe = keras.losses.CategoricalCrossentropy(label_smoothing=0.2), Recipe(transfer=True, optimizer="sgd")
    model, reference = (biozoo.attach(build_onednn_model(), "oocs") for _ in range(2))
    reference.set_weights(first := model.get_weights())
    optimizer = optimizers.create_optimizer(recipe, model, 2)
    assert isinstance(optimizer, keras.optimizers.MultiOptimizer)
    optimizer.build(model.trainable_variables)
    compile_steps(model, optimizer, Loss(4, False, smoothed, weights))(images, labels)
    reference.compile(optimizers.create_optimizer(recipe, reference, 2), smoothed)
    for x, y in zip(images, labels, strict=True):
        reference.train_on_batch(x.astype("float32"), np.eye(4)[y], sample_weight=weights[y])
    for actual, expected, before in zip(model.get_weights(), reference.get_weights(), first, strict=True):
        np.testing.assert_allclose(actual - before, expected - before, rtol=0.01, atol=1e-6)
    assert all(ops.any(gate != 0) for layer in list_part_layers(model) for gate in layer.trainable_weights)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="TensorFlow updates its variables in place")
def test_jax_reuses_the_memory_of_its_own_arrays_and_of_no_others():
    model = keras.Sequential([keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(2, "softmax")])
    optimizer, kernel = keras.optimizers.SGD(), model.layers[-1].kernel
    optimizer.build(model.trainable_variables)
    run_steps, arrays = compile_steps(model, optimizer, Loss(2, logits=False)), []
    for _ in range(2):
        arrays.append(kernel.value)
        run_steps(np.ones((1, 3, 2, 2, 1), "uint8"), np.zeros((1, 3), "int32"))
    assert [array.is_deleted() for array in arrays] == [False, True]


def test_an_epoch_shuffles_and_keeps_labels_with_their_images(monkeypatch):
    monkeypatch.setattr(batches, "BYTES_PER_CALL", 40)
    split = Split(np.arange(23, dtype="uint8").repeat(4).reshape(23, 2, 2, 1), np.arange(23))

    def get_order(seed, number):
        chunks = list(batches.iterate_batches(split, Recipe(batch_size=4), seed, number))
        assert all((images[:, :, 0, 0, 0] == labels).all() for images, labels in chunks)
        return np.concatenate([labels.ravel() for _, labels in chunks]).tolist()

    assert len(set(get_order(0, 1))) == 20
    assert get_order(0, 1) == get_order(0, 1) != get_order(0, 2) != get_order(1, 2)


def test_augmentation_stays_within_the_recipe():
    def get_dot_offsets(**recipe):
        images = np.zeros((200, 41, 41, 1), "uint8")
        images[:, 20, 35] = 255
        changed = batches.transform_geometry(images, Recipe(**recipe), np.random.default_rng(0))[..., 0].astype(float)
        offsets, mass = np.arange(41) - 20, changed.sum((1, 2))
        return changed.sum(2) @ offsets / mass, changed.sum(1) @ offsets / mass

    assert 70 < (get_dot_offsets(flip=True)[1] == -15).sum() < 130
    assert 14 < np.degrees(np.abs(np.arctan2(*get_dot_offsets(rotate=15)))).max() < 15.3
    assert 3.9 < np.abs(get_dot_offsets(shift=0.1)[0]).max() < 4.15


def test_resnets_schedule_divides_by_ten_every_twenty_epochs():
    optimizer = optimizers.create_optimizer(
        catalog.find_config("resnet34").recipe, build_onednn_model(), steps_per_epoch=7
    )
    rates = []
    for step in (0, 139, 140, 280):
        optimizer._iterations.assign(step)
        rates.append(float(ops.convert_to_numpy(optimizer.learning_rate)))
    assert rates == pytest.approx([0.01, 0.01, 0.001, 0.0001])
    assert optimizer.nesterov


def test_hebbian_and_gradient_phases_alternate():
    model = biozoo.get("tiny_lateral_net_v2", (8, 8, 1), dense=4, alternate_steps=2)
    optimizer = optimizers.create_optimizer(Recipe(), model, steps_per_epoch=10)
    optimizer.build(model.trainable_variables)
    run_steps, changed = compile_steps(model, optimizer, Loss(10, logits=False)), []
    variables = model.get_layer("lcl").kernel, model.get_layer("probabilities").bias
    for images in np.random.default_rng(0).integers(0, 256, (4, 1, 3, 8, 8, 1), "uint8"):
        before = [ops.convert_to_numpy(variable).copy() for variable in variables]
        run_steps(images, np.array([[0, 1, 2]], "int32"))
        changed.append([not np.array_equal(ops.convert_to_numpy(v), b) for v, b in zip(variables, before, strict=True)])
    assert changed == [[True, False], [True, False], [False, True], [False, True]]
