"""Superimposed Objects (SO): white strokes over the image. Points are (column, row) in a digit's 28×28 frame."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from biozoo.corruptions.mnist_c.frame import compute_frame_coordinates, compute_frame_indices, define_corruption

STROKE_RADIUS = 2.3
STROKE_ROW_COUNT = 27  # strokes start and end in rows 0 to 26


@define_corruption("SO")
def line(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a line from near the left edge to near the right edge."""
    start = rng.integers(0, 5, len(x)), rng.integers(STROKE_ROW_COUNT, size=len(x))
    end = rng.integers(22, 27, len(x)), rng.integers(STROKE_ROW_COUNT, size=len(x))
    return x + _draw_strokes(x, np.array([start, end]))


@define_corruption("SO", standard=True)
def dotted_line(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a line across the image, omitting every other pair of columns."""
    ends = [(np.full(len(x), column), rng.integers(STROKE_ROW_COUNT, size=len(x))) for column in (0, 27)]
    return x + _draw_strokes(x, np.array(ends)) * (compute_frame_indices(x.shape[3]) % 4 >= 2)


@define_corruption("SO", standard=True)
def zigzag(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a zigzag about an axis from column 2 to column 25."""
    row, rise = rng.integers(STROKE_ROW_COUNT, size=len(x)), rng.integers(-5, 5, len(x))
    axis = 23 + 1j * rise  # as complex numbers, column + i·row, so that a product turns the corners onto the axis
    length = np.abs(axis)
    end = length - 1j / (length - 20)  # the benchmark's last stroke stops a third of a pixel short of the axis
    corners = np.broadcast_arrays(0, 2 + 2j, 6 - 2j, 10 + 2j, 14 - 2j, 18 + 2j, 22 - 2j, end)
    points = 2 + 1j * row + np.array(corners) * axis / length
    return x + _draw_strokes(x, np.stack([points.real, points.imag], axis=1))


def _draw_strokes(x: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the intensity (N, 1, H, W) of polylines through `points` (P, 2, N), which run from left to right."""
    height, width = x.shape[2:]
    rows, columns, cells = (
        compute_frame_coordinates(height)[:, None],
        compute_frame_coordinates(width),
        compute_frame_indices(width),
    )
    canvas = np.zeros((len(x), 1, height, width), np.float32)
    for (c0, r0), (c1, r1) in pairwise(points.astype(np.float32)[..., None, None, None]):
        first, stop = np.floor(c0), np.ceil(c1)
        span = slice(*np.searchsorted(cells, [first.min(), stop.max()]))
        distance = np.abs(rows - (r0 + (r1 - r0) / (c1 - c0) * (columns[span] - c0)))
        intensity = 1 + np.log(np.maximum(1 - distance / STROKE_RADIUS, 1 / np.e))
        canvas[..., span] += intensity * ((first <= cells[span]) & (cells[span] < stop))
    return canvas
