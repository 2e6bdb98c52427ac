"""Camera distortions: what lenses, lighting, sensors and codecs do to a photograph.

The set `camera` has eight that are held out: no layer, recipe or weights in biozoo are fitted or tuned on them. The
set `camera/validation` has eight others, for making such choices.

Each distortion takes one float RGB image (H, W, 3) in [0, 1], a `strength` of severity / 5 and a random generator.
"""

import io
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from biozoo.corruptions.definition import Corruption, Suite

NAME = "camera"
VALIDATION_GROUP = "camera-validation"
GAMMA = 2.2
JPEG_QUALITY = 92  # of the file that the simulated camera writes

Distortion = Callable[[np.ndarray, float, Generator], np.ndarray]


def round_to_uint8(image: np.ndarray) -> np.ndarray:
    """Clip a float image to [0, 1] and round it to uint8."""
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)


def round_trip_codec(image: np.ndarray, codec: str, quality: float) -> np.ndarray:
    """Encode a float RGB image with Pillow's `codec` at `quality`, and return it decoded."""
    file = io.BytesIO()
    Image.fromarray(round_to_uint8(image)).save(file, codec, quality=round(quality))
    return np.asarray(Image.open(file).convert("RGB")) / 255


def make_ramp(image: np.ndarray, angle: float) -> np.ndarray:
    """Return a linear ramp (H, W, 1) from 0 to 1 across `image`, at `angle` radians from the downward direction."""
    rows, columns = np.indices(image.shape[:2])
    positions = rows * np.cos(angle) + columns * np.sin(angle)
    return ((positions - positions.min()) / np.ptp(positions))[..., None]


def apply_distortion(distortion: Distortion, images: np.ndarray, severity: int, rng: Generator) -> np.ndarray:
    """Apply `distortion` and a JPEG round trip to each of the uint8 `images` (N, H, W, C). Grey images stay grey."""
    is_grey = images.shape[3] == 1
    result = np.empty_like(images)
    for index, image in enumerate(images.repeat(3, axis=3) if is_grey else images):
        rgb = round_to_uint8(round_trip_codec(distortion(image / 255, severity / 5, rng), "JPEG", JPEG_QUALITY))
        result[index] = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] if is_grey else rgb
    return result


def add_row_noise(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Add a Gaussian offset to each row."""
    return image + 0.15 * strength * rng.normal(size=(len(image), 1, 1))


def zoom_digitally(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Downsample by area averaging, and upsample bicubically to the original size."""
    factor = 1 / (1.5 + 3.5 * strength)
    downsampled = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(downsampled, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def overexpose(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Multiply by a gain of up to 3, so that highlights clip."""
    return image * (1 + 2 * strength)


def illuminate_unevenly(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Darken exponentially along a random direction."""
    return image * np.exp(-3.5 * strength * make_ramp(image, rng.uniform(0, 2 * np.pi)))


def oversharpen(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Apply an unsharp mask with a gain of up to 6."""
    return image + 6 * strength * (image - cv2.GaussianBlur(image, (0, 0), 1.2))


def dither(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Quantise to a palette of 4 to 21 colours with Floyd-Steinberg dithering."""
    source = Image.fromarray(round_to_uint8(image))
    palette = source.quantize(round(32 * 0.125**strength))
    return np.asarray(source.quantize(palette=palette).convert("RGB")) / 255


def add_rain(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Blend in bright, parallel streaks that are 21 pixels long."""
    slant = int(rng.integers(-5, 6))
    streak = cv2.line(np.zeros((21, 21)), (10 - slant, 0), (10 + slant, 20), 1.0)
    drops = (rng.random(image.shape[:2]) < 0.02 * strength) * rng.uniform(0.2, 0.7, image.shape[:2])
    opacity = np.minimum(cv2.GaussianBlur(cv2.filter2D(drops, -1, streak), (0, 0), 0.5), 1)[..., None]
    return image * (1 - opacity) + 0.9 * opacity


def add_interference(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Add a sine grating of 20 to 70 cycles per image."""
    phase = rng.uniform(20, 70) * make_ramp(image, rng.uniform(0, np.pi))
    return image + 0.15 * strength * np.sin(2 * np.pi * phase)


def add_sensor_noise(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Simulate a capture in which a white pixel collects 6 to 79 photons."""
    return _simulate_sensor(image**GAMMA, 150 * 0.04**strength, rng)


def underexpose(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Simulate a capture with 0.8% to 11% of the light."""
    return _simulate_sensor(image**GAMMA * 0.2 * 0.04**strength, 2000, rng)


def defocus_lens(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Blur with a hexagonal aperture that has a radius of up to 7 pixels."""
    angles = rng.uniform(0, np.pi) + np.arange(6) * np.pi / 3
    hexagon = 84 + 8 * (1.5 + 5.5 * strength) * np.stack([np.cos(angles), np.sin(angles)], 1)
    aperture = cv2.fillConvexPoly(np.zeros((168, 168)), hexagon.astype("int32"), 1.0)
    return _convolve_linear_light(image, cv2.resize(aperture, (21, 21), interpolation=cv2.INTER_AREA))


def shake_camera(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Blur along a random walk of up to 18 pixels."""
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.12, 100))
    path = np.cumsum([np.cos(heading), np.sin(heading)], axis=1) * (3 + 15 * strength) / 100
    rows, columns = path - path.mean(1, keepdims=True)
    return _convolve_linear_light(image, np.histogram2d(rows, columns, bins=np.arange(-12.5, 13))[0])


def add_depth_haze(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Mix in bluish airlight in linear light, more towards the top of the image."""
    transmission = np.exp(-2.2 * strength * (1 - 0.6 * make_ramp(image, rng.uniform(-0.5, 0.5))))
    airlight = rng.uniform(0.5, 0.8) * np.array([0.9, 0.95, 1])
    return (image**GAMMA * transmission + airlight * (1 - transmission)) ** (1 / GAMMA)


def add_colour_cast(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Attenuate two random channels."""
    tint = rng.normal(size=3)
    return image * np.exp(0.9 * strength * (tint - tint.max()) / np.ptp(tint))


def compress_webp(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Apply a WebP round trip at a quality of 0 to 19."""
    return round_trip_codec(image, "WEBP", 30 * (1 - strength) ** 2)


def add_film_grain(image: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Add spatially correlated grey noise."""
    grain = cv2.GaussianBlur(rng.normal(size=image.shape[:2]), (0, 0), 0.7)
    return image + (0.03 + 0.15 * strength) * (grain / grain.std())[..., None]


def _convolve_linear_light(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Convolve in linear light, as optics do, and return gamma-encoded values."""
    return np.maximum(cv2.filter2D(image**GAMMA, -1, kernel / kernel.sum()), 0) ** (1 / GAMMA)


def _simulate_sensor(light: np.ndarray, photon_count: float, rng: Generator) -> np.ndarray:
    """Add shot and read noise to linear `light` behind a Bayer mosaic, then demosaic and gamma-encode it."""
    rows, columns = np.indices(light.shape[:2])
    mosaic = light[rows, columns, rows % 2 + columns % 2]
    signal = (rng.poisson(mosaic * photon_count) + rng.normal(0, 1, mosaic.shape)) / photon_count
    raw = (65535 * np.clip(signal, 0, 1)).astype("uint16")
    return (cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2RGB) / 65535) ** (1 / GAMMA)


def _create_corruptions(group: str, **distortions: Distortion) -> dict[str, Corruption]:
    """Return a corruption named `camera/KEYWORD` in `group` for each of `distortions`."""
    corruptions = {}
    for keyword, distortion in distortions.items():
        name, function = f"{NAME}/{keyword}", partial(apply_distortion, distortion)
        corruptions[name] = Corruption(name, NAME, group, function, group == NAME, stream_name=f"{NAME}-{keyword}")
    return corruptions


_HELD_OUT = _create_corruptions(
    NAME,
    row_noise=add_row_noise,
    digital_zoom=zoom_digitally,
    overexposure=overexpose,
    uneven_light=illuminate_unevenly,
    oversharpening=oversharpen,
    dithering=dither,
    rain=add_rain,
    interference=add_interference,
)
_VALIDATION = _create_corruptions(
    VALIDATION_GROUP,
    sensor_noise=add_sensor_noise,
    low_light=underexpose,
    lens_blur=defocus_lens,
    camera_shake=shake_camera,
    haze=add_depth_haze,
    colour_cast=add_colour_cast,
    webp=compress_webp,
    film_grain=add_film_grain,
)

SUITE = Suite(
    "Camera",
    _HELD_OUT | _VALIDATION,
    groups={NAME: "Camera", VALIDATION_GROUP: "Camera (validation)"},
    sets={NAME: list(_HELD_OUT), f"{NAME}/validation": list(_VALIDATION)},
)
