"""Test images that are already corrupted: MNIST-C (Mu and Gilmer 2019), CIFAR-10-C and ImageNet-C."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from biozoo.data import release_layouts
from biozoo.data.arrays import ArraySplit
from biozoo.data.dataset import Split
from biozoo.data.directories import get_class_name, list_class_images
from biozoo.data.image_files import FileSplit
from biozoo.data.images import list_directory
from biozoo.data.labels import parse_labels, sort_class_names
from biozoo.data.loading import merge_options, read_test_split
from biozoo.data.preparation import Preparation
from biozoo.data.preparation_options import PreparationOptions
from biozoo.data.raw import RawData, RawSplit
from biozoo.data.release_layouts import LABELS_FILE, SEVERITIES
from biozoo.data.source_options import SourceOptions
from biozoo.data.sources import find_existing_path
from biozoo.data.tfds import find_builder, open_tfds
from biozoo.errors import BiozooError, make_unknown_name_error, summarize_error

CIFAR_10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_MNIST_C_IMAGES = "test_images.npy"
_MNIST_C_LABELS = "test_labels.npy"
_TFDS_CORRUPTION_NAMES = {"frosted_glass_blur": "glass_blur", "elastic": "elastic_transform"}

# Takes a corruption's name and severity, and opens its images.
_SplitOpener = Callable[[str, Any], RawSplit]


@dataclass(frozen=True)
class Release:
    """A released set of corrupted test images. Each condition is read on demand.

    Attributes:
        suite: "mnist-c" or "imagenet-c".
        conditions: Each available corruption with its severity, which is None in MNIST-C. "identity" comes first.
        class_names: The names that the labels index.
        numbered: As in `Dataset`.
    """

    name: str
    suite: str
    conditions: list[tuple[str, int | None]]
    class_names: tuple[str, ...]
    numbered: bool
    _open_split: _SplitOpener
    _raw_class_names: tuple[str, ...] | None = None  # The labels as stored, where `class_names` renames them.

    def split(
        self,
        name: str,
        severity: int | None = None,
        preparation: Preparation | PreparationOptions | None = None,
        **keywords: Any,
    ) -> Split:
        """Read all images of one condition.

        Args:
            name: The corruption.
            severity: 1 to 5, or None in MNIST-C.
            preparation: As in `load`.
            **keywords: The preparation keywords of `load`.

        Returns:
            The images, with labels that index `class_names`.

        Examples:
            >>> released("CIFAR-10-C").split("fog", 3, size=(64, 64))
            Split(10,000 images)
        """
        if name not in dict(self.conditions):
            raise make_unknown_name_error("corruption", name, dict(self.conditions))
        if (name, severity) not in self.conditions:
            raise BiozooError(f"{self.name}: has no {name} at severity {severity}")
        data = RawData({"test": self._open_split(name, severity)}, self._raw_class_names or self.class_names)
        options, _ = merge_options(preparation, None, keywords)
        # No image is excluded, so that the rows of all conditions correspond.
        return read_test_split(f"{self.name} ({name})", data, options, SourceOptions(group=False)).test


def released(source: Any) -> Release | None:
    """Recognize a released set of corrupted images, in one of the layouts of docs/data.md.

    Args:
        source: Any source of data.

    Returns:
        The release, or None for any other data.

    Examples:
        >>> released("CIFAR-10-C").conditions[0]
        ('brightness', 1)
    """
    if not isinstance(source, str | os.PathLike) or source in ("", "digits"):
        return None
    name = os.fsdecode(source)
    path = find_existing_path(source)
    if path is None:
        if source == "mnist_corrupted":
            configs = list(find_builder(name).builder_configs)
            return _create_mnist_c(name, configs, lambda config, _: open_tfds(f"{name}/{config}").splits["test"])
        return _open_tfds_release(name) if isinstance(source, str) and release_layouts.is_tfds_release(name) else None
    if corruptions := [file.parent.name for file in path.glob(f"[!.]*/{_MNIST_C_IMAGES}")]:
        return _create_mnist_c(name, corruptions, lambda corruption, _: _open_mnist_c_split(path / corruption))
    if files := release_layouts.find_corruption_arrays(path):
        return _open_cifar_c(name, files)
    if directories := release_layouts.find_corruption_directories(path):
        return _open_imagenet_c(name, directories)
    return None


def _create_mnist_c(name: str, corruptions: list[str], open_split: _SplitOpener) -> Release:
    """Return the MNIST-C release of `corruptions`."""
    ordered = sorted(corruptions, key=lambda corruption: (corruption != "identity", corruption))
    return Release(
        name, "mnist-c", [(corruption, None) for corruption in ordered], tuple("0123456789"), True, open_split
    )


def _open_mnist_c_split(directory: Path) -> RawSplit:
    """Return the validated digits in one corruption's `directory`."""
    images, labels = _map_array(directory / _MNIST_C_IMAGES), _map_array(directory / _MNIST_C_LABELS)
    if images.shape[1:] not in ((28, 28), (28, 28, 1)) or labels.shape != images.shape[:1]:
        raise BiozooError(f"{directory}: expected N images of 28x28 and N labels, not {images.shape}, {labels.shape}")
    if not np.isin(labels, range(10)).all():
        raise BiozooError(f"{directory / _MNIST_C_LABELS}: the labels must be digits")
    return ArraySplit.from_arrays(np.array(images), labels, str(directory))


def _open_cifar_c(name: str, files: dict[str, Path]) -> Release:
    """Return the release in CIFAR-10-C's layout, where each of `files` holds the test images at all five severities."""
    labels_file = next(iter(files.values())).with_name(LABELS_FILE)
    labels, _ = parse_labels(_map_array(labels_file), str(labels_file))
    image_count, remainder = divmod(len(labels), len(SEVERITIES))

    def open_split(corruption: str, severity: int) -> RawSplit:
        """Return the rows of one severity in the file of `corruption`."""
        images = _map_array(files[corruption])
        if remainder or images.shape[:1] != labels.shape:
            raise BiozooError(
                f"{files[corruption]}: expected five severities of the same images, and a label for each, but the "
                f"shapes are {images.shape} and {labels.shape}"
            )
        rows = slice((severity - 1) * image_count, severity * image_count)
        return ArraySplit.from_arrays(np.array(images[rows]), labels[rows], str(files[corruption]))

    conditions: list[tuple[str, int | None]] = [
        (corruption, int(severity)) for corruption in files for severity in SEVERITIES
    ]
    indices = sort_class_names(labels)
    return Release(name, "imagenet-c", conditions, _name_cifar_classes(indices), True, open_split, indices)


def _name_cifar_classes(indices: tuple[str, ...]) -> tuple[str, ...]:
    """Return CIFAR-10's class names if `indices` are 0 to 9, and otherwise `indices`."""
    return CIFAR_10_CLASSES if indices == tuple("0123456789") else indices


def _open_tfds_release(name: str) -> Release:
    """Return TFDS's CIFAR-10-C or ImageNet-C: the config that `name` selects, or else all of them."""
    builder = find_builder(name)
    version = name.partition(":")[2]
    configs: dict[tuple[str, int | None], str] = {}
    for config in [builder.builder_config.name] if "/" in name else builder.builder_configs:
        corruption, _, severity = config.rpartition("_")
        configs[_TFDS_CORRUPTION_NAMES.get(corruption, corruption), int(severity)] = config

    def open_split(corruption: str, severity: int) -> RawSplit:
        """Return the only split of one config, which is named test or validation."""
        full_name = f"{builder.name}/{configs[corruption, severity]}:{version}".removesuffix(":")
        return next(iter(open_tfds(full_name).splits.values()))

    labels = tuple(builder.info.features["label"].names)
    return Release(name, "imagenet-c", sorted(configs), _name_cifar_classes(labels), True, open_split, labels)


def _open_imagenet_c(name: str, directories: dict[tuple[str, int], Path]) -> Release:
    """Return the release in ImageNet-C's layout. Its images are not cached, since they would take 700 GB."""
    class_directories = (child for directory in directories.values() for child in list_directory(directory)[0])
    class_names = sort_class_names(map(get_class_name, class_directories))

    def open_split(corruption: str, severity: int) -> RawSplit:
        """Return the images in the directory of one corruption and severity."""
        return FileSplit(list_class_images(directories[corruption, severity]), directories[corruption, severity])

    return Release(name, "imagenet-c", [*sorted(directories)], class_names, False, open_split)


def _map_array(path: Path) -> np.ndarray:
    """Return a read-only memory map of the .npy file at `path`."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise BiozooError(f"{path}: no such file") from None
    except (OSError, ValueError, EOFError) as error:
        raise BiozooError(f"{path}: not a readable .npy file ({summarize_error(error)})") from None
