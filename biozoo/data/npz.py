"""Reading a .npz file of images and labels under any of their usual names: x_train, train_images, testY."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo.data import split_names
from biozoo.data.arrays import ArraySplit, share_training_scale
from biozoo.data.raw import RawData
from biozoo.data.source_options import SourceOptions
from biozoo.errors import BiozooError, format_names, summarize_error

_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_IMAGE_WORDS = frozenset({"x", "image", "images", "img", "imgs", "data", "dataset", "inputs", "features"})
# np.savez(file, images, labels) uses these keys.
_POSITIONAL_KEYS = {"arr_0": "x", "arr_1": "y"}


def open_npz(path: Path, options: SourceOptions) -> RawData:
    """Return the splits of the .npz file at `path`. Images are read only when their split is used."""
    keys = _read_archive(path, list)
    key_list = format_names(keys, 8) or "none"
    keys_by_split = _assign_keys(keys)
    if not keys_by_split:
        raise BiozooError(f"{path}: needs the arrays x_train and y_train, but holds {key_list}")
    groups = options.get_group_arrays(list(keys_by_split), str(path))
    group_keys = _find_group_keys(keys, options.group_column) if options.group_column else {}
    if isinstance(options.group, str) or group_keys:
        if absent := [split for split in keys_by_split if split not in group_keys]:
            raise BiozooError(
                f"{path}: group needs an array {options.group_column}_{absent[0]}, but it holds {key_list}"
            )
        groups = {split: _read_array(path, key) for split, key in group_keys.items()}
    splits = {}
    used_keys = set(group_keys.values())
    for split, (image_keys, label_keys) in keys_by_split.items():
        if len(image_keys) != 1 or len(label_keys) != 1:
            raise BiozooError(f"{path}: needs one x_{split} and one y_{split}, but holds {key_list}")
        source_name = f"{path} ({image_keys[0]}, {label_keys[0]})"
        fetch_images = partial(_read_array, path, image_keys[0])
        splits[split] = ArraySplit(fetch_images, _read_array(path, label_keys[0]), source_name, groups.get(split))
        used_keys.update(image_keys, label_keys)
    if unused := [key for key in keys if key not in used_keys]:
        logger.info(f"{path}: skipped {format_names(unused)}; the splits' arrays are named like x_train and y_train")
    return share_training_scale(splits)


def _assign_keys(keys: list[str]) -> dict[str, tuple[list[str], list[str]]]:
    """Return for each split the keys that may be its images, and the keys that may be its labels."""
    split_parts = {}
    for key in keys:
        tokens = split_names.tokenize_name(_POSITIONAL_KEYS.get(key, key))
        if not (_LABEL_WORDS | _IMAGE_WORDS).isdisjoint(tokens):
            split_part = " ".join(token for token in tokens if token not in _LABEL_WORDS | _IMAGE_WORDS)
            split_parts[key] = split_part, not _LABEL_WORDS.isdisjoint(tokens)
    splits = _identify_splits([split_part for split_part, _ in split_parts.values()])
    keys_by_split: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for key, (split_part, is_label_key) in split_parts.items():
        if split_part in splits:
            image_keys, label_keys = keys_by_split[splits[split_part]]
            (label_keys if is_label_key else image_keys).append(key)
    return keys_by_split


def _find_group_keys(keys: list[str], name: str) -> dict[str, str]:
    """Return each split's key of the array `name`, in the singular or plural: groups, patient_train or test_groups."""
    name_tokens = {token.removesuffix("s") for token in split_names.tokenize_name(name)}
    keys_by_split_part = {}
    for key in keys:
        tokens = split_names.tokenize_name(key)
        if name_tokens <= {token.removesuffix("s") for token in tokens}:
            keys_by_split_part[" ".join(token for token in tokens if token.removesuffix("s") not in name_tokens)] = key
    splits = _identify_splits(list(keys_by_split_part))
    return {splits[split_part]: key for split_part, key in keys_by_split_part.items() if split_part in splits}


def _identify_splits(split_parts: list[str]) -> dict[str, str]:
    """Map the parts of keys that name a split to that split. The empty part is "train" unless another is."""
    splits = split_names.prefer_standard_names(split_names.identify_splits(split_parts))
    return splits if "train" in splits.values() else splits | {"": "train"}


def _read_array(path: Path, key: str) -> np.ndarray:
    """Return the array `key` of the .npz file at `path`."""
    return _read_archive(path, lambda archive: archive[key])


def _read_archive(path: Path, read: Callable[[Any], Any]) -> Any:
    """Open the .npz file at `path` without unpickling, and return `read(archive)`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return read(archive)
    except Exception as error:  # zipfile, zlib and NumPy each raise their own types.
        if "allow_pickle" in str(error):
            raise BiozooError(f"{path}: holds pickled objects, which could run code; save plain arrays") from None
        raise BiozooError(f"{path}: not a readable .npz file ({summarize_error(error)})") from None
