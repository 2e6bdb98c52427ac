"""Applying an image's EXIF or XMP orientation in TensorFlow ops, as Pillow's `exif_transpose` does."""

import tensorflow as tf

from biozoo.serving.byte_parsing import count_bytes, parse_big_endian, parse_little_endian, read_bytes, slice_bytes

_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG, _LONG_TYPE, _ENTRY_BYTES = 0x0112, 4, 12  # TIFF 6.0, section 2
_XMP_ORIENTATION = r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*'


def apply_orientation(pixels: tf.Tensor, exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """Transpose and flip `pixels` (H, W, C) by the orientation in `exif`, or else in `xmp`. Either may be empty."""
    orientation = tf.concat([_read_exif_orientations(exif), [_read_xmp_orientation(xmp)]], axis=0)[0]

    def is_one_of(*options: int) -> tf.Tensor:
        return tf.reduce_any(orientation == options)

    pixels = tf.transpose(pixels, tf.where(is_one_of(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    flipped_axes = tf.where([is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)])[:, 0]
    return tf.reverse(pixels, flipped_axes)


def _read_exif_orientations(exif: tf.Tensor) -> tf.Tensor:
    """Return the values of the orientation entries in the first image file directory: usually one, or none."""
    tiff = tf.where(slice_bytes(exif, 0, len(_EXIF_PREFIX)) == _EXIF_PREFIX, slice_bytes(exif, len(_EXIF_PREFIX)), exif)
    is_little_endian = slice_bytes(tiff, 0, 2) == b"II"

    def parse_integer(byte_values: tf.Tensor) -> tf.Tensor:
        return tf.where(is_little_endian, parse_little_endian(byte_values), parse_big_endian(byte_values))

    start = parse_integer(read_bytes(tiff, 4, 4))
    table = slice_bytes(tiff, start + 2, parse_integer(read_bytes(tiff, start, 2)) * _ENTRY_BYTES)
    table = slice_bytes(table, 0, count_bytes(table) // _ENTRY_BYTES * _ENTRY_BYTES)
    entries = tf.reshape(tf.cast(tf.io.decode_raw(table, tf.uint8), tf.int64), (-1, _ENTRY_BYTES))
    tag_values = tf.where(
        parse_integer(entries[:, 2:4]) == _LONG_TYPE, parse_integer(entries[:, 8:12]), parse_integer(entries[:, 8:10])
    )
    return tf.gather(tag_values, tf.where(parse_integer(entries[:, :2]) == _ORIENTATION_TAG)[:, 0])


def _read_xmp_orientation(xmp: tf.Tensor) -> tf.Tensor:
    """Return the value of `tiff:Orientation` in the XMP packet, or 1 if it has none."""
    digit = tf.strings.regex_replace(xmp + 'tiff:Orientation="1', _XMP_ORIENTATION, r"\1", replace_global=False)
    return tf.strings.to_number(digit, tf.int64)
