"""The gain of each CPU rewrite: the time with all rewrites, against the time with that one disabled.

    python -m benchmarks.rewrites [REWRITE ...] [--rounds N] [--cpu-time]

DEPTHWISE_SHIFTS applies only under KERAS_BACKEND=jax, where it is the only row.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import keras
import numpy as np
from keras import layers

import biozoo
from benchmarks.timing import Measured, print_comparison, time_interleaved
from biozoo.inference import fused
from biozoo.inference.compiler import CompiledModel
from biozoo.inference.fused import Rewrite
from biozoo.training.losses import Loss
from biozoo.training.steps import compile_steps

CLASS_COUNT = 10
Workload = Callable[[], object]


def generate_images(model: keras.Model, *leading_shape: int) -> np.ndarray:
    """Return random uint8 images for `model`, with `leading_shape` before the image axes."""
    return np.random.default_rng(0).integers(0, 256, (*leading_shape, *model.input_shape[1:]), "uint8")


def create_inference(model: keras.Model) -> Workload:
    """Return a function that runs the frozen model on 32 images."""
    return partial(CompiledModel(model, model.input_shape[1:], frozen=True), generate_images(model, 32))


def create_training(model: keras.Model, step_count: int = 1, batch_size: int = 16) -> Workload:
    """Return a function that runs `step_count` training steps."""
    optimizer = keras.optimizers.Adam(1e-6)
    optimizer.build(model.trainable_variables)
    run_steps = compile_steps(model, optimizer, Loss(CLASS_COUNT, False))
    return partial(
        run_steps, generate_images(model, step_count, batch_size), np.zeros((step_count, batch_size), "int32")
    )


def build_mobilenet() -> keras.Model:
    """Return photo_small at 224 px with frozen batch normalization, as for fine-tuning."""
    model = biozoo.get("photo_small", classes=CLASS_COUNT)
    for layer in model.layers:
        layer.trainable = not isinstance(layer, layers.BatchNormalization)
    return model


def build_resnet18(size: int = 224) -> keras.Model:
    """Return an untrained ResNet-18 for images of `size` pixels a side."""
    return biozoo.get("resnet34", (size, size, 3), CLASS_COUNT, blocks=(2, 2, 2, 2))


def build_inverted_bottleneck() -> keras.Model:
    """Return one block like those of MobileNetV3 and EfficientNet, with a 5×5 depthwise convolution, under a head."""
    block = [layers.Conv2D(120, 1, activation="silu"), layers.DepthwiseConv2D(5, 1, "same", activation="silu")]
    head = [layers.Conv2D(40, 1), layers.GlobalAveragePooling2D(), layers.Dense(CLASS_COUNT, "softmax")]
    return keras.Sequential([keras.Input((28, 28, 40)), *block, *head])


GRADIENT_REWRITES = Rewrite.POINTWISE_MATMUL | Rewrite.SPLIT_DEPTHWISE_GRADIENT | Rewrite.COMPILED_ACTIVATION
# The name of each workload, its model, its function, and the rewrites that it measures.
TENSORFLOW_CASES = [
    (
        "MobileNetV3 inference",
        build_mobilenet,
        create_inference,
        Rewrite.FOLD_BATCH_NORM | Rewrite.FOLD_PADDING | Rewrite.ROW_RESCALING | Rewrite.CONSTANT_WEIGHTS,
    ),
    ("resnet18 inference", build_resnet18, create_inference, Rewrite.WINOGRAD),
    ("MobileNetV3 fine-tuning", build_mobilenet, create_training, GRADIENT_REWRITES),
    ("training one inverted bottleneck", build_inverted_bottleneck, create_training, GRADIENT_REWRITES),
    ("resnet18 training at 112 px", partial(build_resnet18, 112), create_training, Rewrite.FUSED_BATCH_NORM),
    (
        "tiny_cnn training",
        partial(biozoo.get, "tiny_cnn"),
        partial(create_training, step_count=200, batch_size=10),
        Rewrite.IM2COL | Rewrite.RESHAPE_POOL,
    ),
]
JAX_CASES = [("MobileNetV3 inference on JAX", build_mobilenet, create_inference, Rewrite.DEPTHWISE_SHIFTS)]


def compile_workload(create_workload: Callable[[], Workload], rewrites: Rewrite, uses_cpu_time: bool) -> Workload:
    """Return the workload, compiled with only `rewrites` enabled."""
    with mock.patch.object(fused, "ENABLED_REWRITES", rewrites):
        workload = create_workload()
        workload()

    def measure_cpu_time() -> Measured:
        start_time = time.process_time()
        workload()
        return Measured(time.process_time() - start_time)

    return measure_cpu_time if uses_cpu_time else workload


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rewrites", nargs="*", choices=Rewrite.__members__, metavar="REWRITE")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a machine that is not idle")
    args = parser.parse_args()
    for name, build_model, create, rewrites in JAX_CASES if keras.backend.backend() == "jax" else TENSORFLOW_CASES:
        if selected := [rewrite for rewrite in rewrites if rewrite.name in args.rewrites or not args.rewrites]:
            compile_with = partial(compile_workload, partial(create, build_model()), uses_cpu_time=args.cpu_time)
            workloads = {"all": compile_with(~Rewrite(0))} | {each.name: compile_with(~each) for each in selected}
            timings = time_interleaved(workloads, args.rounds)
            for rewrite in selected:
                print_comparison(f"{name} with {rewrite.name}", timings["all"], "without it", timings[rewrite.name], 1)
