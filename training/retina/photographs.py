"""Reading the study's photographs, and scoring ImageNet probabilities against their labels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from biozoo import corruptions

IMAGENET_CLASS_COUNT = 1000


class Photographs(NamedTuple):
    """Labelled images.

    Attributes:
        images: uint8 (N, 224, 224, 3).
        labels: (N,) class indices.
        class_weights: (1000, classes), which turns ImageNet probabilities into class scores.
    """

    images: np.ndarray
    labels: np.ndarray
    class_weights: np.ndarray

    def select(self, indices: np.ndarray | slice) -> "Photographs":
        """Return the photographs at `indices`."""
        return self._replace(images=self.images[indices], labels=self.labels[indices])

    def check_predictions(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether each row of ImageNet `probabilities` (N, 1000) gives its image's label the highest score."""
        return (probabilities @ self.class_weights).argmax(axis=1) == self.labels


def read_images(directory: Path) -> tuple[np.ndarray, list[str]]:
    """Return the images in the class directories of `directory`, in sorted order, and each one's class name."""
    paths = sorted(directory.glob("*/*.jpg"))
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return images, [path.parent.name for path in paths]


def load_imagenet_photographs(directory: Path) -> Photographs:
    """Load photos-design or photos-test, whose class directories are named by ImageNet's indices."""
    images, class_names = read_images(directory / "test")
    return Photographs(images, np.array(class_names, int), np.eye(IMAGENET_CLASS_COUNT, dtype="float32"))


def load_exdark(directory: Path, split: str) -> Photographs:
    """Load a split of ExDark. A class's score is the sum of its ImageNet probabilities over the root of their count."""
    images, class_names = read_images(directory / split)
    mapping = pd.read_csv(directory / "imagenet-classes.csv")
    classes, class_indices = np.unique(mapping["class"].to_numpy(str), return_inverse=True)
    membership = np.zeros((IMAGENET_CLASS_COUNT, len(classes)), "float32")
    membership[mapping["imagenet_index"], class_indices] = 1
    return Photographs(images, np.searchsorted(classes, class_names), membership / np.sqrt(membership.sum(axis=0)))


def corrupt_at_all_severities(images: np.ndarray, corruption: str) -> np.ndarray:
    """Return a corrupted copy of `images` in which image `i` has severity `i % 5 + 1`."""
    corrupted = np.empty_like(images)
    for offset in range(5):
        corrupted[offset::5] = corruptions.as_scored(images[offset::5], corruption, offset + 1, seed=offset)
    return corrupted
