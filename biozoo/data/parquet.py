"""Reading Parquet files that embed encoded images, as Hugging Face's data sets do."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo.data import columns, split_names
from biozoo.data.cached_split import CachedSplit
from biozoo.data.image_files import EncodedImage, EncodedSplit, get_data_root, get_relative_name, hash_file_states
from biozoo.data.images import is_hidden, iterate_images
from biozoo.data.labels import disambiguate_class_names, normalize_group, normalize_name, parse_groups
from biozoo.data.manifest import validate_rows
from biozoo.data.manifest_files import ManifestRow
from biozoo.data.raw import RawData, RawSplit
from biozoo.data.source_options import SourceOptions
from biozoo.data.tables import convert_to_lines
from biozoo.errors import BiozooError, format_names, summarize_error

_BATCH_SIZE = 64


def find_shards(path: Path) -> list[Path]:
    """Return the Parquet files with embedded images that `path` is or holds, or an empty list for other data."""
    if path.is_dir():
        may_hold_shards = any(path.glob("data/*.parquet")) or not any(iterate_images(path))
        files = sorted(path.rglob("*.parquet")) if may_hold_shards else []
        files = [file for file in files if not any(map(is_hidden, file.relative_to(path).parts))]
    else:
        files = [path] if path.suffix.lower() == ".parquet" else []
    return [file for file in files if _list_image_columns(file)]


def open_shards(origin: Path, shards: list[Path], options: SourceOptions) -> RawData:
    """Return the splits of the `shards` that `find_shards(origin)` found, which their file or directory names give."""
    root = get_data_root(origin)
    shards = [shard for shard in shards if options.includes_file(get_relative_name(shard, root))]
    if not shards:
        raise BiozooError(f"{origin}: --include {format_names(options.include_patterns)} matches no Parquet file")
    splits = {}
    for split_name, split_shards in _assign_shards(origin, shards).items():
        split = _ParquetSplit(split_shards, root, options)
        if split.image_count:
            splits[split_name] = split
        else:
            logger.info(f"{origin}: skipped the {split_name} split, which has no labels")
    for split_name, groups in options.get_group_arrays(list(splits), str(origin)).items():
        splits[split_name].groups = parse_groups(groups, splits[split_name].image_count, str(origin))
    cached_splits: dict[str, RawSplit] = {
        split_name: CachedSplit(split, (str(origin.resolve()), split_name), split.compute_state())
        for split_name, split in splits.items()
    }
    return RawData(cached_splits, next((split.class_names for split in splits.values()), None))


def _assign_shards(origin: Path, shards: list[Path]) -> dict[str, list[Path]]:
    """Return the shards of each split: train-00000-of-00002.parquet and train/0000.parquet belong to "train"."""
    names = {}
    for shard in shards:
        prefix = shard.stem.split("-")[0]
        uses_directory = origin.is_dir() and not split_names.is_plain_split_name(prefix)
        names[shard] = shard.parent.name if uses_directory else prefix
    splits = split_names.identify_splits(names.values())
    shards_by_split = defaultdict(list)
    for shard, name in names.items():
        if name in splits or not splits:
            shards_by_split[splits.get(name, "train")].append(shard)
        else:
            logger.info(f"{shard}: skipped, since it is not named train, val or test")
    for first, *others in shards_by_split.values():
        if other := next((shard for shard in others if shard.parent != first.parent), None):
            raise BiozooError(
                f"{origin}: {first.parent} and {other.parent} hold the same split; select one with --include"
            )
    return shards_by_split


class _ParquetSplit(EncodedSplit):
    """The rows of `shards`. If their labels are all -1 or null, as in a competition's test split, it is empty.

    Attributes:
        class_names: The names that Hugging Face's metadata gives to integer labels, or None.
    """

    def __init__(self, shards: list[Path], root: Path, options: SourceOptions) -> None:
        self._shards = shards
        self._image_column = _choose_image_column(shards[0], options)
        self._rows: list[ManifestRow] = []
        self.class_names: tuple[str, ...] | None = None
        for shard in shards:
            self._rows += self._read_rows(shard, get_relative_name(shard, root), options)
        if all(row.label in ("", "-1") for row in self._rows):
            self._rows = []
        self._rows = validate_rows(shards[0], self._rows)
        self.image_count = len(self._rows)
        self.file_names = np.array([row.file_name for row in self._rows], str)
        if any(row.group for row in self._rows):
            self.groups = np.array([row.group for row in self._rows], str)

    def _read_rows(self, shard: Path, shard_name: str, options: SourceOptions) -> list[ManifestRow]:
        """Return each row of `shard` without its image, named SHARD#ROW. Also set `class_names` and `numbered`."""
        with _open_shard(shard) as file:
            header = file.schema_arrow.names
            label_headers = [options.label_column] if options.label_column else columns.LABEL_HEADERS
            label_column = columns.find_column(shard, header, label_headers)
            if label_column is None:
                raise columns.make_missing_column_error(shard, header, "label_column", label_headers[0])
            group_column = columns.find_group_column(shard, header, options)
            used_headers = [header[column] for column in (label_column, group_column) if column is not None]
            frame = file.read(list(set(used_headers))).to_pandas()[used_headers]
            metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        feature = metadata.get("info", {}).get("features", {}).get(header[label_column], {})
        self.class_names = disambiguate_class_names(feature["names"]) if "names" in feature else None
        self.numbered = frame.dtypes.iloc[0].kind in "iu"
        names_by_index = {str(index): name for index, name in enumerate(self.class_names or ())}
        rows = []
        for number, cells in convert_to_lines(frame)[1:]:
            if names_by_index and cells[0] not in names_by_index and cells[0] not in ("", "-1"):
                raise BiozooError(f"{shard}, line {number}: the label {cells[0]!r} is not the index of a class name")
            label = names_by_index.get(cells[0], normalize_name(cells[0]))
            group = None if group_column is None else normalize_group(cells[1])
            rows.append(ManifestRow(number, f"{shard_name}#{number - 1}", label, None, group))
        return rows

    def compute_state(self) -> int:
        """Return a hash that changes whenever a shard, the column of images or the labels do."""
        labels = [row.label for row in self._rows]
        values = [(self._image_column, labels), *[None] * (len(self._shards) - 1)]
        return hash_file_states(zip(self._shards, values, strict=True))

    def get_classes(self) -> set[str]:
        return {row.label for row in self._rows}

    def describe_image(self, row: int) -> str:
        return self._rows[row].file_name

    def iterate_encoded_images(self) -> Iterator[EncodedImage]:
        for row, cell in zip(self._rows, self._iterate_image_cells(), strict=True):
            file = io.BytesIO((cell["bytes"] if isinstance(cell, dict) else cell) or b"")
            file.name = row.file_name
            yield EncodedImage(file, row.label, None)

    def _iterate_image_cells(self) -> Iterator[Any]:
        """Yield each row's cell of the column of images, reading a batch at a time."""
        for shard in self._shards:
            with _open_shard(shard) as file:
                for batch in file.iter_batches(_BATCH_SIZE, columns=[self._image_column]):
                    yield from batch.column(0).to_pylist()


def _choose_image_column(shard: Path, options: SourceOptions) -> str:
    """Return the name of the column of images: the one that `options` name, or else the only one."""
    names = _list_image_columns(shard)
    if options.path_column in names:
        return str(options.path_column)
    if options.path_column or len(names) > 1:
        raise BiozooError(f"{shard}: has images in {format_names(names)}; choose one with --path-column")
    return names[0]


def _list_image_columns(path: Path) -> list[str]:
    """Return the columns of the Parquet file at `path` that hold bytes, or a struct with a field `bytes`."""
    from pyarrow import types

    with _open_shard(path) as file:
        return [
            field.name
            for field in file.schema_arrow
            if types.is_binary(field.type)
            or types.is_large_binary(field.type)
            or (types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
        ]


@contextmanager
def _open_shard(path: Path) -> Iterator[Any]:
    """Yield the ParquetFile at `path`. A failure to read it becomes a BiozooError that names it."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            yield file
    except (OSError, pyarrow.ArrowException, json.JSONDecodeError) as error:
        raise BiozooError(f"{path}: not a readable Parquet file ({summarize_error(error)})") from None
