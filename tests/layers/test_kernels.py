import re

import numpy as np
import pytest

from biozoo import kernels
from biozoo.errors import BiozooError

# The kernel of Babaiee et al. 2021, down to its middle row.
PUBLISHED_OOCS = [
    [-0.070908, -0.065493, -0.048106, -0.065493, -0.070908],
    [-0.065493, 0.042448, 0.136344, 0.042448, -0.065493],
    [-0.048106, 0.136344, 0.284832, 0.136344, -0.048106],
]


def assert_balanced(kernel):
    """Assert that the positive weights sum to 1 and the negative ones to -1."""
    assert kernel[kernel > 0].sum() == pytest.approx(1)
    assert kernel[kernel < 0].sum() == pytest.approx(-1)


def test_the_default_oocs_kernel_is_the_published_one():
    np.testing.assert_allclose(kernels.oocs(), PUBLISHED_OOCS + PUBLISHED_OOCS[1::-1], atol=1e-6)


def test_every_valid_oocs_kernel_is_balanced_symmetric_and_peaks_in_the_centre():
    for surround in range(2, 33):
        for radius in np.arange(1, surround - 0.5, 0.5):
            kernel = kernels.oocs(radius, radius / surround)
            assert kernel.shape == (2 * surround - 1,) * 2
            assert_balanced(kernel)
            np.testing.assert_allclose(kernel, np.rot90(kernel))
            assert kernel.argmax() == kernel.size // 2


def test_a_ratio_typed_to_three_digits_means_its_fraction():
    np.testing.assert_array_equal(kernels.oocs(2, 0.667), kernels.oocs(2, 2 / 3))
    np.testing.assert_array_equal(kernels.oocs(1, 0.333), kernels.oocs(1, 1 / 3))


@pytest.mark.parametrize(
    ("radius", "gamma", "nearest"),
    [(2, 0.6, 2 / 3), (3, 2 / 3, 0.6), (2, 0.8, 2 / 3), (2, 1, 2 / 3), (2, 7, 2 / 3), (1, 0, 1 / 32), (2, -1, 1 / 16)],
)
def test_an_invalid_ratio_is_refused_with_valid_ones(radius, gamma, nearest):
    with pytest.raises(BiozooError) as error:
        kernels.oocs(radius, gamma)
    suggestions = [float(suggestion) for suggestion in re.search(r"is (\S+) or (\S+)$", str(error.value)).groups()]
    assert suggestions[0] == pytest.approx(nearest, rel=1e-3)
    for suggestion in suggestions:
        assert_balanced(kernels.oocs(radius, suggestion))


@pytest.mark.parametrize(("precise", "flank"), [(False, 0.1), (True, -0.1)])
@pytest.mark.parametrize("size", [5, 7])
def test_simple_cells_weigh_the_steps_from_their_line(size, precise, flank):
    row, column = np.indices((size, size))
    steps = np.abs([row - size // 2, row + column - size + 1, column - size // 2, row - column])
    expected = np.select([steps == 0, steps == 1], [0.3, flank], -0.07)
    np.testing.assert_allclose(kernels.simple_cell(size, precise), expected, atol=1e-12)


def test_more_orientations_keep_the_first_four():
    np.testing.assert_allclose(kernels.simple_cell(orientations=12)[::3], kernels.simple_cell(), atol=1e-12)


@pytest.mark.parametrize("bank", [kernels.simple_cell(9, True, 8), kernels.gabor(9, 4, 8)], ids=["lines", "gabor"])
def test_each_orientation_responds_most_to_its_own_line(bank):
    up, right = 4 - np.arange(9)[:, None], np.arange(9) - 4
    lines = [np.exp(-((up * np.cos(a) - right * np.sin(a)) ** 2) * 2) for a in np.radians(22.5 * np.arange(8))]
    assert np.einsum("kij,lij->kl", bank, lines).argmax(axis=1).tolist() == list(range(8))


@pytest.mark.parametrize("wavelength", [3, 4, 8])
def test_a_gabor_patch_is_balanced_and_tuned_to_its_wavelength(wavelength):
    bank = kernels.gabor(21, wavelength)
    for kernel in bank:
        assert_balanced(kernel)
    spectrum = np.abs(np.fft.rfft(bank[0].sum(axis=1), 240))
    assert 240 / spectrum.argmax() == pytest.approx(wavelength, rel=0.05)


@pytest.mark.parametrize(("version", "count", "active"), [(1, 256, [1, 1, 1, 1]), (2, 96, [0, 0, 1, 1])])
def test_angle_kernels_are_every_choice_of_active_pixels(version, count, active):
    bank = kernels.angle(version)
    assert bank.shape == (count, 2, 2, 4)
    assert len(np.unique(bank, axis=0)) == count
    assert set(bank.flat) == {0.3, -0.07}
    per_map = (bank > 0).sum(axis=(1, 2))
    assert (np.sort(per_map) == active).all()
    groups = per_map.reshape(-1, 16, 4)
    assert (groups == groups[:, :1]).all(), "a group of 16 shares its active maps"
