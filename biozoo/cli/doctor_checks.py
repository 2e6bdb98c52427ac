"""The checks of `biozoo doctor`. Each returns a description of its result, or raises.

They run in subprocesses, so that a crash in a GPU library fails only one check, and so that the reference can be
computed with no GPU visible.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

import biozoo
from biozoo._util import nvidia, runtime
from biozoo.errors import BiozooError
from biozoo.inference.predictor import Predictor
from biozoo.layers import LCL
from biozoo.serving.formats import FORMATS
from biozoo.tuning import processes

T = TypeVar("T")

SHAPE, CLASS_COUNT, IMAGE_COUNT = (8, 8, 3), 4, 32
STEPS = 3  # of training, each on all the images, so that their order does not matter
TOLERANCE = 1e-3  # as a fraction of the reference's largest value
TRIAL_TOLERANCE = 2e-2  # trials keep a GPU's default precision, which rounds the factors of a product to 10 bits


class TrainingResult(NamedTuple):
    weights: list[np.ndarray]
    updates: list[np.ndarray]  # what training added to each of them
    probabilities: np.ndarray  # of the validation images


@cache
def _compute_reference() -> TrainingResult:
    """Return the result of training with stock Keras on the CPU."""
    return _run_in_subprocess(partial(_train_model, _fit_with_keras), nvidia.NO_GPU_ENVIRONMENT)


def check_training(directory: Path) -> str:
    """Compare the compiled training steps on the device with stock Keras on the CPU."""
    actual, expected = (
        _run_in_subprocess(partial(_train_model, partial(_fit_with_biozoo, directory))),
        _compute_reference(),
    )
    pairs = [*zip(actual.updates, expected.updates, strict=True), (actual.probabilities, expected.probabilities)]
    return _assert_close("weights and outputs", pairs, TOLERANCE)


def check_tuning(directory: Path) -> str:
    """Run parallel trials on every GPU, and compare their reported losses with their saved models' on the CPU."""
    count, data = max(2, len(runtime.list_gpus())), _generate_data()
    trials = biozoo.tune("tiny_cnn", data, directory, trials=count, workers=count, epochs=1, filters=4, dense=8)
    assert trials is not None
    for cause in trials.cause.dropna():
        raise BiozooError(f"a trial failed: {cause}")
    losses = _run_in_subprocess(
        lambda: np.array([_compute_validation_loss(directory / run) for run in trials.run]), nvidia.NO_GPU_ENVIRONMENT
    )
    return _assert_close(f"the losses of {count} trials", [(trials.val_loss.to_numpy(), losses)], TRIAL_TOLERANCE)


def check_export(format: str, directory: Path) -> str:
    """Export the reference model, and compare its predictions on image files with Keras's."""
    reference = _compute_reference()
    served = _run_in_subprocess(partial(_predict_with_export, reference.weights, format, directory))
    return _assert_close("the export's outputs", [(served, reference.probabilities)], TOLERANCE)


CHECKS: dict[str, Callable[[Path], str]] = {  # each takes its own output directory
    "train": check_training,
    "tune": check_tuning,
    **{format: partial(check_export, format) for format in FORMATS},
}


def get_skip_reason(check: str) -> str | None:
    """Return why `check` cannot run in this environment, or None if it can."""
    if format := FORMATS.get(check):
        if keras.backend.backend() != "tensorflow":
            return "exports need the TensorFlow backend"
        try:
            format.require_packages([format.runtime, *format.converters])
        except BiozooError as error:
            return str(error)
    return None


def _assert_close(subject: str, pairs: list[tuple[np.ndarray, np.ndarray]], tolerance: float) -> str:
    """Return a description of the largest relative difference in `pairs`, or raise if it exceeds `tolerance`."""
    difference = np.max([np.abs(actual - expected).max() / (np.abs(expected).max() or 1) for actual, expected in pairs])
    text = f"{subject} differ from stock Keras on the CPU by {difference:.0e}"
    if not difference <= tolerance:  # NaN too
        raise BiozooError(f"{text}; at most {tolerance:.0e} is expected")
    return text


def _run_in_subprocess[T](task: Callable[[], T], variables: Mapping[str, str] | None = None) -> T:
    """Return the result of `task`, run in a new process with the additional environment `variables`."""
    try:
        return processes.run_in_process(task, variables or {})
    except processes.ProcessDiedError:
        raise BiozooError("its process crashed, or ran out of memory") from None


def _generate_data() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return three splits of noise images, in which each class has a different bright row."""
    rng, labels, splits = np.random.default_rng(0), np.arange(IMAGE_COUNT) % CLASS_COUNT, {}
    for name in ("train", "val", "test"):
        images = rng.integers(0, 128, (IMAGE_COUNT, *SHAPE), np.uint8)
        images[np.arange(IMAGE_COUNT), 2 * labels] += 127
        splits[name] = images, labels
    return splits


def _build_model() -> keras.Model:
    """Return a deterministic float32 model with a convolution, batch normalisation and an LCL."""
    runtime.use_full_float32()
    convolution = [layers.Conv2D(4, 3, padding="same", use_bias=False), layers.BatchNormalization(momentum=0.5)]
    lateral = [layers.Activation("tanh"), layers.MaxPooling2D(), LCL(cells=2, distance=1, noise=0, seed=0)]
    head = [layers.Flatten(), layers.Dense(CLASS_COUNT, "softmax")]
    model = keras.Sequential([keras.Input(SHAPE), layers.Rescaling(1 / 255), *convolution, *lateral, *head])
    rng = np.random.default_rng(0)
    for kernel in (convolution[0].kernel, head[1].kernel):
        kernel.assign(rng.normal(0, 0.2, kernel.shape).astype("float32"))
    return model


def _train_model(fit: Callable[[keras.Model], np.ndarray]) -> TrainingResult:
    """Train a new model with `fit`, which returns the validation probabilities."""
    model = _build_model()
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "sparse_categorical_crossentropy")
    before = model.get_weights()
    probabilities = fit(model)
    after = model.get_weights()
    return TrainingResult(after, [new - old for new, old in zip(after, before, strict=True)], probabilities)


def _fit_with_keras(model: keras.Model) -> np.ndarray:
    data = _generate_data()
    for _ in range(STEPS):
        model.train_on_batch(*data["train"])
    return model.predict_on_batch(data["val"][0])


def _fit_with_biozoo(directory: Path, model: keras.Model) -> np.ndarray:
    data = _generate_data()
    biozoo.train(model, data, directory, epochs=1, min_steps=STEPS, batch_size=IMAGE_COUNT)
    return Predictor(model, SHAPE, frozen=True).predict_outputs(data["val"][0])  # without the temperature


def _compute_validation_loss(run: Path) -> float:
    images, labels = _generate_data()["val"]
    probabilities = ops.convert_to_numpy(biozoo.load(run)(images.astype("float32")))
    return -np.log(probabilities[np.arange(IMAGE_COUNT), labels]).mean()


def _predict_with_export(weights: list[np.ndarray], format: str, directory: Path) -> np.ndarray:
    model, files = _build_model(), [directory / f"{index:02}.png" for index in range(IMAGE_COUNT)]
    model.set_weights(weights)
    exported = biozoo.export(model, directory / "export", format)
    for image, file in zip(_generate_data()["val"][0], files, strict=True):
        Image.fromarray(image).save(file)
    table = biozoo.predict(exported, files, top_k=CLASS_COUNT)
    return table.pivot(index="file", columns="label", values="probability").to_numpy()
