"""Compare variants of the robust recipe on validation data. docs/studies/robust.md has the method.

    KERAS_BACKEND=jax python -m training.robust.pilot DATA

DATA holds trashnet/ and daylight/. No test image is scored, and neither ImageNet-C's 15 corruptions
nor the held-out camera distortions are used. The loop is written in JAX so that variants share compiled steps and
augmented images, and so that it can try options that biozoo does not have.
"""

import argparse
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
from jax import Array

import biozoo
from biozoo.corruptions import as_scored, degradations, degrade, find, list_corruptions
from biozoo.data import Split
from biozoo.evaluation.metrics import compute_balanced_mean, compute_balancing_weights
from biozoo.training.batches import transform_geometry
from biozoo.training.head import fit_head
from biozoo.zoo.config import Recipe
from training.robust import SOURCES

RESULTS = Path(__file__).parents[1] / "results" / "robust" / "pilot.csv"
SIDE, BATCH_SIZE, EVALUATION_BATCH_SIZE = 224, 32, 128
MAX_CLASS_COUNT = 11  # every head has this many outputs, so that all data sets share the compiled functions
EXTRA = [name for name in list_corruptions("imagenet-c/all") if not find(name).standard]
VALIDATION_CORRUPTIONS = EXTRA + list_corruptions("camera/validation")
WARMUP, EMA_DECAY = 0.15, 0.98
INTERPOLATION = 0.7  # the weight of the fine-tuned network in its average with the initial one


@dataclass(frozen=True)
class Variant:
    """One training run. The defaults are the reference that the other variants differ from."""

    data: str = "trashnet"
    seed: int = 0
    step_count: int = 330
    learning_rate: float = 5e-4
    update_batch_norm: bool = True
    intensity: float = 1.0  # multiplies the probability of every degradation family
    flip: bool = True
    zoom: float = 0.3
    label_smoothing: float = 0.0
    consistency: float = 0.0  # if positive, a batch is 16 clean and degraded pairs, and this weighs their divergence
    curriculum: bool = False  # blur all images in the first half of training, with a decreasing sigma
    reduced_fraction: float = 0.0  # of the steps, from the start, that run at 160 px
    reduction: str = "resize"  # to 160 px, or "crop"


def list_variants() -> list[Variant]:
    """Return the variants, the most informative first."""
    live, frozen = Variant(), Variant(update_batch_norm=False, learning_rate=1e-4)
    rates = [replace(live, learning_rate=rate) for rate in (5e-4, 1e-3, 2e-4)]
    rates += [replace(frozen, learning_rate=rate) for rate in (1e-4, 2.5e-4, 4e-5)]
    options = [
        {"step_count": 660},
        {"reduced_fraction": 0.75},
        {"label_smoothing": 0.1},
        {"intensity": 1.6},
        {"reduced_fraction": 0.75, "reduction": "crop"},
        {"flip": False, "zoom": 0.0},
        {"consistency": 1.0},
        {"curriculum": True},
        {"step_count": 165},
        {"intensity": 0.0},
    ]
    variants = [replace(variant, data=data) for data in ("trashnet", "daylight") for variant in rates]
    variants += [replace(reference, **option) for option in options for reference in (live, frozen)]
    variants += [replace(live, step_count=1100), replace(frozen, step_count=1100)]
    return variants + [replace(variant, seed=1) for variant in variants]


class Network:
    """MobileNetV3-Large as pure functions of (body weights, head weights) and batch normalisation statistics."""

    def __init__(self) -> None:
        classifier = biozoo.get("photo_small")
        self.body = keras.Model(classifier.input, classifier.get_layer("features").output)
        self.body.input_spec = None  # it is fully convolutional, and also runs at 160 px
        self.weights = [variable.value for variable in self.body.trainable_variables]
        self.statistics = [variable.value for variable in self.body.non_trainable_variables]
        self.extract_features = jax.jit(lambda *args: self._call_body(*args, training=False)[0])
        self.take_step = jax.jit(self._take_step, static_argnums=0, donate_argnums=1)

    def _call_body(self, weights: list, statistics: list, images: Array, training: bool) -> tuple[Array, list]:
        """Return the features (N, 1280) of uint8 `images`, and the updated statistics."""
        return self.body.stateless_call(weights, statistics, images.astype("float32"), training=training)

    def _take_step(self, update_batch_norm: bool, state: tuple, batch: tuple, hyperparameters: Array) -> tuple:
        """Return `state` after one step of Adam."""
        parameters, statistics, mean, variance, average = state
        images, labels, sample_weights, is_class = batch
        step, learning_rate, label_smoothing, consistency = hyperparameters

        def compute_loss(parameters: tuple) -> tuple[Array, list]:
            weights, (kernel, bias) = parameters
            features, new_statistics = self._call_body(weights, statistics, images, update_batch_norm)
            log_p = jax.nn.log_softmax(features @ kernel + bias)
            targets = (1 - label_smoothing) * jax.nn.one_hot(labels, MAX_CLASS_COUNT)
            targets += label_smoothing * is_class / is_class.sum()
            clean, degraded = jnp.split(log_p, 2)
            divergence = ((jnp.exp(clean) - jnp.exp(degraded)) * (clean - degraded)).sum(1).mean() / 2
            return -(sample_weights * (targets * log_p).sum(1)).mean() + consistency * divergence, new_statistics

        gradients, statistics = jax.grad(compute_loss, has_aux=True)(parameters)
        if not update_batch_norm:  # Keras freezes a layer's scale and offset with its statistics
            is_frozen = [variable.name in ("gamma", "beta") for variable in self.body.trainable_variables]
            gradients = [g * (not frozen) for g, frozen in zip(gradients[0], is_frozen, strict=True)], gradients[1]
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, variance, gradients)
        rate = learning_rate * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        parameters = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-7), parameters, mean, variance)
        average = jax.tree.map(lambda a, p: EMA_DECAY * a + (1 - EMA_DECAY) * p, average, (parameters, statistics))
        return parameters, statistics, mean, variance, average

    def compute_features(self, weights: list, statistics: list, images: Array) -> np.ndarray:
        """Return the features of any number of `images`, in batches of one size."""
        starts = range(0, len(images), EVALUATION_BATCH_SIZE)
        batches = (take_rows(images, (start + np.arange(EVALUATION_BATCH_SIZE)) % len(images)) for start in starts)
        return np.concatenate([self.extract_features(weights, statistics, batch) for batch in batches])[: len(images)]


@jax.jit
def take_rows(images: Array, indices: np.ndarray) -> Array:
    """Return `images[indices]`, on the device."""
    return images[indices]


@partial(jax.jit, static_argnums=1)
def reduce_size(images: np.ndarray, reduction: str, offsets: np.ndarray) -> Array:
    """Return a batch at 160 px: resized, or cropped at `offsets`."""
    shape = (len(images), 160, 160, 3)
    if reduction == "crop":
        return jax.lax.dynamic_slice(images, (0, *offsets, 0), shape)
    return jnp.rint(jax.image.resize(images.astype("float32"), shape, "linear", antialias=False)).astype("uint8")


class Pilot:
    """Runs variants. Augmented views of each training set are made once, by background threads."""

    def __init__(self, directory: Path, thread_count: int, max_image_count: int | None) -> None:
        self._directory, self._max_image_count = directory, max_image_count
        self._pool = ThreadPoolExecutor(thread_count)
        self.load_splits = cache(self._load_splits)
        self._submit_view = cache(self._submit_view)
        self._submit_validation = cache(self._submit_validation)
        self._fit_head = cache(self._fit_head)
        self.network = Network()

    def _load_splits(self, data: str) -> tuple[Split, Split]:
        """Return the training and validation splits, prepared as `photo_small` prepares it."""
        dataset = biozoo.data.load(
            self._directory / SOURCES[data], size=(SIDE, SIDE), channels=3, interpolation="bicubic"
        )
        train, val = (
            split.select(np.arange(len(split))[:: 1 + len(split) // (self._max_image_count or len(split) + 1)])
            for split in (dataset.train, dataset.val)
        )
        return Split(train.images[:], train.labels), Split(val.images[:], val.labels)

    def _submit_view(self, data: str, index: int, flip: bool, zoom: float, intensity: float, sigma: float) -> Future:
        """Start making augmented view number `index` of every training image."""
        images = self.load_splits(data)[0].images

        def make_view() -> np.ndarray:
            rng = np.random.default_rng(index)
            view = transform_geometry(np.array(images[:]), Recipe(flip=flip, zoom=zoom), rng)
            if sigma:
                view = np.stack([cv2.GaussianBlur(image, (0, 0), sigma) for image in view])
            probabilities = {name: intensity * p for name, p in degradations.get_probabilities().items()}
            return degradations.apply_families(view, rng, probabilities)

        return self._pool.submit(make_view)

    def _submit_validation(self, data: str) -> dict[str, Future]:
        """Start making the validation images: clean, degraded, and under each corruption at rotating severities."""
        images = self.load_splits(data)[1].images[:]

        def corrupt_images(name: str) -> Array:
            rows = [as_scored(image[None], name, 1 + index % 5, index) for index, image in enumerate(images)]
            return jax.device_put(np.concatenate(rows))

        futures = {"degraded": self._pool.submit(lambda: jax.device_put(degrade(images)))}
        return futures | {
            name: self._pool.submit(corrupt_images, name) for name in ["identity", *VALIDATION_CORRUPTIONS]
        }

    def submit_inputs(self, variant: Variant) -> list[list[Future]]:
        """Start making the variant's images. Return the views that a batch is drawn from, for each pass."""
        steps_per_pass = len(self.load_splits(variant.data)[0]) // BATCH_SIZE
        pass_count, passes = -(-variant.step_count // steps_per_pass), []
        for index in range(pass_count):
            sigma = 3 * max(0, 1 - 2 * index / pass_count) if variant.curriculum else 0
            submit = partial(self._submit_view, variant.data, index, variant.flip, variant.zoom)
            degraded = submit(variant.intensity, sigma)
            passes.append([submit(0.0, 0), degraded] if variant.consistency else [degraded])
        self._submit_validation(variant.data)
        return passes

    def _fit_head(self, data: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and bias of the linear head on frozen features: `photo_small`'s model."""
        compute = partial(self.network.compute_features, self.network.weights, self.network.statistics)
        train, val = (Split(compute(jnp.asarray(s.images[:])), s.labels) for s in self.load_splits(data))
        weights = np.ones(MAX_CLASS_COUNT)
        weights[train.labels] = compute_balancing_weights(train.labels)
        return tuple(fit_head(train, val, weights, data))

    def train(self, variant: Variant) -> dict[str, tuple]:
        """Return (parameters, statistics) at the start and end of training, and two averages."""
        labels, rng = self.load_splits(variant.data)[0].labels, np.random.default_rng(variant.seed)
        sample_weights, is_class = compute_balancing_weights(labels), np.isin(np.arange(MAX_CLASS_COUNT), labels)
        initial = (self.network.weights, self._fit_head(variant.data)), self.network.statistics
        initial = jax.tree.map(np.asarray, initial)
        zeros = jax.tree.map(np.zeros_like, initial[0])
        state = jax.device_put(jax.tree.map(np.copy, (*initial, zeros, zeros, initial)))
        schedule = np.interp(np.arange(variant.step_count) / variant.step_count, [0, WARMUP, 1], [-1, 0, 1])
        rates = variant.learning_rate * np.where(schedule < 0, 1 + schedule, (1 + np.cos(np.pi * schedule)) / 2)
        passes, steps_per_pass = self.submit_inputs(variant), len(labels) // BATCH_SIZE
        passes = passes if variant.curriculum else [passes[index] for index in rng.permutation(len(passes))]
        orders = [rng.permutation(len(labels)) for _ in passes]
        for step, rate in enumerate(rates):
            index, position = divmod(step, steps_per_pass)
            rows = orders[index][position * BATCH_SIZE :][: BATCH_SIZE // len(passes[index])]
            images = np.concatenate([view.result()[rows] for view in passes[index]])
            if step < variant.reduced_fraction * variant.step_count:
                images = reduce_size(images, variant.reduction, rng.integers(SIDE - 160 + 1, size=2, dtype="int32"))
            rows = np.tile(rows, len(passes[index]))
            batch = images, labels[rows].astype("int32"), sample_weights[rows].astype("float32"), is_class
            hyperparameters = np.float32([step + 1, rate, variant.label_smoothing, variant.consistency])
            state = self.network.take_step(variant.update_batch_norm, state, batch, hyperparameters)
        final, average = jax.device_get((state[:2], state[4]))
        interpolated = jax.tree.map(lambda a, b: a + INTERPOLATION * (b - a), initial, final)
        return {"initial": initial, "final": final, "moving_average": average, "interpolated": interpolated}

    def validate(self, data: str, parameters: tuple, statistics: list) -> dict[str, float]:
        """Return the balanced accuracy on clean, degraded and corrupted validation images."""
        (weights, (kernel, bias)), labels, scores = parameters, self.load_splits(data)[1].labels, {}
        weights, statistics = jax.device_put((weights, statistics))
        for name, images in self._submit_validation(data).items():
            logits = self.network.compute_features(weights, statistics, images.result()) @ kernel + bias
            scores[name] = compute_balanced_mean(logits.argmax(1) == labels, labels)
        corrupted = np.mean([scores[name] for name in VALIDATION_CORRUPTIONS])
        return {"clean": scores["identity"], "degraded": scores["degraded"], "corrupted": corrupted}


def main() -> None:
    """Run the variants in order, and rewrite the CSV after each."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--threads", type=int, default=4, help="that make augmented images")
    parser.add_argument("--max-images", type=int, help="per split, for a quick trial")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    pilot, variants, rows, seen = Pilot(args.data, args.threads, args.max_images), list_variants(), [], set()
    for variant in variants:
        pilot.submit_inputs(variant)
    for variant in variants:
        start = time.perf_counter()
        for name, weights in pilot.train(variant).items():
            if name != "initial" or variant.data not in seen:
                rows.append(asdict(variant) | {"weights": name} | pilot.validate(variant.data, *weights))
        seen.add(variant.data)
        print(f"{time.perf_counter() - start:.0f} s: {rows[-3]}")
        pd.DataFrame(rows).round(5).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
