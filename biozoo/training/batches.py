"""The batches of an epoch: shuffled, augmented, and stacked so that one compiled call takes many steps."""

import math
import random
from collections.abc import Iterator

import cv2
import keras
import numpy as np

from biozoo.corruptions import degradations
from biozoo.data import Split
from biozoo.zoo.config import Recipe

BYTES_PER_CALL = 2_000_000  # 255 steps of ten digits, or one step of large photographs


def get_batch_size(split: Split, recipe: Recipe) -> int:
    """Return the recipe's batch size, limited to the size of `split`."""
    return min(recipe.batch_size, len(split))


def count_steps_per_epoch(split: Split, recipe: Recipe) -> int:
    """Return the number of optimiser steps in an epoch over `split`."""
    return _count_passes(split, recipe) * _count_steps_per_pass(split, recipe)


def _count_steps_per_pass(split: Split, recipe: Recipe) -> int:
    """Return the number of full batches in `split`. A partial batch is dropped, as its shape would need compiling."""
    return len(split) // get_batch_size(split, recipe)


def _count_passes(split: Split, recipe: Recipe) -> int:
    """Return the number of passes over `split` in an epoch: 1, or as many as it takes to reach `recipe.min_steps`."""
    return max(1, math.ceil(recipe.min_steps / (recipe.epochs * _count_steps_per_pass(split, recipe))))


def iterate_batches(split: Split, recipe: Recipe, seed: int, number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield augmented images (steps, B, H, W, C) and labels (steps, B), determined by `seed` and the epoch `number`."""
    rng = np.random.default_rng([seed, number])
    size, step_count = get_batch_size(split, recipe), count_steps_per_epoch(split, recipe)
    images_per_pass = size * _count_steps_per_pass(split, recipe)
    permutations = [rng.permutation(len(split))[:images_per_pass] for _ in range(_count_passes(split, recipe))]
    order = np.reshape(permutations, (step_count, size))
    augmenter = Augmenter(recipe, rng)
    steps_per_call = max(1, BYTES_PER_CALL // (size * math.prod(split.images.shape[1:])))
    for start in range(0, step_count, steps_per_call):
        indices = order[start : start + steps_per_call]
        images = split.images[indices.ravel()]
        yield augmenter(images.reshape(*indices.shape, *images.shape[1:])), split.labels[indices]


class Augmenter:
    """Applies all the augmentations of `recipe`, drawing from `rng`: geometry, Keras's layers, then degradations."""

    def __init__(self, recipe: Recipe, rng: np.random.Generator) -> None:
        self._recipe, self._rng = recipe, rng
        strengths = {keras.layers.RandAugment: recipe.randaugment, keras.layers.AugMix: recipe.augmix}
        self._layers = [
            layer_class(factor=strength, seed=int(rng.integers(2**31)), dtype="float32", data_format="channels_last")
            for layer_class, strength in strengths.items()
            if strength
        ]

    def __call__(self, batches: np.ndarray) -> np.ndarray:
        """Return augmented uint8 `batches` (steps, B, H, W, C). The input may be overwritten."""
        shape, flat_shape = batches.shape, (-1, *batches.shape[2:])
        batches = transform_geometry(batches.reshape(flat_shape), self._recipe, self._rng).reshape(shape)
        for layer in self._layers:  # batch by batch, as each call samples one set of operations
            batches = np.stack([_apply_keras_layer(layer, batch, self._rng) for batch in batches])
        if self._recipe.robust:
            probabilities = degradations.get_probabilities(self._recipe.skip_degradations)
            batches = degradations.apply_families(batches.reshape(flat_shape), self._rng, probabilities).reshape(shape)
        return batches


def transform_geometry(images: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """Randomly flip, rotate, shift and zoom each of `images` (N, H, W, C) in place, replicating edge pixels."""
    if not (recipe.flip or recipe.rotate or recipe.shift or recipe.zoom):
        return images
    height, width = images.shape[1:3]
    centre, sides = ((width - 1) / 2, (height - 1) / 2), np.array([width, height])
    for image, (mirror, angle, *shift) in zip(images, rng.uniform(-1, 1, (len(images), 4)), strict=True):
        magnification = 1 / rng.uniform(1 - recipe.zoom, 1) if recipe.zoom else 1
        matrix = cv2.getRotationMatrix2D(centre, angle * recipe.rotate, magnification)
        matrix[:, 2] += np.multiply(shift, sides) * recipe.shift
        if recipe.zoom:  # the crop can lie anywhere inside the image
            matrix[:, 2] += rng.uniform(-0.5, 0.5, 2) * (magnification - 1) * (sides - 1)
        source = cv2.flip(image, 1) if recipe.flip and mirror < 0 else image
        image[:] = cv2.warpAffine(source, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE).reshape(image.shape)
    return images


def _apply_keras_layer(layer: keras.Layer, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a Keras augmentation layer to a uint8 batch. These layers need RGB, and also draw from `random`."""
    state, channels = random.getstate(), images.shape[-1]
    random.seed(int(rng.integers(2**31)))
    try:
        result = keras.ops.convert_to_numpy(layer(images.repeat(3 // channels, -1).astype("float32"), training=True))
    finally:
        random.setstate(state)
    return np.rint(result if channels == 3 else result.mean(-1, keepdims=True)).clip(0, 255).astype(np.uint8)
