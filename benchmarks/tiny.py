"""The tiny networks: training, inference, exports, and the seeds of a comparison."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import biozoo
from benchmarks import stock
from benchmarks.timing import Timing, print_comparison, time_call, time_interleaved
from biozoo import data
from biozoo.inference.predictor import Predictor
from biozoo.training.plan import create_plan
from biozoo.training.trainer import Trainer
from biozoo.zoo.spec import resolve_model

LATERAL = ("tiny_lateral_net", "tiny_lateral_net_d1")
CONSTANT_NOISE = {
    "noise_steps": 10**9
}  # the noise's cost is counted in every step, though training pays it for one epoch


def create_trainer(name: str, dataset: data.Dataset, **settings: object) -> Trainer:
    return Trainer(create_plan(resolve_model(name).override(**settings), dataset), dataset)


def create_epoch_runner(name: str, dataset: data.Dataset, **settings: object) -> Callable[[], object]:
    """An epoch as `biozoo.train` runs it: shuffling, batching and steps."""
    trainer = create_trainer(name, dataset, **settings)
    trainer.initialize(seed=0)
    return partial(trainer.engine.train_epoch, 0, 1, name)


def benchmark_training(digits: data.Dataset) -> None:
    digits = replace(
        digits, train=data.Split(np.tile(digits.train.images, (4, 1, 1, 1)), np.tile(digits.train.labels, 4))
    )
    arrays = digits.train.images.astype("float32"), digits.train.labels
    fitted = {
        "stock": stock.build_tiny_cnn(),
        "stock XLA": stock.build_tiny_cnn(jit_compile=True),
        "fit": stock.compile_model(biozoo.get(LATERAL[0], **CONSTANT_NOISE), 4e-4),
    }
    work = {name: partial(stock.time_batches, model.fit, *arrays, batch_size=10) for name, model in fitted.items()}
    work |= {name: create_epoch_runner(name, digits, **CONSTANT_NOISE) for name in LATERAL} | {
        "own": create_epoch_runner("tiny_cnn", digits)
    }
    times = time_interleaved(work, units=len(digits.train) // 10)
    print_comparison("tiny_cnn, training step at batch 10", times["own"], "stock TinyCNN", times["stock"])
    for name in LATERAL:
        print_comparison(f"{name}, training step at batch 10", times[name], "stock TinyCNN", times["stock"], 1)
        print_comparison(
            f"{name}, training step against XLA", times[name], "stock TinyCNN with XLA", times["stock XLA"]
        )
        print_comparison(f"{name}, training step against no LCL", times[name], "biozoo's tiny_cnn", times["own"])
    print_comparison("tiny_lateral_net, training step in stock `fit`", times["fit"], "stock TinyCNN", times["stock"])


def benchmark_inference(digits: data.Dataset) -> None:
    images = np.tile(digits.test.images, (50, 1, 1, 1))
    models = {"stock": stock.build_tiny_cnn(), "predict": stock.compile_model(biozoo.get(LATERAL[0]), 4e-4)}
    work = {name: partial(stock.time_batches, m.predict, images.astype("float32"), 500) for name, m in models.items()}
    work |= {name: partial(Predictor(biozoo.get(name), (28, 28, 1), 500), images) for name in LATERAL}
    times = time_interleaved(work, units=len(images))
    print_comparison("tiny_lateral_net, prediction at batch 500", times[LATERAL[0]], "stock TinyCNN", times["stock"], 2)
    print_comparison("tiny_lateral_net_d1, prediction at batch 500", times[LATERAL[1]], "stock TinyCNN", times["stock"])
    print_comparison(
        "tiny_lateral_net, prediction in stock `predict`", times["predict"], "stock TinyCNN", times["stock"], 2
    )


def benchmark_export(digits: data.Dataset, directory: Path) -> None:
    stock.build_tiny_cnn().export(directory / "stock", verbose=False)
    paths = {
        "stock": directory / "stock",
        "biozoo": biozoo.export(biozoo.get(LATERAL[0], weights="mnist"), directory / "biozoo"),
    }
    loaded = {name: tf.saved_model.load(str(path)) for name, path in paths.items()}
    image = tf.constant(digits.test.images[:1], "float32")

    def requests(name: str) -> None:
        signature = loaded[name].signatures["serving_default"]
        (key,) = signature.structured_input_signature[1]
        for _ in range(1000):
            signature(**{key: image})

    times = time_interleaved({name: partial(requests, name) for name in loaded}, units=1000)
    print_comparison("tiny_lateral_net, SavedModel at batch 1", times["biozoo"], "stock TinyCNN's", times["stock"], 1.5)


def benchmark_seeds(digits: data.Dataset) -> None:
    trainer = create_trainer(LATERAL[0], digits, epochs=1)
    first, *later = (time_call(partial(trainer.fit, seed)) for seed in range(8))
    print_comparison(
        "a later seed of a comparison, 1 epoch", Timing(later[0], later), "seed 1", Timing(first, [first] * 7)
    )


if __name__ == "__main__":
    digits = data.load("digits")
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_export(digits, Path(temporary_directory))
    benchmark_inference(digits)
    benchmark_training(digits)
    benchmark_seeds(digits)
