"""How often does a SavedModel's `serving_bytes` give the label that `biozoo predict` gives on the run?

    python benchmarks/serving_agreement.py RUN DIRECTORY > benchmarks/results/serving_agreement.md

It scores the images under DIRECTORY, and large, rotated and transparent copies of them.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

import biozoo
from biozoo.data.images import find_images, read_pillow_image

FILES_PER_REQUEST = 16
# How a camera stores an upright image under each EXIF orientation but the first.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

Copier = Callable[[Image.Image, Path, np.random.Generator], None]


def save_enlarged(image: Image.Image, path: Path, rng: np.random.Generator) -> None:
    """Save `image` as a JPEG with sides of 600 to 1,600 pixels."""
    width, height = rng.integers(600, 1601, 2).tolist()
    image.resize((width, height), Image.Resampling.BILINEAR).save(path, "JPEG", quality=90)


def save_rotated(image: Image.Image, path: Path, rng: np.random.Generator) -> None:
    """Save `image` as a non-square JPEG that is rotated or mirrored, with the EXIF orientation that restores it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation = int(rng.choice(list(EXIF_TRANSPOSES)))
    image.resize((200, 150)).transpose(EXIF_TRANSPOSES[orientation]).save(path, "JPEG", quality=90, exif=exif)


def save_transparent(image: Image.Image, path: Path, rng: np.random.Generator) -> None:
    """Save `image` as a PNG with transparent, opaque and translucent patches."""
    patches = Image.fromarray(rng.choice(np.array([0, 128, 255, 255], np.uint8), (4, 4)))
    image = image.convert("RGBA")
    image.putalpha(patches.resize(image.size))
    image.save(path, "PNG")


COPIES = {
    "enlarged to sides of 600 to 1,600 pixels": save_enlarged,
    "stored under EXIF orientations 2 to 8": save_rotated,
    "partly transparent PNGs": save_transparent,
}


def write_copies(files: list[Path], copier: Copier, directory: Path) -> list[Path]:
    """Save a copy of each of `files` in `directory` with `copier`, and return the paths."""
    rng = np.random.default_rng(0)
    paths = [directory / f"{copier.__name__}-{index}" for index in range(len(files))]
    for file, path in zip(files, paths, strict=True):
        copier(read_pillow_image(file), path, rng)
    return paths


def call_signature(signature: Callable[..., dict[str, tf.Tensor]], files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return the label that `signature` gives each of `files`, and its probability."""
    labels, probabilities = [], []
    for start in range(0, len(files), FILES_PER_REQUEST):
        contents = [file.read_bytes() for file in files[start : start + FILES_PER_REQUEST]]
        outputs = signature(image_bytes=tf.constant(contents))
        labels += [label.decode() for label in outputs["labels"].numpy()]
        probabilities += outputs["probabilities"].numpy().max(1).tolist()
    return np.array(labels), np.array(probabilities)


def main() -> None:
    """Export the run, and print a Markdown row for the originals and for each kind of copy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("directory", type=Path)
    args = parser.parse_args()
    model, originals = biozoo.load(args.run), find_images([args.directory])
    with tempfile.TemporaryDirectory() as temporary_directory:
        loaded = tf.saved_model.load(biozoo.export(model, Path(temporary_directory, "export")))
        file_sets = {"originals": originals}
        file_sets |= {
            label: write_copies(originals, copier, Path(temporary_directory)) for label, copier in COPIES.items()
        }
        print("| Images | Files | Labels given | Same label | Largest gap in probability |")
        print("|---|---|---|---|---|")
        for name, files in file_sets.items():
            table = biozoo.predict(model, files)
            labels, probabilities = call_signature(loaded.signatures["serving_bytes"], files)
            agreement = (labels == table.label).mean()
            difference = np.abs(probabilities - table.probability).max()
            print(f"| {name} | {len(files):,} | {table.label.nunique()} | {agreement:.1%} | {difference:.1e} |")


if __name__ == "__main__":
    main()
