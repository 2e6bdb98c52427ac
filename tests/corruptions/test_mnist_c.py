"""MNIST-C against plain, slow references: every definition at every severity, then colour and other sizes."""

import zlib
from functools import partial
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import ndimage
from scipy.stats import ks_2samp
from skimage import color, feature, transform

from biozoo.corruptions import CORRUPTIONS, corrupt, fractal
from biozoo.corruptions.mnist_c import frame, local_noise

from . import references

SEVERITIES = range(1, 6)


def assert_close(images, expected):
    assert np.abs(images - np.clip(expected, 0, 1) * 255).max() < 0.6


def sample_normal(rng):
    return rng.standard_normal((28, 28), np.float32).astype(float)


def blur_vertically(x, sigma):
    return ndimage.gaussian_filter1d(x, sigma, axis=0, mode="nearest")


def impulse_noise(x, rng, c):
    draw = rng.random((28, 28), np.float32)
    return np.where(draw < c, draw < c / 2, x)


def glass_blur(x, rng, s, m, p):
    origins = local_noise._sample_glass_sources(1, rng, m, p)[0]  # has a test of its own
    return blur_vertically(references.floor_to_uint8(blur_vertically(x, s)).take(origins) / 255, s)


def fog(x, rng, a, b):
    return (x + a * fractal.sample_fractal_corner(1, rng, b, 28)[0, 0]) * x.max() / (x.max() + a)  # so has the fractal


def snow(x, rng, mu, z, t, r, s, w):
    flakes = references.zoom_centre(mu + 0.3 * sample_normal(rng), z)
    layer = references.apply_motion_blur(
        references.floor_to_uint8(flakes * (flakes >= t)) / 255, rng.uniform(-135, -45), r, s
    )
    return w * x + (1 - w) * (1.5 * x + 0.5) + layer + np.rot90(layer, 2)


def spatter(x, rng, mu, sigma, s1, t, s2):
    opacity = references.apply_gaussian_blur(
        1.0 * (references.apply_gaussian_blur(mu + sigma * sample_normal(rng), s1) > t), s2
    )
    opacity[opacity < 0.8] = 0
    return x * (1 - opacity) + opacity * 63 / 255


def saturate(x, rng, a, b):
    return color.rgb2gray(color.hsv2rgb(np.minimum(a * color.rgb2hsv(color.gray2rgb(x)) + b, 1)))


def elastic_transform(x, rng, *fractions):
    a, s, j = 28 * np.array(fractions)
    anchors = np.array([(23, 23), (23, 5), (5, 5)])
    forwards = transform.AffineTransform.from_estimate(anchors, anchors + rng.uniform(-j, j, (3, 2)))
    noise = 2 * rng.random((2, 28, 28), np.float32) - 1
    field = a * ndimage.gaussian_filter(noise, s, mode="reflect", truncate=3, axes=(1, 2))
    coordinates = np.mgrid[:28, :28] + field[::-1]
    return ndimage.map_coordinates(transform.warp(x, forwards.inverse), coordinates, order=1, mode="constant")


def transform_about_centre(x, matrix):
    matrix = np.array(matrix)[::-1, ::-1]  # SciPy takes (row, column)
    return ndimage.affine_transform(x, matrix, 13.5 - matrix @ (13.5, 13.5), order=1, mode="grid-constant")


def shear(x, rng, a):
    a *= rng.choice([-1, 1])
    return transform_about_centre(x, [[1, -np.sin(a)], [0, np.cos(a)]])


def rotate(x, rng, a):
    a *= rng.choice([-1, 1])
    return transform_about_centre(x, [[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]])


def draw_strokes(*points):
    canvas = np.zeros((28, 28))
    for (c0, r0), (c1, r1) in pairwise(points):
        for row, column in product(range(28), range(int(np.floor(c0)), int(np.ceil(c1)))):
            distance = abs(row - r0 - (r1 - r0) * (column - c0) / (c1 - c0))
            canvas[row, column] += max(0, 1 + np.log(1 - distance / 2.3)) if distance < 2.3 else 0
    return canvas


def line(x, rng):
    return x + draw_strokes((rng.integers(5), rng.integers(27)), (rng.integers(22, 27), rng.integers(27)))


def dotted_line(x, rng):
    return x + draw_strokes((0, rng.integers(27)), (27, rng.integers(27))) * np.tile([0, 0, 1, 1], 7)


def zigzag(x, rng):
    row, rise = rng.integers(27), rng.integers(-5, 5)
    length = np.hypot(23, rise)
    along, normal = np.array([(23, rise), (-rise, 23)]) / length
    corners = [(0, 0), *zip(range(2, 23, 4), [2, -2] * 3, strict=True), (length, -1 / (length - 20))]
    return x + draw_strokes(*((2, row) + a * along + b * normal for a, b in corners))


ANGLES = [0.2, 0.4, 0.6, 0.8, 1]
NO_LEVELS = [()]
DEFINITIONS = {
    "gaussian_noise": (lambda x, rng, c: x + c * sample_normal(rng), references.CONSTANTS["gaussian_noise"][0]),
    "shot_noise": (lambda x, rng, c: rng.poisson(x * c) / c, references.CONSTANTS["shot_noise"][0]),
    "impulse_noise": (impulse_noise, references.CONSTANTS["impulse_noise"][0]),
    "speckle_noise": (lambda x, rng, c: x + x * c * sample_normal(rng), references.CONSTANTS["speckle_noise"][0]),
    "gaussian_blur": (lambda x, rng, c: blur_vertically(x, c), references.CONSTANTS["gaussian_blur"][0]),
    "glass_blur": (glass_blur, references.CONSTANTS["glass_blur"][0]),
    "defocus_blur": (lambda x, rng, r, s: references.defocus(x, r, s, 13), references.CONSTANTS["defocus_blur"][0]),
    "motion_blur": (references.motion_blur, references.CONSTANTS["motion_blur"][0]),
    "zoom_blur": (references.zoom_blur, [(11, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)]),
    "fog": (fog, references.CONSTANTS["fog"][0]),
    "snow": (snow, [(mu, *rest) for mu, _, *rest in references.CONSTANTS["snow"][0]]),
    "spatter": (spatter, [level[:5] for level in references.CONSTANTS["spatter"][0]]),
    "contrast": (references.contrast, references.CONSTANTS["contrast"][0]),
    "brightness": (lambda x, rng, c: x + c, references.CONSTANTS["brightness"][0]),
    "saturate": (saturate, references.CONSTANTS["saturate"][0]),
    "jpeg_compression": (references.jpeg_compression, references.CONSTANTS["jpeg_compression"][0]),
    "pixelate": (references.pixelate, references.CONSTANTS["pixelate"][0]),
    "elastic_transform": (elastic_transform, references.CONSTANTS["elastic_transform"][0]),
    "quantize": (lambda x, rng, c: np.rint(x * (2**c - 1)) / (2**c - 1), [5, 4, 3, 2, 1]),
    "shear": (shear, ANGLES),
    "rotate": (rotate, ANGLES),
    "scale": (lambda x, rng, c: transform_about_centre(x, np.eye(2) / c), [0.9, 0.8, 0.7, 0.6, 0.5]),
    "translate": (lambda x, rng, c: ndimage.shift(x, -c * rng.choice([-1, 1], 2)[::-1], order=0), [1, 2, 3, 4, 5]),
    "line": (line, NO_LEVELS),
    "dotted_line": (dotted_line, NO_LEVELS),
    "zigzag": (zigzag, NO_LEVELS),
    "inverse": (lambda x, rng: 1 - x, NO_LEVELS),
    "stripe": (lambda x, rng: np.hstack([1 - x[:, :7], x[:, 7:21], 1 - x[:, 21:]]), NO_LEVELS),
    "canny_edges": (lambda x, rng: 1.0 * feature.canny(x), NO_LEVELS),
}


@pytest.mark.parametrize("name", [name for name, entry in CORRUPTIONS.items() if not entry.stand_in])
def test_the_same_draws_give_the_references_pixels(name, photo):
    reference, levels = DEFINITIONS[name]
    for (severity, level), channel in product(enumerate(levels, 1), range(3)):
        image, seed = photo(28, 28)[0, ..., channel], (severity, channel)
        expected = reference(
            image / 255, np.random.default_rng(seed), *(level if isinstance(level, tuple) else [level])
        )
        result = CORRUPTIONS[name].function(image[None, ..., None].copy(), severity, np.random.default_rng(seed))
        difference = np.abs(result[0, ..., 0] - 255 * np.clip(expected, 0, 1))
        assert (difference < 0.6).mean() > 0.99, severity


def test_the_approximations_match_their_published_parameters():
    grey = np.full((200, 28, 28), 128, np.uint8)
    added = (corrupt(grey, "pessimal_noise") - 128.0) / 255
    np.testing.assert_array_equal(added, np.tile(added[:, :14, :14], (2, 2)))
    assert np.median(np.linalg.norm(added[:, :14, :14], axis=(1, 2))) == pytest.approx(10.63 / 4, rel=0.1)  # clipped
    for severity, (a, _) in enumerate(references.CONSTANTS["frost"][0], 1):
        gain = corrupt(grey // 4, "frost", severity).astype(float) - corrupt(grey * 0, "frost", severity)
        assert gain.mean() == pytest.approx(32 * a, abs=0.5)


def test_a_seed_gives_the_recorded_bytes():
    images = (np.arange(400 * 28 * 28) % 251).astype(np.uint8).reshape(400, 28, 28)
    assert zlib.crc32(corrupt(images, "impulse_noise", seed=(7, 1))) == 2217433593


@pytest.mark.parametrize(("border", "mode"), [(0, "constant"), (1, "nearest"), (2, "reflect")])
@pytest.mark.parametrize("sigma", [0.28, 1.5, 19.6])
def test_blur_is_scipys(sigma, border, mode):
    x = np.random.default_rng(0).random((3, 2, 28, 19), np.float32)
    expected = ndimage.gaussian_filter(x, sigma, mode=mode, axes=(2, 3))
    np.testing.assert_allclose(frame.apply_gaussian_blur(x, sigma, border), expected, atol=1e-5)


@pytest.mark.parametrize(("severity", "sigma"), list(enumerate([1, 2, 3, 4, 6], 1)))
def test_gaussian_blur_is_vertical_and_scales_with_the_shorter_side(severity, sigma, photo):
    images = photo(70, 56)
    expected = ndimage.gaussian_filter1d(images / 255, 2 * sigma, axis=1, mode="nearest")
    assert_close(corrupt(images, "gaussian_blur", severity), expected)


def test_canny_is_scikit_images_up_to_the_border(photo):
    images = np.moveaxis(photo(28, 45)[0], 2, 0)
    expected = [feature.canny(image / 255) * 255 for image in images]
    assert (corrupt(images, "canny_edges") == expected).mean() > 0.999


@pytest.mark.parametrize("severity", SEVERITIES)
def test_colour_goes_through_hsv(severity, photo):
    images = photo(30, 40)
    hsv = color.rgb2hsv(images)
    assert_close(
        corrupt(images, "brightness", severity), color.hsv2rgb(np.minimum(hsv + np.eye(3)[2] * severity / 10, 1))
    )
    gain, offset = [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)][severity - 1]
    assert_close(corrupt(images, "saturate", severity), color.hsv2rgb(np.minimum(gain * hsv + offset, 1)))


@pytest.mark.parametrize("shape", [(3, 28, 28), (3, 17, 35), (3, 24, 19, 3)])
def test_jpeg_is_that_of_each_image_alone(shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for image, result in zip(images, corrupt(images, "jpeg_compression", 1), strict=True):
        np.testing.assert_array_equal(result, references.round_trip_jpeg(image, 25))


@pytest.mark.parametrize("shape", [(3, 28, 28), (2, 16, 300), (2, 150, 97, 3)])
def test_pixelate_is_pillows_box_filter(shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for severity, fraction in enumerate(references.CONSTANTS["pixelate"][0], 1):
        blocks = [int(28 * fraction * (side / min(shape[1:3]))) for side in shape[1:3]]
        expected = [references.pixelate_with_pillow(image, *blocks) for image in images]
        np.testing.assert_array_equal(corrupt(images, "pixelate", severity), expected)


class RecordingGenerator:
    """A generator that records the integers that it returns."""

    def __init__(self):
        self.rng, self.draws = np.random.default_rng(0), []

    def integers(self, high, size):
        self.draws.append(self.rng.integers(high, size=size))
        return self.draws[-1]


@pytest.mark.parametrize("max_offset", [1, 2, 3, 4])
def test_glass_swaps_in_parallel_equal_sequential_swaps(max_offset):
    recorder = RecordingGenerator()
    result = local_noise._sample_glass_sources(1, recorder, max_offset, passes=1)
    draws = dict(
        zip(np.concatenate(local_noise._schedule_swaps(max_offset)), np.concatenate(recorder.draws)[:, 0], strict=True)
    )
    offsets = list(product(range(-max_offset, max_offset), repeat=2))
    expected = np.arange(784).reshape(28, 28)
    for source in product(range(28 - max_offset, max_offset, -1), repeat=2):
        if (draw := draws[source[0] * 28 + source[1]]) < len(offsets):
            target = tuple(np.add(source, offsets[draw]))
            expected[source], expected[target] = expected[target], expected[source]
    np.testing.assert_array_equal(result[0], expected)


@pytest.mark.parametrize("decay", [1.4, 2])
def test_the_fog_corner_is_distributed_as_the_full_fractal(decay):
    rng = np.random.default_rng(0)
    corner = fractal.sample_fractal_corner(1000, rng, decay, 28)[:, 0]
    full = np.array([references.sample_plasma(256, decay, partial(rng.uniform, -1, 1))[:28, :28] for _ in range(150)])
    for measure in (
        lambda p: p.mean((1, 2)),
        lambda p: p.std((1, 2)),
        lambda p: np.diff(p, 2).std((1, 2)),
        lambda p: np.diff(p[:, 0], 2).std(1),  # the window's borders are where wrapping could show
        lambda p: np.diff(p[:, -1], 2).std(1),
    ):
        assert ks_2samp(measure(corner), measure(full)).pvalue > 0.001


PER_PIXEL = ["gaussian_noise", "impulse_noise", "jpeg_compression", "shot_noise", "speckle_noise"]


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name not in PER_PIXEL])
def test_a_large_image_is_corrupted_like_a_small_one(name, photo):
    small = photo(28, 28)[..., 1]
    large = corrupt(small.repeat(5, 1).repeat(5, 2), name).reshape(1, 28, 5, 28, 5).mean((2, 4))
    expected = corrupt(small, name).astype(float)
    assert np.abs(large - expected).mean() < 0.5 * np.abs(small - expected).mean()
