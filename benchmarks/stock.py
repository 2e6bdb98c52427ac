"""The baselines: hand-written stock Keras. Nothing here comes from biozoo."""

import time
from collections.abc import Callable

import keras
from keras import layers

from benchmarks.timing import Measured


def build_tiny_cnn(jit_compile: bool | str = "auto") -> keras.Model:
    body = [layers.Rescaling(1 / 127.5, -1), layers.Conv2D(10, 3, padding="same", activation="tanh")]
    head = [layers.MaxPooling2D(), layers.Flatten(), layers.Dense(100, "relu"), layers.Dense(10, "softmax")]
    return compile_model(keras.Sequential([keras.Input((28, 28, 1)), *body, *head]), 4e-4, jit_compile)


def build_basenet(classes: int) -> keras.Model:
    model = keras.Sequential([keras.Input((192, 192, 3)), layers.Rescaling(1 / 255)])
    for stage in [(32, 32), (64, 64), (128,), (256,), (512,)]:
        for filters in stage:
            model.add(layers.Conv2D(filters, 3, padding="same", activation="relu", kernel_initializer="he_normal"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    for _ in range(2):
        model.add(layers.Dense(4096, "relu"))
        model.add(layers.Dropout(0.5))
    model.add(layers.Dense(classes, "softmax"))
    return compile_model(model, 1e-4)


def compile_model(model: keras.Model, rate: float, jit_compile: bool | str = "auto") -> keras.Model:
    loss = "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=100, jit_compile=jit_compile)
    return model


def time_batches(method: Callable[..., object], *args: object, **options: object) -> Measured:
    """Time `fit` or `predict` from its first batch to its last: starting and ending tf.data can take half a second."""
    timestamps: list[float] = []

    def record_timestamp(*_: object, **__: object) -> None:
        timestamps.append(time.perf_counter())

    hooks = {f"on_{mode}_batch_{edge}": record_timestamp for mode in ("train", "predict") for edge in ("begin", "end")}
    method(*args, **options, verbose=0, callbacks=[keras.callbacks.LambdaCallback(**hooks)])
    return Measured(timestamps[-1] - timestamps[0])
