"""Achromatic stimuli, as contrast in [-1, 1] around a mid-grey background. Positions and sizes are in pixels."""

from typing import NamedTuple

import numpy as np

from biozoo._util.types import Size


class Grating(NamedTuple):
    """A sinusoidal grating in a circular aperture."""

    orientation: float  # in degrees, anticlockwise from horizontal bars
    frequency: float  # in cycles per pixel
    phase: float  # in degrees; at 0 a bright bar crosses the centre
    diameter: float = np.inf


def draw_grating(grating: Grating, size: Size, centre: tuple[float, float]) -> np.ndarray:
    """Return `grating` as (height, width), centred on (row, column). The aperture's edge is antialiased."""
    rows = np.arange(size[0], dtype="float32")[:, None] - np.float32(centre[0])
    columns = np.arange(size[1], dtype="float32") - np.float32(centre[1])
    angle = np.radians(np.float32(grating.orientation))
    distance_across_bars = rows * np.cos(angle) + columns * np.sin(angle)
    wave = np.cos(
        np.float32(2 * np.pi * grating.frequency) * distance_across_bars + np.radians(np.float32(grating.phase))
    )
    return wave * np.clip(np.float32(grating.diameter / 2 + 0.5) - np.hypot(rows, columns), 0, 1)


def draw_noise_band(size: Size, axis: int, indices: np.ndarray, seed: int) -> np.ndarray:
    """Return (height, width) with binary noise in the rows (`axis` 0) or columns (`axis` 1) at `indices`."""
    noise = np.random.default_rng(seed).choice(np.array([-1, 1], "float32"), size)
    return noise * np.expand_dims(np.isin(np.arange(size[axis]), indices), 1 - axis)
