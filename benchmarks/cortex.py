"""cortex_net against the plain CNN of its size, and its front end against the same in stock operations."""

import tensorflow as tf

import biozoo
from benchmarks.timing import print_comparison, time_interleaved
from benchmarks.tiny import create_epoch_runner
from biozoo import data, kernels


def apply_stock_front_end(pixels: tf.Tensor, bank: tf.Tensor) -> tf.Tensor:
    """The front end's maps by a dense convolution, but with zeros beyond the border."""
    image = pixels / 255
    even, odd = tf.split(tf.nn.conv2d(image, bank / image.shape[-1], 2, "SAME") ** 2, 2, axis=-1)
    maps = tf.sqrt(even + odd)
    if image.shape[-1] > 1:
        colours = tf.nn.avg_pool2d(image - tf.reduce_mean(image, axis=-1, keepdims=True), 2, 2, "SAME")
        maps = tf.concat([maps, colours], axis=-1)
    pool = tf.reduce_mean(maps**2, axis=(1, 2), keepdims=True)
    return maps / (tf.sqrt((pool + tf.reduce_mean(pool, axis=-1, keepdims=True)) / 2) + 0.05)


def benchmark_front_end(count: int, side: int, channels: int) -> None:
    bank = kernels.gabor_pairs().transpose(1, 2, 0)[:, :, None].repeat(channels, axis=2).astype("float32")
    pixels = tf.random.uniform((count, side, side, channels), 0, 255)
    functions = {
        "biozoo": tf.function(biozoo.cortex_front((side, side, channels))),
        "stock": tf.function(apply_stock_front_end),
    }
    work = {
        "biozoo": lambda: functions["biozoo"](pixels),
        "stock": lambda: functions["stock"](pixels, tf.constant(bank)),
    }
    times = time_interleaved(work, rounds=15)
    print_comparison(
        f"`cortex_front`, {count} images of {side}×{side}×{channels}",
        times["biozoo"],
        "dense convolution",
        times["stock"],
    )


if __name__ == "__main__":
    digits = data.load("digits")
    work = {
        front: create_epoch_runner("cortex_net", digits, front=front, min_steps=0) for front in ("cortex", "learned")
    }
    times = time_interleaved(work, units=len(digits.train) // 64)
    print_comparison("cortex_net, training step at batch 64", times["cortex"], "plain_cnn", times["learned"])
    benchmark_front_end(128, 28, 1)
    benchmark_front_end(32, 192, 3)
