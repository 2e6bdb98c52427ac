"""Does the peak of a class activation map lie on the digit, among fragments of other digits?

    python -m training.cluttered_digits small_cnn
    python -m training.cluttered_digits photo_small photo_best

Each model is scored on test digits when trained, and with random weights as a control. It writes
training/results/serving/MODEL_digits.csv. See docs/studies/serving.md.
"""

import argparse
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import layers

import biozoo
from biozoo.data import Split
from biozoo.data.images import crop_and_resize
from biozoo.serving.prediction import open_classifier
from biozoo.zoo.initialization import reinitialize_weights
from training.plan import RESULTS

CANVAS_SIZE, DIGIT_SIZE, FRAGMENT_SIZE = 64, 28, 8
FRAGMENT_COUNT = 6


class Setup(NamedTuple):
    """The number of canvases in each split, the seeds, and the keywords of `biozoo.train`."""

    canvas_counts: dict[str, int]
    seed_count: int
    keywords: dict[str, float]


SETUPS = {
    "small_cnn": Setup({"train": 7000, "val": 250, "test": 500}, 3, {"epochs": 4, "batch_size": 32}),
    "photo_small": Setup({"train": 2000, "val": 200, "test": 200}, 1, {"image_size": 160}),
    "photo_best": Setup({"train": 1000, "val": 100, "test": 100}, 1, {"image_size": 112}),
}


class Canvases(NamedTuple):
    """Cluttered images (N, H, W, 1), their labels, and masks (N, H, W) of the bounding box of each digit's ink."""

    images: np.ndarray
    labels: np.ndarray
    masks: np.ndarray


def generate_canvases(split: Split, count: int, rng: np.random.Generator) -> Canvases:
    """Place `count` digits of `split` at random positions, over `FRAGMENT_COUNT` crops of its other digits."""
    digits = split.images[:][..., 0]
    indices = np.resize(rng.permutation(len(digits)), count)
    images = np.zeros((count, CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    masks = np.zeros(images.shape, bool)

    def paste_randomly(canvas: np.ndarray, patch: np.ndarray) -> np.ndarray:
        """Draw `patch` on `canvas`, and return the coordinates (pixels, 2) of its ink."""
        top, left = rng.integers(0, CANVAS_SIZE - len(patch) + 1, 2)
        region = canvas[top : top + len(patch), left : left + len(patch)]
        np.maximum(region, patch, out=region)
        return np.argwhere(patch) + np.array([top, left])

    for image, mask, index in zip(images, masks, indices, strict=True):
        for _ in range(FRAGMENT_COUNT):
            top, left = rng.integers(4, DIGIT_SIZE - FRAGMENT_SIZE - 3, 2)  # A digit's outer 4 pixels are blank.
            paste_randomly(image, digits[rng.integers(len(digits)), top:, left:][:FRAGMENT_SIZE, :FRAGMENT_SIZE])
        ink = paste_randomly(image, digits[index])
        (top, left), (bottom, right) = ink.min(axis=0), ink.max(axis=0)
        mask[top : bottom + 1, left : right + 1] = True
    return Canvases(images[..., None], split.labels[indices], masks)


def build_small_cnn() -> keras.Model:
    """Return four convolutions with batch normalization, a global average pool and a linear head."""
    model = keras.Sequential([keras.Input((CANVAS_SIZE, CANVAS_SIZE, 1)), layers.Rescaling(1 / 255)], name="small_cnn")
    for filters, kernel_size, stride in ((16, 5, 2), (32, 3, 2), (48, 3, 2), (64, 3, 1)):
        model.add(layers.Conv2D(filters, kernel_size, stride, "same", use_bias=False))
        model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(10, "softmax"))
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy")
    return model


def find_hits(model: keras.Model, canvases: Canvases) -> np.ndarray:
    """Return whether the peak of each canvas's heat map lies in its digit's bounding box."""
    peaks = biozoo.explain(model, canvases.images).reshape(len(canvases.images), -1).argmax(axis=1)
    return canvases.masks.reshape(len(peaks), -1)[np.arange(len(peaks)), peaks]


def measure_model(name: str, seed: int) -> dict[str, float]:
    """Train one seed, and return its accuracy and hit rates on the test canvases."""
    setup, digits, rng = SETUPS[name], biozoo.data.load("digits"), np.random.default_rng(seed)
    splits = {key: generate_canvases(getattr(digits, key), count, rng) for key, count in setup.canvas_counts.items()}
    keras.utils.set_random_seed(seed)
    data = {key: canvases[:2] for key, canvases in splits.items()}
    model = biozoo.train(
        build_small_cnn() if name == "small_cnn" else name, data, seed=seed, group=False, **setup.keywords
    )
    canvases, classifier = splits["test"], open_classifier(model)
    pixels = np.stack([crop_and_resize(image, classifier.metadata.preparation) for image in canvases.images])
    is_correct, is_hit = classifier.classify(pixels).argmax(axis=1) == canvases.labels, find_hits(model, canvases)
    reinitialize_weights(model)
    return {
        "seed": seed,
        "images": len(is_hit),
        "accuracy": is_correct.mean(),
        "hits": is_hit.mean(),
        "hits_if_correct": is_hit[is_correct].mean(),
        "hits_with_random_weights": find_hits(model, canvases).mean(),
        "chance": canvases.masks.mean(),
    }


def main() -> None:
    """Measure the models that the command line names, and write a CSV for each."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", choices=SETUPS)
    (RESULTS / "serving").mkdir(exist_ok=True)
    for name in parser.parse_args().models:
        table = pd.DataFrame([measure_model(name, seed) for seed in range(SETUPS[name].seed_count)])
        table.round(4).to_csv(RESULTS / "serving" / f"{name}_digits.csv", index=False)
        print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
