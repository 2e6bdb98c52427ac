"""How the LCL's training step, forward and backward under XLA at batch 32, grows from 2 cells to 8."""

import itertools
import resource
from collections.abc import Callable

import tensorflow as tf

from benchmarks.timing import format_verdict, print_comparison, print_row, time_interleaved
from biozoo.layers import LCL


def create_training_step(maps: int, side: int, distance: int, cells: int, noise: float) -> Callable[[], object]:
    layer, inputs = LCL(cells, distance, noise=noise), tf.random.uniform((32, side, side, maps), -1, 1)
    layer.build(inputs.shape)

    @tf.function(jit_compile=True)
    def gradient(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x, training=True) * x)
        return tape.gradient(loss, x)

    return lambda: gradient(inputs).numpy()


def create_cell_selection(maps: int, side: int, cells: int) -> Callable[[], object]:
    layer, inputs = LCL(cells), tf.random.uniform((32, side, side, maps), -1, 1)
    layer.build(inputs.shape)
    choose = tf.function(lambda x, draw: layer.select_connections(x, 0.05, draw), jit_compile=True)
    return lambda: choose(inputs, tf.constant(0)).active.numpy()


if __name__ == "__main__":
    for maps, side, distance in itertools.product((10, 64), (28, 56), (0, 2)):
        work = {
            "2": create_training_step(maps, side, distance, 2, 0.05),
            "8": create_training_step(maps, side, distance, 8, 0.05),
        }
        if (maps, side, distance) == (64, 28, 0):  # the worst case: show where its time goes
            work |= {
                "quiet": create_training_step(maps, side, distance, 8, 0.0),
                "choice": create_cell_selection(maps, side, 8),
            }
        times = time_interleaved(work, rounds=3)
        name = f"LCL, {maps} maps of {side}×{side}, d = {distance}, 8 cells"
        print_comparison(name, times["8"], "2 cells", times["2"], 2)
        if "quiet" in times:
            print_comparison(f"{name}, without noise", times["quiet"], "2 cells", times["2"])
            print_comparison(f"{name}, the choice of cells alone", times["choice"], "2 cells", times["2"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_row("LCL, peak memory with TensorFlow", f"{peak:.2f} GiB", "", "", "", format_verdict(peak, 2, " GiB"))
