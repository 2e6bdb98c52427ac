"""The periodic diamond-square fractal of the fog corruptions.

Grids here have shape (rows, columns, N): with the images last, NumPy's inner loops stay long on the smallest grids.
"""

import numpy as np
from numpy.random import Generator

LEVEL_COUNT = 8  # 256 = 2⁸
FULL_GRID_LEVEL_COUNT = 5  # computed everywhere, since they fix the fractal's range: the rest widen it by under 1%


def sample_fractal(count: int, rng: Generator, decay: float, levels: int) -> np.ndarray:
    """Return `count` fractals with 2^`levels` points a side. The amplitude falls by `decay`² per level."""
    grid = np.zeros((1, 1, count), np.float32)
    for level in range(levels):
        grid = refine_grid(grid, rng, decay ** (-2 * level))
    return grid


def sample_fractal_corner(count: int, rng: Generator, decay: float, side: int) -> np.ndarray:
    """Return a corner (N, 1, side, side) of a 256×256 fractal scaled to [0, 1], without computing all of it."""
    grid = sample_fractal(count, rng, decay, FULL_GRID_LEVEL_COUNT)
    low, high = grid.min(axis=(0, 1)), grid.max(axis=(0, 1))

    # From here the grid is a window that starts one point before the corner. Wrapping affects only its border.
    grid = np.roll(grid, (1, 1), axis=(0, 1))
    for level in range(FULL_GRID_LEVEL_COUNT, LEVEL_COUNT):
        points = side // 2 ** (LEVEL_COUNT - level) + 4
        grid = refine_grid(grid[:points, :points], rng, decay ** (-2 * level))[1:, 1:]
    corner = np.clip((grid[1 : side + 1, 1 : side + 1] - low) / (high - low), 0, 1)
    return np.ascontiguousarray(corner.transpose(2, 0, 1)[:, None])


def refine_grid(grid: np.ndarray, rng: Generator, amplitude: float) -> np.ndarray:
    """Double a periodic grid: each new point is the mean of its four neighbours, plus U(−amplitude, amplitude)."""
    noise = (rng.random((3, *grid.shape), np.float32) - 0.5) * (2 * amplitude)
    horizontal_sums, vertical_sums = grid + np.roll(grid, -1, axis=1), grid + np.roll(grid, -1, axis=0)
    centres = (horizontal_sums + np.roll(horizontal_sums, -1, axis=0)) / 4 + noise[0]
    finer = np.empty((2 * grid.shape[0], 2 * grid.shape[1], grid.shape[2]), np.float32)
    finer[::2, ::2] = grid
    finer[1::2, 1::2] = centres
    finer[::2, 1::2] = (horizontal_sums + centres + np.roll(centres, 1, axis=0)) / 4 + noise[1]
    finer[1::2, ::2] = (vertical_sums + centres + np.roll(centres, 1, axis=1)) / 4 + noise[2]
    return finer
