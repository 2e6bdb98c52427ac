"""Parsing a file's bytes with TensorFlow ops. A file is a scalar string, and reads as zeros past its end."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

MAX_BLOCKS = 100_000  # a PNG of MAX_PIXELS has about 40,000 chunks of the usual 8 KB
_HEADER_SIZE = 40  # enough bytes to identify a block

type Int = tf.Tensor | int


def attach_assertion(tensor: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """Return `tensor` with a control dependency that fails the request with `message` unless `condition` is true."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(tensor)


def count_bytes(file: tf.Tensor) -> tf.Tensor:
    """Return the length of `file`, as int64."""
    return tf.cast(tf.strings.length(file), tf.int64)


def slice_bytes(file: tf.Tensor, start: Int, count: Int = -1) -> tf.Tensor:
    """Return `count` bytes from offset `start` as a string; by default all that follow."""
    return tf.strings.substr(file, tf.minimum(count_bytes(file), start), tf.convert_to_tensor(count, tf.int64))


def read_bytes(file: tf.Tensor, start: Int, count: int) -> tf.Tensor:
    """Return `count` bytes from offset `start`, as int64 (count,)."""
    return tf.cast(tf.io.decode_raw(slice_bytes(file, start, count), tf.uint8, fixed_length=count), tf.int64)


def parse_little_endian(byte_values: tf.Tensor) -> tf.Tensor:
    """Return the unsigned integers in `byte_values` (..., n), least significant byte first."""
    return tf.reduce_sum(byte_values * 256 ** np.arange(byte_values.shape[-1]), axis=-1)


def parse_big_endian(byte_values: tf.Tensor) -> tf.Tensor:
    """Return the unsigned integers in `byte_values` (..., n), most significant byte first."""
    return parse_little_endian(tf.reverse(byte_values, [-1]))


def match_prefixes(header: tf.Tensor, patterns: Sequence[bytes]) -> tf.Tensor:
    """Return whether the byte values `header` start with each of `patterns`, in which `?` matches any byte."""
    table = np.array([list(pattern.ljust(header.shape[0], b"?")) for pattern in patterns], np.int64)
    return tf.reduce_all((header == table) | (table == ord("?")), axis=1)


def scan_blocks(
    file: tf.Tensor, start: Int, get_block_size: Callable[[tf.Tensor], tf.Tensor], patterns: Sequence[bytes]
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Iterate over the consecutive blocks from offset `start`.

    Args:
        file: The file.
        start: The offset of the first block.
        get_block_size: Returns a block's size from its first byte values, or 0 to stop at that block.
        patterns: As in `match_prefixes`.

    Returns:
        The offset at which the scan stopped, and for each pattern the first block that matches it, or an empty string.
    """

    def scan_block(offset: tf.Tensor, _: tf.Tensor, spans: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the next offset, whether a block starts there, and the (offset, size) found for each pattern."""
        header = read_bytes(file, offset, _HEADER_SIZE)
        size = get_block_size(header)
        is_first_match = match_prefixes(header, patterns) & (spans[:, 1] == 0)
        spans = tf.where(is_first_match[:, None], tf.stack([offset, size]), spans)
        return offset + size, (size > 0) & (offset + size < count_bytes(file)), spans

    state = tf.convert_to_tensor(start, tf.int64), tf.constant(True), tf.zeros((len(patterns), 2), tf.int64)
    end, has_more, spans = tf.while_loop(lambda _, more, __: more, scan_block, state, maximum_iterations=MAX_BLOCKS)
    file = attach_assertion(file, ~has_more, f"the image file has more than the limit of {MAX_BLOCKS:,} blocks")
    return end, [slice_bytes(file, *tf.unstack(span)) for span in tf.unstack(spans)]
