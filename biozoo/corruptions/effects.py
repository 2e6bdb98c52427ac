"""The operations that the suites share. `x` is planes (see planes.py), and `images` is uint8 (N, H, W, C)."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from PIL import Image

from biozoo.corruptions.planes import (
    BILINEAR_INVERSE_MAP,
    make_zoom_matrix,
    merge_channels,
    resize_pattern,
    split_channels,
)

HSV_RANGES = {"H": 360, "S": 1, "V": 1}  # OpenCV gives hue in degrees
JPEG_BLOCK = 8
BOX_BITS = 22  # of the fixed-point weights with which Pillow resizes bytes


def brighten(x: np.ndarray, amount: float) -> np.ndarray:
    """Add `amount` to the HSV value, keeping hue and saturation."""
    value = x.max(axis=1, keepdims=True)
    black = (value == 0).astype(np.float32)  # has no hue, and turns grey
    result = x + black
    result /= value + black
    result *= np.minimum(value + amount, 1)
    return result


def scale_contrast(x: np.ndarray, factor: float) -> np.ndarray:
    """Multiply each channel's deviation from its mean by `factor`."""
    mean = x.mean(axis=(2, 3), keepdims=True)
    return (x - mean) * factor + mean


def scale_hsv(x: np.ndarray, components: str, gain: float, offset: float) -> np.ndarray:
    """Apply gain·v + offset, clipped, to the HSV `components` of RGB planes `x`, such as "S" or "HSV"."""
    images = merge_channels(x)
    hsv = cv2.cvtColor(images.reshape(-1, *images.shape[2:]), cv2.COLOR_RGB2HSV)
    scaled = [
        np.clip(gain * plane + offset * maximum, 0, maximum) if name in components else plane
        for plane, (name, maximum) in zip(cv2.split(hsv), HSV_RANGES.items(), strict=True)
    ]
    return split_channels(cv2.cvtColor(cv2.merge(scaled), cv2.COLOR_HSV2RGB).reshape(images.shape), np.float32)


def blend_fog(x: np.ndarray, plasma: np.ndarray, density: float) -> np.ndarray:
    """Add `density` times a `plasma` fractal (N, 1, rows, columns), and rescale to each image's maximum."""
    peak = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + density * resize_pattern(plasma, x)) * (peak / (peak + density))


def blend_mud(x: np.ndarray, mask: np.ndarray, colour: np.ndarray | float) -> np.ndarray:
    """Blend in `colour` with the opacity of `mask` (N, 1, rows, columns), wherever that is at least 0.8."""
    opacity = resize_pattern(mask, x)
    opacity = opacity * (opacity >= 0.8)
    return x * (1 - opacity) + opacity * colour


def make_disk_kernel(radius: float, extent: int, edge_radius: int, sigma: float, border: int) -> np.ndarray:
    """Return a disk of unit sum on a grid from −`extent` to `extent`, smoothed within `edge_radius` pixels."""
    span = np.arange(-extent, extent + 1)
    inside = (span[:, None] ** 2 + span**2 <= radius**2).astype(np.float32)
    return cv2.GaussianBlur(inside / inside.sum(), (2 * edge_radius + 1,) * 2, sigma, borderType=border)


def compute_motion_taps(radius: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and weights of ImageMagick's motion blur: a one-sided Gaussian of 2·radius + 1 taps."""
    distances = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    is_significant = weights > 1e-4  # the rest add up to under a hundredth of a grey level
    return distances[is_significant], weights[is_significant]


def compute_line_offsets(degrees: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the row and column offsets (2, T, N) of the pixels at `distances` (T,) along the angles `degrees` (N,)."""
    angles = np.radians(degrees)
    return np.ceil(distances[:, None] * np.array([[np.sin(angles)], [np.cos(angles)]]) - 0.5).astype(int)


def average_zooms(x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the mean of `x` and its central zooms by `factors`, of which the first must be 1."""
    height, width = x.shape[2:]
    matrices = [make_zoom_matrix(x, factor) for factor in factors[1:]]
    images = merge_channels(x)  # with the channels together, warping is twice as fast
    totals, zoomed = 2 * images, np.empty_like(images[0])
    for image, total in zip(images, totals, strict=True):
        for matrix in matrices:
            total += cv2.warpAffine(image, matrix, (width, height), zoomed, BILINEAR_INVERSE_MAP)
    return split_channels(totals, np.float32) / (len(factors) + 1)


def solve_affine_matrices(anchors: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Return the matrices (N, 2, 3) with which `warp_affine` maps three `anchors` (3, 2) to `moved` (N, 3, 2)."""
    return np.linalg.solve(np.dstack([moved, np.ones((len(moved), 3))]), anchors).transpose(0, 2, 1)


def pixelate(images: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Downsample to `rows` × `columns` with a box filter, and upsample to the original size."""
    return _resize_with_box_filter(_resize_with_box_filter(images, rows, columns), *images.shape[1:3])


def _resize_with_box_filter(images: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resize a batch exactly as Pillow's box filter does, but faster. Each pass rounds; columns come first."""
    height, width = images.shape[1:3]
    if rows >= height and columns >= width:  # each pixel is a copy of one
        return images.take(_compute_box_weights(width, columns).indices, 2).take(
            _compute_box_weights(height, rows).indices, 1
        )
    images = _resize_first_axis(_rotate_axes(images), columns)  # (columns, N, H, C)
    images = _resize_first_axis(_rotate_axes(images), rows)  # (rows, columns, N, C)
    return _rotate_axes(images)


def _rotate_axes(pixels: np.ndarray) -> np.ndarray:
    """Transpose (a, b, c, channels) to a contiguous (c, a, b, channels)."""
    a, b, c, channels = pixels.shape
    return cv2.transpose(pixels.reshape(a * b, c, channels)).reshape(c, a, b, channels)


def _resize_first_axis(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resize the first axis of uint8 `pixels` to `size` with a box filter."""
    sums = _compute_box_weights(len(pixels), size) @ pixels.reshape(len(pixels), -1)
    sums += 1 << (BOX_BITS - 1)
    sums >>= BOX_BITS
    return sums.astype(np.uint8).reshape(size, *pixels.shape[1:])


@lru_cache(maxsize=64)
def _compute_box_weights(input_size: int, output_size: int) -> Any:
    """Return Pillow's fixed-point box filter weights, as a sparse matrix (output_size, input_size)."""
    from scipy.sparse import csr_array

    # Resizing an identity matrix would give them. A row's weights lie within `span`, so its columns can be folded.
    span = input_size // output_size + 4
    folded = np.eye(span, dtype=np.int32)[np.arange(input_size) % span] << BOX_BITS
    weights = np.asarray(Image.fromarray(folded).resize((span, output_size), Image.Resampling.BOX))
    rows, remainders = weights.nonzero()
    first = rows * input_size // output_size - 1
    return csr_array(
        (weights[rows, remainders], (rows, first + (remainders - first) % span)), (output_size, input_size)
    )


def round_trip_jpeg(images: np.ndarray, quality: int) -> np.ndarray:
    """Encode as JPEG with 4:2:0 chroma, and decode. OpenCV matches Pillow, is faster, and releases the GIL."""
    count, height, width, channels = images.shape
    if channels == 3:
        bgr = (cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in images)
        return np.array([_encode_and_decode(image, quality, cv2.IMREAD_COLOR_RGB) for image in bgr])
    # Grey blocks are coded independently: padded as the encoder would pad them, all images can share one file.
    padded = np.pad(images[..., 0], [(0, 0), (0, -height % JPEG_BLOCK), (0, 0)], "edge")
    decoded = _encode_and_decode(padded.reshape(-1, width), quality, cv2.IMREAD_GRAYSCALE)
    return decoded.reshape(count, -1, width, 1)[:, :height]


def _encode_and_decode(pixels: np.ndarray, quality: int, mode: int) -> np.ndarray:
    """Encode one image as JPEG at `quality`, and decode it with OpenCV's read `mode`."""
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], mode))
