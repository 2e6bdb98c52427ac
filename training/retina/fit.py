"""Writes the two files that the retina's circuit ships, from the design photographs and resnet18 alone.

    python -m training.retina.fit PHOTOS_DESIGN

The clean statistics are fitted to the clean images. The constants are then optimized through the frozen network,
starting from `start.json`, which holds rounded values from earlier fits on the same images.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tqdm import trange

import biozoo
from biozoo import corruptions, data
from biozoo._util import runtime
from biozoo.inference.rewrite import optimize_model
from biozoo.layers.retina import CONSTANTS_FILE, SIDES, STATISTICS_FILE
from biozoo.layers.retina_circuit import Circuit
from biozoo.layers.retina_statistics import CleanStatistics, fit_clean_statistics
from training.retina import NETWORKS

INITIAL_CONSTANTS_FILE = Path(__file__).with_name("start.json")
STEP_COUNT, LEARNING_RATE = 200, 0.012
CAMERA_IMAGE_COUNT = 3  # distortions in a step, beside an image of each standard corruption
# Most clean images engage nothing and have no gradient, so a step takes those of a few that engage most.
CLEAN_IMAGE_COUNT, CLEAN_CANDIDATE_COUNT, CLEAN_WEIGHT = 3, 20, 1.5
MICROBATCH_SIZE = 7
MAX_GRADIENT_NORM = 3.0  # of one image. A few images would otherwise outweigh all the others.
LOGIT_DEVIATION, LABEL_WEIGHT = 2.2, 0.4


def load_design_photos(directory: str, side: int = 224) -> tuple[np.ndarray, np.ndarray]:
    """Return the photographs in `directory` at `side` pixels, and their ImageNet indices."""
    photos = data.load_test(directory, size=(side, side), channels=3, everything=True)
    return photos.test.images[:], np.array(photos.class_names, int)[photos.test.labels]


def build_logits_model() -> keras.Model:
    """Return the frozen resnet18 in bfloat16, with logits as outputs."""
    with runtime.use_mixed_precision("bfloat16"):
        model = biozoo.get(NETWORKS["resnet18"])
    model.layers[-1].activation = keras.activations.linear
    model.trainable = False
    return optimize_model(model)[0]


def standardize_logits(logits: tf.Tensor) -> tf.Tensor:
    """Scale each row to `LOGIT_DEVIATION`, so that the loss cannot be lowered by reducing confidence alone."""
    logits = tf.cast(logits, "float32")
    return LOGIT_DEVIATION * logits / tf.math.reduce_std(logits, axis=1, keepdims=True)


def compile_functions(network: keras.Model, names: list[str], expected: CleanStatistics) -> tuple[Callable, Callable]:
    """Return two functions: each image's sum of drives, and each image's gradient, (images, constants)."""

    def create_circuit(values: tf.Tensor, images: tf.Tensor) -> Circuit:
        constants = dict(zip(names, tf.unstack(values[:, None, None, None], axis=-1), strict=True))
        return Circuit(tf.cast(images, "float32"), constants, expected)

    @tf.function(autograph=False)
    def sum_drives(values: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(sum(create_circuit(values[None], images).drives))

    @tf.function(autograph=False)
    def compute_gradients(values: tf.Tensor, images: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        copies = tf.tile(values[None], (images.shape[0], 1))
        with tf.GradientTape() as tape:
            tape.watch(copies)
            logits = standardize_logits(network(create_circuit(copies, images).render_images()))
            divergence = tf.reduce_sum(targets * (tf.math.log(targets) - tf.nn.log_softmax(logits)), axis=1)
            loss = 2 * tf.math.log1p(divergence / 2)  # Images with a large divergence get less weight.
        return tf.clip_by_norm(tape.gradient(loss, copies), MAX_GRADIENT_NORM, axes=1)

    return sum_drives, compute_gradients


def fit_constants(
    images: np.ndarray, labels: np.ndarray, expected: CleanStatistics, initial_constants: dict[str, float], steps: int
) -> dict:
    """Return the constants after `steps` steps of Adam on corrupted and clean `images`."""
    network, rng = build_logits_model(), np.random.default_rng(0)
    clean = np.concatenate([tf.nn.softmax(standardize_logits(network(part))) for part in np.array_split(images, 100)])
    targets = (1 - LABEL_WEIGHT) * clean + LABEL_WEIGHT * np.eye(clean.shape[1], dtype="float32")[labels]
    sum_drives, compute_gradients = compile_functions(
        network, list(initial_constants), CleanStatistics(*map(tf.constant, expected))
    )
    values, adam = keras.Variable(np.float32(list(initial_constants.values()))), keras.optimizers.Adam(beta_2=0.99)
    for step in trange(steps, mininterval=30):
        distortions = rng.choice(corruptions.select("camera/validation"), CAMERA_IMAGE_COUNT)
        names = [*corruptions.select("imagenet-c"), *distortions, *["identity"] * CLEAN_IMAGE_COUNT]
        candidates = rng.choice(len(images), CLEAN_CANDIDATE_COUNT, replace=False)
        engaged = candidates[np.argsort(sum_drives(values.value, images[candidates]))[-CLEAN_IMAGE_COUNT:]]
        indices = np.concatenate([rng.choice(len(images), len(names) - CLEAN_IMAGE_COUNT), engaged])
        batch = np.concatenate(
            [
                corruptions.as_scored(images[index : index + 1], name, int(rng.integers(1, 6)), step)
                for index, name in zip(indices, names, strict=True)
            ]
        )
        parts = np.arange(len(names)).reshape(-1, MICROBATCH_SIZE)
        image_gradients = np.concatenate(
            [compute_gradients(values.value, batch[part], targets[indices[part]]) for part in parts]
        )
        image_gradients[-CLEAN_IMAGE_COUNT:] *= CLEAN_WEIGHT
        adam.learning_rate = LEARNING_RATE * min((step + 1) / 5, 1, 1.5 * (1 - step / steps))
        adam.apply([tf.constant(image_gradients.sum(0))], [values])
    return {name: round(float(value), 3) for name, value in zip(initial_constants, values.numpy(), strict=True)}


def main() -> None:
    """Parse the arguments, and write both files."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", metavar="PHOTOS_DESIGN", help="class directories, named by ImageNet's indices")
    parser.add_argument("--steps", type=int, default=STEP_COUNT)
    args = parser.parse_args()
    by_side = [fit_clean_statistics(load_design_photos(args.photos, side)[0]) for side in SIDES]
    np.savez(str(STATISTICS_FILE), **CleanStatistics(*map(np.stack, zip(*by_side, strict=True)))._asdict())
    constants = fit_constants(
        *load_design_photos(args.photos), by_side[-1], json.loads(INITIAL_CONSTANTS_FILE.read_text()), args.steps
    )
    Path(str(CONSTANTS_FILE)).write_text(json.dumps(constants, indent=2) + "\n")


if __name__ == "__main__":
    main()
