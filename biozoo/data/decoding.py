"""Decoding an image file to the values that it stores, as uint8 or uint16 (H, W, C): a raw image."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from biozoo._util.types import Size, StrPath
from biozoo.data import intensity
from biozoo.errors import BiozooError, summarize_error

# Above a 64-megapixel camera, and below the 89 million at which Pillow suspects a decompression bomb.
MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM")
_MAX_COUNTED_PAGES = 1000
_WARNING_FILTER_LOCK = threading.Lock()
_TAGS = ExifTags.Base
_WHITE_IS_ZERO = 0  # a value of TIFF's PhotometricInterpretation
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)

ImageFile = StrPath | IO[bytes]


def read_raw_image(file: ImageFile) -> np.ndarray:
    """Return the first frame of `file` as an upright raw image."""
    with open_image(file) as image:
        if image.format == "TIFF":
            _check_single_page(image)
        stored_bits = _get_stored_bits(image)
        if stored_bits == 16 and image.mode in ("RGB", "RGBA"):
            raw_image = _decode_16_bit_color(image)
        else:
            image.load()
            raw_image = convert_to_raw_image(image)
        if raw_image.dtype == np.uint16 and _is_white_zero(image):  # Pillow inverts only images of up to 8 bits.
            raw_image = (2 ** min(stored_bits, 16) - 1) - raw_image
        if 8 < stored_bits < 16:  # Only a TIFF can declare such a depth.
            raw_image = intensity.convert_to_8_bits(raw_image, stored_bits, "white")
        orientation = _read_orientation(image)
    if orientation in _TRANSPOSED_ORIENTATIONS:
        raw_image = raw_image.swapaxes(0, 1)
    return raw_image[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def read_header(file: ImageFile) -> tuple[Size, bool]:
    """Return the upright size (H, W) of the image in `file`, and whether its mode allows color."""
    with open_image(file) as image:
        is_transposed = _read_orientation(image) in _TRANSPOSED_ORIENTATIONS
        return image.size if is_transposed else (image.height, image.width), Image.getmodebase(image.mode) != "L"


def _read_orientation(image: Image.Image) -> Any:
    """Return the EXIF orientation. `exif_transpose` is avoided, since it rewrites all tags and fails on odd ones."""
    if image.format == "TIFF":  # Its decoders apply the orientation themselves.
        return 1
    with _ignore_warnings(), suppress(SyntaxError):  # Damaged metadata is no reason to refuse intact pixels.
        # A PNG's own method would decode the pixels, in case EXIF follows them.
        return Image.Image.getexif(image).get(_TAGS.Orientation)


def _is_white_zero(image: Any) -> bool:
    """Return whether `image` is a TIFF in which zero stands for white."""
    return image.format == "TIFF" and image.tag_v2.get(_TAGS.PhotometricInterpretation) == _WHITE_IS_ZERO


def _get_stored_bits(image: Any) -> int:
    """Return the bits per value, which Pillow's mode omits. For JPEG 2000 they are unknown, and 16 is returned."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(_TAGS.BitsPerSample, (1,)))
    if image.format in ("PNG", "PPM"):
        decoder_arguments = image.tile[0].args
        return 16 if ";16" in decoder_arguments or decoder_arguments[-1] == 2**16 - 1 else 8
    return 16 if image.format == "JPEG2000" else 8


def convert_to_raw_image(image: Image.Image) -> np.ndarray:
    """Return a Pillow `image` of any integer mode as a raw image."""
    if image.mode == "F":
        raise BiozooError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        if values.min() < 0 or values.max() >= 2**16:
            raise BiozooError("negative and 32-bit pixels have no fixed range; save it with 8 or 16 unsigned bits")
        if "transparency" in image.info:
            values = np.dstack([values] * 3 + [(values != image.info["transparency"]) * (2**16 - 1)])
        return _drop_opaque_alpha(values.astype(np.uint16))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return _drop_opaque_alpha(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))))


def _drop_opaque_alpha(raw_image: np.ndarray) -> np.ndarray:
    """Return `raw_image` without its alpha channel, if that is fully opaque."""
    is_opaque = raw_image.shape[2] == 4 and raw_image[..., 3].min() == np.iinfo(raw_image.dtype).max
    return raw_image[..., :3] if is_opaque else raw_image


def _decode_16_bit_color(image: Any) -> np.ndarray:
    """Decode `image` with OpenCV. Pillow keeps only the high bytes, which are nearly empty in a 12-bit image."""
    import cv2  # It is slow to import, and seldom needed.

    if image.format == "TIFF" and image.tag_v2.get(_TAGS.PlanarConfiguration) == 2:
        raise BiozooError("16-bit color in separate planes cannot be read; save it with interleaved channels")
    image.fp.seek(0)
    content = np.frombuffer(image.fp.read(), np.uint8)
    image.load()  # Pillow raises on a damaged file, whereas OpenCV would print.
    bgr_image = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
    if bgr_image is None:
        raise BiozooError("this kind of 16-bit color cannot be read; save it as a PNG")
    return _drop_opaque_alpha(bgr_image[..., [2, 1, 0, 3] if image.has_transparency_data else [2, 1, 0]])


def _check_single_page(image: Any) -> None:
    """Raise if a TIFF has several pages, not counting those that are marked as thumbnails or masks."""
    page_count = 0
    for index, page in zip(range(_MAX_COUNTED_PAGES), ImageSequence.Iterator(image), strict=False):
        page_count += index == 0 or not page.tag_v2.get(_TAGS.NewSubfileType, 0) & 0b101  # type: ignore[attr-defined]
    image.seek(0)
    if page_count > 1:
        count = f"{page_count:,} or more" if page_count == _MAX_COUNTED_PAGES else f"{page_count:,}"
        raise BiozooError(f"has {count} pages, of which only the first would be used; save each page as a file")


@contextmanager
def open_image(file: ImageFile) -> Iterator[Image.Image]:
    """Yield the image with only its header read. Any failure in the block becomes a BiozooError that names `file`."""
    name = get_file_name(file)
    size_message = f"has more than the limit of {MAX_PIXELS:,} pixels"
    try:
        with _ignore_warnings():
            image = Image.open(file, formats=FORMATS)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise BiozooError(size_message)
            yield image
    except BiozooError as error:
        raise BiozooError(f"{name}: {error}") from None
    except Image.DecompressionBombError:
        raise BiozooError(f"{name}: {size_message}") from None
    except UnidentifiedImageError:
        raise BiozooError(
            f"{name}: not a JPEG, PNG, WebP, AVIF, TIFF, GIF, BMP, JPEG 2000 or PPM image that can be read"
        ) from None
    except FileNotFoundError:
        raise BiozooError(f"{name}: no such file") from None
    except Exception as error:  # Pillow's decoders raise anything from OSError to SyntaxError on damaged bytes.
        cause = summarize_error(error)
        raise BiozooError(f"{name}: {cause if getattr(error, 'errno', 0) else f'damaged image ({cause})'}") from None


@contextmanager
def _ignore_warnings() -> Iterator[None]:
    """Suppress Pillow's warnings on odd metadata and large sizes. A lock is held, since threads share the filters."""
    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore"):
        yield


def get_file_name(file: ImageFile) -> str:
    """Return the name of `file` for a message."""
    return os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "the image")
