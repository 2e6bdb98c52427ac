"""A model's metadata and pixel range after a part is attached."""

import keras
import numpy as np
import pytest
from PIL import Image
from skimage import data

import biozoo
from biozoo import BiozooError
from biozoo.layers import Retina
from biozoo.models.attach import get_gate_openings
from biozoo.zoo.pixel_range import accepts_raw_pixels

DIM_IMAGE = np.float32(Image.fromarray(data.astronaut()).resize((64, 64)))[None] / 6
CONVERSIONS = {
    (0, 1): lambda pixels: pixels / 255,
    (-1, 1): lambda pixels: pixels / 127.5 - 1,
    "imagenet": lambda pixels: (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "caffe": lambda pixels: pixels[..., ::-1] - [103.939, 116.779, 123.68],
}


def build_classifier(*first):
    return keras.Sequential([keras.Input((64, 64, 3)), *first, keras.layers.Flatten(), keras.layers.Dense(2)])


@pytest.mark.parametrize("pixel_range", CONVERSIONS, ids=str)
def test_the_retina_sees_pixels_whatever_range_the_model_takes(pixel_range):
    model, scaled = build_classifier(), CONVERSIONS[pixel_range]
    attached = biozoo.attach(model, "retina", pixel_range=pixel_range)
    expected = model(scaled(np.asarray(Retina()(DIM_IMAGE))))
    assert not np.allclose(model(scaled(DIM_IMAGE)), expected, rtol=0.02)
    np.testing.assert_allclose(attached(scaled(DIM_IMAGE)), expected, rtol=2e-3, atol=2e-3)
    assert not accepts_raw_pixels(attached)


def test_retina_does_not_hide_the_models_scaling():
    rescaling = keras.layers.Rescaling(1 / 255)
    assert accepts_raw_pixels(biozoo.attach(build_classifier(rescaling), "retina"))
    assert accepts_raw_pixels(build_classifier(Retina(), rescaling))


def test_gate_starts_open_only_in_an_untrained_network():
    for weights, is_open in [(None, True), ("mnist", False)]:
        named = biozoo.get("tiny_cnn+oocs", weights=weights)
        for model in (named, biozoo.attach(biozoo.get("tiny_cnn", weights=weights), "oocs")):
            assert [opening > 0 for opening in get_gate_openings(model).values()] == [is_open]


def test_save_keeps_the_metadata_and_overwrites_nothing(digit_run, tmp_path):
    biozoo.save(biozoo.attach(digit_run, "oocs"), file := tmp_path / "mine.keras")
    metadata, original = biozoo.load(file).metadata, biozoo.load(digit_run).metadata
    assert (metadata.class_names, metadata.preparation) == (tuple("0123456789"), original.preparation)
    for path, message in [(file, "exists"), (tmp_path / "mine.h5", "must end in .keras")]:
        with pytest.raises(BiozooError, match=message):
            biozoo.save(biozoo.load(digit_run), path)


def test_a_retina_on_too_small_an_image_is_refused_in_one_line():
    with pytest.raises(BiozooError, match=r"\Aretina: needs images of at least 32 .* --image-size\Z"):
        biozoo.get("tiny_cnn+retina")
