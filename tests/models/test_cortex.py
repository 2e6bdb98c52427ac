import keras
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError

PHOTOS = np.random.default_rng(0).integers(60, 196, (2, 23, 30, 3)).astype("float32")


def test_the_front_end_takes_any_size_and_gives_what_a_fixed_one_does():
    variable_size = biozoo.cortex_front((None, None, 3))
    for photos in (PHOTOS, PHOTOS[:, :5, :8]):
        fixed = biozoo.cortex_front(photos.shape[1:])
        assert fixed.output_shape[1:] == (-(-photos.shape[1] // 2), photos.shape[2] // 2, 8 + 3)
        np.testing.assert_allclose(variable_size.predict_on_batch(photos), fixed(photos), atol=1e-4)
    assert not variable_size.trainable_weights


def test_the_front_end_ignores_brightness_and_polarity_but_not_colour():
    grey, front = PHOTOS[..., :1], biozoo.cortex_front((23, 30, 1))
    for changed in (grey + 50, 255 - grey):
        np.testing.assert_allclose(front(changed), front(grey), atol=1e-4)
    colour = biozoo.cortex_front((23, 30, 3))
    assert np.abs(colour(PHOTOS[..., ::-1]) - colour(PHOTOS)).max() > 0.5


def test_a_stock_backbone_of_open_size_learns_behind_the_front_end():
    keras.utils.set_random_seed(0)
    backbone = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.GlobalMaxPooling2D()]
    front = biozoo.cortex_front((None, None, 3), channels=3, response_noise=0.1)
    model = keras.Sequential([front, *backbone, keras.layers.Dense(2, "softmax")])
    stripes = np.broadcast_to(255 * (np.arange(16) // 2 % 2)[:, None, None], (16, 16, 3))
    images = np.stack([stripes, stripes.transpose(1, 0, 2)] * 4).astype("float32")
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    for _ in range(30):
        model.train_on_batch(images, np.arange(8) % 2)
    assert list(model.predict_on_batch(images[:2, :12]).argmax(axis=1)) == [0, 1]


@pytest.mark.parametrize(
    "keys",
    [
        {"oocs": True, "gabor_cells": "both", "push_pull": True, "lateral_cells": 2, "response_noise": 0.5},
        {"front": "learned", "pooling": "flatten", "dropout": 0.2},
        {"stride": 3, "normalise": False, "burst_rate": 0},
    ],
)
def test_every_part_can_be_switched(keys):
    model, baseline = (biozoo.get("cortex_net", (29, 34, 3), **changes) for changes in (keys, {}))
    assert [layer.name for layer in model.layers] != [layer.name for layer in baseline.layers]
    images = np.random.default_rng(1).integers(0, 256, (2, 29, 34, 3)).astype("float32")
    np.testing.assert_allclose(np.sum(model(images, training=True), axis=1), 1, atol=1e-5)


def test_the_association_field_learns_at_any_size_and_its_control_differs_in_nothing_else():
    front = biozoo.cortex_front((None, None, 3), channels=1, field="learned")
    start = front.get_layer("association_field").kernel.numpy()
    front.compile("sgd", "mse")
    front.train_on_batch(PHOTOS, np.zeros((2, 12, 15, 1), "float32"))
    assert np.abs(front.get_layer("association_field").kernel.numpy() - start).max() > 1e-4
    baseline, without = (biozoo.get("cortex_lateral", field=field).layers for field in ("learned", "none"))
    assert [layer.name for layer in baseline if layer.name != "association_field"] == [layer.name for layer in without]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: biozoo.get("cortex_net", (12, 28, 1)), "maps are 10×18, and must be 12×12"),
        (lambda: biozoo.get("cortex_net", wavelength=100), "wavelength must be"),
        (lambda: biozoo.get("cortex_net", margin=-1), "margin"),
        (lambda: biozoo.get("cortex_lateral", field="hebbian"), "field: .*learned"),
        (lambda: biozoo.cortex_front((28, 28, 1), strides=1), "unknown key 'strides'"),
        (lambda: biozoo.cortex_front((28, 28, 1), burst_rate=9), "burst_rate: "),
        (lambda: biozoo.cortex_front((28, 28)), "input_shape must be"),
        (lambda: biozoo.cortex_front((28, 28, 1), channels=0), "channels must be"),
    ],
)
def test_a_bad_key_is_named(build, message):
    with pytest.raises(BiozooError, match=message):
        build()
