"""Plain, slow references in float64, on one image of (H, W) or (H, W, 3) in [0, 1]. They share no code with biozoo.

The steps come first, and then ImageNet-C's corruptions but for frost. Each of those takes a source of random draws:
`PublishedSampler` repeats those of the benchmark's generator, and `BiozooSampler` those of biozoo.
"""

from io import BytesIO
from itertools import product

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage, stats
from skimage import color, transform


def floor_to_uint8(x):
    return (np.clip(x, 0, 1) * 255 + 1e-9).astype(np.uint8)


def apply_gaussian_blur(x, sigma):
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(0, 1))


def zoom_centre(x, factor):
    n = len(x)
    side = int(np.ceil(n / factor))
    crop = slice((n - side) // 2, (n - side) // 2 + side)
    enlarged = ndimage.zoom(x[crop, crop], (factor, factor, 1)[: x.ndim], order=1, mode="nearest")
    trim = slice((len(enlarged) - n) // 2, (len(enlarged) - n) // 2 + n)
    return enlarged[trim, trim]


def average_zooms(x, factors):
    return (x + sum(zoom_centre(x, factor) for factor in factors)) / (len(factors) + 1)


def apply_motion_blur(x, degrees, radius, sigma):
    weights = np.exp(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma**2))
    total, coordinates = np.zeros(x.shape), np.arange(len(x))
    for tap, weight in enumerate(weights / weights.sum()):
        dy, dx = (int(np.ceil(tap * f(np.radians(degrees)) - 0.5)) for f in (np.sin, np.cos))
        total += weight * x.take(coordinates + dy, 0, mode="clip").take(coordinates + dx, 1, mode="clip")
    return np.floor(np.rint(257 * 255 * total) / 257) / 255


def defocus(x, radius, sigma, extent):
    rows, columns = np.mgrid[-extent : extent + 1, -extent : extent + 1]
    disk = rows**2 + columns**2 <= radius**2
    kernel = ndimage.gaussian_filter(disk / disk.sum(), sigma, mode="mirror", radius=2 if radius > 8 else 1)
    return ndimage.correlate(x, kernel if x.ndim == 2 else kernel[..., None], mode="mirror")


def sample_plasma(side, decay, field):
    """A wrapping diamond-square fractal in [0, 1]. `field(shape)` draws from U(−1, 1)."""
    grid, step, amplitude = np.zeros((side, side)), side, 1
    while step > 1:
        half = step // 2
        corners, sides = list(product([-half, half], repeat=2)), [(-half, 0), (half, 0), (0, -half), (0, half)]
        for top, left, neighbours in [(half, half, corners), (0, half, sides), (half, 0, sides)]:
            rows, columns = np.ogrid[top:side:step, left:side:step]
            mean = sum(grid[(rows + dy) % side, (columns + dx) % side] for dy, dx in neighbours) / 4
            grid[rows, columns] = mean + amplitude * field(mean.shape)
        step, amplitude = half, amplitude / decay**2
    return (grid - grid.min()) / np.ptp(grid)


def round_trip_jpeg(pixels, quality):
    file = BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def pixelate_with_pillow(pixels, rows, columns):
    height, width = pixels.shape[:2]
    image = Image.fromarray(pixels)
    for size in [(columns, height), (columns, rows), (width, rows), (width, height)]:
        image = image.resize(size, Image.Resampling.BOX)
    return np.asarray(image)


class PublishedSampler:
    def __init__(self, seed):
        self.state = np.random.RandomState(seed)
        self.normal, self.uniform, self.poisson = self.state.standard_normal, self.state.uniform, self.state.poisson

    def field(self, shape):
        return self.state.uniform(-1, 1, shape)

    def specks(self, shape, fraction):
        return self.state.random(shape) < fraction, self.state.random(shape) < 0.5

    def offsets(self, side, max_offset):
        return self.state.randint(-max_offset, max_offset, (side * side, 2))


class BiozooSampler:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.uniform = self.rng.uniform

    def quantiles(self, shape, bits=16):
        draws = self.rng.bit_generator.random_raw(np.prod(shape) // 4).view(np.uint16).reshape(shape)
        return ((draws >> (16 - bits)) + 0.5) / 2**bits

    def normal(self, shape):
        return stats.norm.ppf(self.quantiles(shape))

    def poisson(self, means):
        quantiles, counts = self.quantiles(means.shape, bits=12), np.zeros(means.shape)
        probability = np.exp(-means)
        cdf = probability.copy()
        for count in range(1, int(means.max() + 5 * means.max() ** 0.5) + 5):
            counts += cdf < quantiles
            probability *= means / count
            cdf += probability
        return counts

    def field(self, shape):
        return 2 * self.rng.random(shape, np.float32).astype(float) - 1

    def specks(self, shape, fraction):
        quantiles = self.quantiles(shape)
        return quantiles < fraction, quantiles < fraction / 2

    def offsets(self, side, max_offset):
        rows, columns = np.divmod(
            self.rng.integers(4 * max_offset**2, size=side * side, dtype=np.uint16), 2 * max_offset
        )
        return np.stack([columns, rows], axis=1)[::-1].astype(int) - max_offset


def gaussian_noise(x, sampler, c):
    return x + c * sampler.normal(x.shape)


def shot_noise(x, sampler, c):
    return sampler.poisson(x * c) / c


def impulse_noise(x, sampler, c):
    return np.where(*sampler.specks(x.shape, c), x)


def speckle_noise(x, sampler, c):
    return x + x * c * sampler.normal(x.shape)


def defocus_blur(x, sampler, r, s):
    return defocus(x, r, s, 10 if r == 10 else 8)


def glass_blur(x, sampler, s, m, p):
    n = len(x)
    pixels = floor_to_uint8(apply_gaussian_blur(x, s)).tolist()
    for _ in range(p):
        coordinates = product(range(n - m, m, -1), repeat=2)
        for (row, column), (dx, dy) in zip(coordinates, sampler.offsets(n - 2 * m, m).tolist(), strict=True):
            pixels[row][column] = pixels[row + dy][column + dx]
    return apply_gaussian_blur(np.array(pixels) / 255, s)


def motion_blur(x, sampler, r, s):
    return apply_motion_blur(x, sampler.uniform(-45, 45), r, s)


def zoom_blur(x, sampler, k, step):
    return average_zooms(x, np.arange(1, 2, step)[:k])


def gaussian_blur(x, sampler, c):
    return apply_gaussian_blur(x, c)


def snow(x, sampler, mu, sigma, z, t, r, s, w):
    flakes = zoom_centre(mu + sigma * sampler.normal(x.shape[:2]), z)
    flakes[flakes < t] = 0
    layer = apply_motion_blur(floor_to_uint8(flakes) / 255, sampler.uniform(-135, -45), r, s)[..., None]
    grey = (x * [0.299, 0.587, 0.114]).sum(axis=2, keepdims=True)
    return w * x + (1 - w) * np.maximum(x, 1.5 * grey + 0.5) + layer + np.rot90(layer, 2)


def fog(x, sampler, a, b):
    n = len(x)
    return (x + a * sample_plasma(256 if n == 224 else n, b, sampler.field)[:n, :n, None]) * x.max() / (x.max() + a)


def brightness(x, sampler, c):
    return color.hsv2rgb(np.minimum(color.rgb2hsv(x) + np.array([0, 0, c]), 1))


def saturate(x, sampler, a, b):
    return color.hsv2rgb(np.minimum(color.rgb2hsv(x) * (1, a, 1) + (0, b, 0), 1))


def contrast(x, sampler, c):
    return (x - x.mean(axis=(0, 1))) * c + x.mean(axis=(0, 1))


def elastic_transform(x, sampler, *fractions):
    n = len(x)
    a, s, j = np.array(fractions) * (244 if n == 224 else n)
    anchors = n // 2 + n // 3 * np.array([(1, 1), (1, -1), (-1, -1)])
    forwards = transform.AffineTransform.from_estimate(anchors, anchors + sampler.uniform(-j, j, (3, 2)))
    warped = transform.warp(x, forwards.inverse, order=1, mode="reflect")  # scikit-image's word for mirrored
    dx, dy = (a * ndimage.gaussian_filter(sampler.field((n, n)), s, mode="reflect", truncate=3) for _ in range(2))
    coordinates = np.mgrid[:n, :n] + np.array([dy, dx])
    return np.dstack([ndimage.map_coordinates(warped[..., c], coordinates, order=1, mode="reflect") for c in range(3)])


def pixelate(x, sampler, c):
    return pixelate_with_pillow(floor_to_uint8(x), int(len(x) * c), int(len(x) * c)) / 255


def jpeg_compression(x, sampler, c):
    return round_trip_jpeg(floor_to_uint8(x), c) / 255


def spatter(x, sampler, mu, sigma, s, t, a, mud):
    liquid = apply_gaussian_blur(mu + sigma * sampler.normal(x.shape[:2]), s)
    liquid[liquid < t] = 0
    if mud:
        opacity = apply_gaussian_blur(1.0 * (liquid > t), a)[..., None]
        opacity[opacity < 0.8] = 0
        return x * (1 - opacity) + opacity * (63, 42, 20) / 255

    depth = (np.floor(255 * liquid) % 256).astype(np.uint8)
    distance = np.minimum(cv2.distanceTransform(255 - cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5), 20)
    mean = ndimage.uniform_filter(distance.astype(float), 3, mode="mirror").astype(np.float32).astype(int)
    cdf = np.cumsum(np.bincount(mean.ravel()))
    equalised = np.rint(255 * (cdf[mean] - cdf[mean.min()]) / max(mean.size - cdf[mean.min()], 1))
    embossed = np.clip(ndimage.correlate(equalised, [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], mode="mirror"), 0, 255)
    lit = np.rint(ndimage.uniform_filter(embossed, 3, mode="mirror")) * depth
    return x + a * lit[..., None] / max(lit.max(), 1) * (175, 238, 238) / 255


# The published constants at 224, 64 and 32 px, each for severities 1 to 5.
CONSTANTS = {
    "gaussian_noise": [[0.08, 0.12, 0.18, 0.26, 0.38], [0.04, 0.08, 0.12, 0.15, 0.18], [0.04, 0.06, 0.08, 0.09, 0.1]],
    "shot_noise": [[60, 25, 12, 5, 3], [250, 100, 50, 30, 15], [500, 250, 100, 75, 50]],
    "impulse_noise": [[0.03, 0.06, 0.09, 0.17, 0.27], [0.01, 0.02, 0.05, 0.08, 0.14], [0.01, 0.02, 0.03, 0.05, 0.07]],
    "defocus_blur": [
        [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
        [(0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)],
        [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    ],
    "glass_blur": [
        [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
        [(0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)],
        [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    ],
    "motion_blur": [
        [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
        [(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)],
        [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    ],
    "zoom_blur": [
        [(12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)],
        [(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
        [(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
    ],
    "snow": [
        [
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ],
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.8),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.8),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.7),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.65),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.6),
        ],
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
    ],
    "frost": [
        [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)],
        [(1, 0.3), (0.9, 0.4), (0.8, 0.45), (0.75, 0.5), (0.7, 0.55)],
        [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    ],
    "fog": [
        [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
        [(0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
        [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    ],
    "brightness": [[0.1, 0.2, 0.3, 0.4, 0.5], [0.1, 0.2, 0.3, 0.4, 0.5], [0.05, 0.1, 0.15, 0.2, 0.3]],
    "contrast": [[0.4, 0.3, 0.2, 0.1, 0.05], [0.4, 0.3, 0.2, 0.1, 0.05], [0.75, 0.5, 0.4, 0.3, 0.15]],
    "elastic_transform": [
        [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)],
        [(0, 0, 0.08), (0.05, 0.3, 0.06), (0.1, 0.08, 0.06), (0.1, 0.03, 0.03), (0.16, 0.03, 0.02)],
        [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
    ],
    "pixelate": [[0.6, 0.5, 0.4, 0.3, 0.25], [0.9, 0.8, 0.7, 0.6, 0.5], [0.95, 0.9, 0.85, 0.75, 0.65]],
    "jpeg_compression": [[25, 18, 15, 10, 7], [65, 58, 50, 40, 25], [80, 65, 58, 50, 40]],
    "speckle_noise": [[0.15, 0.2, 0.35, 0.45, 0.6], [0.15, 0.2, 0.25, 0.3, 0.35], [0.06, 0.1, 0.12, 0.16, 0.2]],
    "gaussian_blur": [[1, 2, 3, 4, 6], [0.5, 0.75, 1, 1.25, 1.5], [0.4, 0.6, 0.7, 0.8, 1]],
    "spatter": [
        [
            (0.65, 0.3, 4, 0.69, 0.6, 0),
            (0.65, 0.3, 3, 0.68, 0.6, 0),
            (0.65, 0.3, 2, 0.68, 0.5, 0),
            (0.65, 0.3, 1, 0.65, 1.5, 1),
            (0.67, 0.4, 1, 0.65, 1.5, 1),
        ],
        [
            (0.62, 0.1, 0.7, 0.7, 0.6, 0),
            (0.65, 0.1, 0.8, 0.7, 0.6, 0),
            (0.65, 0.3, 1, 0.69, 0.6, 0),
            (0.65, 0.1, 0.7, 0.68, 0.6, 1),
            (0.65, 0.1, 0.5, 0.67, 0.6, 1),
        ],
        [
            (0.62, 0.1, 0.7, 0.7, 0.5, 0),
            (0.65, 0.1, 0.8, 0.7, 0.5, 0),
            (0.65, 0.3, 1, 0.69, 0.5, 0),
            (0.65, 0.1, 0.7, 0.69, 0.6, 1),
            (0.65, 0.1, 0.5, 0.68, 0.6, 1),
        ],
    ],
    "saturate": [
        [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)],
        [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (30, 0.2)],
        [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
    ],
}


def get_parameters(name, side, severity):
    level = CONSTANTS[name][[224, 64, 32].index(side)][severity - 1]
    return level if isinstance(level, tuple) else (level,)


def apply_imagenet_c(image, name, severity, sampler):
    """A uint8 image of 32, 64 or 224 px under one corruption."""
    return floor_to_uint8(globals()[name](image / 255, sampler, *get_parameters(name, len(image), severity)))
