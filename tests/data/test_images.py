import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from biozoo.data import Preparation
from biozoo.data.decoding import read_header
from biozoo.data.images import MAX_PIXELS, find_images, prepare_pillow_image, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
# How a camera stores an upright image under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    file.seek(0)
    return file


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000"])
def test_lossless_formats_give_the_pixels(format):
    assert (read_image(encode_image(PIXELS, format, lossless=True), (6, 10, 3)) == PIXELS).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(format, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "image"
    Image.fromarray(STORED[orientation](PIXELS)).save(path, format, exif=exif, lossless=True)
    assert read_header(path)[0] == (6, 10)
    assert (read_image(path, (6, 10, 3)) == PIXELS).all()


def test_a_rotated_cmyk_jpeg_is_decoded_upright_in_rgb():
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16], upright[16:] = (200, 30, 30), (30, 30, 200)
    exif = Image.Exif()
    exif[0x0112] = 6
    file = encode_image(Image.fromarray(np.rot90(upright)).convert("CMYK"), "JPEG", exif=exif, quality=100)
    np.testing.assert_allclose(read_image(file, (32, 16, 3)), upright, atol=2)


def test_avif_is_read():
    smooth = np.asarray(Image.fromarray(PIXELS[:2, :2]).resize((32, 32)))
    np.testing.assert_allclose(
        read_image(encode_image(smooth, "AVIF", quality=100, subsampling="4:4:4"), smooth.shape),
        smooth.astype(int),
        atol=3,
    )


def test_orientation_is_read_beside_a_tag_of_the_wrong_type():
    entries = struct.pack("<HHHIHH", 2, 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72") + bytes(4)
    file = encode_image(np.rot90(PIXELS), exif=b"Exif\0\0II*\0" + struct.pack("<I", 8) + entries)
    assert (read_image(file, PIXELS.shape) == PIXELS).all()


def test_a_tiff_that_declares_12_bits_reaches_white():
    tags = {256: 4, 257: 4, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 4, 279: 24}
    table = struct.pack("<H", 9) + b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    file = io.BytesIO(b"II*\0" + struct.pack("<I", 32) + b"\xff" * 24 + table + bytes(4))
    assert (read_image(file, (4, 4, 1)) == 255).all()


def test_a_multipage_tiff_is_refused_but_a_thumbnail_is_ignored(get_error_message):
    page = Image.fromarray(PIXELS)
    assert "has 3 pages" in get_error_message(
        read_image, encode_image(page, "TIFF", save_all=True, append_images=[page] * 2), (4, 4, 3)
    )
    thumbnail = page.reduce(2)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    assert (
        read_image(encode_image(page, "TIFF", save_all=True, append_images=[thumbnail]), PIXELS.shape) == PIXELS
    ).all()


def test_transparency_is_composited_on_white():
    alpha = np.random.default_rng(1).integers(0, 256, (6, 10, 1), np.uint8)
    expected = PIXELS * (alpha / 255) + (255 - alpha)
    np.testing.assert_allclose(read_image(encode_image(np.dstack([PIXELS, alpha])), (6, 10, 3)), expected, atol=1)
    gray = np.dstack([PIXELS[..., :1], alpha])
    np.testing.assert_allclose(read_image(encode_image(gray), (6, 10, 1)), expected[..., :1], atol=1)


@pytest.mark.parametrize("mode", ["P", "L", "I;16"])
def test_a_transparent_value_turns_white(mode):
    assert (read_image(encode_image(Image.new(mode, (2, 2), 0), transparency=0), (2, 2, 3)) == 255).all()


@pytest.mark.parametrize(("format", "order"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_sixteen_bits_are_scaled(format, order):
    pixels_16_bit = (PIXELS[..., 0].astype(int) * 257).astype(order)
    assert (read_image(encode_image(pixels_16_bit, format), (6, 10, 1)) == PIXELS[..., :1]).all()


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (4, 4), color) for color in ("red", "blue"))
    assert (
        read_image(encode_image(first, "GIF", save_all=True, append_images=[second]), (4, 4, 3)) == (255, 0, 0)
    ).all()


def test_the_whole_image_is_resized_unless_a_crop_is_chosen():
    assert (read_image(encode_image(PIXELS), (6, 6, 3)) == Image.fromarray(PIXELS).resize((6, 6), Image.BILINEAR)).all()
    assert (read_image(encode_image(PIXELS), Preparation(shape=(6, 6, 3), crop=1)) == PIXELS[:, 2:8]).all()
    assert (read_image(encode_image(PIXELS), Preparation(shape=(3, 10, 3), crop=1)) == PIXELS[1:4]).all()
    for crop in (None, 0.5, 1):
        assert (read_image(encode_image(PIXELS), Preparation(shape=PIXELS.shape, crop=crop)) == PIXELS).all()
        thin = encode_image(np.zeros((1, 500), np.uint8))
        assert read_image(thin, Preparation(shape=(9, 2, 1), crop=crop)).shape == (9, 2, 1)


@pytest.mark.parametrize(
    ("size", "resized", "corner"), [((100, 75), (85, 64), (14, 4)), ((30, 47), (64, 100), (4, 22))]
)
def test_a_fractional_crop_matches_imagenets_evaluation(size, resized, corner):
    """The shorter side goes to 56 / 0.875 = 64, and the centre is cut from that."""
    image = Image.fromarray(np.random.default_rng(2).integers(0, 256, (*size[::-1], 3), np.uint8))
    expected = image.resize((resized[0], size[1]), Image.BICUBIC).resize(resized, Image.BICUBIC)
    expected = expected.crop((*corner, corner[0] + 56, corner[1] + 56))
    preparation = Preparation(shape=(56, 56, 3), crop=0.875, interpolation="bicubic")
    np.testing.assert_allclose(prepare_pillow_image(image, preparation), np.asarray(expected, int), atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, get_error_message):
    png = bytearray(encode_image(PIXELS).read())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert f"limit of {MAX_PIXELS:,} pixels" in get_error_message(read_image, io.BytesIO(png), (8, 8, 3))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a JPEG"),
        (encode_image(PIXELS, "PCX").read(), "not a JPEG"),
        (encode_image(np.tile(PIXELS, (9, 9, 1)), "JPEG").read()[:-400], "damaged"),
        (encode_image(np.zeros((2, 2), np.float32), "TIFF").read(), "no fixed range"),
        (None, "no such file"),
    ],
    ids=["empty", "unlisted format", "cut", "float", "missing"],
)
def test_a_bad_file_is_named(content, cause, tmp_path, get_error_message):
    path = tmp_path / "photo.jpg"
    if content is not None:
        path.write_bytes(content)
    message = get_error_message(read_image, path, (8, 8, 3))
    assert message.startswith(str(path)) and cause in message


def test_find_images_skips_other_files_and_keeps_every_image(tmp_path, get_error_message):
    image_names = ["a.JPG", "b.heic", "no_suffix", "sub/c.webp"]
    for name in [*image_names, "._a.JPG", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "Thumbs.db", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encode_image(PIXELS).read() if name == "no_suffix" else b"x")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert find_images([tmp_path, tmp_path / "notes.txt"]) == [tmp_path / name for name in [*image_names, "notes.txt"]]
    assert "no such file" in get_error_message(find_images, [tmp_path / "absent"])


def test_a_16_bit_tiff_in_which_zero_is_white_is_inverted():
    tags = {256: 2, 257: 2, 258: 16, 259: 1, 262: 0, 273: 8, 277: 1, 278: 2, 279: 8}
    table = struct.pack("<H", 9) + b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    file = io.BytesIO(b"II*\0" + struct.pack("<I4H", 16, 0, 55 * 257, 200 * 257, 65535) + table + bytes(4))
    assert read_image(file, (2, 2, 1)).ravel().tolist() == [255, 200, 55, 0]
