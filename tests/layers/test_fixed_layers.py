import keras
import numpy as np
import pytest
from scipy.signal import correlate

from biozoo import kernels
from biozoo.errors import BiozooError
from biozoo.layers import OOCS, AddMaps, Angle, RandomFilter, SimpleCell


def sample_noise(*shape):
    """Return normal noise of `shape`, seeded by it."""
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def correlate_with_scipy(images, bank, strides=(1, 1), padding="same"):
    """Correlate each (size, size, channels) kernel with each image, with Keras's padding: an odd pixel goes last."""
    if padding == "same":
        sides = zip(images.shape[1:3], strides, strict=True)
        total_padding = [max(bank.shape[1] - (side % stride or stride), 0) for side, stride in sides]
        images = np.pad(images, [(0, 0), *[(pixels // 2, pixels - pixels // 2) for pixels in total_padding], (0, 0)])
    images = images.astype(float)  # given two dtypes, SciPy casts an uninitialised buffer, which warns now and then
    maps = np.concatenate([correlate(images, kernel[None], "valid", "direct") for kernel in bank], axis=-1)
    return maps[:, :: strides[0], :: strides[1]]


def assert_output_equals(layer, inputs, expected):
    """Assert that the output of `layer` and its declared shape match `expected`."""
    np.testing.assert_allclose(keras.ops.convert_to_numpy(layer(inputs)), expected, atol=2e-5)
    assert layer.compute_output_shape(inputs.shape) == expected.shape


def assert_filters_every_channel(layer, bank, images):
    """Assert that `layer` applies the kernels `bank` to the sum of the channels."""
    dense = np.repeat(bank[..., None], images.shape[-1], axis=-1)
    assert_output_equals(layer, images, correlate_with_scipy(images, dense, layer.strides, layer.padding))


@pytest.mark.parametrize(
    ("layer", "bank"),
    [
        (OOCS(), kernels.oocs()[None]),
        (OOCS(polarity="off"), -kernels.oocs()[None]),
        (OOCS(3, 0.5, "both"), np.stack([kernels.oocs(3, 0.5), -kernels.oocs(3, 0.5)])),
        (SimpleCell(), kernels.simple_cell()),
        (SimpleCell(7, precise=True, orientations=6), kernels.simple_cell(7, True, 6)),
        (SimpleCell(gabor=3), kernels.gabor(5, 3)),
    ],
)
def test_a_fixed_layer_equals_scipy(layer, bank):
    assert_filters_every_channel(layer, bank, sample_noise(2, 12, 19, 3))


@pytest.mark.parametrize("seed", range(16))
def test_any_size_stride_and_padding_equals_scipy(seed):
    """With asymmetric kernels, so that a flip or a shift would show."""
    rng = np.random.default_rng(seed)
    surround, padding = int(rng.integers(2, 7)), ["same", "valid"][seed % 2]
    layer = RandomFilter(1, 1 / surround, strides=rng.integers(1, 5, 2).tolist(), padding=padding)
    rows, columns = rng.integers(1 if padding == "same" else 2 * surround - 1, 36, 2)
    assert_filters_every_channel(layer, layer.get_weights()[0], sample_noise(2, rows, columns, rng.integers(1, 4)))


@pytest.mark.parametrize(
    ("options", "postprocess"),
    [
        ({"version": 1}, lambda maps: maps),
        ({"version": 2}, lambda maps: maps.clip(0)),
        ({"version": 1, "threshold": 0.4}, lambda maps: maps * (maps >= 0.4)),
        ({"version": 2, "threshold": -0.2}, lambda maps: maps * (maps >= -0.2)),
        ({"version": 2, "pool": 2}, lambda maps: maps.clip(0)[:, :, :8].reshape(2, 3, 2, 4, 2, 96).max(axis=(2, 4))),
        (
            {"version": 2, "centred": True},
            lambda maps: np.concatenate([g - g.mean(-1, keepdims=True) for g in np.split(maps.clip(0), 6, -1)], -1),
        ),
    ],
)
def test_angle_equals_scipy(options, postprocess):
    lines = sample_noise(2, 6, 9, 4)
    assert_output_equals(
        Angle(**options), lines, postprocess(correlate_with_scipy(lines, kernels.angle(options["version"])))
    )


def test_a_model_of_unknown_image_size_takes_any():
    model = keras.Sequential([keras.Input((None, None, 3)), SimpleCell(strides=2), Angle(centred=True), OOCS()])
    assert model.output_shape == (None, None, None, 1)
    batches = [sample_noise(1, 9, 12, 3), sample_noise(1, 14, 7, 3), sample_noise(1, 6, 6, 3)]
    for images in batches:  # From the second size on, TensorFlow traces with unknown sides.
        np.testing.assert_allclose(model.predict_on_batch(images), model(images), atol=1e-4)


def test_random_kernels_follow_the_seed_and_have_the_oocs_norm():
    def sample_kernels(seed):
        keras.utils.set_random_seed(seed)
        return RandomFilter().get_weights()[0]

    np.testing.assert_array_equal(sample_kernels(0), sample_kernels(0))
    assert not np.allclose(sample_kernels(0), sample_kernels(1))
    np.testing.assert_allclose(
        np.linalg.norm(sample_kernels(0), axis=(1, 2)), np.linalg.norm(kernels.oocs()), rtol=1e-5
    )
    np.testing.assert_allclose(sample_kernels(0).sum(axis=(1, 2)), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("maps", "pipelines", "expected"),
    [
        (1, 2, [0, 0, 0, 0, 0, 0, 0, 0]),
        (2, 4, [0] * 8 + [1] * 8),
        (4, 2, [0, 0, 1, 1, 2, 2, 3, 3]),
        (8, 2, [0, 1, 2, 3, 4, 5, 6, 7]),
        (8, 1, [0, 2, 4, 6]),
    ],
)
def test_maps_are_assigned_to_pipelines_in_order(maps, pipelines, expected):
    inputs = [np.full((1, 1, 1, 4), 0.5, "float32"), np.arange(maps, dtype="float32").reshape(1, 1, 1, -1)]
    sums = np.concatenate([AddMaps(pipeline, pipelines)(inputs) for pipeline in range(pipelines)], axis=-1)
    assert (sums.ravel() - 0.5).tolist() == expected


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: OOCS(gamma=0.6), "nearest valid gamma at this radius is 0.6667 or 0.5"),
        (lambda: OOCS(gamma="2/3"), "gamma must be a number"),
        (lambda: OOCS(gamma=float("nan")), "give no OOCS kernel"),
        (lambda: OOCS(radius=0), "radius must be"),
        (lambda: OOCS(radius=10**9), "radius must be"),
        (lambda: OOCS(polarity="of"), "did you mean off"),
        (lambda: OOCS(strides=0), "strides must be"),
        (lambda: OOCS(padding="full"), "unknown padding"),
        (lambda: OOCS(padding="valid")(sample_noise(1, 4, 9, 1)), "5×5 kernel with padding 'valid' does not fit"),
        (lambda: SimpleCell(size=4), "use 3 or 5"),
        (lambda: SimpleCell(size=10**9 + 1), "size must be"),
        (lambda: SimpleCell(orientations=0), "orientations must be"),
        (lambda: SimpleCell(gabor=True), "wavelength must be from 2 to 10"),
        (lambda: SimpleCell(gabor=4, precise=True), "gabor replaces the precise kernels"),
        (lambda: Angle(version=3), "version must be"),
        (lambda: Angle(threshold=float("nan")), "threshold must be"),
        (lambda: Angle()(sample_noise(1, 4, 4, 3)), "4 SimpleCell orientations, not 3"),
        (lambda: Angle(pool=8)(sample_noise(1, 4, 4, 4)), "pool=8 is larger"),
    ],
)
def test_an_invalid_option_raises_a_one_line_error(create_layer, message):
    with pytest.raises(BiozooError, match=message) as error:
        create_layer()
    assert "\n" not in str(error.value)
