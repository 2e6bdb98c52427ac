"""Options that select a source's images, labels and groups."""

import os
import re
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path, PurePosixPath
from typing import Any

from biozoo.data.split_names import identify_splits
from biozoo.errors import BiozooError, format_names

DEFAULT_GROUP_COLUMN = "group"
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".txt")


@dataclass(frozen=True, eq=False)
class SourceOptions:
    """The keywords of `biozoo.data.load` that select a source's images, labels and groups, as one value.

    Attributes:
        group: The name of a table's column of groups, the path of a table that lists each file's group, an array with
            a group for each image, or a dict of such arrays by split. None uses a column named `group` if there is
            one, and otherwise groups near duplicates. False groups only identical images, and excludes none.
        group_pattern: A regular expression whose capture groups, or else whole match, identify a file's group. It is
            searched in the file names if it has no "/" and matches them all, and otherwise in the relative paths.
        include: One or more glob patterns. Only files whose relative path matches one, from the right, are loaded.
            A pattern that starts with "!" excludes the files that it matches.
        path_column: The name of a table's column of images.
        label_column: The name of a table's column of labels.

    Examples:
        >>> SourceOptions(group="patient", include="*.jpg").to_record()
        {'group': 'patient', 'include': ['*.jpg']}
    """

    group: Any = None
    group_pattern: str | None = None
    include: str | Sequence[str] | None = None
    path_column: str | None = None
    label_column: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.group, os.PathLike):
            object.__setattr__(self, "group", os.fspath(self.group))
        if self.group is True:
            object.__setattr__(self, "group", None)
        if isinstance(self.group_pattern, re.Pattern):
            object.__setattr__(self, "group_pattern", self.group_pattern.pattern)
        for name in ("group_pattern", "path_column", "label_column"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and value):
                raise BiozooError(f"{name} must be a non-empty string, not {value!r}")
        if not all(isinstance(pattern, str) and pattern.strip("!./") for pattern in self.include_patterns):
            raise BiozooError(
                f"include must be a glob pattern such as '*.jpg', or a list of them, not {self.include!r}"
            )
        if self.group_pattern is not None:
            self._validate_group_pattern(self.group_pattern)

    def _validate_group_pattern(self, pattern: str) -> None:
        """Raise BiozooError if `pattern` is not a regular expression, or if `group` is set as well."""
        if self.group is not None:
            raise BiozooError("group (--group) and group_pattern (--group-pattern) are mutually exclusive")
        try:
            re.compile(pattern)
        except re.error as error:
            raise BiozooError(f"group_pattern {pattern!r} is not a regular expression: {error}") from None

    @property
    def include_patterns(self) -> list[Any]:
        """`include` as a list, which is empty if every file is included."""
        if self.include is None:
            return []
        return list(self.include) if isinstance(self.include, list | tuple) else [self.include]

    @property
    def has_group_array(self) -> bool:
        """Whether `group` holds the groups themselves, as an array or a dict of arrays."""
        return not isinstance(self.group, str | bool | None)

    @property
    def names_columns(self) -> bool:
        """Whether `path_column` or `label_column` is set, so that the labels must come from a table."""
        return bool(self.path_column or self.label_column)

    @property
    def group_table(self) -> Path | None:
        """The path of the table that `group` names, or None if it names none."""
        is_table = isinstance(self.group, str) and Path(self.group).suffix.lower() in TABLE_SUFFIXES
        return Path(self.group).expanduser() if is_table else None

    @property
    def group_column(self) -> str | None:
        """The name of the column to take the groups from, or None if they come from elsewhere."""
        if self.group is None and self.group_pattern is None:
            return DEFAULT_GROUP_COLUMN
        return self.group if isinstance(self.group, str) and self.group_table is None else None

    def includes_file(self, relative_path: str) -> bool:
        """Return whether `include` selects the file at `relative_path`, which has forward slashes."""
        path = PurePosixPath(relative_path)
        included = [pattern for pattern in self.include_patterns if not pattern.startswith("!")]
        excluded = [pattern[1:] for pattern in self.include_patterns if pattern.startswith("!")]
        if any(path.match(pattern, case_sensitive=False) for pattern in excluded):
            return False
        return not included or any(path.match(pattern, case_sensitive=False) for pattern in included)

    def get_group_arrays(self, splits: Sequence[str], source_name: str) -> dict[str, Any]:
        """Return the array in `group` for each of a source's `splits`, or an empty dict if `group` holds none."""
        if not self.has_group_array:
            return {}
        arrays = self.group if isinstance(self.group, Mapping) else {splits[0]: self.group}
        split_by_key = identify_splits(map(str, arrays))
        arrays = {split_by_key.get(str(key), str(key)): array for key, array in arrays.items()}
        if arrays.keys() != set(splits):
            raise BiozooError(f"{source_name}: group must be a dict with an array for each of {format_names(splits)}")
        return arrays

    def refuse_options(self, names: Iterable[str], source_name: str, source_kind: str) -> None:
        """Raise BiozooError if any of the options `names` is set, since a source of `source_kind` would ignore it."""
        for name in names:
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise BiozooError(f"{source_name}: {name} (--{name.replace('_', '-')}) does not apply to {source_kind}")

    @classmethod
    def pop_from(cls, keywords: MutableMapping[str, Any]) -> "SourceOptions":
        """Remove the source options from `keywords`, and return them as one value."""
        return cls(**{field.name: keywords.pop(field.name) for field in fields(cls) if field.name in keywords})

    def override(self, other: "SourceOptions") -> "SourceOptions":
        """Return a copy in which each option that is set in `other` replaces this one's."""
        changes = other.to_keywords()
        if "group" in changes or "group_pattern" in changes:
            changes = {"group": None, "group_pattern": None} | changes
        return replace(self, **changes)

    def resolve_paths(self) -> "SourceOptions":
        """Return a copy in which a table of groups has an absolute path, and so is found from any directory."""
        return replace(self, group=self.group_table.resolve()) if self.group_table else self

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that are set, as keywords of `load`."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def to_record(self) -> dict[str, Any]:
        """Return the options that are set, as JSON values. An array of groups is data, and is omitted."""
        record = self.to_keywords()
        if self.has_group_array:
            del record["group"]
        if self.include is not None:
            record["include"] = self.include_patterns
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "SourceOptions":
        """Return the options that `to_record` stored in `record`."""
        return cls(**record)
