"""The contract of every model in the zoo."""

import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import biozoo
from biozoo.layers.fixed_filter import FixedFilter
from biozoo.zoo import catalog

NAMES = [
    name for name in biozoo.list_models() if not catalog.find_config(name).is_trained
]  # the others need a download
COLOUR_SHAPE = (29, 38, 3)
LABELS = np.arange(4, dtype="int32")  # JAX warns when Keras traces int64 labels.
# Blocks of colour, which survive every pool and leave edges for the networks that see nothing else.
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3)).repeat(5, 1).repeat(5, 2)[:, :29, :38].astype("f")
MAX_STEPS = 80
# The narrowed networks need a high rate to be quick. The tiny ones run at full width, and so at their own.
LEARNING_RATES = {"tiny": 4e-4, "basenet": 2e-3, "resnet": 2e-3, "cortex": 2e-2}
MAX_FINAL_LOSS = 0.5  # Chance level is a loss of ln 4 = 1.39.

RELOAD_SCRIPT = """
import sys, pathlib, keras, numpy, biozoo.layers
directory = pathlib.Path(sys.argv[1])
for path in directory.glob("*.keras"):
    model = keras.saving.load_model(path, compile=False)
    numpy.save(path.with_suffix(".npy"), model(numpy.load(directory / "images.npy")))
"""

every_model = pytest.mark.parametrize("name", NAMES)


def get_fixed_kernels(model):
    return [np.asarray(layer.kernels).copy() for layer in model.layers if isinstance(layer, FixedFilter)]


@pytest.fixture(scope="module")
def get_trained(build_small):
    """Return a cached function that trains a model on IMAGES with weight decay."""

    @cache
    def train(name):
        model = build_small(name, COLOUR_SHAPE)
        kernels = get_fixed_kernels(model)
        optimizer = keras.optimizers.Adam(LEARNING_RATES[catalog.find_config(name).family], weight_decay=0.5)
        # A few steps cost TensorFlow less than tracing them would. JAX compiles every operation anyway.
        model.compile(optimizer, "sparse_categorical_crossentropy", run_eagerly=keras.backend.backend() != "jax")
        for _ in range(MAX_STEPS):
            model.reset_metrics()
            if (loss := model.train_on_batch(IMAGES, LABELS)) < MAX_FINAL_LOSS:
                break
        return SimpleNamespace(model=model, loss=loss, first_kernels=kernels, outputs=model.predict_on_batch(IMAGES))

    return train


@every_model
def test_it_builds_at_its_default_size_and_at_28_pixels_of_grey(name, build_unallocated):
    config = catalog.find_config(name)
    for shape in (None, (28, 28, 1)):
        model = build_unallocated(name, shape)
        assert model.input_shape[1:] == (shape or config.input_shape)
        assert model.output_shape == (None, config.classes)
        assert model.layers[-1].name == "probabilities"
        assert not any(isinstance(layer, keras.layers.Lambda) for layer in model.layers)


@every_model
def test_it_learns_a_small_batch(name, get_trained):
    assert get_trained(name).loss < MAX_FINAL_LOSS


@every_model
def test_it_predicts_an_image_alike_alone_and_in_a_batch(name, get_trained):
    run = get_trained(name)
    np.testing.assert_allclose(run.outputs.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(run.model.predict_on_batch(IMAGES[2:3]), run.outputs[2:3], atol=1e-4)


@pytest.mark.parametrize("name", ["oocsn_random", "poscn_v3", "v2network2_v1", "resnet34_oocs"])
def test_weight_decay_moves_no_fixed_kernel(name, get_trained):
    run = get_trained(name)
    assert run.first_kernels
    np.testing.assert_equal(get_fixed_kernels(run.model), run.first_kernels)


def test_each_gives_the_same_outputs_in_a_new_process(get_trained, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    for name in NAMES:
        get_trained(name).model.save(tmp_path / f"{name}.keras")
    subprocess.run([sys.executable, "-c", RELOAD_SCRIPT, tmp_path], check=True)
    for name in NAMES:
        np.testing.assert_allclose(
            np.load(tmp_path / f"{name}.npy"), get_trained(name).outputs, atol=1e-4, err_msg=name
        )


@every_model
def test_it_predicts_float32_under_mixed_bfloat16(name, build_small, get_trained):
    model = build_small(name, COLOUR_SHAPE, mixed_precision="bfloat16")
    model.set_weights(get_trained(name).model.get_weights())
    assert {layer.compute_dtype for layer in model.layers[1:-1]} == {"bfloat16"}
    model.run_eagerly = get_trained(name).model.run_eagerly
    outputs = model.predict_on_batch(IMAGES)
    assert outputs.dtype == "float32"
    np.testing.assert_allclose(outputs, get_trained(name).outputs, atol=0.1)


@pytest.mark.parametrize("name", ["rawnet_v1", "v2network_v2", "resnet34_oocs"])
def test_it_trains_compiled_on_grey_under_mixed_bfloat16(name, build_small):
    model = build_small(name, (28, 28, 1), mixed_precision="bfloat16")
    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy")
    losses = model.fit(IMAGES[:, :28, :28, :1], LABELS, epochs=6, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
