"""SimpleCell and Angle against the same kernels as a dense convolution, and against merely writing their output."""

import numpy as np
import tensorflow as tf

from benchmarks.timing import compute_median_ratio, print_comparison, print_row, time_interleaved
from biozoo.layers import Angle, SimpleCell


def benchmark_against_stock(name: str, layer: SimpleCell | Angle, dense: np.ndarray, side: int) -> None:
    inputs = tf.random.uniform((32, side, side, dense.shape[2]))
    functions = {
        "layer": tf.function(layer),
        "dense": tf.function(lambda x: tf.nn.conv2d(x, dense, 1, "SAME")),
        "write": tf.function(lambda x: tf.fill((32, side, side, dense.shape[3]), x[0, 0, 0, 0])),
    }
    times = time_interleaved({key: lambda call=call: call(inputs) for key, call in functions.items()}, rounds=9)
    print_comparison(f"{name}, 32 images of {side} px", times["layer"], "dense convolution", times["dense"])
    print_comparison(f"{name}, against memory bandwidth", times["layer"], "writing its output", times["write"])
    met = (
        compute_median_ratio(times["layer"], times["dense"]) <= 0.5
        or compute_median_ratio(times["layer"], times["write"]) <= 1.5
    )
    print_row(f"{name}, against either baseline", "", "", "", "", f"≤ 0.5 or ≤ 1.5: {'met' if met else '**missed**'}")


if __name__ == "__main__":
    lines = SimpleCell()
    benchmark_against_stock("SimpleCell", lines, lines.kernels.transpose(1, 2, 0)[:, :, None].repeat(3, axis=2), 192)
    for version in (1, 2):
        angles = Angle(version)
        benchmark_against_stock(f"Angle {version}", angles, angles.kernels.transpose(1, 2, 3, 0), 96)
