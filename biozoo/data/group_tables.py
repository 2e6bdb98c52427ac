"""Taking the groups of a directory's or manifest's files from a separate table of paths and groups."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from biozoo.data import split_names
from biozoo.data.columns import Table, find_column, find_table, make_missing_column_error
from biozoo.data.directories import list_tables
from biozoo.data.image_files import FilesBySplit, LabeledFile
from biozoo.data.labels import normalize_group
from biozoo.data.manifest_files import have_same_suffix, normalize_file_name
from biozoo.data.source_options import DEFAULT_GROUP_COLUMN, SourceOptions
from biozoo.errors import BiozooError

# Maps a normalized file name or ID to the directories and the group of each row that lists it.
_GroupIndex = dict[str, list[tuple[tuple[str, ...], str]]]


def add_groups(origin: Path, files: FilesBySplit, options: SourceOptions) -> FilesBySplit:
    """Return `files` with the groups of the table that `options` name, or of tables in the directory `origin`."""
    if all(file.group for split_files in files.values() for file in split_files):
        return files
    if options.has_group_array:
        raise BiozooError(f"{origin}: a directory's files have no order for an array of groups; pass group_pattern")
    tables = _find_group_tables(origin, options)
    if not tables:
        if isinstance(options.group, str):
            raise BiozooError(
                f"{origin}: holds no table of images with a column {options.group!r} (--group); pass the path of one, "
                "or --group-pattern"
            )
        return files
    index: _GroupIndex = defaultdict(list)
    for table in tables.values():
        assert table.group_column is not None
        for name, group in zip(table.get_cells(table.path_column), table.get_cells(table.group_column), strict=True):
            path = PurePosixPath(name.replace("\\", "/"))
            index[normalize_file_name(path.name)].append((path.parts[:-1], normalize_group(group)))
    table_names = ", ".join(map(str, tables))
    return {
        split: [file._replace(group=_look_up_group(file, index, table_names)) for file in split_files]
        for split, split_files in files.items()
    }


def _find_group_tables(origin: Path, options: SourceOptions) -> dict[Path, Table]:
    """Return the table that `options` name, or else the tables in `origin` that have the column of groups."""
    if path := options.group_table:
        table = find_table(path, SourceOptions())
        table.group_column = _find_table_group_column(path, table)
        return {path: table}
    tables = {}
    for path in list_tables(origin) if options.group_column and origin.is_dir() else []:
        if options.group or split_names.is_label_file_name(path.stem) or DEFAULT_GROUP_COLUMN in path.stem.lower():
            with suppress(BiozooError):  # A file beside the images need not be a table of them.
                table = find_table(path, replace(options, label_column=None))
                table.group_column = find_column(path, table.header, [str(options.group_column)])
                if table.group_column is not None:
                    tables[path] = table
    return tables


def _find_table_group_column(path: Path, table: Table) -> int:
    """Return the index of the column named `group`, or else of the only column beside the paths and labels."""
    column = find_column(path, table.header, [DEFAULT_GROUP_COLUMN])
    if column is not None:
        return column
    other_columns = set(range(len(table.header))) - {table.path_column, *table.label_columns}
    if len(other_columns) != 1:
        raise make_missing_column_error(path, table.header, "group", DEFAULT_GROUP_COLUMN)
    return other_columns.pop()


def _look_up_group(file: LabeledFile, index: _GroupIndex, table_names: str) -> str:
    """Return the group of the rows that list `file` by name or stem. Raise unless there is exactly one."""
    rows = index.get(normalize_file_name(file.path.name)) or index.get(normalize_file_name(file.path.stem), [])
    directories = file.path.absolute().parts[:-1]
    groups = {group for listed_directories, group in rows if have_same_suffix(listed_directories, directories)}
    if len(groups) != 1 or "" in groups:
        problem = "several groups" if len(groups) > 1 else "no group"
        raise BiozooError(f"{table_names}: gives {problem} for {file.path}; each image needs one (--group)")
    return groups.pop()
