"""Measure grouping and the audit: `python -m training.grouping DATA [PART ...]`.

DATA holds the directories tiles, trashnet, photos-test and exdark, and the files tile-groups.csv and mnist.npz.
Each part writes training/results/grouping/PART.csv.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import biozoo
from biozoo.data import load_test
from biozoo.data.images import find_images, read_pillow_image
from training.plan import RESULTS

Row = dict[str, Any]
NOISE_FRACTION = 0.05
SEEDS = (0, 1, 2)


def compress_image(image: Image.Image, quality: int) -> Image.Image:
    """Return `image` after a round trip through JPEG at `quality`."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def crop_image(image: Image.Image, fraction: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` with `fraction` of its width and height removed, at a random offset."""
    left, top = rng.random(2) * fraction * image.size
    return image.crop((left, top, left + (1 - fraction) * image.width, top + (1 - fraction) * image.height))


EDITS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "JPEG quality 40": lambda image, rng: compress_image(image, 40),
    "half the size": lambda image, rng: image.reduce(2),
    "40% brighter": lambda image, rng: image.point(lambda value: 1.4 * value),
    "gamma 0.6": lambda image, rng: image.point(lambda value: 255 * (value / 255) ** 0.6),
    "cropped by 5%": lambda image, rng: crop_image(image, 0.05, rng),
    "cropped by 10%": lambda image, rng: crop_image(image, 0.1, rng),
    "cropped by 20%": lambda image, rng: crop_image(image, 0.2, rng),
    "rotated by 2°": lambda image, rng: image.rotate(2, Image.Resampling.BILINEAR),
    "mirrored": lambda image, rng: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
}


def measure_edits(data: Path) -> Iterator[Row]:
    """Yield for each of EDITS how many edited copies of photos-test's images are grouped with their original."""
    rng = np.random.default_rng(0)
    paths = find_images([data / "photos-test"])
    edits = [list(EDITS)[index % len(EDITS)] for index in range(len(paths))]
    with tempfile.TemporaryDirectory() as directory:
        (class_directory := Path(directory, "photos")).mkdir()
        for index, (path, edit) in enumerate(zip(paths, edits, strict=True)):
            (image := read_pillow_image(path)).save(class_directory / f"{index}.bmp")
            EDITS[edit](image, rng).save(class_directory / f"{index}-copy.bmp")
        images = load_test(directory, size=(32, 32), split="all").test
    groups = dict(zip(images.names, images.groups, strict=True))
    found = pd.Series(
        [groups[f"photos/{index}.bmp"] == groups[f"photos/{index}-copy.bmp"] for index in range(len(paths))]
    )
    for edit, is_found in found.groupby(edits, sort=False):
        yield {"edit": edit, "copies": len(is_found), "found": is_found.sum()}


def measure_prevalence(data: Path) -> Iterator[Row]:
    """Yield for each data set how many images are grouped with another when no groups are given."""
    for name in ("mnist.npz", "photos-test", "exdark/test", "trashnet", "tiles"):
        dataset = load_test(data / name, size=(28, 28), split="all")
        group_sizes = np.unique(dataset.test.groups, return_counts=True)[1]
        grouped_count = dataset.grouping.image_count - (group_sizes == 1).sum()
        grouped_count += len({item.related_name for item in dataset.exclusions} & get_ungrouped_names(dataset.test))
        yield {
            "data": name,
            "images": dataset.grouping.image_count,
            "grouped": grouped_count,
            "largest": group_sizes.max(),
        }


def get_ungrouped_names(split: biozoo.data.Split) -> set[str]:
    """Return the names of the images that are alone in their group within `split`."""
    _, group_ids, sizes = np.unique(split.groups, return_inverse=True, return_counts=True)
    return set(split.names[sizes[group_ids] == 1].tolist())


def measure_tiles(data: Path) -> Iterator[Row]:
    """Yield the scores of photo_small on tiles in five folds, for each way to group the images."""
    for grouping, group in (("none", False), ("inferred", None), ("given", data / "tile-groups.csv")):
        with tempfile.TemporaryDirectory() as directory:
            table = biozoo.compare(
                ["photo_small"], data / "tiles", directory, folds=5, seeds=1, corruptions=None, group=group
            )
        group_count = load_test(data / "tiles", size=(28, 28), split="all", group=group).grouping.group_count
        yield {"grouping": grouping, "groups": group_count, **table[["accuracy", "balanced_accuracy"]].mean()}


def measure_label_noise(data: Path) -> Iterator[Row]:
    """Yield how many labels the audit lists after NOISE_FRACTION of them are changed, and with none changed."""
    for name, source, size in (("trashnet", data / "trashnet", (224, 224)), ("digits", "digits", None)):
        dataset = load_test(source, size=size, split="all", group=False)
        images, labels, class_count = dataset.test.images, dataset.test.labels, len(dataset.class_names)
        for seed in (None, *SEEDS):
            rng = np.random.default_rng(seed)
            changed_rows = rng.choice(len(labels), 0 if seed is None else round(NOISE_FRACTION * len(labels)), False)
            noisy_labels = labels.copy()
            noisy_labels[changed_rows] += rng.integers(1, class_count, len(changed_rows), np.int32)
            findings = biozoo.audit((images, noisy_labels % class_count))
            listed_rows = findings[findings.finding == "suspect_label"].file.astype(int)
            counts = {"changed": len(changed_rows), "listed": len(listed_rows)}
            yield {"data": name, "seed": seed, **counts, "found": np.isin(changed_rows, listed_rows).sum()}


def measure_outliers(data: Path) -> Iterator[Row]:
    """Yield how many of 20 everyday photographs the audit lists among a sample of each data set."""
    options: Row = {"size": (224, 224), "channels": 3, "split": "all"}
    foreign_images = load_test(data / "photos-test", **options).test.images[::50]
    for name in ("trashnet", "tiles"):
        split = load_test(data / name, **options).test
        rows = np.arange(0, len(split), 4)
        images = np.concatenate([foreign_images, split.images[rows]])
        findings = biozoo.audit((images, np.r_[np.zeros(len(foreign_images), int), split.labels[rows]]))
        listed_rows = findings[findings.finding == "outlier"].file.astype(int)
        counts = {"added": len(foreign_images), "listed": len(listed_rows)}
        yield {"data": name, "images": len(rows), **counts, "found": (listed_rows < len(foreign_images)).sum()}


PARTS = {
    function.__name__.removeprefix("measure_"): function
    for function in (measure_edits, measure_prevalence, measure_tiles, measure_label_noise, measure_outliers)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    args = parser.parse_args()
    (RESULTS / "grouping").mkdir(exist_ok=True)
    for part in args.parts or PARTS:
        results = pd.DataFrame(PARTS[part](args.data))
        results.to_csv(RESULTS / "grouping" / f"{part}.csv", index=False, float_format="%.4g", lineterminator="\n")
        print(results.to_string(index=False))
