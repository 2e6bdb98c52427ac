"""Recognizing the layouts in which ImageNet-C and CIFAR-10-C were released (Hendrycks and Dietterich 2019)."""

import re
from pathlib import Path

from biozoo.data import split_names
from biozoo.data.images import has_image_suffix, list_directory

SEVERITIES = ("1", "2", "3", "4", "5")
CORRUPTIONS = frozenset(
    {"gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"}
    | {"snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"}
    | {"speckle_noise", "gaussian_blur", "spatter", "saturate"}
)
LABELS_FILE = "labels.npy"
# These have a config for each corruption and severity, and no training split.
_TFDS_RELEASES = ("cifar10_corrupted", "imagenet2012_corrupted")
_MAX_SEARCH_DEPTH = 3


def is_tfds_release(name: str) -> bool:
    """Return whether `name` is TFDS's CIFAR-10-C or ImageNet-C, with or without a config and a version."""
    return re.split("[/:]", name)[0] in _TFDS_RELEASES


def find_corruption_arrays(path: Path) -> dict[str, Path]:
    """Map corruptions to the files NAME.npy beside labels.npy: in `path`, one level below it, or `path` itself."""
    directories = [file.parent for pattern in (LABELS_FILE, f"*/{LABELS_FILE}") for file in path.glob(pattern)]
    if len(directories) > 1:
        return {}
    files = [path] if path.is_file() else sorted(file for directory in directories for file in directory.glob("*.npy"))
    return {
        file.stem: file
        for file in files
        if file.suffix == ".npy" and file.stem in CORRUPTIONS and file.with_name(LABELS_FILE).exists()
    }


def find_corruption_directories(root: Path) -> dict[tuple[str, int], Path]:
    """Map each corruption and severity to its directory of classes, in a tree of [GROUP/]NAME/SEVERITY/CLASS/."""
    if not root.is_dir():
        return {}
    directories = _find_severity_parents(root.resolve() if root.name in ("", "..") else root, _MAX_SEARCH_DEPTH)
    # Classes can be named 1 to 5 too, and have subdirectories, but not the same ones with the same files.
    if not any(
        directory.name in CORRUPTIONS or _have_same_files_at_each_severity(directory) for directory in directories
    ):
        return {}
    return {
        (directory.name, int(severity.name)): severity
        for directory in directories
        for severity in _list_severity_directories(directory)
    }


def _find_severity_parents(directory: Path, depth: int) -> list[Path]:
    """Return the directories, down to `depth` levels below `directory`, that hold SEVERITY/CLASS/."""
    subdirectories = _list_subdirectories_unless_images(directory)
    severities = _list_severity_directories(directory)
    if directory.name in CORRUPTIONS and any(map(_list_subdirectories_unless_images, severities)):
        return [directory]
    if subdirectories and all(child.name in SEVERITIES for child in subdirectories):
        return [directory] if all(map(_list_subdirectories_unless_images, subdirectories)) else []
    if not depth or "train" in split_names.identify_splits(child.name for child in subdirectories).values():
        return []
    return [parent for child in subdirectories for parent in _find_severity_parents(child, depth - 1)]


def _list_severity_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` that are named 1 to 5."""
    return [directory / severity for severity in SEVERITIES if (directory / severity).is_dir()]


def _list_subdirectories_unless_images(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory`, or an empty list if it holds images directly."""
    subdirectories, files = list_directory(directory)
    return [] if subdirectories and any(has_image_suffix(file.name) for file in files) else subdirectories


def _have_same_files_at_each_severity(directory: Path) -> bool:
    """Return whether all five severities have the same several classes, and the same file names in the first."""
    listings = []
    for severity in _list_severity_directories(directory):
        classes, _ = list_directory(severity)
        listings.append(([child.name for child in classes], [file.name for file in list_directory(classes[0])[1]]))
    return len(listings) == len(SEVERITIES) and len(listings[0][0]) > 1 and listings.count(listings[0]) == len(listings)
