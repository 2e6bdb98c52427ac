"""Dispatching a source to the reader of its form."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from biozoo._util.log import logger
from biozoo.data import arrays, parquet, split_names
from biozoo.data.directories import read_directory
from biozoo.data.group_tables import add_groups
from biozoo.data.image_files import FilesBySplit, create_file_splits, get_data_root, get_relative_name
from biozoo.data.manifest import read_manifest
from biozoo.data.npz import open_npz
from biozoo.data.raw import RawData
from biozoo.data.release_layouts import find_corruption_arrays, find_corruption_directories, is_tfds_release
from biozoo.data.source_options import TABLE_SUFFIXES, SourceOptions
from biozoo.data.streams import StreamSplit
from biozoo.data.tfds import open_tfds
from biozoo.errors import BiozooError, format_names

_ADVICE_BY_SUFFIX = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"), "unpack it first"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save it as 'CSV UTF-8'"),
    ".npy": "save it with its labels: np.savez('data.npz', x_train=images, y_train=labels)",
}
# NAME[/CONFIG][:VERSION]. It does not match TFDS's NAMESPACE:NAME, which downloads code and runs it.
_TFDS_NAME = re.compile(r"[a-z][a-z0-9_]*(/[\w.-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")
_FILE_OPTIONS = ("group_pattern", "include", "path_column", "label_column")


def get_source_name(source: Any) -> str:
    """Return a short name of `source` for messages and reports."""
    if isinstance(source, Path) and source == Path("digits"):
        return "./digits"  # not the bundled data
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return "tf.data" if any(map(_is_stream, source.values() if isinstance(source, Mapping) else [source])) else "arrays"


def open_source(source: Any, options: SourceOptions | None = None) -> RawData:
    """Return the splits of `source` that `options` select, without decoding their images."""
    options = options or SourceOptions()
    if isinstance(source, str | os.PathLike):
        return _open_named_source(source, options)
    return _open_in_memory_source(source, get_source_name(source), options)


def find_existing_path(name: str | os.PathLike[str]) -> Path | None:
    """Return `name` as a path with ~ expanded, or None if it does not exist."""
    try:
        path = Path(name).expanduser()
        return path if path.exists() else None
    except (OSError, RuntimeError) as error:  # no permission, too long a name, or an unknown ~user
        raise BiozooError(f"{name}: {getattr(error, 'strerror', 'no such file or directory')}") from None


def _open_named_source(name: str | os.PathLike[str], options: SourceOptions) -> RawData:
    """Open the bundled digits, a path or a TFDS data set, in that order of precedence."""
    if name == "digits":
        if Path(name).is_dir():
            logger.info("digits: using the bundled digits; write ./digits for the directory of that name")
        return _open_in_memory_source(arrays.read_digits(), "digits", options)
    if not name:
        raise BiozooError("data: the name is empty")
    if path := find_existing_path(name):
        return _open_path(path, options)
    if not isinstance(name, str) or not _TFDS_NAME.fullmatch(name) or name.lower().endswith((*TABLE_SUFFIXES, ".npz")):
        raise BiozooError(f"{name}: no such file or directory")
    if is_tfds_release(name):
        raise BiozooError(f"{name}: holds corrupted test images, which only `evaluate` accepts")
    options.refuse_options(("group", *_FILE_OPTIONS), name, "a TFDS data set")
    return open_tfds(name)


def _open_path(path: Path, options: SourceOptions) -> RawData:
    """Open the existing directory, table or .npz file at `path`."""
    if find_corruption_arrays(path) or find_corruption_directories(path):
        raise BiozooError(f"{path}: holds corrupted test images by severity, which only `evaluate` accepts")
    if shards := parquet.find_shards(path):
        options.refuse_options(("group_pattern",), str(path), "embedded images")
        return parquet.open_shards(path, shards, options)
    suffix = path.suffix.lower()
    if path.is_dir():
        files = read_directory(path, options)
    elif suffix in TABLE_SUFFIXES:
        files = read_manifest(path, options)
    elif suffix == ".npz":
        options.refuse_options(_FILE_OPTIONS, str(path), "arrays")
        return open_npz(path, options)
    else:
        advice = f"; {_ADVICE_BY_SUFFIX[suffix]}" if suffix in _ADVICE_BY_SUFFIX else ""
        raise BiozooError(f"{path}: not a directory, a table ({', '.join(TABLE_SUFFIXES)}) or a .npz file{advice}")
    return create_file_splits(path, add_groups(path, _filter_files(path, files, options), options), options)


def _filter_files(origin: Path, files: FilesBySplit, options: SourceOptions) -> FilesBySplit:
    """Return the `files` that `options.include` selects. Raise if that empties a split."""
    if options.include is None:
        return files
    root = get_data_root(origin)
    selected = {}
    for split, split_files in files.items():
        selected[split] = [file for file in split_files if options.includes_file(get_relative_name(file.path, root))]
        if not selected[split]:
            raise BiozooError(
                f"{origin}: --include {format_names(options.include_patterns)} matches no image of the {split} split, "
                f"such as {get_relative_name(split_files[0].path, root)}"
            )
    return selected


def _open_in_memory_source(source: Any, name: str, options: SourceOptions) -> RawData:
    """Open a pair of arrays, a tf.data.Dataset, or a dict of those by split."""
    options.refuse_options(_FILE_OPTIONS, name, "images in memory")
    if isinstance(options.group, str):
        raise BiozooError(f"{name}: has no columns, so group must be an array, not {options.group!r}")
    if not isinstance(source, Mapping):
        groups = options.get_group_arrays(["train"], name)
        return RawData({"train": _open_in_memory_split(source, name, groups.get("train"))})
    split_by_key = split_names.identify_splits(map(str, source))
    for key in source:
        if str(key) not in split_by_key:
            raise split_names.make_unknown_split_error(key, name)
    if len(set(split_by_key.values())) < len(source):
        raise BiozooError(f"{name}: two of {', '.join(split_by_key)} name the same split")
    groups = options.get_group_arrays(list(split_by_key.values()), name)
    splits = {}
    for key, split_source in source.items():
        split = split_by_key[str(key)]
        splits[split] = _open_in_memory_split(split_source, f"{name} ({key})", groups.get(split))
    return arrays.share_training_scale(splits)


def _open_in_memory_split(source: Any, name: str, groups: Any) -> arrays.PixelSplit:
    """Open a pair of arrays with its `groups`, or a tf.data.Dataset."""
    if _is_stream(source):
        if groups is not None:
            raise BiozooError(f"{name}: a tf.data.Dataset has no fixed order for an array of groups; pass arrays")
        return StreamSplit(source, name)
    if isinstance(source, tuple | list) and len(source) == 2:
        return arrays.ArraySplit.from_arrays(source[0], source[1], name, groups)
    raise BiozooError(
        f"{name}: expected a name, a path, a pair (images, labels), a tf.data.Dataset, or a dict of those two by "
        f"split, but got {type(source).__name__}"
    )


def _is_stream(source: Any) -> bool:
    """Return whether `source` is a tf.data.Dataset, without importing TensorFlow."""
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(source, tensorflow.data.Dataset)
