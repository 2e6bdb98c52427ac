"""Atomic file writes, file hashes and CSV escaping."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with the same suffix. It replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".partial-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:  # ENOSPC carries no filename
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 and without translating line endings."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def hash_file(path: Path) -> str:
    """Return the first 16 hexadecimal digits of the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def escape_csv_cell(cell: Any) -> Any:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would otherwise evaluate it as a formula."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", r"\r")  # the csv module may leave it unquoted, and what follows would start a row
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
