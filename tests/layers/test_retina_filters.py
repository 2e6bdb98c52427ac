"""The retina's filters against NumPy and SciPy."""

import keras
import numpy as np
import pytest
from scipy import ndimage

from biozoo.layers import retina_filters as filters

RNG = np.random.default_rng(0)


def test_the_filter_bank_is_a_windowed_fourier_transform():
    plane, bank = np.float32(RNG.normal(size=(1, 16, 16, 1))), filters.LUMINANCE
    window = np.outer(*[np.sin(np.pi * (np.arange(16) + 0.5) / 16)] * 2)
    patch = plane[0, ..., 0] - np.average(plane[0, ..., 0], weights=window**2)
    expected = np.abs(np.fft.fft2(window * patch)[tuple(bank.waves.T)]) ** 2 / np.sum(window**2)
    actual = np.asarray(filters.compute_energy(bank.compute_sparse_responses(plane + 5)))[0, 0, 0]
    is_high_frequency = np.abs(bank.waves).max(1) > 3
    np.testing.assert_allclose(actual[is_high_frequency], expected[is_high_frequency], atol=0.02)


def test_rendering_inverts_the_transform_of_a_fine_grating():
    rows, columns = np.indices((48, 64))
    plane, bank = np.float32(np.sin(0.9 * rows + 1.7 * columns))[None, ..., None], filters.LUMINANCE
    responses = bank.compute_responses(plane)
    rendered = np.asarray(bank.render_plane(responses, keras.ops.ones_like(filters.compute_energy(responses))))
    np.testing.assert_allclose(rendered, plane, atol=0.03)


@pytest.mark.parametrize("size", [3, 7])
def test_filter_maximum_equals_scipy(size):
    plane = np.float32(RNG.normal(size=(2, 9, 12, 1)))
    expected = ndimage.maximum_filter(plane, (1, size, size, 1))
    np.testing.assert_array_equal(filters.apply_maximum_filter(plane, size), expected)
