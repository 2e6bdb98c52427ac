"""Against the images of the benchmark's own generator."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from biozoo.corruptions import CORRUPTIONS, corrupt

EXACT = [
    *("canny_edges", "contrast", "defocus_blur", "gaussian_blur", "inverse"),
    *("jpeg_compression", "pixelate", "quantize", "saturate", "stripe"),
]
ROUNDED = ["brightness", "scale", "zoom_blur"]  # some results lie halfway between two grey levels
APPROXIMATIONS = ["frost", "pessimal_noise"]
RANDOM = [name for name in CORRUPTIONS if name not in EXACT + ROUNDED + APPROXIMATIONS]


@pytest.fixture(scope="module")
def get_corrupted(mnist_c):
    return cache(lambda name: corrupt(mnist_c["identity"], name))


def compute_differences(a, b):
    return np.abs(a.astype(np.int16) - b)


def compute_statistics(images, clean):
    """Per image: brightness, contrast, change, and roughness in four directions."""
    x = images.astype(np.float32)
    steps = [x[:, 1:] - x[:, :-1], x[..., 1:] - x[..., :-1], x[:, 1:, 1:] - x[:, :-1, :-1], x[:, 4:] - x[:, :-4]]
    return np.array([x.mean((1, 2)), x.std((1, 2)), *(np.abs(entry).mean((1, 2)) for entry in [x - clean, *steps])])


@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_deterministic_corruptions_give_the_benchmarks_pixels(name, mnist_c, get_corrupted):
    allowed = 1 if name in ROUNDED else 0
    assert (compute_differences(get_corrupted(name), mnist_c[name]) <= allowed).mean() > 0.9999


@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_have_the_benchmarks_distribution(name, mnist_c, get_corrupted):
    clean, expected = mnist_c["identity"], mnist_c[name]
    assert (
        ks_2samp(
            compute_statistics(get_corrupted(name), clean), compute_statistics(expected, clean), axis=1, method="asymp"
        ).statistic.max()
        < 0.06
    )
    standard_error = np.sqrt((get_corrupted(name).var(0) + expected.var(0)) / len(clean))
    assert (np.abs(get_corrupted(name).mean(0) - expected.mean(0)) <= 5 * standard_error + 0.1).all()


@pytest.mark.parametrize("name", APPROXIMATIONS)
def test_approximations_have_similar_statistics(name, mnist_c, get_corrupted):
    actual, expected = (
        compute_statistics(images, mnist_c["identity"]).mean(1) for images in (get_corrupted(name), mnist_c[name])
    )
    np.testing.assert_allclose(actual, expected, rtol=0.15)


class MockGenerator:
    """A mock generator that returns the given values in order."""

    def __init__(self, draws):
        self.draws = iter(draws)

    def integers(self, *args, **kwargs):
        return next(self.draws)

    uniform = choice = integers


def list_combinations(*ranges):
    return np.array(list(product(*ranges))).T


ALL_DRAWS = {
    "rotate": list_combinations([-1, 1]),
    "shear": list_combinations([-1, 1]),
    "translate": list_combinations([-1, 1], [-1, 1]).T[None],
    "motion_blur": list_combinations(np.linspace(-45, 45, 901)),
    "dotted_line": list_combinations(range(27), range(27)),
    "zigzag": list_combinations(range(27), range(-5, 5)),
    "line": list_combinations(range(5), range(27), range(22, 27), range(27)),
}


@pytest.mark.parametrize("name", ALL_DRAWS)
def test_some_draw_gives_each_of_the_benchmarks_images(name, mnist_c):
    corruption, draws = CORRUPTIONS[name], ALL_DRAWS[name]
    for index in range(2 if name == "line" else 8):
        images = np.tile(mnist_c["identity"][index, ..., None], (len(draws[0]), 1, 1, 1))
        errors = compute_differences(
            corruption.function(images, corruption.severity, MockGenerator(draws))[..., 0], mnist_c[name][index]
        )
        assert errors.max((1, 2)).min() <= 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_classifier_scores_as_on_the_benchmark(reference_data, mnist_c, get_corrupted):
    def flatten_images(images):
        return images.reshape(len(images), -1) / np.float32(255)

    with np.load(reference_data / "mnist.npz") as mnist, threadpool_limits(1):
        model = MLPClassifier((48,), max_iter=6, learning_rate_init=0.005, random_state=0)
        model.fit(flatten_images(mnist["x_train"][:8000]), mnist["y_train"][:8000])
        assert model.score(flatten_images(mnist_c["identity"]), mnist_c["labels"]) > 0.88
        for name in RANDOM:
            actual, expected = (
                model.score(flatten_images(images), mnist_c["labels"])
                for images in (get_corrupted(name), mnist_c[name])
            )
            assert actual == pytest.approx(expected, abs=0.035), name
