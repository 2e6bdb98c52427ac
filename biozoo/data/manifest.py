"""Reading a manifest: a table of images and labels, and optionally of splits and groups."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from biozoo._util.log import logger
from biozoo.data import split_names
from biozoo.data.columns import Table, parse_boolean, read_table
from biozoo.data.image_files import FilesBySplit, LabeledFile
from biozoo.data.labels import find_invalid_label, normalize_group, normalize_name, parse_groups
from biozoo.data.manifest_files import ManifestRow, locate_files
from biozoo.data.source_options import SourceOptions
from biozoo.data.tables import Line
from biozoo.errors import BiozooError, format_names

# A spreadsheet writes the integer 3 as 3.0, 3,00 or 3.0E+00, depending on the cell's format. 3,000 is ambiguous.
_SPREADSHEET_INTEGER = re.compile(r"-?\d+([.,]0{1,2})?|-?\d([.,]\d+)?[Ee]\+\d\d")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)")


def read_manifest(manifest: Path, options: SourceOptions, default_split: str = "train") -> FilesBySplit:
    """Return the files that `manifest` lists. Rows that name no split belong to `default_split`."""
    table = read_table(manifest, options)
    splits = {} if table.split_column is None else split_names.identify_splits(set(table.get_cells(table.split_column)))
    rows = [_parse_row(manifest, table, line, splits) for line in table.lines]
    if options.has_group_array:
        groups = parse_groups(options.group, len(rows), str(manifest)).tolist()
        rows = [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]
    rows = validate_rows(manifest, _drop_unlabeled_test_rows(manifest, rows))
    files = defaultdict(list)
    first_rows: dict[Path, ManifestRow] = {}
    for row, path in zip(rows, locate_files(manifest, rows), strict=True):
        first_row = first_rows.setdefault(path, row)
        if first_row.label != row.label:
            raise BiozooError(
                f"{manifest}, lines {first_row.line_number} and {row.line_number}: {path.name} is labeled both "
                f"{first_row.label!r} and {row.label!r}; an image has one class"
            )
        files[row.split or default_split].append(LabeledFile(path, row.label, row.group))
    return files


def _parse_row(manifest: Path, table: Table, line: Line, splits: dict[str, str]) -> ManifestRow:
    """Return the validated fields of `line`. Its label and group may be empty. `splits` maps cells to splits."""
    cells = line.cells
    location = f"{manifest}, line {line.number}"
    if any(cells[len(table.header) :]):
        raise BiozooError(f"{location}: has more cells than the header; quote a cell that contains the delimiter")
    fields = {"path": cells[table.path_column], "label": _get_label(table, cells, location)}
    if table.split_column is not None:
        fields["split"] = cells[table.split_column]
    if table.group_column is not None:
        fields["group"] = cells[table.group_column]
    for name, value in fields.items():
        _validate_cell(name, value, location)
    if "split" in fields and fields["split"] not in splits:
        raise split_names.make_unknown_split_error(fields["split"], location)
    split = splits[fields["split"]] if "split" in fields else _get_flagged_split(table, cells, location)
    group = normalize_group(fields["group"]) if "group" in fields else None
    return ManifestRow(line.number, fields["path"].replace("\\", "/"), normalize_name(fields["label"]), split, group)


def _validate_cell(name: str, value: str, location: str) -> None:
    """Raise if the field `name` is a missing path or split, a spreadsheet error, or holds a control character."""
    if not value and name in ("path", "split"):
        raise BiozooError(f"{location}: the {name} is missing")
    if "\n" in value:
        raise BiozooError(f"{location}: the {name} spans several lines; is a quote left open?")
    if min(value, default=" ") < " ":
        raise BiozooError(f"{location}: the {name} {value!r} holds a control character")
    if _SPREADSHEET_ERROR.fullmatch(value):
        raise BiozooError(f"{location}: the {name} is the spreadsheet error {value}")


def _get_label(table: Table, cells: list[str], location: str) -> str:
    """Return a row's label, from its cell or from the header of its one-hot column; or "" if it has none."""
    if len(table.label_columns) == 1:
        return cells[table.label_columns[0]]
    labels = [table.header[column] for column in table.label_columns if _is_true(table, cells, column, location)]
    if len(labels) > 1:
        raise BiozooError(f"{location}: the image is marked as {format_names(labels)}; an image has one class")
    return labels[0] if labels else ""


def _get_flagged_split(table: Table, cells: list[str], location: str) -> str | None:
    """Return the split that a row's flags select, or None for the default split."""
    flags = {split: _is_true(table, cells, column, location) for column, split in table.flag_columns.items()}
    if flags.get("val"):
        return "val"
    return "test" if flags.get("test") or not flags.get("train", True) else None


def _is_true(table: Table, cells: list[str], column: int, location: str) -> bool:
    """Return the truth value of a row's cell in `column`. Raise if it is not boolean."""
    if (value := parse_boolean(cells[column])) is None:
        raise BiozooError(
            f"{location}: {table.header[column]!r} must be 0 or 1, or true or false, not {cells[column]!r}"
        )
    return value


def _drop_unlabeled_test_rows(manifest: Path, rows: list[ManifestRow]) -> list[ManifestRow]:
    """Return `rows` without a test split whose labels are all empty or -1, as in a competition."""
    test_rows = [row for row in rows if row.split == "test"]
    other_rows = [row for row in rows if row.split != "test"]
    unlabeled_markers = {"", "-1"} - {row.label for row in other_rows if row.label}
    if test_rows and other_rows and all(row.label in unlabeled_markers for row in test_rows):
        logger.info(f"{manifest}: skipped the {len(test_rows):,} test image(s), which have no labels")
        return other_rows
    return rows


def validate_rows(table_path: Path, rows: list[ManifestRow]) -> list[ManifestRow]:
    """Return `rows` with numeric labels in one spelling. Raise if a label or group is missing, or a label is a list."""
    for row in rows:
        if not row.label:
            raise BiozooError(f"{table_path}, line {row.line_number}: the label is missing")
        if row.group == "":
            raise BiozooError(
                f"{table_path}, line {row.line_number}: the group is missing; fill it in, or choose another column "
                "with --group"
            )
    labels = {row.label for row in rows}
    if all(map(_SPREADSHEET_INTEGER.fullmatch, labels)):
        spellings = {label: _format_integer(label) for label in labels}
        rows = [row._replace(label=spellings[row.label]) for row in rows]
    if invalid := find_invalid_label([row.label for row in rows]):
        label, cause = invalid
        line_number = next(row.line_number for row in rows if row.label == label)
        raise BiozooError(
            f"{table_path}, line {line_number}: the label {label!r} {cause} (--label-column selects another column)"
        )
    return rows


def _format_integer(text: str) -> str:
    """Return a spreadsheet's spelling of an integer in plain digits. Leading zeros, as in 007, are kept."""
    text = unicodedata.normalize("NFKC", text)  # This converts full-width digits.
    if text.isdecimal():
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text
