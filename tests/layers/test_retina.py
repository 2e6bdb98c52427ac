import keras
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

import biozoo
from biozoo import BiozooError
from biozoo.layers import Retina, retina_light
from biozoo.layers.retina import calibrate_retinas
from biozoo.layers.retina_circuit import MECHANISMS

SIDE = 224
RNG = np.random.default_rng(0)


def resize_image(image, rows=SIDE, columns=SIDE):
    """Return `image` as float32 of `rows` × `columns`."""
    return np.asarray(Image.fromarray(image).resize((columns, rows), Image.Resampling.BILINEAR), "float32")


def compute_error(image, clean):
    """Return the root mean square difference between `image` and `clean`."""
    return np.sqrt(np.mean((np.asarray(image) - clean) ** 2))


CLEAN = resize_image(data.astronaut())
DEGRADED = {  # None is one of the corruptions under which the constants were fitted.
    "contrast": 0.15 * CLEAN,
    "veil": 0.75 * CLEAN + 64,
    "noise": CLEAN + ndimage.gaussian_filter(RNG.uniform(-80, 80, CLEAN.shape), (0.4, 0.4, 0)),
    "specks": CLEAN + RNG.normal(0, 15, CLEAN.shape) + 130 * (RNG.random((SIDE, SIDE, 1)) < 0.04),
    "blur": ndimage.gaussian_filter(CLEAN, (1.8, 0.6, 0)),
    "grid": CLEAN[2::4, 2::4].repeat(4, 0).repeat(4, 1),
}
IMAGES = np.clip([CLEAN, *DEGRADED.values()], 0, 255).astype("float32")


@pytest.fixture(scope="module")
def results():
    """For each of `IMAGES` by name: the image, the output of the circuit alone, and the strength of each mechanism."""
    layer = Retina()
    outputs, strengths = apply_layer(layer, IMAGES), layer.measure_strengths(IMAGES)
    drives = [{name: values[index] for name, values in strengths.items()} for index in range(len(IMAGES))]
    return dict(zip(["clean", *DEGRADED], zip(IMAGES, outputs, drives, strict=True), strict=True))


def apply_layer(layer, images, shape=None):
    """Return the output of `layer` inside a compiled model whose input has `shape`, by default that of `images`."""
    inputs = keras.Input(shape or images.shape[1:])
    return keras.Model(inputs, layer(inputs)).predict_on_batch(images)


def test_a_clean_photograph_is_unchanged(results):
    before, after, drives = results["clean"]
    assert not any(drives.values())
    np.testing.assert_allclose(after, before, atol=0.01)


@pytest.mark.parametrize("name", DEGRADED)
def test_a_degradation_activates_its_mechanism_and_is_reduced(name, results):
    before, after, drives = results[name]
    assert drives[name] > 0.2
    assert 0 <= after.min() <= after.max() <= 255
    if name == "blur":  # Sharpening overshoots, so the measure is the height of the steps down the image.
        before, after, clean = (np.diff(each, axis=0).std() for each in (before, after, CLEAN))
        assert abs(after - clean) < 0.7 * abs(before - clean)
    else:
        assert compute_error(after, CLEAN) < 0.9 * compute_error(before, CLEAN)


def test_with_every_mechanism_off_it_changes_nothing_at_any_size():
    images = IMAGES[:, :37, :50]
    np.testing.assert_allclose(apply_layer(Retina(without=MECHANISMS), images), images, atol=0.01)


def test_grey_is_seen_as_colour_without_hue_and_the_size_may_be_unknown():
    grey = IMAGES[1:4, :221, :190].mean(-1, keepdims=True)
    colour = apply_layer(Retina(), grey.repeat(3, -1))
    assert np.abs(colour - grey).max() > 10
    np.testing.assert_allclose(apply_layer(Retina(), grey, (None, None, 1)).repeat(3, -1), colour, atol=0.05)


def test_blank_and_extreme_images_give_finite_pixels_and_gradients():
    board = 255.0 * (np.indices((32, 32)).sum(0) % 2)
    images = np.float32([0 * board, 0 * board + 255, board, board * (np.arange(32) == 5), board / 255])[..., None]
    model = keras.Sequential([keras.Input((32, 32, 1)), keras.layers.Dense(1, kernel_initializer="ones"), Retina()])
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(images, images + 1))
    assert all(np.isfinite(each).all() for each in model.get_weights())


def test_calibrated_on_faint_grainy_images_it_leaves_them_and_still_corrects_noisy_ones(tmp_path):
    blobs = ndimage.gaussian_filter(RNG.normal(size=(44, 64, 64)), (0, 2, 2))
    scans = np.float32(100 + 60 * blobs + RNG.normal(0, 2, blobs.shape))[..., None]
    known, new = scans[:24], scans[24:]
    noisy = np.float32(new + RNG.normal(0, 12, new.shape))
    network = keras.Sequential([keras.Input((64, 64, 1)), keras.layers.Identity()])
    biozoo.attach(network, "retina", clean=known).save(tmp_path / "model.keras")
    results = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(np.concatenate([new, noisy]))
    assert compute_error(biozoo.attach(network, "retina").predict_on_batch(new), new) > 10
    assert compute_error(results[:20], new) < 0.5
    assert compute_error(results[20:], new) < 0.7 * compute_error(noisy, new)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: Retina(without="nose"), "did you mean noise"),
        (lambda: Retina(constants={"noise.limti": 0}), "did you mean noise.limit"),
        (lambda: Retina(constants={"noise.limit": float("nan")}), "noise.limit"),
        (lambda: Retina()(keras.Input((28, 40, 1))), "at least 32 pixels a side, not 28×40"),
        (lambda: Retina()(keras.Input((32, 32, 4))), "not 4 channels"),
        (lambda: Retina().calibrate(IMAGES), "at least 20 clean images"),
        (lambda: Retina().calibrate(np.full((20, 32, 32), 0.5)), "0 to 255, not 0.5 to 0.5"),
        (lambda: Retina().calibrate(np.full((20, 32, 32), np.nan)), "0 to 255"),
        (lambda: Retina().calibrate("photos/"), "calibrates on pixels"),
    ],
)
def test_invalid_input_is_refused(function, message):
    with pytest.raises(BiozooError, match=message):
        function()


def test_calibrate_retinas_calibrates_once_and_only_with_enough_images():
    model, images = keras.Sequential([keras.Input((32, 32, 1)), Retina()]), RNG.uniform(0, 255, (20, 32, 32, 1))
    assert [calibrate_retinas(model, each) for each in (images[:19], images, images)] == [0, 1, 0]


def test_a_dark_tinted_photograph_gets_closer_to_the_original_and_a_bright_one_is_unchanged():
    images = np.float32([CLEAN, 255 * (CLEAN / 255) ** 2 * [0.6, 0.4, 0.2]])
    bright, dark = np.asarray(Retina(without=MECHANISMS, light_adaptation=True)(images))
    np.testing.assert_allclose(bright, CLEAN, atol=0.01)
    assert compute_error(dark, CLEAN) < 0.5 * compute_error(images[1], CLEAN)


def test_calibrated_on_dark_images_it_brightens_only_darker_ones():
    images = np.float32(RNG.uniform(0, 60, (20, 32, 32, 1)))
    layer = Retina(light_adaptation=True).calibrate(images)
    assert layer.measure_strengths(np.stack([images.mean(0), images[0] / 2]))["light"].tolist() == [0, 1]


def test_light_adaptation_is_off_unless_the_config_enables_it():
    config = Retina(light_adaptation=True).get_config()
    assert Retina.from_config(config).light_adaptation
    del config["light_adaptation"]
    assert Retina.from_config(config).measure_strengths(np.full((1, 32, 32, 3), 10.0))["light"] == 0


@pytest.mark.parametrize("level", [0.03, 0.1, 0.2])
def test_light_adaptation_maps_a_uniform_grey_to_the_target_level(level):
    images = np.full((1, 32, 32, 3), level, "float32")
    half_saturation = (level + retina_light.LEVEL_EPSILON) * (1 / retina_light.TARGET_LEVEL - 1)
    expected = level / (level + half_saturation * (1 - level) / (1 - level - retina_light.LEVEL_EPSILON))
    np.testing.assert_allclose(retina_light.adapt_to_light(images, 1.0), expected, rtol=1e-4)
    assert expected == pytest.approx(retina_light.TARGET_LEVEL, abs=0.04)


def test_light_adaptation_reduces_a_colour_cast_and_uneven_light():
    images = np.float32(np.linspace(0.03, 0.2, 96)[:, None] * np.ones((1, 96, 1, 1)) * [1, 0.6, 0.25])
    adapted = np.asarray(retina_light.adapt_to_light(images, 1.0))
    assert 1 < adapted[..., 0].mean() / adapted[..., 2].mean() < 1.5  # from 4
    assert 1 < adapted[:, :, -8:].mean() / adapted[:, :, :8].mean() < 2.5  # from 5.3
