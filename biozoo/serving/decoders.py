"""Image decoders in TensorFlow ops that return the same pixels as Pillow, and check the header's size first."""

from typing import NamedTuple

import tensorflow as tf

from biozoo.data.images import MAX_PIXELS
from biozoo.serving.byte_parsing import (
    attach_assertion,
    match_prefixes,
    parse_big_endian,
    parse_little_endian,
    read_bytes,
    scan_blocks,
    slice_bytes,
)

# The end of a GIF's header, for a palette in which each index is its own shade of grey.
_GIF_GRAYSCALE_PALETTE = b"\xf7\0\0" + bytes(index for index in range(256) for _ in range(3))
_BGRA_MASKS = bytes.fromhex("0000ff00 00ff0000 ff000000 000000ff")  # in a BMP's header: red, green, blue and alpha


class DecodedImage(NamedTuple):
    """The first frame of an image file, and the metadata that orients it."""

    pixels: tf.Tensor  # uint16 (H, W, 3 or 4), as stored
    exif: tf.Tensor | str = ""
    xmp: tf.Tensor | str = ""
    bits: tf.Tensor | int = 8  # per stored value


def decode_jpeg(file: tf.Tensor) -> DecodedImage:
    """Decode a JPEG file to RGB."""

    def get_block_size(header: tf.Tensor) -> tf.Tensor:
        is_segment = (header[0] == 0xFF) & (header[1] != 0xFF) & (header[1] != 0)  # else a byte of padding
        is_scan = is_segment & (header[1] == 0xDA)
        return tf.where(is_segment, 2 + parse_big_endian(header[2:4]), 1) * tf.cast(~is_scan, tf.int64)

    height, width, _ = tf.unstack(tf.image.extract_jpeg_shape(file, tf.int64))
    file = _assert_pixel_limit(file, height, width)
    _, (exif, xmp) = scan_blocks(
        file, 2, get_block_size, [b"\xff\xe1??Exif\0\0", b"\xff\xe1??http://ns.adobe.com/xap/1.0/\0"]
    )
    # Pillow's method. TensorFlow's default is a faster one that is several levels off.
    pixels = tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE")
    return DecodedImage(tf.cast(pixels, tf.uint16), slice_bytes(exif, 4), xmp)


def decode_png(file: tf.Tensor) -> DecodedImage:
    """Decode a PNG file to RGB or RGBA, in 8 or 16 bits."""
    header = read_bytes(file, 16, 10)
    file = _assert_pixel_limit(file, parse_big_endian(header[4:8]), parse_big_endian(header[:4]))
    patterns = [b"????tRNS", b"????eXIf", b"????iTXtXML:com.adobe.xmp\0"]
    _, (transparency, exif, xmp) = scan_blocks(file, 8, lambda header: 12 + parse_big_endian(header[:4]), patterns)
    # Asked to add an alpha channel to pixels of under 8 bits, TensorFlow makes them nearly transparent.
    has_alpha = (header[9] >= 4) | (transparency != "")

    def decode_channels(channels: int) -> tf.Tensor:
        return tf.cond(
            header[8] == 16, lambda: tf.io.decode_png(file, channels, tf.uint16), lambda: _decode_8_bits(file, channels)
        )

    pixels = tf.cond(has_alpha, lambda: decode_channels(4), lambda: decode_channels(3))
    return DecodedImage(pixels, slice_bytes(exif, 8), xmp, tf.where(header[8] == 16, 16, 8))


def decode_webp(file: tf.Tensor) -> DecodedImage:
    """Decode a lossy, lossless or extended WebP file."""

    def get_block_size(header: tf.Tensor) -> tf.Tensor:
        return 8 + (parse_little_endian(header[4:8]) + 1) // 2 * 2

    header, kind = read_bytes(file, 20, 10), slice_bytes(file, 12, 4)
    extended = parse_little_endian(tf.reshape(header[4:], (2, 3))) + 1
    lossless = parse_little_endian(header[1:5]) // [1, 2**14] % 2**14 + 1
    lossy = parse_little_endian(tf.reshape(header[6:], (2, 2))) % 2**14
    width, height = tf.unstack(tf.where(kind == "VP8X", extended, tf.where(kind == "VP8L", lossless, lossy)))
    file = _assert_pixel_limit(file, height, width)
    _, (exif, xmp) = scan_blocks(file, 12, get_block_size, [b"EXIF", b"XMP "])
    return DecodedImage(_decode_8_bits(file), slice_bytes(exif, 8), xmp)


def decode_gif(file: tf.Tensor) -> DecodedImage:
    """Decode the first frame of a GIF file to RGBA.

    TensorFlow would decode every frame and drop transparency, so it gets only the first, with a grayscale palette.
    """

    def get_block_size(header: tf.Tensor) -> tf.Tensor:
        """Return the size of a data block, or of a block terminator with the next extension's first block."""
        extension = 3 + tf.where(header[3] > 0, header[3] + 1, 0)
        return tf.where(header[0] > 0, header[0] + 1, tf.where(header[1] == ord("!"), extension, 0))

    screen = read_bytes(file, 6, 5)
    file = _assert_pixel_limit(file, parse_little_endian(screen[2:4]), parse_little_endian(screen[:2]))
    body = b"\0" + slice_bytes(file, 13 + _get_palette_size(screen[4]))  # as if after a block terminator
    before_frame, (control,) = scan_blocks(body, 0, get_block_size, [b"\0!\xf9"])
    frame = read_bytes(body, before_frame + 1, 10)
    fills_screen = (
        (frame[0] == ord(",")) & (parse_little_endian(frame[1:5]) == 0) & tf.reduce_all(frame[5:9] == screen[:4])
    )
    body = attach_assertion(body, fills_screen, "the GIF is damaged, or its first frame does not fill it")
    start = before_frame + 11 + _get_palette_size(frame[9])
    end, _ = scan_blocks(body, start + 1, get_block_size, [b""])

    interlacing = tf.where(frame[9] & 0x40 > 0, b"\x40", b"\0")
    descriptor = slice_bytes(body, before_frame + 1, 9) + interlacing
    indices = _decode_8_bits(
        slice_bytes(file, 0, 10)
        + _GIF_GRAYSCALE_PALETTE
        + descriptor
        + slice_bytes(body, start, end + 1 - start)
        + b";"
    )
    colours = tf.where(frame[9] >= 0x80, read_bytes(body, before_frame + 11, 256 * 3), read_bytes(file, 13, 256 * 3))
    flags, _, _, transparent_index = tf.unstack(read_bytes(control, 4, 4))
    alpha = tf.where(
        (flags % 2 == 1) & (tf.range(256, dtype=tf.int64) == transparent_index), tf.constant(0, tf.int64), 255
    )
    return DecodedImage(_apply_palette(tf.concat([tf.reshape(colours, (256, 3)), alpha[:, None]], axis=1), indices))


def decode_bmp(file: tf.Tensor) -> DecodedImage:
    """Decode an uncompressed BMP file of 8, 24 or 32 bits per pixel."""
    header = read_bytes(file, 14, 20)
    size, width, height, bits = (
        parse_little_endian(header[:4]),
        parse_little_endian(header[4:8]),
        parse_little_endian(header[8:12]),
        parse_little_endian(header[14:16]),
    )
    is_uncompressed = (size >= 40) & tf.reduce_any(bits == [8, 24, 32]) & (parse_little_endian(header[16:]) == 0)
    has_alpha = (
        (size >= 56)
        & (bits == 32)
        & (parse_little_endian(header[16:]) == 3)
        & (slice_bytes(file, 54, 16) == _BGRA_MASKS)
    )
    file = attach_assertion(
        file, is_uncompressed | has_alpha, "a BMP must be uncompressed, with 8, 24 or 32 bits a pixel"
    )
    file = _assert_pixel_limit(file, tf.minimum(height, 2**32 - height), width)  # a negative height means top row first
    pixels = tf.cond(has_alpha, lambda: _decode_8_bits(file, 4), lambda: _decode_8_bits(file, 3))
    # TensorFlow takes a palette's indices for shades of grey.
    palette = tf.reshape(read_bytes(file, 14 + size, 256 * 4), (256, 4))[:, 2::-1]
    return DecodedImage(tf.cond(bits == 8, lambda: _apply_palette(palette, pixels), lambda: pixels))


_DECODERS = {
    b"\xff\xd8\xff": decode_jpeg,
    b"\x89PNG\r\n\x1a\n????IHDR": decode_png,
    b"RIFF????WEBPVP8": decode_webp,
    b"GIF8?a": decode_gif,
    b"BM": decode_bmp,
}


def decode_image(file: tf.Tensor) -> DecodedImage:
    """Decode `file` in the format that its first bytes identify."""
    is_match = match_prefixes(read_bytes(file, 0, 16), list(_DECODERS))
    file = attach_assertion(file, tf.reduce_any(is_match), "not a JPEG, PNG, WebP, GIF or BMP image")
    branches = [lambda decoder=decoder: decoder(file) for decoder in _DECODERS.values()]
    return tf.switch_case(tf.argmax(is_match, output_type=tf.int32), branches)


def _assert_pixel_limit(file: tf.Tensor, height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Return `file` with an assertion that `height` times `width` is at most `MAX_PIXELS`."""
    pixels = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)  # two 32-bit sides can overflow an integer
    return attach_assertion(file, pixels <= MAX_PIXELS, f"the image has more than the limit of {MAX_PIXELS:,} pixels")


def _decode_8_bits(file: tf.Tensor, channels: int = 0) -> tf.Tensor:
    """Return the first frame of an 8-bit image, as uint16 (H, W, C)."""
    return tf.cast(tf.io.decode_image(file, channels, expand_animations=False), tf.uint16)


def _apply_palette(palette: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Return the entries of `palette` (256, C) at `indices`, which TensorFlow has decoded as gray pixels."""
    return tf.gather(tf.cast(palette, tf.uint16), tf.cast(indices[..., 0], tf.int32))


def _get_palette_size(flags: tf.Tensor) -> tf.Tensor:
    """Return the size in bytes of the GIF palette that the packed `flags` describe, which is 0 if there is none."""
    return flags // 128 * 3 * 2 ** (flags % 8 + 1)
