"""The random degradations for training."""

import sys

import numpy as np
import pytest

from biozoo.corruptions import degrade
from biozoo.corruptions.degradations import FAMILIES, apply_families, parse_family_names
from biozoo.errors import BiozooError

FLAT = np.full((40, 64, 64, 3), 128, np.uint8)


def apply_family(images, name, probability=1.0):
    return apply_families(images, np.random.default_rng(0), {name: probability})


def measure_sharpness(images):
    return sum(np.square(np.diff(images.astype(float), axis=axis)).mean((1, 2, 3)) for axis in (1, 2))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_keeps_any_shape_and_leaves_its_input_unchanged(name):
    rng = np.random.default_rng(list(name.encode()))
    shapes = [(0, 8, 8, 3), (3, 1, 1, 1), (3, 1, 90, 3), (3, 90, 2, 1), (1, 300, 500, 3)]
    for shape in shapes + [(6, *rng.integers(2, 70, 2), rng.choice([1, 3])) for _ in range(8)]:
        images = rng.integers(256, size=shape, dtype=np.uint8)
        images.flags.writeable = False
        result = apply_families(images, rng, {name: 1})
        assert (result.shape, result.dtype) == (shape, np.uint8)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_changes_each_image_differently_and_keeps_its_content(name, photo):
    images = photo(112, 112).repeat(12, axis=0)
    result = apply_family(images, name)
    assert len({image.tobytes() for image in result}) >= 9  # JPEG qualities are integers
    assert not (result == images).all((1, 2, 3)).any()
    assert np.median([np.corrcoef(image.ravel(), images[0].ravel())[0, 1] for image in result]) > 0.7


@pytest.mark.parametrize("name", ["warp", "blur", "resampling", "compression"])
def test_optical_and_digital_families_preserve_a_flat_image(name):
    np.testing.assert_array_equal(apply_family(FLAT, name), FLAT)


def test_blur_lowers_sharpness_without_moving_the_image():
    spots = np.zeros((30, 224, 224, 1), np.uint8)
    spots[:, 104:120, 104:120] = 255
    blurred = apply_family(spots, "blur")
    assert (measure_sharpness(blurred) < measure_sharpness(spots)).all()
    for axis in (1, 2):
        profiles = blurred[..., 0].sum(axis, dtype=float)
        np.testing.assert_allclose(profiles @ np.arange(224) / profiles.sum(1), 111.5, atol=0.5)


def test_noise_is_unbiased_and_haze_lowers_contrast():
    assert apply_family(FLAT, "noise").mean() == pytest.approx(128, abs=0.5)
    black, white = (apply_family(np.full_like(FLAT, level), "haze") for level in (64, 192))  # the same random draws
    transmission = np.median(white - black.astype(float), axis=(1, 2, 3)) / 128
    assert 0.04 < transmission.min() < 0.1 < 0.5 < transmission.max() < 0.71


def test_a_family_is_applied_with_its_probability():
    images = np.full((1000, 8, 8, 1), 128, np.uint8)
    assert (apply_family(images, "noise", 0.3) != 128).any((1, 2, 3)).mean() == pytest.approx(0.3, abs=0.04)


def test_the_seed_determines_the_output(photo):
    images = photo(40, 50).repeat(16, axis=0)
    np.testing.assert_array_equal(degrade(images, 3), degrade(np.asfortranarray(images), [3]))
    np.testing.assert_array_equal(degrade(images[..., 0], 3), degrade(images[..., :1], 3)[..., 0])
    assert (degrade(images, 3) != degrade(images, 4)).any()


def test_skipped_families_are_never_applied(photo):
    images = photo(40, 50).repeat(50, axis=0)
    np.testing.assert_array_equal(degrade(images, skip=list(FAMILIES)), images)
    assert (degrade(FLAT) != FLAT).any()
    np.testing.assert_array_equal(degrade(FLAT, skip="haze, reflection,particles,light,colour,noise"), FLAT)
    assert parse_family_names(("noise", "blur", "noise")) == parse_family_names("blur,noise") == ["blur", "noise"]


def test_no_benchmark_code_is_called(photo):
    modules = set()
    sys.setprofile(lambda frame, event, argument: modules.add(frame.f_globals.get("__name__")))
    try:
        apply_families(photo(64, 64).repeat(8, axis=0), np.random.default_rng(0), dict.fromkeys(FAMILIES, 1))
    finally:
        sys.setprofile(None)
    called = {name.split(".")[2] for name in modules if name and name.startswith("biozoo.corruptions.")}
    assert called == {"degradations", "effects", "sampling"}


@pytest.mark.parametrize(
    ("images", "keywords", "message"),
    [
        (FLAT, {"skip": "blurr"}, "unknown degradation family 'blurr': did you mean blur"),
        (FLAT, {"skip": 3}, "must be a list of names"),
        (FLAT, {"seed": -1}, "seed must be"),
        (FLAT / 255, {}, "must be uint8"),
    ],
)
def test_invalid_input_is_refused(images, keywords, message):
    with pytest.raises(BiozooError, match=message):
        degrade(images, **keywords)
