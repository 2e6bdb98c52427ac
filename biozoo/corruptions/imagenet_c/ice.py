"""Procedural frost textures, which approximate the benchmark's photographs of frost.

Each is a sum of grain, branched crystals, smooth patches and a slope. Their weights are fitted to the statistics of
the photographs' crops at 32, 64 and 224 px: the variance of the mean, the contrast, and neighbouring differences.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from biozoo._util.types import Size
from biozoo.corruptions.planes import BILINEAR_INVERSE_MAP


class FrostTexture(NamedTuple):
    """The parameters of a texture. The colour and the weights of the four components are in grey levels."""

    size: Size
    colour: tuple[int, int, int]
    crystal_length: float  # a crystal's typical length in pixels
    grain: float
    crystals: float
    patches: float
    slope: float


_PALE = FrostTexture((315, 560), (197, 202, 211), 50, 0.5, 17.9, 7.5, 10.6)
TEXTURES = (  # two of the benchmark's five photographs are the same
    FrostTexture((600, 900), (76, 147, 164), 60, 3.5, 12.1, 10.4, 12.5),
    _PALE,
    _PALE,
    FrostTexture((350, 527), (145, 160, 173), 20, 6.5, 21.8, 13.5, 11.5),
    FrostTexture((495, 660), (98, 109, 122), 40, 6.4, 30.6, 15.6, 17.5),
)


def sample_crops(rng: Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Return random uint8 crops (N, H, W, C) of random textures, resized by `scale` without antialiasing."""
    count, height, width, channels = shape
    textures = [TEXTURES[index] for index in rng.integers(len(TEXTURES), size=count)]
    slack = np.array([texture.size for texture in textures]) * scale - (height, width)
    corners = (rng.integers(np.maximum(slack, 1).astype(int)) + 0.5) / scale - 0.5
    result = np.empty(shape, np.uint8)
    for texture, (top, left), crop in zip(textures, corners, result, strict=True):
        matrix = np.array([[1 / scale, 0, left], [0, 1 / scale, top]])
        cv2.warpAffine(
            render_texture(texture, channels), matrix, (width, height), crop, BILINEAR_INVERSE_MAP, cv2.BORDER_REFLECT
        )
    return result


@cache
def render_texture(texture: FrostTexture, channels: int) -> np.ndarray:
    """Return the texture as a uint8 image with `channels` channels. It is the same in every process."""
    weights = (texture.grain, texture.crystals, texture.patches, texture.slope)
    shade = sum(weight * layer for weight, layer in zip(weights, make_components(texture), strict=True))
    rgb = np.rint(np.clip(np.dstack([shade + level for level in texture.colour]), 0, 255)).astype(np.uint8)
    return rgb if channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def make_components(texture: FrostTexture) -> list[np.ndarray]:
    """Return the texture's grain, crystals, patches and slope, each standardised."""
    rng = np.random.default_rng(texture.colour)
    height, width = texture.size
    grain = rng.standard_normal(texture.size, np.float32)
    coarse = rng.standard_normal((height // 24, width // 24), np.float32)
    patches = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    slope = np.broadcast_to(np.arange(width, dtype=np.float32), texture.size)
    return [(layer - layer.mean()) / layer.std() for layer in (grain, _draw_crystals(texture, rng), patches, slope)]


def _draw_crystals(texture: FrostTexture, rng: Generator) -> np.ndarray:
    """Return an image of overlapping crystals: stems, with branches at 30° that shorten towards the tip."""
    height, width = texture.size
    count = round(20 * height * width / texture.crystal_length**2)
    # Points are complex numbers, column + i·row, so that a product rotates and scales a crystal.
    positions = np.arange(0, 1, 6 / texture.crystal_length)
    branches = [
        np.stack([positions, positions + 0.25 * (1 - positions) * np.exp(sign * 1j * np.pi / 6)], axis=1)
        for sign in (-1, 1)
    ]
    segments = np.concatenate([[(0, 1)], *branches])
    roots = rng.uniform(-texture.crystal_length, width + texture.crystal_length, count) + 1j * rng.uniform(
        -texture.crystal_length, height + texture.crystal_length, count
    )
    stems = texture.crystal_length * rng.uniform(0.5, 1.5, count) * np.exp(2j * np.pi * rng.random(count))
    ends = roots[:, None, None] + stems[:, None, None] * segments
    canvas = np.full(texture.size, 96, np.uint8)
    for lines, shade in zip(
        np.stack([ends.real, ends.imag], -1).astype(np.int32), rng.uniform(0, 255, count), strict=True
    ):
        cv2.polylines(canvas, lines, False, shade, 1, cv2.LINE_AA)
    return canvas.astype(np.float32)
