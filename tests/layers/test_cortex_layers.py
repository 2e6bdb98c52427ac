import keras
import numpy as np
import pytest
from scipy import ndimage
from scipy.signal import correlate
from skimage.filters import gabor_kernel

from biozoo import BiozooError, kernels
from biozoo.layers import DivisiveNorm, EdgePadding, GaborBank, PushPull, SpontaneousActivity


def sample_noise(*shape):
    """Return normal noise of `shape`, seeded by it."""
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def apply_layer(layer, inputs, **options):
    """Return the output of `layer` as an array."""
    return keras.ops.convert_to_numpy(layer(inputs, **options))


def correlate_with_scipy(images, bank):
    """Correlate each (size, size, channels) kernel with each image, with zero padding."""
    radius = bank.shape[1] // 2
    padded = np.pad(images, [(0, 0), (radius, radius), (radius, radius), (0, 0)])
    padded = padded.astype(float)  # given two dtypes, SciPy casts an uninitialised buffer, which warns now and then
    return np.concatenate([correlate(padded, kernel[None], "valid", "direct") for kernel in bank], axis=-1)


def make_grating(degrees, phase, wavelength=4.5):
    """Return a sinusoidal grating at `degrees` anticlockwise from the horizontal."""
    down, right = np.indices((21, 21))
    across = down * np.cos(np.radians(degrees)) + right * np.sin(np.radians(degrees))
    return np.cos(2 * np.pi * across / wavelength + phase).astype("float32")[None, ..., None]


@pytest.mark.parametrize("seed", range(8))
def test_divisive_norm_equals_its_formula_in_scipy(seed):
    rng = np.random.default_rng(seed)
    sigma, tuned = [None, 1.0, 2.0, 5.0][seed % 4], [0.0, rng.uniform()][seed // 4]
    constant, exponent = rng.uniform(0.01, 1), rng.uniform(0.5, 2)
    maps = sample_noise(2, *rng.integers(2, 14, 3))
    energy = tuned * maps**2 + (1 - tuned) * (maps**2).mean(axis=-1, keepdims=True)
    if sigma is None:
        pool = energy.mean(axis=(1, 2), keepdims=True)
    else:
        pool, weight = (
            ndimage.gaussian_filter(a, sigma, mode="constant", truncate=3, axes=(1, 2))
            for a in (energy, energy * 0 + 1)
        )
        pool = pool / weight
    expected = maps / (np.sqrt(pool) + constant) ** exponent
    np.testing.assert_allclose(apply_layer(DivisiveNorm(sigma, constant, exponent, tuned), maps), expected, rtol=1e-4)


@pytest.mark.parametrize("layer", [DivisiveNorm(), DivisiveNorm(1.0), GaborBank(noise=1.0), SpontaneousActivity()])
def test_a_black_image_gives_finite_gradients(layer):
    model = keras.Sequential([keras.Input((8, 8, 2)), keras.layers.Dense(2), layer])
    model.compile("sgd", "mse")
    model.train_on_batch(np.zeros((2, 8, 8, 2), "float32"), np.ones((2, *model.output_shape[1:]), "float32"))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize(("size", "alpha"), [(3, 1.0), (5, 0.4), (3, 0.0)])
def test_push_pull_equals_its_formula_in_scipy(size, alpha):
    layer, images = PushPull(4, size, alpha), sample_noise(2, 9, 12, 3)
    outputs = apply_layer(layer, images)
    push = np.moveaxis(layer.get_weights()[0], -1, 0)
    pull = ndimage.zoom(push, (1, 2 - 1 / size, 2 - 1 / size, 1), order=1)
    expected = np.maximum(correlate_with_scipy(images, push), 0) - alpha * np.maximum(
        correlate_with_scipy(images, -pull), 0
    )
    np.testing.assert_allclose(outputs, expected, atol=1e-4)


@pytest.mark.parametrize(("wavelength", "orientations", "elongation"), [(4.5, 8, 1.3), (7, 3, 1.0), (3, 4, 0.7)])
def test_gabor_pairs_are_those_of_scikit_image_less_their_mean(wavelength, orientations, elongation):
    pairs, sigma = kernels.gabor_pairs(wavelength, orientations, elongation), 0.35 * wavelength
    for index in range(orientations):
        expected = gabor_kernel(1 / wavelength, np.pi * (0.5 - index / orientations), 1, sigma, sigma * elongation, 9)
        margin = (np.array(expected.shape) - pairs.shape[1]) // 2
        expected = expected[margin[0] : -margin[0], margin[1] : -margin[1]]
        expected -= np.abs(expected) * expected.sum() / np.abs(expected).sum()
        for actual, part in zip(pairs[index::orientations], (expected.real, expected.imag), strict=True):
            np.testing.assert_allclose(actual, part / np.linalg.norm(part), atol=1e-9)


def test_the_gabor_bank_equals_scipy():
    images = sample_noise(2, 13, 18, 3)
    linear = correlate_with_scipy(images.sum(axis=-1, keepdims=True), kernels.gabor_pairs(5, 3)[..., None])
    simple, energy = np.maximum(np.concatenate([linear, -linear], -1), 0), np.hypot(linear[..., :3], linear[..., 3:])
    for cells, parts in {"simple": [simple], "complex": [energy], "both": [simple, energy]}.items():
        np.testing.assert_allclose(apply_layer(GaborBank(5, 3, cells), images), np.concatenate(parts, -1), atol=2e-5)


@pytest.mark.parametrize("index", range(8))
def test_a_complex_cell_prefers_its_orientation_at_any_phase(index):
    bank = GaborBank(padding="valid")
    responses = np.array(
        [apply_layer(bank, make_grating(22.5 * index, phase))[0, 6, 6] for phase in np.arange(0, 6.3, 0.7)]
    )
    assert (responses.argmax(axis=1) == index).all()
    assert np.ptp(responses[:, index]) < 0.05 * responses[:, index].mean()


def test_response_noise_has_a_variance_that_follows_the_response():
    bank, images = GaborBank(noise=0.5), np.repeat(sample_noise(1, 6, 6, 1), 2000, axis=0)
    noiseless, noisy = apply_layer(bank, images)[0], apply_layer(bank, images, training=True)
    np.testing.assert_allclose(noisy.mean(axis=0), noiseless, atol=0.07)
    np.testing.assert_allclose(noisy.var(axis=0), 0.25 * noiseless, rtol=0.15)


def test_bursts_have_the_stated_rate_strength_and_width():
    maps = np.full((4000, 15, 15, 1), 3, "float32")
    bursts = apply_layer(SpontaneousActivity(rate=0.002, strength=2, sigma=1), maps, training=True)[..., 0] - 3
    assert bursts[:, 3:-3, 3:-3].mean() == pytest.approx(0.002 * 2 * 3 * 2 * np.pi, rel=0.1)
    isolated = next(burst for burst in bursts if burst[7, 7] > 5.9 and burst.sum() < 40)
    np.testing.assert_allclose(isolated[7, 5:10], 6 * np.exp(-(np.arange(-2, 3) ** 2) / 2), atol=1e-4)


@pytest.mark.parametrize("create_layer", [lambda: GaborBank(noise=1.0), SpontaneousActivity])
def test_noise_is_new_at_each_step_follows_the_seed_and_continues_after_loading(create_layer, tmp_path):
    def build_model(seed):
        keras.utils.set_random_seed(seed)
        return keras.Sequential([keras.Input((9, 9, 2)), create_layer()])

    first, maps = build_model(0), sample_noise(3, 9, 9, 2)
    draws = [apply_layer(each, maps, training=True) for each in (first, build_model(0), build_model(1))]
    first.save(tmp_path / "model.keras")
    later = apply_layer(first, maps, training=True)
    np.testing.assert_array_equal(draws[0], draws[1])
    assert (draws[0] != draws[2]).any() and (draws[0] != later).any()
    np.testing.assert_array_equal(
        apply_layer(keras.saving.load_model(tmp_path / "model.keras"), maps, training=True), later
    )
    np.testing.assert_array_equal(apply_layer(first, maps), apply_layer(build_model(1), maps))


@pytest.mark.parametrize("pixels", [0, 1, 7])
def test_edge_padding_equals_numpy(pixels):
    maps = sample_noise(2, 3, 4, 2)
    expected = np.pad(maps, [(0, 0), (pixels, pixels), (pixels, pixels), (0, 0)], "edge")
    np.testing.assert_array_equal(apply_layer(EdgePadding(pixels), maps), expected)


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: DivisiveNorm(sigma=0), "sigma must be a number from 0.1"),
        (lambda: DivisiveNorm(constant=0), "constant must be"),
        (lambda: DivisiveNorm(tuned="all"), "tuned must be"),
        (lambda: PushPull(8, 4), "must be odd"),
        (lambda: PushPull(0), "filters must be"),
        (lambda: GaborBank(cells="comlpex"), "did you mean complex"),
        (lambda: GaborBank(wavelength=2), "wavelength must be"),
        (lambda: GaborBank(noise=float("nan")), "noise must be"),
        (lambda: SpontaneousActivity(rate=3), "rate must be"),
    ],
)
def test_an_invalid_option_is_named(create_layer, message):
    with pytest.raises(BiozooError, match=message):
        create_layer()
