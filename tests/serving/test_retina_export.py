import keras
import numpy as np
import pytest
from skimage import data

import biozoo
from biozoo.serving.prediction import open_classifier


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_a_model_with_a_retina_gives_the_same_outputs_in_each_format(format, tmp_path):
    photo = data.astronaut()[:490:14, :504:12]  # 35×42, which the retina must pad
    noisy = photo + np.random.default_rng(0).normal(0, 60, photo.shape)
    images = np.clip([photo, photo / 8, noisy], 0, 255).astype("uint8")
    keras.utils.set_random_seed(0)
    head = [keras.layers.Rescaling(1 / 64, -2), keras.layers.Flatten(), keras.layers.Dense(4, "softmax")]
    plain = keras.Sequential([keras.Input(photo.shape), *head])
    model = biozoo.attach(plain, "retina", light_adaptation=True)
    expected = model.predict_on_batch(images)
    assert np.abs(expected - plain.predict_on_batch(images)).max() > 0.05
    classifier = open_classifier(biozoo.export(model, tmp_path, format, pixel_range=(0, 255)).parent)
    np.testing.assert_allclose(classifier.classify(images), expected, atol=1e-3)
