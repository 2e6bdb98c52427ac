"""The fixed filters of the retina, V1 and V2, as NumPy arrays. Rows run downwards, columns to the right."""

from itertools import combinations, product
from math import ceil
from numbers import Real

import numpy as np

from biozoo.errors import BiozooError, validate_integer, validate_number

MAX_SIZE = 63
MAX_ORIENTATIONS = 64

# Rovoletto 2022, Figure 3.3 and the section on V2Network.
EXCITATORY_WEIGHT = 0.30
FLANK_WEIGHT = 0.10
INHIBITORY_WEIGHT = -0.07
ANGLE_INPUTS = 4
ANGLE_GROUP = 16

# The envelope's width, in wavelengths. It gives a bandwidth of 1.7 octaves, as is common in V1.
_GABOR_SIGMA = 0.35
# Loose enough that a ratio typed to three digits, such as 0.667, means the fraction next to it.
_GAMMA_TOLERANCE = 2e-3


def oocs(radius: float = 2, gamma: float = 2 / 3) -> np.ndarray:
    """Return the on-centre kernel of Babaiee et al. 2021. The off-centre kernel is its negative.

    Args:
        radius: of the centre, in pixels.
        gamma: the ratio of the centre's radius to the surround's. `radius / gamma` must be an integer.

    Returns:
        (size, size), with size = 2 radius / gamma - 1. The positive weights sum to 1, and the negative ones to -1.

    Examples:
        >>> oocs(radius=3, gamma=0.5).shape
        (11, 11)
    """
    surround = _compute_surround_radius(radius, gamma)
    gamma = radius / surround
    sigma = radius / (2 * gamma) * np.sqrt((1 - gamma**2) / -np.log(gamma))
    rows, columns = _make_offset_grid(2 * surround - 1)
    squared = rows**2 + columns**2
    excitation = np.exp(-squared / (2 * gamma**2 * sigma**2)) / gamma**2
    inhibition = np.exp(-squared / (2 * sigma**2))
    # Where excitation > inhibition. The two are equal at the radius, and rounding must not decide those cells.
    centre = squared < radius**2
    sums = [[excitation[cells].sum(), inhibition[cells].sum()] for cells in (centre, ~centre)]
    a, b = np.linalg.solve(sums, [1, -1])
    # At most sizes some cells change sign in the mixture, which moves both sums away from 1.
    return _balance_weights(a * excitation + b * inhibition)


def simple_cell(size: int = 5, precise: bool = False, orientations: int = 4) -> np.ndarray:
    """Return Rovoletto's line detectors: horizontal first, then turning anticlockwise.

    A weight depends on its distance from the line in steps along a row or column. At fractional steps, which only
    lines off the axes and diagonals have, it is interpolated.

    Args:
        size: the side of the kernels, odd.
        precise: make the weights adjacent to the line negative.
        orientations: the number of lines, evenly spaced over 180°.

    Returns:
        (orientations, size, size).

    Examples:
        >>> simple_cell(5)[0, :, 0].tolist()
        [-0.07, 0.1, 0.3, 0.1, -0.07]
    """
    across, longest_step = _compute_line_distances(size, orientations)
    return np.interp(
        np.abs(across) / longest_step,
        [0, 1, 2],
        [EXCITATORY_WEIGHT, -FLANK_WEIGHT if precise else FLANK_WEIGHT, INHIBITORY_WEIGHT],
    )


def gabor(size: int = 5, wavelength: float = 4.0, orientations: int = 4) -> np.ndarray:
    """Return even Gabor patches, in the order of `simple_cell`. The envelope is truncated at two standard deviations.

    Args:
        size: the side of the kernels, odd.
        wavelength: in pixels, from 2 to twice `size`.
        orientations: the number of patches, evenly spaced over 180°.

    Returns:
        (orientations, size, size). Each patch's positive weights sum to 1, and its negative ones to -1.

    Examples:
        >>> gabor(size=7, wavelength=4, orientations=8).shape
        (8, 7, 7)
    """
    across, _ = _compute_line_distances(size, orientations)
    if not isinstance(wavelength, Real) or not 2 <= wavelength <= 2 * size:
        raise BiozooError(f"wavelength must be from 2 to {2 * size} pixels at size {size}, not {wavelength!r}")
    rows, columns = _make_offset_grid(size)
    envelope = np.exp(-(rows**2 + columns**2) / (2 * (size / 4) ** 2))
    waves = np.cos(2 * np.pi * across / wavelength)
    return np.stack([_balance_weights(envelope * (wave - np.average(wave, weights=envelope))) for wave in waves])


def gabor_pairs(wavelength: float = 4.5, orientations: int = 8, elongation: float = 1.3) -> np.ndarray:
    """Return quadrature pairs of Gabor patches. The envelope is truncated at about two standard deviations.

    Args:
        wavelength: in pixels, from 2.5 to 20.
        orientations: the number of pairs, evenly spaced over 180°.
        elongation: the envelope's length along the stripes over its width across them, from 0.5 to 2.

    Returns:
        (2 × orientations, size, size): the even patches in the order of `simple_cell`, then the odd ones. Each has a
        sum of 0 and a Euclidean norm of 1.

    Examples:
        >>> gabor_pairs(orientations=8).shape
        (16, 9, 9)
    """
    validate_number("wavelength", wavelength, 2.5, 20)
    validate_number("elongation", elongation, 0.5, 2)
    sigma = _GABOR_SIGMA * wavelength
    size = 2 * round(2 * sigma * max(elongation, 1)) + 1
    across, _ = _compute_line_distances(size, orientations)
    along_squared = (_make_offset_grid(size) ** 2).sum(axis=0) - across**2
    envelope = np.exp(-(across**2 + along_squared / elongation**2) / (2 * sigma**2))
    waves = np.exp(2j * np.pi * across / wavelength)
    patches = envelope * (waves - np.average(waves, (1, 2), envelope, keepdims=True))
    pairs = np.concatenate([patches.real, patches.imag])
    return pairs / np.linalg.norm(pairs, axis=(1, 2), keepdims=True)


def make_gaussian(sigma: float) -> np.ndarray:
    """Return a one-dimensional Gaussian of `sigma` pixels that sums to 1, truncated at three standard deviations."""
    validate_number("sigma", sigma, 0.1, MAX_SIZE // 6)
    radius = ceil(3 * sigma)
    weights = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    return weights / weights.sum()


def angle(version: int = 2) -> np.ndarray:
    """Return Rovoletto's angle detectors over the four `simple_cell` maps.

    The last active map's pixel varies fastest, so 16 consecutive kernels differ only in their last two maps.

    Args:
        version: 1 has an active pixel in every map (256 kernels), 2 in each map of a pair (6 × 16 kernels).

    Returns:
        (kernels, 2, 2, 4).

    Examples:
        >>> angle(version=2).shape
        (96, 2, 2, 4)
    """
    validate_integer("version", version, 1, 2)
    active = ANGLE_INPUTS if version == 1 else 2
    choices = list(product(combinations(range(ANGLE_INPUTS), active), product(range(4), repeat=active)))
    kernels = np.full((len(choices), 4, ANGLE_INPUTS), INHIBITORY_WEIGHT)
    for kernel, (maps, pixels) in zip(kernels, choices, strict=True):
        kernel[pixels, maps] = EXCITATORY_WEIGHT
    return kernels.reshape(-1, 2, 2, ANGLE_INPUTS)


def _compute_surround_radius(radius: float, gamma: float) -> int:
    """Return `radius / gamma`. Raise BiozooError unless it is an integer, as the kernel needs a central cell."""
    largest = (MAX_SIZE + 1) // 2
    if not isinstance(radius, Real) or not 1 <= radius <= largest - 1:
        raise BiozooError(f"radius must be from 1 to {largest - 1} pixels, not {radius!r}")
    if not isinstance(gamma, Real):
        raise BiozooError(f"gamma must be a number between 0 and 1, such as 0.667, not {gamma!r}")
    nearest = sorted(range(ceil(radius) + 1, largest + 1), key=lambda surround: abs(radius / surround - gamma))
    if abs(radius / nearest[0] - gamma) <= _GAMMA_TOLERANCE * gamma < _GAMMA_TOLERANCE:
        return nearest[0]
    suggestions = " or ".join(f"{radius / surround:.4g}" for surround in nearest[:2])
    raise BiozooError(
        f"radius {radius:g} and gamma {gamma:g} give no OOCS kernel (radius / gamma must be an integer "
        f"from {ceil(radius) + 1} to {largest}): the nearest valid gamma at this radius is {suggestions}"
    )


def _make_offset_grid(size: int) -> np.ndarray:
    """Return each cell's row and column offset from the centre, (2, size, size)."""
    return np.indices((size, size)) - size // 2


def _compute_line_distances(size: int, orientations: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's signed distance from each line, (orientations, size, size), and the distance of one step."""
    validate_integer("size", size, 3, MAX_SIZE)
    validate_integer("orientations", orientations, 1, MAX_ORIENTATIONS)
    if size % 2 == 0:
        raise BiozooError(f"size must be odd, so that the kernel has a central cell: use {size - 1} or {size + 1}")
    angles = np.pi * np.arange(orientations)[:, None, None] / orientations
    rows, columns = _make_offset_grid(size)
    return rows * np.cos(angles) + columns * np.sin(angles), np.maximum(np.abs(np.cos(angles)), np.sin(angles))


def _balance_weights(kernel: np.ndarray) -> np.ndarray:
    """Rescale so that the positive weights sum to 1 and the negative ones to -1."""
    return kernel / np.where(kernel > 0, kernel[kernel > 0].sum(), -kernel[kernel < 0].sum())
