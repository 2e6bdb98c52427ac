"""ImageNet-C against plain, slow references, and its rule for the sizes that it does not publish."""

from itertools import product

import numpy as np
import pytest

from biozoo.corruptions import as_scored, corrupt, find, list_corruptions, mce
from biozoo.corruptions.imagenet_c import ice, sizes
from biozoo.corruptions.sampling import sample_normal

from . import references

NAMES = list(references.CONSTANTS)
SEVERITIES = range(1, 6)


def apply_corruption(images, name, severity, seed=0):
    return find(f"imagenet-c/{name}").function(images, severity, np.random.default_rng(seed))


def compute_rms_change(images, name, severity):
    return np.sqrt(np.mean((corrupt(images, f"imagenet-c/{name}", severity) - images.astype(np.float32)) ** 2))


@pytest.mark.parametrize("side", [32, 64, 224])
@pytest.mark.parametrize("name", [name for name in NAMES if name != "frost"])
def test_the_same_draws_give_the_references_pixels(name, side, photo):
    images = photo(side, side)
    for severity in SEVERITIES:
        expected = references.apply_imagenet_c(images[0], name, severity, references.BiozooSampler(severity))
        difference = apply_corruption(images, name, severity, seed=severity)[0].astype(int) - expected
        assert (np.abs(difference) <= 1).mean() > 0.999, severity
        assert np.abs(difference).mean() < 0.1, severity  # truncation turns the last bit of a float into a level


@pytest.mark.parametrize("name", ["contrast", "gaussian_blur", "glass_blur", "motion_blur", "zoom_blur"])
def test_truncation_does_not_darken_a_flat_image(name):
    flat = np.arange(0, 256, 5, dtype=np.uint8)[:, None, None, None] * np.ones((40, 40, 1), np.uint8)
    for severity in SEVERITIES:
        np.testing.assert_array_equal(apply_corruption(flat, name, severity), flat)


def test_the_table_of_quantiles_is_normal():
    noise = sample_normal(np.random.default_rng(0), (1000, 1001), mean=2, sigma=3)
    z = (noise.astype(float) - 2) / 3
    np.testing.assert_allclose([z.mean(), z.var(), np.mean(z**4) / 3], [0, 1, 1], atol=0.01)
    assert abs(np.corrcoef(z.ravel()[1:], z.ravel()[:-1])[0, 1]) < 0.005


@pytest.mark.parametrize("side", [32, 64, 224])
def test_frost_is_a_blend_with_the_published_weights(side, photo):
    images = photo(side, side)
    for severity in SEVERITIES:
        a, b = references.get_parameters("frost", side, severity)
        crop = ice.sample_crops(np.random.default_rng(0), images.shape, {32: 0.2, 64: 0.3, 224: 1}[side])
        assert np.abs(apply_corruption(images, "frost", severity) - np.minimum(a * images + b * crop, 255)).max() < 1


# Of crops of the benchmark's photographs: the mean colour, and at 224, 64 and 32 px the standard deviation of the
# crops' means, that within a crop, and the mean absolute difference between neighbours.
FROST = {
    0: [(76, 147, 164), (9, 10, 11), (17, 16, 16), (8, 9, 11)],
    1: [(197, 202, 211), (6, 6, 9), (20, 18, 18), (9, 12, 15)],
    3: [(145, 160, 173), (6, 7, 10), (27, 24, 26), (15, 19, 24)],
    4: [(98, 109, 122), (10, 13, 15), (35, 33, 34), (19, 23, 30)],
}


@pytest.mark.parametrize("index", FROST)
def test_frost_textures_have_the_statistics_of_the_photographs(index, monkeypatch):
    monkeypatch.setattr(ice, "TEXTURES", [ice.TEXTURES[index]])
    colour, *by_size = FROST[index]
    for (side, scale), expected in zip([(224, 1), (64, 0.3), (32, 0.2)], np.transpose(by_size), strict=True):
        crops = ice.sample_crops(np.random.default_rng(0), (100, side, side, 3), scale)
        np.testing.assert_allclose(crops[:, ::3, ::3].mean(axis=(0, 1, 2)), colour, atol=4)
        green = crops[..., 1].astype(np.float32)
        assert green.mean(axis=(1, 2)).std() == pytest.approx(expected[0], abs=2.5)
        assert green.std(axis=(1, 2)).mean() == pytest.approx(expected[1], rel=0.1)
        assert np.mean([np.abs(np.diff(green, axis=a)).mean() for a in (1, 2)]) == pytest.approx(expected[2], rel=0.1)


def test_constants_follow_a_power_law_between_the_published_sizes():
    assert [sizes.interpolate_parameter(side, 1, 4, 49) for side in (16, 32, 64, 224, 500)] == [1, 1, 4, 49, 49]
    assert [sizes.interpolate_parameter(side, 1, 4, 49) for side in (48, 96, 160)] == pytest.approx([2.25, 9, 25])
    assert sizes.interpolate_parameter(65, 0, 0, 1) < 0.02 < 0.99 < sizes.interpolate_parameter(223, 0, 0, 1)


@pytest.mark.parametrize("name", NAMES)
def test_other_sizes_are_corrupted_about_as_strongly_as_the_published_ones(name, photo):
    for severity in (1, 3, 5):
        change = {}
        for side in (32, 33, 45, 64, 65, 90, 128, 224):
            change[side] = compute_rms_change(photo(side, side).repeat(2 if side > 100 else 8, axis=0), name, severity)
        lowest, highest = min(change[32], change[64], change[224]), max(change[32], change[64], change[224])
        assert all(0.6 * lowest < value < 2 * highest for value in change.values()), (severity, change)


@pytest.mark.parametrize("severity", [1, 2])
def test_snowflakes_do_not_vanish_just_above_64_px(severity):
    black = [apply_corruption(np.zeros((30, side, side, 1), np.uint8), "snow", severity) for side in (64, 65)]
    at_64, at_65 = (images.mean() - images.min() for images in black)
    assert at_65 == pytest.approx(at_64, rel=0.25)


PER_PIXEL = ["gaussian_noise", "impulse_noise", "jpeg_compression", "shot_noise", "speckle_noise"]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in PER_PIXEL])
def test_a_large_image_is_corrupted_like_one_of_224_px(name, photo):
    small = photo(224, 260)
    large = apply_corruption(small.repeat(2, 1).repeat(2, 2), name, 2).reshape(1, 224, 2, 260, 2, 3).mean((2, 4))
    expected = apply_corruption(small, name, 2).astype(float)
    assert np.abs(large - expected).mean() < 0.3 * np.abs(small - expected).mean()


@pytest.mark.parametrize("name", [name for name in NAMES if name not in PER_PIXEL])
def test_a_grey_image_gets_the_luminance_of_the_colour_result(name, photo):
    grey = photo(50, 70)[..., 1:2] // 2  # dark enough that no channel is clipped alone
    for severity in (2, 5):
        expected = apply_corruption(grey.repeat(3, axis=3), name, severity) @ [0.299, 0.587, 0.114]
        assert np.abs(apply_corruption(grey, name, severity)[..., 0] - expected).mean() < 0.6


@pytest.mark.parametrize(
    ("shape", "is_compressed"), [((32, 32), False), ((32, 90), False), ((33, 40), True), ((64, 64), True)]
)
def test_scored_images_went_through_the_releases_jpeg_above_32_px(shape, is_compressed, photo):
    for images, name in product(
        [photo(*shape), photo(*shape)[..., 0]], ["imagenet-c/fog", "imagenet-c/jpeg_compression"]
    ):
        plain = corrupt(images, name, 2, seed=5)[0]
        np.testing.assert_array_equal(
            as_scored(images, name, 2, 5)[0], references.round_trip_jpeg(plain, 85) if is_compressed else plain
        )


def test_other_corruptions_are_scored_as_they_are(photo):
    for name in ("fog", "identity"):
        np.testing.assert_array_equal(as_scored(photo(64, 64), name, 2, 5), corrupt(photo(64, 64), name, 2, 5))


def test_mce():
    alexnet = {name: find(name).alexnet_error for name in list_corruptions("imagenet-c/all")}
    standard = {name: alexnet[name] for name in list_corruptions("imagenet-c")}
    assert sum(alexnet.values()) == pytest.approx(14.843152)  # of the published table
    assert (
        mce(standard, 0.435) == mce(alexnet | {"imagenet-c/spatter": 0, "fog": 0}, 0.435) == pytest.approx((100, 100))
    )
    assert mce(standard | {"imagenet-c/fog": 0.819324 / 4}, 0.435)[0] == pytest.approx(95)
    assert mce({name: 0.1 + (error - 0.435) / 2 for name, error in standard.items()}, 0.1)[1] == pytest.approx(50)
    del alexnet["imagenet-c/frost"]
    assert mce(alexnet, 0.435) is None
