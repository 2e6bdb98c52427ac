"""The image reader of `serving_bytes`, tested against `read_image`."""

import functools
import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

import biozoo
from biozoo.data import Preparation
from biozoo.data.images import MAX_PIXELS, read_image
from biozoo.serving.byte_parsing import MAX_BLOCKS
from biozoo.serving.preprocessing import read_images

RNG = np.random.default_rng(0)
RGBA = Image.fromarray(RNG.integers(0, 256, (9, 13, 4), np.uint8))
RGB, GREY = RGBA.convert("RGB"), RGBA.convert("L")
PALETTE = RGB.quantize(16)
PIXELS_16_BIT = RNG.integers(0, 2**16, (9, 13, 4), np.uint16)
NOISE = Image.fromarray(RNG.integers(0, 256, (150, 200, 3), np.uint8))
XMP = '<x:xmpmeta é="1"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def encode_exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({0x010F: "Maker", 0x0112: orientation, 0x0131: "Software"})
    return tags.tobytes()


def encode_png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def insert_bytes(file, offset, extra):
    return file[:offset] + extra + file[offset:]


def overwrite_bytes(file, offset, new):
    return file[:offset] + new + file[offset + len(new) :]


def encode_png_with_xmp():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP)
    return encode_image(RGB, "PNG", pnginfo=info)


def encode_animation(image, format, **options):
    return encode_image(image, format, save_all=True, append_images=[image.rotate(90)], **options)


VALID_FILES = {
    "jpeg": encode_image(NOISE, "JPEG"),
    "grey jpeg": encode_image(GREY, "JPEG"),
    "progressive jpeg": encode_image(NOISE, "JPEG", progressive=True),
    "cmyk jpeg": encode_image(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG", exif=encode_exif(8)),
    "jpeg with a second image": encode_animation(RGB, "MPO"),
    "jpeg with padding": insert_bytes(encode_image(RGB, "JPEG", exif=encode_exif(6)), 20, b"\xff\xff\xff"),
    "jpeg with exif in a comment": encode_image(RGB, "JPEG", comment=b"\xff\xe1\0\x40" + encode_exif(6)),
    "jpeg with truncated exif": encode_image(RGB, "JPEG", exif=encode_exif(6)[:20]),
    "jpeg with an oddly typed tag": encode_image(
        RGB, "JPEG", exif=encode_exif(6).replace(b"\x31\x01\x02", b"\x1a\x01\x02")
    ),
    "jpeg with orientation 9": encode_image(RGB, "JPEG", exif=encode_exif(9)),
    "jpeg with xmp": encode_image(RGB, "JPEG", xmp=XMP.encode()),
    "jpeg with exif and xmp": encode_image(RGB, "JPEG", xmp=XMP.encode(), exif=encode_exif(3)),
    "rgba png": encode_image(RGBA, "PNG"),
    "grey and alpha png": encode_image(RGBA.convert("LA"), "PNG"),
    "one-bit png": encode_image(GREY.convert("1"), "PNG"),
    "one-bit transparent png": encode_image(GREY.convert("1"), "PNG", transparency=1),
    "palette png": encode_image(PALETTE, "PNG"),
    "palette png with alpha": encode_image(PALETTE, "PNG", transparency=bytes(range(0, 250, 25))),
    "png with a transparent grey": encode_image(GREY, "PNG", transparency=GREY.getpixel((6, 4))),
    "png with a transparent colour": encode_image(RGB, "PNG", transparency=RGB.getpixel((6, 4))),
    "16-bit grey png": encode_image(
        Image.fromarray(PIXELS_16_BIT[..., 0]), "PNG", transparency=int(PIXELS_16_BIT[4, 6, 0])
    ),
    "16-bit rgb png": cv2.imencode(".png", PIXELS_16_BIT[..., :3])[1].tobytes(),
    "black 16-bit png": encode_image(Image.new("I;16", (9, 9)), "PNG"),
    "16-bit rgba png": cv2.imencode(".png", PIXELS_16_BIT)[1].tobytes(),
    "animated png": encode_animation(RGB, "PNG"),
    "png with exif after its pixels": insert_bytes(
        encode_image(RGB, "PNG"), -12, encode_png_chunk(b"eXIf", encode_exif(6)[6:])
    ),
    "png with xmp": encode_png_with_xmp(),
    "lossy webp": encode_image(NOISE, "WEBP"),
    "lossless webp": encode_image(RGBA, "WEBP", lossless=True),
    "webp with alpha and xmp": encode_image(RGBA, "WEBP", xmp=XMP.encode()),
    "animated webp": encode_animation(RGBA, "WEBP"),
    "gif": encode_image(NOISE, "GIF"),
    "gif without interlacing": encode_image(NOISE, "GIF", interlace=False),
    "transparent gif": encode_image(PALETTE, "GIF", transparency=3, comment="x" * 600),
    "animated gif": encode_animation(PALETTE, "GIF", transparency=5, loop=0, duration=40),
    "gif with its own palette": encode_animation(PALETTE, "GIF", transparency=5, include_color_table=True),
    "bmp": encode_image(RGB, "BMP"),
    "32-bit bmp": overwrite_bytes(encode_image(RGBA, "BMP"), 30, b"\0"),
    "bmp with alpha": cv2.imencode(".bmp", np.asarray(RGBA))[1].tobytes(),
    "palette bmp": encode_image(PALETTE, "BMP"),
    "top-down bmp": overwrite_bytes(encode_image(RGB, "BMP"), 22, struct.pack("<i", -RGB.height)),
    "one pixel": encode_image(RGB.crop((0, 0, 1, 1)), "PNG"),
    "one row": encode_image(NOISE.crop((0, 0, 200, 1)), "PNG"),
}
PIXEL_LIMIT_MESSAGE = f"limit of {MAX_PIXELS:,} pixels"
JPEG, PNG = encode_image(RGB, "JPEG"), encode_image(RGB, "PNG")
INVALID_FILES = {
    "empty": (b"", "not a JPEG"),
    "tiff": (encode_image(RGB, "TIFF"), "not a JPEG"),
    "one-bit bmp": (encode_image(GREY.convert("1"), "BMP"), "must be uncompressed"),
    "gif with a small frame": (overwrite_bytes(VALID_FILES["gif"], 6, struct.pack("<HH", 300, 300)), "does not fill"),
    "endless chunks": (insert_bytes(PNG, 33, encode_png_chunk(b"juNk", b"") * MAX_BLOCKS), "blocks"),
    "huge jpeg": (
        overwrite_bytes(JPEG, JPEG.index(b"\xff\xc0") + 5, struct.pack(">HH", 9000, 9000)),
        PIXEL_LIMIT_MESSAGE,
    ),
    "huge png": (overwrite_bytes(PNG, 16, struct.pack(">II", 9000, 9000)), PIXEL_LIMIT_MESSAGE),
    "overflowing png": (overwrite_bytes(PNG, 16, b"\xff" * 8), PIXEL_LIMIT_MESSAGE),
    "huge gif": (overwrite_bytes(VALID_FILES["gif"], 6, struct.pack("<HH", 9000, 9000)), PIXEL_LIMIT_MESSAGE),
    "huge bmp": (overwrite_bytes(VALID_FILES["bmp"], 18, struct.pack("<ii", 9000, -9000)), PIXEL_LIMIT_MESSAGE),
    "huge lossy webp": (
        overwrite_bytes(VALID_FILES["lossy webp"], 26, struct.pack("<HH", 9000, 9000)),
        PIXEL_LIMIT_MESSAGE,
    ),
    "huge lossless webp": (
        overwrite_bytes(VALID_FILES["lossless webp"], 21, struct.pack("<I", 9000 << 14 | 9000)),
        PIXEL_LIMIT_MESSAGE,
    ),
    "huge animated webp": (
        overwrite_bytes(VALID_FILES["animated webp"], 24, (9000).to_bytes(3, "little") * 2),
        PIXEL_LIMIT_MESSAGE,
    ),
} | {f"truncated {name}": (VALID_FILES[name][:-100], None) for name in ("jpeg", "rgba png", "lossy webp", "gif", "bmp")}


DIGIT = np.zeros((20, 24), np.uint8)
DIGIT[4:16, 10:14] = 255
PLAIN, GREY_CROP = Preparation(shape=(6, 8, 3)), Preparation(shape=(11, 7, 1), crop=1, bit_depth=16)
IMAGENET = Preparation(shape=(14, 12, 3), crop=0.875, interpolation="bicubic", bit_depth=12, background="black")
FOUR_BITS = Preparation(shape=(9, 13, 1), bit_depth=4)
FOR_EACH_PREPARATION = pytest.mark.parametrize(
    "preparation", [PLAIN, GREY_CROP, IMAGENET], ids=["plain", "grey crop", "imagenet"]
)


def encode_16_bit_png(values):
    return cv2.imencode(".png", values.astype(np.uint16))[1].tobytes()


def encode_transparent_digit(colour):
    return encode_image(Image.fromarray(np.dstack([np.full((*DIGIT.shape, 3), colour, np.uint8), DIGIT])), "PNG")


@functools.cache
def get_reader(preparation):
    return tf.function(lambda files: read_images(files, preparation), input_signature=[tf.TensorSpec([None], "string")])


def read_in_graph(preparation, *files):
    return get_reader(preparation)(tf.constant(files, tf.string)).numpy()


def assert_matches_read_image(preparation, *files, tolerance=1):
    tolerance += preparation.interpolation == "bicubic"  # its second pass can magnify the first one's rounding
    for pixels, file in zip(read_in_graph(preparation, *files), files, strict=True):
        np.testing.assert_allclose(pixels, read_image(io.BytesIO(file), preparation), atol=tolerance, rtol=0)


@FOR_EACH_PREPARATION
@pytest.mark.parametrize("name", VALID_FILES)
def test_unusual_images_are_prepared_as_in_training(name, preparation):
    if preparation is IMAGENET and name.startswith(("16-bit", "one-bit transparent")):
        preparation = GREY_CROP  # 12 bits on black would lose them
    assert_matches_read_image(preparation, VALID_FILES[name], tolerance=2 if "cmyk" in name else 1)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_every_orientation_is_undone(format, order):
    assert encode_exif(1, order)[6:8] == {"<": b"II", ">": b"MM"}[order]
    files = [encode_image(RGB, format, exif=encode_exif(orientation, order)) for orientation in range(1, 9)]
    assert_matches_read_image(GREY_CROP, *files)
    assert len(np.unique(read_in_graph(GREY_CROP, *files), axis=0)) == 8


@FOR_EACH_PREPARATION
def test_any_size_is_cropped_and_resized_as_in_training(preparation):
    sizes = [*np.random.default_rng(1).integers(1, 150, (60, 2)).tolist(), preparation.shape[1::-1]]
    assert_matches_read_image(preparation, *(encode_image(NOISE.crop((0, 0, *size)), "PNG") for size in sizes))


def test_the_models_bit_depth_and_background_are_applied():
    hot = PIXELS_16_BIT[..., 0] >> 4
    hot[3, 3] = 2**16 - 1
    twelve_bits = [
        encode_16_bit_png(values)
        for values in (PIXELS_16_BIT[..., 0] >> 4, PIXELS_16_BIT[..., :3] >> 4, PIXELS_16_BIT >> 4, hot)
    ]
    assert_matches_read_image(IMAGENET, *twelve_bits, encode_transparent_digit(255))
    assert all(pixels.std() > 20 for pixels in read_in_graph(IMAGENET, *twelve_bits, encode_transparent_digit(255)))
    four_bits = encode_image(Image.fromarray(np.asarray(GREY) // 17), "PNG")
    assert (read_in_graph(FOUR_BITS, four_bits)[0, ..., 0] == np.asarray(GREY) // 17 * 17).all()


@pytest.mark.parametrize(
    ("preparation", "file", "cause"),
    [
        (PLAIN, encode_16_bit_png(PIXELS_16_BIT[..., 0] >> 4), "nearly black.*--bit-depth"),
        (PLAIN, encode_16_bit_png(PIXELS_16_BIT[..., :3] >> 2), "nearly black.*--bit-depth"),
        (IMAGENET, encode_16_bit_png(PIXELS_16_BIT[..., 0]), "clipped.*--bit-depth"),
        (FOUR_BITS, PNG, "clipped.*--bit-depth"),
        (PLAIN, encode_transparent_digit(255), "transparency.*--background"),
        (IMAGENET, encode_transparent_digit(0), "transparency.*--background"),
    ],
    ids=range(6),
)
def test_both_readers_refuse_an_image_that_would_lose_its_content(preparation, file, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        read_in_graph(preparation, file)
    with pytest.raises(biozoo.BiozooError, match=cause):
        read_image(io.BytesIO(file), preparation)


@pytest.mark.parametrize("name", INVALID_FILES)
def test_what_cannot_be_decoded_is_an_error(name):
    file, cause = INVALID_FILES[name]
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        read_in_graph(PLAIN, PNG, file)


def test_the_reader_can_be_saved_and_accepts_a_shape(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path, get_reader(PLAIN.shape).get_concrete_function())
    loaded = tf.saved_model.load(tmp_path)
    for files in ([], [VALID_FILES["jpeg"], VALID_FILES["transparent gif"], VALID_FILES["16-bit rgba png"]]):
        (pixels,) = loaded.signatures["serving_default"](tf.constant(files, tf.string)).values()
        np.testing.assert_array_equal(pixels, read_in_graph(PLAIN, *files))
