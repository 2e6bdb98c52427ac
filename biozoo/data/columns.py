"""Finding a table's header, and its columns of paths, labels, splits and groups."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from biozoo._util.log import logger
from biozoo.data import split_names
from biozoo.data.images import has_image_suffix
from biozoo.data.source_options import SourceOptions
from biozoo.data.tables import Line, iterate_parses
from biozoo.errors import BiozooError, format_names

# The headers of each column, by decreasing priority, in lower case and without spaces or punctuation.
PATH_HEADERS = (
    "path",
    "filepath",
    "imagepath",
    "imgpath",
    "file",
    "filename",
    "imagefile",
    "imagename",
    "image",
    "img",
)
LABEL_HEADERS = ("label", "class", "classname", "category", "target")
# These identify the images only if no column holds file names.
_ID_HEADERS = ("imageid", "imgid", "fileid", "imgname", "fname", "id", "idcode", "name")
_AUXILIARY_HEADERS = (*_ID_HEADERS, "note", "remark", "comment", "unnamed0", "index", "")
# A header with one of these words is that of the labels, if no other header has one.
_LABEL_WORDS = frozenset({"label", "labels", "class", "category", "target", "species", "breed", "diagnosis", "dx"})
# Under a header with one of these words, a single "test" among empty cells means a split.
_SPLIT_HEADER_WORDS = frozenset({"set", "subset", "split", "usage", "partition", "phase"})
_MAX_TITLE_LINES = 100
_MAX_SPLIT_SPELLINGS = 9  # three splits, each spelled in three ways
_TRUE = re.compile(r"1([.,]0+)?(e\+00)?|true|yes")
_FALSE = re.compile(r"0([.,]0+)?(e\+00)?|false|no|")


class MissingColumnsError(BiozooError):
    """The file is not a table of images with the required columns."""


@dataclass
class Table:
    """A table's header, the lines below it, and the indices of the columns that are used.

    Attributes:
        label_columns: One column, or several that are one-hot.
        flag_columns: Boolean columns such as is_valid, and the split that each marks; "" for one that is ignored.
    """

    header: list[str]
    lines: list[Line]
    path_column: int
    label_columns: list[int] = field(default_factory=list)
    split_column: int | None = None
    flag_columns: dict[int, str] = field(default_factory=dict)
    group_column: int | None = None

    def get_cells(self, column: int) -> list[str]:
        """Return the cells of `column`."""
        return [cells[column] for _, cells in self.lines]

    def is_boolean(self, column: int) -> bool:
        """Return whether over 90% of `column` is boolean. An invalid cell is then refused, and not overlooked."""
        values = [parse_boolean(cell) for cell in self.get_cells(column)]
        return any(self.get_cells(column)) and 10 * values.count(None) < len(values)


def parse_boolean(cell: str) -> bool | None:
    """Return the truth value that `cell` spells, or None if it spells neither. An empty cell is False."""
    if _TRUE.fullmatch(cell.lower()):
        return True
    return False if _FALSE.fullmatch(cell.lower()) else None


def read_table(path: Path, options: SourceOptions) -> Table:
    """Read the table at `path`, and find all its columns. Raise MissingColumnsError without paths or labels."""
    table = find_table(path, options)
    _find_split_columns(path, table)
    table.group_column = find_group_column(path, table.header, options)
    table.label_columns = table.label_columns or _infer_label_columns(path, table)
    if options.group is None and table.group_column in (table.split_column, *table.label_columns):
        table.group_column = None
    return table


def find_table(path: Path, options: SourceOptions) -> Table:
    """Read the table at `path`, and find its header, its column of paths and any column headed as labels."""
    table = None
    for candidate in _iterate_header_candidates(path, options):
        label_headers = [options.label_column] if options.label_column else LABEL_HEADERS
        if (label_column := find_column(path, candidate.header, label_headers)) is not None:
            table = candidate
            table.label_columns = [label_column]
            break
        table = table or candidate
    if table is None:
        expected = f"the column {options.path_column!r}" if options.path_column else "a column of images"
        raise MissingColumnsError(
            f"{path}: found no header row with {expected}; begin the file like 'path,label', or name the column of "
            "images with --path-column"
        )
    if options.label_column and not table.label_columns:
        raise make_missing_column_error(path, table.header, "label_column", options.label_column)
    table.lines = [line for line in table.lines if line.cells != table.header]
    # Columns without a header are padding, unless the first row uses them as well.
    while table.lines and not (table.header[-1] or table.lines[0].cells[len(table.header) - 1]):
        table.header = table.header[:-1]
    if not table.lines:
        raise MissingColumnsError(f"{path}: lists no images")
    return table


def _iterate_header_candidates(path: Path, options: SourceOptions) -> Iterator[Table]:
    """Yield a table for each row that has a column of paths, and so may be the header. Earlier rows are a title."""
    for lines in iterate_parses(path):
        for index, (_, cells) in enumerate(lines[:_MAX_TITLE_LINES]):
            if _find_file_name_columns(cells):
                break  # The images start above any header.
            if sum(map(bool, cells)) < 2:
                continue
            body = lines[index + 1 :]
            path_column = find_column(path, cells, [options.path_column] if options.path_column else PATH_HEADERS)
            if path_column is None and not options.path_column:
                columns = _find_file_name_columns(body[0].cells) if body else []
                path_column = columns[0] if len(columns) == 1 else find_column(path, cells, _ID_HEADERS)
            if path_column is not None:
                yield Table(cells, body, path_column)


def _find_file_name_columns(cells: list[str]) -> list[int]:
    """Return the indices of the `cells` that end in an image's suffix."""
    return [column for column, cell in enumerate(cells) if has_image_suffix(cell)]


def find_column(path: Path, header: list[str], names: Sequence[str]) -> int | None:
    """Return the index in `header` of the first of `names` that occurs, ignoring case, punctuation and a plural s."""
    if len(names) == 1 and header.count(names[0]) == 1:
        return header.index(names[0])
    normalized_header = list(map(_normalize_header, header))
    for name in filter(None, map(_normalize_header, names)):
        if normalized_header.count(name) > 1:
            raise BiozooError(f"{path}: two columns are headed {header[normalized_header.index(name)]!r}")
        if name in normalized_header:
            return normalized_header.index(name)
    return None


def find_group_column(path: Path, header: list[str], options: SourceOptions) -> int | None:
    """Return the index of the column of groups, if any. Raise if `options` name a column that `header` lacks."""
    if options.group_column is None:
        return None
    column = find_column(path, header, [options.group_column])
    if column is None and options.group is not None:
        raise make_missing_column_error(path, header, "group", options.group_column)
    return column


def make_missing_column_error(path: Path, header: list[str], option: str, name: str) -> MissingColumnsError:
    """Return the error for a column `name`, given as `option`, that is not in `header`."""
    columns = format_names(filter(None, header), 8)
    return MissingColumnsError(f"{path}: has no column {name!r} (--{option.replace('_', '-')}); it has {columns}")


def _normalize_header(header: str) -> str:
    """Return `header` in lower case, without punctuation, spaces or a final s."""
    return re.sub(r"[\W_]", "", header.lower()).removesuffix("s")


def _find_split_columns(path: Path, table: Table) -> None:
    """Set `table.split_column`, found by its header or its values, and `table.flag_columns`."""
    other_columns = [
        column for column in range(len(table.header)) if column not in (table.path_column, *table.label_columns)
    ]
    table.split_column = find_column(path, table.header, ["split"])
    for column in other_columns:
        if table.split_column is None and _holds_split_names(table.header[column], table.get_cells(column)):
            table.split_column = column
    for column in other_columns:
        first_token, *other_tokens = split_names.tokenize_name(table.header[column]) or [""]
        has_flag_prefix = first_token in ("is", "in", "for")
        name = " ".join(other_tokens) if has_flag_prefix else table.header[column]
        # Among one-hot columns, a plain "train" is a class.
        is_flag = has_flag_prefix or (table.label_columns and table.is_boolean(column))
        if is_flag and split_names.is_plain_split_name(name):
            table.flag_columns[column] = split_names.identify_splits([name])[name]
    for column, split in table.flag_columns.items():
        if split == "val" and 2 * list(map(parse_boolean, table.get_cells(column))).count(True) > len(table.lines):
            logger.info(f"{path}: {table.header[column]!r} is true for most rows, so it is not read as a split")
            table.flag_columns[column] = ""


def _holds_split_names(header: str, cells: list[str]) -> bool:
    """Return whether most `cells` mention a split. IDs such as train_001 do too, but take many values."""
    has_split_header = not _SPLIT_HEADER_WORDS.isdisjoint(split_names.tokenize_name(header))
    counts = Counter(filter(None, cells) if has_split_header else cells)
    split_counts = {cell: count for cell, count in counts.items() if split_names.parse_split_name(cell)}
    return (
        2 * sum(split_counts.values()) > counts.total()
        and len(split_counts) <= _MAX_SPLIT_SPELLINGS
        and any(map(split_names.is_plain_split_name, split_counts))
    )


def _infer_label_columns(path: Path, table: Table) -> list[int]:
    """Return the one-hot columns, or the only column that can hold labels, of a table without a header for them."""
    used_columns = (table.path_column, table.split_column, *table.flag_columns)
    columns = [
        column
        for column, header in enumerate(table.header)
        if column not in used_columns and _normalize_header(header) not in _AUXILIARY_HEADERS
    ]
    columns = [column for column in columns if column != table.group_column] or columns
    if len(columns) > 1 and all(map(table.is_boolean, columns)):
        if len({table.header[column] for column in columns}) < len(columns):
            raise BiozooError(f"{path}: two of its one-hot columns have the same header")
        return columns
    columns = [
        column for column in columns if not _LABEL_WORDS.isdisjoint(split_names.tokenize_name(table.header[column]))
    ] or columns
    # Captions and measurements hardly ever repeat.
    if len(columns) == 1 and 1 < len(set(table.get_cells(columns[0]))) <= max(2, len(table.lines) // 2):
        logger.info(f"{path}: reading the labels from the column {table.header[columns[0]]!r}")
        return columns
    headers = format_names(filter(None, table.header), 8)
    raise MissingColumnsError(f"{path}: cannot infer which of {headers} holds the classes; pass --label-column")
