import keras
import numpy as np
import pytest

from biozoo import plot, probe
from biozoo.errors import BiozooError
from biozoo.layers import GaborBank, SimpleCell
from biozoo.probe.tuning import select_central_units


def build_model(*layers, size=32, channels=1):
    return keras.Sequential([keras.Input((size, size, channels)), *layers])


def build_convolution(kernels, **options):
    """Return a bias-free Conv2D named "conv" with `kernels` (channels, height, width)."""
    initializer = keras.initializers.Constant(np.moveaxis(kernels, 0, -1)[:, :, None].astype("float32"))
    return keras.layers.Conv2D(len(kernels), kernels.shape[1:], kernel_initializer=initializer, name="conv", **options)


def create_gabor(orientation, frequency, sigma=4.0, phase=0.0):
    """Return a 25×25 Gabor kernel whose bars are rotated anticlockwise from horizontal, with y pointing up."""
    y, x = np.mgrid[12:-13:-1, -12:13]
    normal = np.radians(orientation + 90)
    carrier = np.cos(2 * np.pi * frequency * (x * np.cos(normal) + y * np.sin(normal)) + phase)
    return np.exp(-(x**2 + y**2) / (2 * sigma**2)) * carrier


def get_angle_errors(actual, expected):
    return np.abs((np.asarray(actual) - expected + 90) % 180 - 90)


def test_recovers_random_orientations_and_frequencies():
    generator = np.random.default_rng(0)
    orientations, frequencies = generator.uniform(0, 180, 12), generator.uniform(0.09, 0.35, 12)
    phases = generator.uniform(0, 2 * np.pi, 12)
    kernels = np.stack([create_gabor(o, f, phase=p) for o, f, p in zip(orientations, frequencies, phases, strict=True)])
    table = probe.measure_tuning(build_model(build_convolution(kernels, strides=2, padding="same")), "conv")
    assert get_angle_errors(table.preferred_orientation, orientations).max() < 5
    np.testing.assert_allclose(table.preferred_frequency, frequencies, rtol=0.1)
    bandwidths = 1 / (2 * np.pi * 4.0 * frequencies)  # the standard deviation of each tuning curve, in radians
    np.testing.assert_allclose(table.orientation_selectivity, np.exp(-2 * bandwidths**2), atol=0.07)


@pytest.mark.parametrize("wavelength", [4.5, 8])
def test_gabor_bank_has_simple_and_complex_cells_at_its_own_parameters(wavelength):
    model = build_model(GaborBank(wavelength, orientations=5, cells="both", name="v1"), channels=3)
    table = probe.measure_tuning(model, "v1")
    assert get_angle_errors(table.preferred_orientation, np.tile(np.arange(5) * 36, 5)).max() < 5
    np.testing.assert_allclose(table.preferred_frequency, 1 / wavelength, rtol=0.1)
    assert table.cell_type.tolist() == ["simple"] * 20 + ["complex"] * 5
    np.testing.assert_allclose(table.modulation_ratio, [np.pi / 2] * 20 + [0] * 5, atol=0.05)


def test_simple_cell_is_simple_and_its_first_channel_prefers_horizontal_bars():
    table = probe.measure_tuning(build_model(build_model(SimpleCell(name="lines"))), "lines")
    assert table.cell_type.tolist() == ["simple"] * 4
    assert get_angle_errors(table.preferred_orientation, [0, 45, 90, 135]).max() < 5


def test_size_tuning_finds_the_extent_and_surround_of_an_off_centre_receptive_field():
    y, x = np.mgrid[-12:13, -12:13]
    kernel = np.cos(2 * np.pi * 0.25 * x) * (np.hypot(x, y) <= 4)
    pixels = keras.Input((33, 33, 1))
    # The padding moves the receptive field 4 pixels from the image's centre.
    contrast = keras.layers.ZeroPadding2D(((0, 8), (0, 8)))(pixels / 127.5 - 1)
    linear = build_convolution(kernel[None])(contrast)
    normalized = linear / (1 + 4 * keras.layers.AveragePooling2D(25, 1)(contrast**2))
    outputs = keras.layers.Concatenate(name="units")([linear, normalized, 0 * linear])
    curves = probe.measure_tuning_curves(keras.Model(pixels, outputs), "units")
    table = curves.summarize()
    assert 6.5 < table.preferred_size[0] < 10.5
    assert table.surround_suppression[0] < 0.02
    assert table.surround_suppression[1] == pytest.approx(0.55, abs=0.1)  # The divisor grows from about 1.3 to 3.
    assert table.cell_type[2] == "unresponsive"
    assert table.iloc[2, 1:-1].isna().all()

    figure = plot.tuning(curves)
    assert "2 of 3 channels respond" in figure.get_suptitle()
    expected_curve = curves.size.loc[0] / curves.size.loc[0].max()
    np.testing.assert_allclose(figure.axes[2].lines[0].get_ydata(), expected_curve)
    assert [sum(bar.get_height() for bar in axes.patches) for axes in figure.axes[4:]] == [2] * 4


def test_central_unit_of_a_token_sequence_skips_the_class_token():
    tokens = np.arange(1 + 9).reshape(1, 10, 1)
    assert select_central_units(tokens).item() == 5


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("lnes", {}, "did you mean lines"),
        ("*", {}, "must match one layer"),
        ("lines", {"contrast": 2}, "contrast"),
        ("lines", {"image_size": 64}, "takes only 32×32"),
    ],
)
def test_rejects_invalid_arguments(layer, options, message):
    with pytest.raises(BiozooError, match=message):
        probe.measure_tuning(build_model(SimpleCell(name="lines"), keras.layers.ReLU()), layer, **options)
