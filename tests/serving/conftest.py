import keras
import numpy as np
import pytest
from PIL import Image

import biozoo
from biozoo.zoo import catalog, model_files
from biozoo.zoo.metadata import ModelMetadata

SMALL_SETTINGS = {
    "tiny": {"input_shape": (28, 28, 1), "dense": 16},
    "basenet": {"input_shape": (32, 32, 3), "width": 0.125, "dense": 32},
    "resnet": {"input_shape": (32, 32, 3), "width": 0.125, "blocks": [1, 1, 1, 1]},
    "cortex": {"input_shape": (32, 32, 3), "width": 0.25, "push_pull": True},
    "hub": {"input_shape": (64, 64, 3)},
}


def _generate_images(count, shape):
    """Return smooth random images, whose outputs differ more than those of white noise."""
    grids = np.random.default_rng(1).integers(0, 256, (count, 5, 5, 3), np.uint8)
    resized = [Image.fromarray(grid).resize(shape[1::-1], Image.Resampling.BICUBIC) for grid in grids]
    return np.stack(resized)[..., : shape[2]]


def _build_sensitive_model(name, **overrides):
    """Return a small zoo model whose outputs depend on the image. Initial weights give nearly constant ones."""
    keras.utils.set_random_seed(0)
    model = biozoo.get(name, classes=4, **SMALL_SETTINGS[catalog.find_config(name).family] | overrides)
    images = _generate_images(7, model.input_shape[1:]).astype("float32")
    model(images, training=True)  # updates the state of the LCL and the normalizations
    head = model.layers[-1]
    features = np.asarray(keras.Model(model.input, head.input)(images), "float32")
    logits = features @ head.kernel.numpy()
    deviation = logits.std(0).mean()
    head.set_weights([head.kernel.numpy() / deviation, -logits.mean(0) / deviation])
    return model


@pytest.fixture(scope="session")
def generate_images():
    return _generate_images


@pytest.fixture(scope="session")
def build_sensitive_model():
    return _build_sensitive_model


@pytest.fixture(scope="session")
def lateral_model():
    """Its first dense layer is large enough to be exported as a variable."""
    model = _build_sensitive_model("tiny_lateral_net", dense=140)
    model.metadata = ModelMetadata(class_names=("=1+1", "café", 'a,"b"', "7"))
    return model


@pytest.fixture(scope="session")
def exports(lateral_model, tmp_path_factory):
    """The model as a .keras file, and its export directory in each format."""
    directory = tmp_path_factory.mktemp("served")
    model_files.write_model(lateral_model, directory / "model.keras")
    formats = ("savedmodel", "onnx", "litert")
    directories = {
        format: biozoo.export(directory / "model.keras", directory / format, format).parent for format in formats
    }
    return {"keras": directory / "model.keras", **directories}


@pytest.fixture
def build_linear_model():
    """A function that builds a one-layer model of 4×4 grayscale images."""

    def build(units=3, activation="softmax", *hidden_layers, shape=(4, 4, 1)):
        keras.utils.set_random_seed(0)
        scale = keras.layers.Rescaling(1 / 64, -2)
        dense = keras.layers.Dense(units, activation)
        return keras.Sequential([keras.Input(shape), scale, keras.layers.Flatten(), *hidden_layers, dense])

    return build
