import keras
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import biozoo
from biozoo import kernels, probe
from biozoo.errors import BiozooError
from biozoo.layers import OOCS
from biozoo.probe import activations, recording

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 12, 10, 1), "uint8")
EXPECTED = np.stack([ndimage.correlate(image[..., 0] / 1, kernels.oocs(), mode="constant") for image in IMAGES])


@pytest.fixture(scope="module")
def model():
    inner = keras.Sequential([keras.Input((12, 10, 1)), OOCS(name="contrast")], name="inner")
    relu = keras.layers.ReLU(name="relu")
    inputs = keras.Input((12, 10, 1))
    return keras.Model(inputs, relu(-relu(inner(inputs))))


def test_records_nested_and_shared_layers_in_execution_order(model, monkeypatch):
    monkeypatch.setattr(recording, "PIXELS_PER_BATCH", 2 * 12 * 10)
    actual = probe.extract_activations(model, IMAGES)
    assert list(actual) == ["contrast", "relu", "relu#2"]
    np.testing.assert_allclose(actual["contrast"][..., 0], EXPECTED, atol=1e-3)
    np.testing.assert_allclose(actual["relu"][..., 0], np.maximum(EXPECTED, 0), atol=1e-3)
    assert not actual["relu#2"].any()
    assert "call" not in vars(model.get_layer("relu"))


def test_pools_a_nested_model_for_files_and_applies_pixel_range(model, tmp_path):
    for index, image in enumerate(IMAGES):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{index}.png")
    actual = probe.extract_activations(model, tmp_path, "inner", pooling="max", pixel_range=(0, 1))
    np.testing.assert_allclose(actual["inner"][:, 0], EXPECTED.max(axis=(1, 2)) / 255, atol=1e-5)


def test_uses_the_weights_of_an_untrained_object_and_resizes_images():
    network = biozoo.get("tiny_cnn")
    images = np.full((2, 56, 56, 3), 200, "uint8")
    actual = probe.extract_activations(network, images, ["probabilities"])["probabilities"]
    np.testing.assert_allclose(actual, network(np.full((2, 28, 28, 1), 200.0)), atol=1e-6)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES[0], {}, "images must be"),
        (IMAGES[:0], {}, "images must be"),
        (IMAGES[:, :8] / 255, {}, "must be uint8 to be resized"),
        (IMAGES, {"layers": "contrats"}, "did you mean contrast"),
        (IMAGES, {"layers": []}, "at least one"),
        (IMAGES, {"pooling": "sum"}, "unknown pooling"),
        (IMAGES, {}, "would take"),
    ],
)
def test_rejects_invalid_arguments(model, images, options, message, monkeypatch):
    monkeypatch.setattr(activations, "MAX_RESULT_BYTES", 1000)
    with pytest.raises(BiozooError, match=message):
        probe.extract_activations(model, images, **options)
