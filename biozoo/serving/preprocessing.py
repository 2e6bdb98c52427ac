"""`biozoo.data.images.read_image` in built-in TensorFlow ops, so that a server can take whole image files."""

import math
from functools import cache

import tensorflow as tf

from biozoo._util.types import Shape
from biozoo.data import intensity
from biozoo.data.preparation import Preparation
from biozoo.serving import decoders
from biozoo.serving.byte_parsing import attach_assertion
from biozoo.serving.orientation import apply_orientation

_LUMA_WEIGHTS = (19595, 38470, 7471)  # Pillow's weights of red, green and blue, from ITU-R 601, in 65,536ths
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_MAX_PARALLEL_IMAGES = 4  # each holds a few copies of one full-sized photograph


def read_images(files: tf.Tensor, preparation: Preparation | Shape) -> tf.Tensor:
    """Decode and prepare image `files`, strings (N,), as float32 (N, H, W, C) with integer values from 0 to 255."""
    preparation = Preparation.from_value(preparation)
    signature = tf.TensorSpec(preparation.shape)
    return tf.map_fn(
        _get_reader(preparation), files, fn_output_signature=signature, parallel_iterations=_MAX_PARALLEL_IMAGES
    )


@cache
def _get_reader(preparation: Preparation) -> tf.types.experimental.PolymorphicFunction:
    """Return the function that reads one file. It is cached, as it takes longer to trace than a small model."""

    def read_image(file: tf.Tensor) -> tf.Tensor:
        image, exif, xmp, bits = decoders.decode_image(file)
        pixels = apply_orientation(
            _convert_to_8_bits(tf.ensure_shape(image, (None, None, None)), bits, preparation), exif, xmp
        )
        pixels = _convert_to_grayscale(pixels) if preparation.shape[2] == 1 else pixels
        return tf.ensure_shape(_resize_image(pixels, preparation), preparation.shape)

    return tf.function(read_image, input_signature=[tf.TensorSpec((), tf.string)], autograph=False)


def _convert_to_8_bits(image: tf.Tensor, stored_bits: tf.Tensor, preparation: Preparation) -> tf.Tensor:
    """Convert `image` to opaque uint8 (H, W, 3). The request fails if its content would be lost."""
    depth, colours = tf.minimum(preparation.bit_depth or 16, stored_bits), image[..., :3]
    has_alpha = tf.shape(image)[2] == 4

    def rescale_colours() -> tf.Tensor:
        visible = tf.cond(has_alpha, lambda: tf.where(image[..., 3:] > 0, colours, 0), lambda: colours)
        return _rescale_pixels(_assert_bit_depth(colours, visible, stored_bits, preparation.bit_depth), depth)

    def composite_pixels() -> tf.Tensor:
        alpha = image[..., 3:]
        alpha = _rescale_pixels(alpha, tf.where(tf.cast(tf.reduce_max(alpha), tf.int32) < 2**depth, depth, stored_bits))
        return _composite_alpha(pixels, alpha, preparation.background)

    pixels = tf.cond((stored_bits == 8) & (depth == 8), lambda: tf.cast(colours, tf.uint8), rescale_colours)
    return tf.cond(has_alpha, composite_pixels, lambda: pixels)


def _rescale_pixels(values: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
    """Convert `values` of `depth` bits to uint8."""
    values = tf.minimum(tf.cast(values, tf.int32), 2**depth - 1)
    return tf.cast(
        tf.cond(depth >= 8, lambda: values * 256 // 2**depth, lambda: values * 255 // (2**depth - 1)), "uint8"
    )


def _assert_bit_depth(
    colours: tf.Tensor, visible: tf.Tensor, stored_bits: tf.Tensor, bit_depth: int | None
) -> tf.Tensor:
    """Return `colours` with an assertion that the `visible` ones are not nearly black or clipped at `bit_depth`."""
    values = tf.cast(tf.reduce_max(visible, axis=2), tf.int32)

    def reaches_level(level: float, pixels_per_outlier: int) -> tf.Tensor:
        """Return whether more pixels reach `level` than the outliers that a 16-bit sensor may have."""
        count = tf.size(values)
        outlier_count = tf.where(stored_bits == 8, 0, tf.minimum(1 + count // pixels_per_outlier, count - 1))
        return tf.math.count_nonzero(values >= int(level), dtype=tf.int32) > outlier_count

    if bit_depth is None:
        is_dark = reaches_level(1, intensity.PIXELS_PER_HOT_PIXEL) & ~reaches_level(
            intensity.DARK_FRACTION * 2**16, intensity.PIXELS_PER_HOT_PIXEL
        )
        return attach_assertion(
            colours, ~is_dark, "the 16-bit image would come out nearly black; export with its --bit-depth"
        )
    is_clipped = reaches_level(intensity.OVERSHOOT * 2**bit_depth + 1, intensity.PIXELS_PER_CLIPPED_PIXEL)
    return attach_assertion(
        colours, ~is_clipped, f"the image would be clipped to white at the model's --bit-depth of {bit_depth}"
    )


def _composite_alpha(pixels: tf.Tensor, alpha: tf.Tensor, background: intensity.Background) -> tf.Tensor:
    """Alpha-composite `pixels` on `background`. The request fails if that leaves the image blank."""

    def multiply_alpha(values: tf.Tensor) -> tf.Tensor:
        return tf.cast((tf.cast(values, tf.int32) * tf.cast(alpha, tf.int32) + 127) // 255, tf.uint8)

    def measure_contrast(values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reduce_max(values) - tf.reduce_min(values), tf.int32)

    on_white, on_black = 255 - multiply_alpha(255 - pixels), multiply_alpha(pixels)
    chosen, other = (on_white, on_black) if background == "white" else (on_black, on_white)
    is_hidden = (tf.reduce_max(alpha) == 0) & (measure_contrast(pixels) > 0)
    is_blank = is_hidden | (measure_contrast(chosen) * intensity.BLANK_CONTRAST < measure_contrast(other))
    return attach_assertion(
        chosen, ~is_blank, f"the image's transparency leaves it blank on the model's --background, {background}"
    )


def _convert_to_grayscale(pixels: tf.Tensor) -> tf.Tensor:
    """Convert uint8 RGB `pixels` (H, W, 3) to luma (H, W, 1), as Pillow does."""
    weighted = tf.add_n(
        [tf.cast(pixels[..., channel, None], tf.int32) * weight for channel, weight in enumerate(_LUMA_WEIGHTS)]
    )
    return tf.cast((weighted + 2**15) // 2**16, tf.uint8)


def _resize_image(pixels: tf.Tensor, preparation: Preparation) -> tf.Tensor:
    """Crop and resize `pixels` with antialiasing. As in Pillow, the width comes first and each pass is rounded."""
    size, crop = tf.constant(preparation.shape[:2], tf.int64), preparation.crop
    if crop == 1:
        pixels = _crop_centre(pixels, size)
    # The whole image is stretched to `resized`, of which the centre is computed.
    source_size, resized = tf.shape(pixels, tf.int64)[:2], size
    if crop not in (None, 1):
        min_size = tf.constant([math.floor(side / crop) for side in preparation.shape[:2]], tf.int64)
        resized = tf.where(
            tf.reduce_all(source_size == size),
            size,
            tf.maximum(min_size, source_size * min_size[::-1] // source_size[::-1]),
        )
    scale, start = tf.cast(resized / source_size, tf.float32), tf.cast(tf.round((resized - size) / 2), tf.float32)
    for axis in (1, 0):
        transposed = tf.transpose(pixels, (1, 0, 2))  # TensorFlow needs the least memory to resize the first axis
        stretched = tf.raw_ops.ScaleAndTranslate(
            images=transposed[None],
            size=[preparation.shape[axis], tf.shape(transposed)[1]],
            scale=[scale[axis], 1],
            translation=[-start[axis], 0],
            kernel_type=_KERNELS[preparation.interpolation],
        )
        pixels = tf.clip_by_value(tf.floor(stretched[0] + 0.5), 0, 255)
    return pixels


def _crop_centre(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Return the largest centred region of `pixels` that has the aspect ratio of `size`."""
    source_size = tf.shape(pixels, tf.int64)[:2]
    crop_size = tf.clip_by_value((source_size[::-1] * size + size[::-1] // 2) // size[::-1], 1, source_size)
    (top, left), (height, width) = tf.unstack((source_size - crop_size) // 2), tf.unstack(crop_size)
    return pixels[top : top + height, left : left + width]
