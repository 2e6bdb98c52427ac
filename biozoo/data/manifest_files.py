"""Finding the files that a manifest lists: by their paths, or else by their names or IDs in nearby directories."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from biozoo.data import split_names
from biozoo.data.images import has_image_suffix, list_directory
from biozoo.data.labels import normalize_name
from biozoo.errors import BiozooError

# A manifest can be in a home directory, which must not be searched whole.
MAX_SEARCH_DEPTH = 3
MAX_SEARCHED_DIRECTORIES = 20_000


class ManifestRow(NamedTuple):
    """One image of a manifest. `file_name` is its path or ID as written, with forward slashes."""

    line_number: int
    file_name: str
    label: str
    split: str | None
    group: str | None


def locate_files(manifest: Path, rows: list[ManifestRow]) -> list[Path]:
    """Return each row's file. For one that is not found, return the path as written, which decoding will report."""
    written_paths = [_match_unicode_form(manifest.parent / row.file_name) for row in rows]
    if any(map(os.path.isfile, written_paths)):
        return written_paths
    keys = [normalize_file_name(PurePosixPath(row.file_name).name) for row in rows]
    files_by_name = _index_images([manifest.parent])
    directory = manifest.parent.resolve()
    if files_by_name.keys().isdisjoint(keys) and split_names.is_label_file_name(directory.name):
        siblings = [sibling for sibling in list_directory(directory.parent)[0] if sibling != directory]
        files_by_name |= _index_images([sibling for sibling in siblings if split_names.is_generic_name(sibling.name)])
    manifest_split = split_names.identify_splits([manifest.stem]).get(manifest.stem, "train")
    files: list[Path | None] = []
    rejected_directories: dict[str | None, set[Path]] = defaultdict(set)
    for row, key in zip(rows, keys, strict=True):
        candidates = files_by_name[key] or files_by_name[key.removesuffix(".0")]  # pandas may write the ID 7 as 7.0.
        candidates = [file for file in candidates if _matches_listed_directories(file, row, manifest)]
        candidates = [file for file in candidates if normalize_name(file.parent.name) == row.label] or candidates
        chosen = _choose_file(candidates, row.split or manifest_split, manifest, row)
        files.append(chosen)
        rejected_directories[row.split].update(
            file.parent for file in candidates if chosen and file.parent != chosen.parent
        )
    # A file that train_images/ lacks must not be replaced by the file of the same name in test_images/.
    return [
        file if file and file.parent not in rejected_directories[row.split] else written_path
        for file, row, written_path in zip(files, rows, written_paths, strict=True)
    ]


def _match_unicode_form(path: Path) -> Path:
    """Return `path` in the Unicode normal form in which it exists. A copy through macOS can change that form."""
    if str(path).isascii():
        return path
    spellings = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (path, *spellings)), path)


def normalize_file_name(name: str) -> str:
    """Return `name` in a form that ignores case and the composition of accents."""
    return normalize_name(name).casefold()


def have_same_suffix(first_parts: Sequence[str], second_parts: Sequence[str]) -> bool:
    """Return whether two paths' components agree from the right, as far as the shorter one goes."""
    pairs = zip(reversed(first_parts), reversed(second_parts), strict=False)
    return all(normalize_file_name(first) == normalize_file_name(second) for first, second in pairs)


def _index_images(directories: list[Path]) -> dict[str, list[Path]]:
    """Map normalized names and stems to the images in and under `directories`, searching breadth first."""
    files_by_name = defaultdict(list)
    remaining_count = MAX_SEARCHED_DIRECTORIES
    for _ in range(MAX_SEARCH_DEPTH + 1):
        next_level = []
        for directory in directories:
            with suppress(BiozooError):  # The directory may be another user's.
                subdirectories, files = list_directory(directory)
                next_level += subdirectories
                for file in files:
                    if has_image_suffix(file.name):
                        files_by_name[normalize_file_name(file.name)].append(file)
                        files_by_name[normalize_file_name(file.stem)].append(file)
        remaining_count -= len(directories)
        directories = next_level[:remaining_count]
    return files_by_name


def _matches_listed_directories(file: Path, row: ManifestRow, manifest: Path) -> bool:
    """Return whether the directories of `file` agree with those in `row`, which may come from another machine."""
    listed_directories = PurePosixPath(row.file_name).parts[:-1]
    if not listed_directories:
        return True
    return have_same_suffix(listed_directories, _get_directory_names(file, manifest) or [file.parent.resolve().name])


def _get_directory_names(file: Path, manifest: Path) -> list[str]:
    """Return the names of the directories that lead from the one of `manifest` down to `file`."""
    return [part for part in Path(os.path.relpath(file.parent, manifest.parent)).parts if part != ".."]


def _choose_file(candidates: list[Path], split: str, manifest: Path, row: ManifestRow) -> Path | None:
    """Choose among files of one name: prefer a directory of `split`, and then images/ to masks/. Raise on a tie."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None

    def get_priority(file: Path) -> tuple[bool, ...]:
        """Return the sort key of `file`, which is larger for a better match."""
        names = _get_directory_names(file, manifest)
        splits = {parsed.split for parsed in map(split_names.parse_split_name, names) if parsed}
        is_generic = all(map(split_names.is_generic_name, names))
        return split in splits, split == "val" and "train" in splits, not splits, is_generic

    best, second = sorted(candidates, key=get_priority, reverse=True)[:2]
    if get_priority(best) == get_priority(second):
        raise BiozooError(
            f"{manifest}, line {row.line_number}: {row.file_name!r} may be {best} or {second}; write the whole path"
        )
    return best
