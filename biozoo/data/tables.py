"""Reading CSV, TSV, JSON Lines, Parquet and plain text tables as rows of strings, through pandas."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from biozoo.data.images import IMAGE_SUFFIXES, has_image_suffix
from biozoo.errors import BiozooError, summarize_error

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 200_000_000
_DELIMITERS = ",;\t|"
_SUFFIX_PATTERN = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_AND_LABEL = re.compile(rf"(.+?(?:{_SUFFIX_PATTERN}))\s+(.+)", re.IGNORECASE)


class Line(NamedTuple):
    """A row of a table: its line number in the file, and its stripped cells."""

    number: int
    cells: list[str]


def iterate_parses(path: Path) -> Iterator[list[Line]]:
    """Yield the non-empty rows of the table at `path`, including its header, once for each way to parse it.

    A text table is parsed with each delimiter that it contains. If it is a list of paths and labels without a header,
    that reading comes last, under the header "path", "label".
    """
    import pandas as pd  # It is slow to import, and only tables need it.

    try:
        if path.suffix.lower() == ".parquet":
            yield convert_to_lines(pd.read_parquet(path))
        elif path.suffix.lower() == ".jsonl":
            text = io.StringIO(path.read_text(encoding="utf-8-sig"))
            yield convert_to_lines(pd.read_json(text, lines=True, dtype=False))
        else:
            yield from _parse_text(path, path.read_text(encoding="utf-8-sig"))
    except BiozooError:
        raise
    except UnicodeDecodeError:
        raise BiozooError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except pd.errors.ParserError as error:
        raise BiozooError(f"{path}: is a quote left open? ({summarize_error(error)})") from None
    except (OSError, ValueError, TypeError) as error:
        raise BiozooError(f"{path}: not a readable {path.suffix} table ({summarize_error(error)})") from None


def convert_to_lines(frame: "pd.DataFrame") -> list[Line]:
    """Return the column names of `frame` as line 0, and its rows from line 1. Missing values become empty cells."""
    rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return [Line(number, list(map(_format_cell, row))) for number, row in enumerate([list(frame.columns), *rows])]


def _format_cell(value: Any) -> str:
    """Return `value` as stripped text. A list of one item is that item."""
    if isinstance(value, list | np.ndarray):
        return _format_cell(value[0]) if len(value) == 1 else str([str(item) for item in value] or "")
    return str(value).strip()


def _parse_text(path: Path, text: str) -> Iterator[list[Line]]:
    """Yield the rows of `text` for each delimiter in it, and then any reading of it as a list without a header."""
    if "\0" in text:
        raise BiozooError(f"{path}: holds the control character NUL; save it as 'CSV UTF-8'")
    headerless = None
    for delimiter in filter(text.__contains__, _DELIMITERS):
        lines = _split_cells(path, text, delimiter)
        yield lines
        headerless = headerless or _add_header(lines)
    if headerless := headerless or _add_header(_split_at_whitespace(text)):
        yield headerless


def _split_cells(path: Path, text: str, delimiter: str) -> list[Line]:
    """Return the non-empty rows of `text`, split at `delimiter` and padded to one width."""
    import pandas as pd

    text_lines = text.split("\n")
    width = 1 + max(line.count(delimiter) for line in text_lines)
    if width * len(text_lines) > MAX_CELLS:
        raise BiozooError(
            f"{path}: {len(text_lines):,} rows of {width:,} columns exceed the limit of {MAX_CELLS:,} cells"
        )
    options = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True, "index_col": False}
    frame = pd.read_csv(io.StringIO(text), sep=delimiter, header=None, names=range(width), dtype=object, **options)
    rows = ([cell.strip() for cell in row] for row in frame.to_numpy().tolist())
    return [Line(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


def _split_at_whitespace(text: str) -> list[Line]:
    """Return the non-empty lines of `text`, split at the whitespace that follows an image's path."""
    lines = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line:
            match = _PATH_AND_LABEL.fullmatch(line)
            is_one_label = match and not re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", match[2]) and "\t" not in match[2]
            lines.append(Line(number, list(match.groups()) if match and is_one_label else [line, ""]))
    return lines


def _add_header(lines: list[Line]) -> list[Line] | None:
    """Return `lines` under a header if they are an image's path and a label in two columns, and otherwise None."""
    if not lines or not has_image_suffix(lines[0].cells[0]) or not lines[0].cells[1]:
        return None
    if any(any(cells[2:]) or has_image_suffix(cells[1]) for _, cells in lines):
        return None
    return [Line(0, ["path", "label"]), *lines]
