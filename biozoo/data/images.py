"""From an image file to a model's pixels: the one code path that training, evaluation and prediction share."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from biozoo._util.log import logger
from biozoo._util.types import Shape, Size, StrPath
from biozoo.data import decoding, intensity
from biozoo.data.decoding import MAX_PIXELS as MAX_PIXELS
from biozoo.data.decoding import ImageFile
from biozoo.data.preparation import Preparation
from biozoo.errors import BiozooError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".jp2", ".j2k"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
    # These cannot be decoded. They are listed so that each is refused by name, and none is silently skipped.
    | {".heic", ".heif", ".hif", ".jxl", ".svg", ".psd", ".eps", ".ico", ".tga", ".pcx", ".qoi", ".exr", ".hdr"}
    | {".dcm", ".fits", ".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
)


def read_image(file: ImageFile, preparation: Preparation | Shape) -> np.ndarray:
    """Read an image file as a model's pixels.

    Args:
        file: A path, or a binary file object.
        preparation: A model's or data set's preparation, or a shape (H, W, C) for the default one.

    Returns:
        uint8 (H, W, C).

    Examples:
        >>> pixels = read_image("cat.jpg", (224, 224, 3))
    """
    preparation = Preparation.from_value(preparation)
    raw_image = decoding.read_raw_image(file)
    return crop_and_resize(_convert_single_image(raw_image, preparation, decoding.get_file_name(file)), preparation)


def read_pillow_image(file: ImageFile, preparation: Preparation | Shape = (1, 1, 3)) -> Image.Image:
    """Return the image in `file` at its own size: upright, opaque and in 8 bits, as `preparation` specifies."""
    raw_image = decoding.read_raw_image(file)
    pixels = _convert_single_image(raw_image, Preparation.from_value(preparation), decoding.get_file_name(file))
    return convert_to_pillow(pixels)


def prepare_pillow_image(image: Image.Image, preparation: Preparation | Shape) -> np.ndarray:
    """Return an upright Pillow `image` as a model's uint8 pixels (H, W, C), as `read_image` does for a file."""
    preparation = Preparation.from_value(preparation)
    return crop_and_resize(
        _convert_single_image(decoding.convert_to_raw_image(image), preparation, "the image"), preparation
    )


def prepare_image(raw_image: np.ndarray, preparation: Preparation) -> np.ndarray:
    """Return `raw_image` as uint8 (H, W, C). The caller validates the bit depth and background for its data set."""
    return crop_and_resize(
        intensity.convert_to_8_bits(raw_image, preparation.bit_depth, preparation.background), preparation
    )


def _convert_single_image(raw_image: np.ndarray, preparation: Preparation, name: str) -> np.ndarray:
    """Return `raw_image` in 8 opaque bits. Raise if the bit depth or background would remove its content."""
    stats = intensity.measure_intensities(raw_image)
    bit_depth, background = preparation.bit_depth, preparation.background
    advice = f"its values reach {stats.peak:,}; pass --bit-depth {intensity.get_required_bit_depth(stats.peak)}"
    if stats.is_16_bit and bit_depth is None and 0 < stats.peak < intensity.DARK_FRACTION * 2**16:
        raise BiozooError(f"{name}: would be nearly black as a 16-bit image, since {advice}")
    if intensity.is_clipped(stats, bit_depth):
        raise BiozooError(f"{name}: would be clipped to white at {bit_depth} bits, since {advice}")
    if intensity.is_blank(stats, background):
        raise BiozooError(f"{name}: its transparency leaves it blank on {background}; see --background")
    if stats.is_16_bit and bit_depth and 0 < stats.peak < intensity.NEARLY_BLACK_FRACTION * 2**bit_depth:
        # This is only a notice, since the scene may be dark.
        logger.info(f"{name}: is nearly black at {bit_depth} bits; if it has fewer, pass --bit-depth")
    return intensity.convert_to_8_bits(raw_image, bit_depth, background)


def crop_and_resize(pixels: np.ndarray, preparation: Preparation) -> np.ndarray:
    """Crop, resize with antialiasing and convert the channels of uint8 `pixels` (H, W, 1 or 3), by `preparation`.

    JPEG's draft mode and Pillow's `reduce` are not used, so that TensorFlow's ops can reproduce the result.
    """
    height, width, channel_count = shape = preparation.shape
    if pixels.shape == shape:
        return np.array(pixels)
    crop = None if pixels.shape[:2] == shape[:2] else preparation.crop
    image = convert_to_pillow(_crop_to_aspect_ratio(pixels, (height, width)) if crop == 1 else pixels)
    if channel_count == 1:
        image = image.convert("L")
    left, top, right, bottom = 0.0, 0.0, float(image.width), float(image.height)
    if crop and crop < 1:
        left, top, right, bottom = _compute_crop_box((image.height, image.width), (height, width), crop)
    if preparation.interpolation == "bilinear":
        image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    else:  # The order of the passes decides which overshoot is clipped, and Pillow's order depends on its version.
        image = image.resize((width, image.height), Image.Resampling.BICUBIC, (left, 0, right, image.height))
        image = image.resize((width, height), Image.Resampling.BICUBIC, (0, top, width, bottom))
    return np.array(image.convert("RGB") if channel_count == 3 else image).reshape(shape)


def _crop_to_aspect_ratio(pixels: np.ndarray, target_size: Size) -> np.ndarray:
    """Return the largest central crop of `pixels`, on integer coordinates, with the aspect ratio of `target_size`."""
    height, width = pixels.shape[:2]
    target_height, target_width = target_size
    crop_height = max(1, min(height, (width * target_height + target_width // 2) // target_width))
    crop_width = max(1, min(width, (height * target_width + target_height // 2) // target_height))
    top, left = (height - crop_height) // 2, (width - crop_width) // 2
    return pixels[top : top + crop_height, left : left + crop_width]


def _compute_crop_box(size: Size, target_size: Size, crop: float) -> tuple[float, float, float, float]:
    """Return the box (left, top, right, bottom) in an image of `size` that ImageNet's evaluation keeps.

    That evaluation resizes the image to cover `target_size / crop`, and then crops `target_size` from its center.
    """
    covered_size = [math.floor(side / crop) for side in target_size]
    spans = []
    for axis, other_axis in ((0, 1), (1, 0)):
        resized_side = max(covered_size[axis], size[axis] * covered_size[other_axis] // size[other_axis])
        start = round((resized_side - target_size[axis]) / 2)
        spans.append((start * size[axis] / resized_side, (start + target_size[axis]) * size[axis] / resized_side))
    (top, bottom), (left, right) = spans
    return left, top, right, bottom


def convert_to_pillow(pixels: np.ndarray) -> Image.Image:
    """Return uint8 `pixels` (H, W, 1 or 3) as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def find_images(paths: Iterable[StrPath]) -> list[Path]:
    """Return the files in `paths`, and the images at any depth under the directories in `paths`.

    Each directory's images are sorted by name. Hidden entries and files that are not images are skipped.
    """
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise BiozooError(f"{path}: no such file or directory")
        files.extend(iterate_images(path) if path.is_dir() else [path])
    return files


def iterate_images(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the images at any depth under `directory`. Links to the resolved paths in `ancestors` are not followed."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    subdirectories, files = list_directory(directory)
    yield from filter(is_image, files)
    for subdirectory in subdirectories:
        yield from iterate_images(subdirectory, ancestors | {resolved})


def list_directory(directory: Path) -> tuple[list[Path], Iterator[Path]]:
    """Return the subdirectories and the files directly in `directory`, sorted and without hidden ones."""
    try:
        with os.scandir(directory) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_hidden(entry.name))
    except OSError as error:
        raise BiozooError(f"{directory}: {error.strerror}") from None
    files = (directory / name for name, is_directory in entries if not is_directory)
    return [directory / name for name, is_directory in entries if is_directory], files


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dot file, the resource forks of a macOS zip, or the thumbnails of a Synology drive."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def has_image_suffix(name: str) -> bool:
    """Return whether the file name `name` ends in one of IMAGE_SUFFIXES."""
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_image(path: Path) -> bool:
    """Return whether `path` has an image's suffix or header. Downloaded images often have no usual suffix."""
    if has_image_suffix(path.name):
        return True
    if not path.is_file():
        return False
    try:
        with decoding.open_image(path):
            return True
    except BiozooError:
        return False
