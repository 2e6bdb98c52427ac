"""Reading a directory of images: CLASS/image, optionally under a directory for each split, or with a manifest."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from biozoo._util.log import logger
from biozoo.data import split_names
from biozoo.data.columns import MissingColumnsError, find_table
from biozoo.data.image_files import FilesBySplit, LabeledFile
from biozoo.data.images import is_image, iterate_images, list_directory
from biozoo.data.labels import normalize_name
from biozoo.data.manifest import read_manifest
from biozoo.data.masks import check_no_masks
from biozoo.data.source_options import TABLE_SUFFIXES, SourceOptions
from biozoo.errors import BiozooError, format_names

_IMAGE_DIRECTORY_NAMES = frozenset({"images", "imgs", "img"})
_SHARD_WORDS = _IMAGE_DIRECTORY_NAMES | {"part", "batch", "shard", "chunk"}
_UNLABELED_NAMES = frozenset({"unknown", "unlabeled", "unlabelled"})


def read_directory(root: Path, options: SourceOptions) -> FilesBySplit:
    """Return the labeled images under `root`, in any of the layouts of docs/data.md."""
    reader = _DirectoryReader(options)
    files = reader.read_root(root)
    if options.names_columns and not reader.has_read_manifest:
        raise reader.column_error or BiozooError(f"{root}: holds no table for --path-column or --label-column")
    return files


class _DirectoryReader:
    """Lists a directory's images under `options`, and records whether a manifest labeled any of them."""

    def __init__(self, options: SourceOptions) -> None:
        self._options = options
        self.has_read_manifest = False
        self.column_error: MissingColumnsError | None = None

    def read_root(self, root: Path) -> FilesBySplit:
        """Return the labeled images under `root`, which holds splits, classes, a manifest or one such directory."""
        subdirectories = _list_image_directories(root)
        if split_directories := _find_split_directories(root, subdirectories):
            for directory in subdirectories:
                if directory not in split_directories.values():
                    logger.info(f"{directory}: skipped, since it is not named train, val or test")
            return self._read_splits(root, split_directories)
        if not _are_class_directories(subdirectories) or self._prefers_manifest(root):
            if files := self._read_manifests(root, "train"):
                return files
            if inner_directory := _find_wrapped_directory(root):
                return self.read_root(inner_directory)
        _log_unused_manifest(root)
        return {"train": self._read_classes(root)}

    def _read_splits(self, root: Path, split_directories: dict[str, Path]) -> FilesBySplit:
        """Label each split by its class directories, or else by a manifest in `root`, or else by its own manifest."""
        class_parents = {split: _find_class_parent(directory) for split, directory in split_directories.items()}
        splits_with_classes = {
            split
            for split, parent in class_parents.items()
            if _are_class_directories(_list_image_directories(parent))
            and not (self._prefers_manifest(root) or self._prefers_manifest(split_directories[split]))
        }
        listed_files = self._read_manifests(root, "train") if splits_with_classes != set(split_directories) else {}
        if not listed_files:
            _log_unused_manifest(root)
        files: FilesBySplit = defaultdict(list)
        listed_splits = set()
        for stated_split, split_files in listed_files.items():
            for file in split_files:
                containing = (split for split, path in split_directories.items() if file.path.is_relative_to(path))
                directory_split = next(containing, stated_split)
                listed_splits.add(directory_split)
                if directory_split not in splits_with_classes:
                    files[directory_split if stated_split == "train" else stated_split].append(file)
        for split, parent in class_parents.items():
            if split in splits_with_classes:
                files[split] += self._read_classes(parent)
            elif split in listed_splits:
                continue
            elif manifest_files := self._read_manifests(split_directories[split], split):
                for stated_split, split_files in manifest_files.items():
                    files[stated_split] += split_files
            elif split == "test" and len(split_directories) > 1 and _is_unlabeled(parent):
                logger.info(f"{split_directories[split]}: skipped, since its images have no labels")
            else:
                files[split] += self._read_classes(parent)
        return files

    def _read_classes(self, directory: Path) -> list[LabeledFile]:
        """Return the images in the class directories of `directory`. Unless `include` selects them, refuse masks."""
        files = list_class_images(directory)
        if self._options.include is None:
            check_no_masks(directory, files)
        return files

    def _prefers_manifest(self, directory: Path) -> bool:
        """Return whether a table overrides the subdirectories' names: by an option, or by Hugging Face's convention."""
        if self._options.names_columns:
            return bool(list_tables(directory))
        for path in list_tables(directory):
            if path.stem == "metadata":
                with suppress(BiozooError):  # A notice then names the unused table.
                    table = find_table(path, self._options)
                    return table.header[table.path_column] == "file_name" and bool(table.label_columns)
        return False

    def _read_manifests(self, directory: Path, default_split: str) -> FilesBySplit:
        """Return the files of the manifests in `directory`: one for each split, as in train.csv, or one for all."""
        paths = _list_manifests(directory) or (list_tables(directory) if self._options.names_columns else [])
        split_words = {
            path: " ".join(word for word in split_names.tokenize_name(path.stem) if word in split_names.SPLIT_WORDS)
            for path in paths
        }
        splits = split_names.identify_splits(split_words.values())
        files: FilesBySplit = defaultdict(list)
        manifests: dict[str, Path] = {}
        for path in sorted(paths, key=lambda path: split_words[path] not in splits):
            has_split_manifest = default_split in manifests and split_words[manifests[default_split]] in splits
            if has_split_manifest and split_words[path] not in splits:
                break  # train.csv takes precedence over metadata.csv.
            split = splits.get(split_words[path], default_split)
            try:
                manifest_files = read_manifest(path, self._options, split)
            except MissingColumnsError as error:
                self.column_error = error
                continue
            if manifests.setdefault(split, path) != path:
                raise BiozooError(
                    f"{directory}: both {manifests[split].name} and {path.name} hold labels; pass one as the data"
                )
            self.has_read_manifest = True
            for stated_split, split_files in manifest_files.items():
                files[stated_split] += split_files
        return files


def _find_split_directories(root: Path, subdirectories: list[Path]) -> dict[str, Path]:
    """Return the directory of each split, or an empty dict if `subdirectories` are classes."""
    names = [directory.name for directory in subdirectories]
    splits = split_names.prefer_standard_names(split_names.identify_splits(names))
    if "train" not in splits.values():
        # Names such as train_balanced and test_final stand for splits if they hold the same classes.
        qualified = split_names.identify_splits(names, allow_qualifiers=True)
        classes = [{directory.name for directory in _list_image_directories(root / name)} for name in qualified]
        if "train" in qualified.values() and len(set(qualified.values())) > 1 and len(set.intersection(*classes)) > 1:
            splits = qualified
    other_directories = [directory for directory in subdirectories if directory.name not in splits]
    if (
        other_directories
        and splits
        and _are_classes_named_like_splits([root / name for name in splits], other_directories)
    ):
        return {}
    split_directories: dict[str, Path] = {}
    for name, split in splits.items():
        if split in split_directories:
            raise BiozooError(f"{root}: has two directories for the {split} split; merge {name}/ with the other")
        split_directories[split] = root / name
    return split_directories


def _are_classes_named_like_splits(candidates: list[Path], siblings: list[Path]) -> bool:
    """Return whether `candidates` are classes like their `siblings`, as train/ is beside bus/ and car/."""
    child_names = {child.name for directory in candidates for child in _list_image_directories(directory)}
    if not child_names:  # They hold images directly, as classes do. It takes two signs that a manifest labels them.
        has_compound_name = any(directory.name.lower() not in split_names.SPLIT_WORDS for directory in candidates)
        sign_count = len(candidates) - 1 + has_compound_name + bool(_list_manifests(candidates[0].parent))
        return sign_count < 2 and not any(map(_list_manifests, candidates))
    split = split_names.STANDARD_SPLIT_WORDS.get(candidates[0].name.lower())
    is_one_of_two = len(siblings) == 1 and split in ("train", "test")
    if len(candidates) > 1 or is_one_of_two or not all(map(_list_image_directories, siblings)):
        return False
    if any(child.name in child_names for directory in siblings for child in _list_image_directories(directory)):
        raise BiozooError(
            f"{candidates[0].parent}: {candidates[0].name}/ may be a split, or a class like {siblings[0].name}/; pass "
            f"{candidates[0]} as the data, or move all these directories into a new train/"
        )
    return True


def _list_image_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` that hold an image at any depth."""
    ancestors = frozenset({directory.resolve()})
    return [child for child in list_directory(directory)[0] if any(iterate_images(child, ancestors))]


def _are_class_directories(directories: list[Path]) -> bool:
    """Return whether `directories` are classes, and neither images/ beside masks/ nor shards such as part_1/."""
    if len(directories) < 2 or any(directory.name.lower() in _IMAGE_DIRECTORY_NAMES for directory in directories):
        return False
    differ_in_words = len({tuple(split_names.get_significant_words(directory.name)) for directory in directories}) > 1
    return differ_in_words or _SHARD_WORDS.isdisjoint(split_names.tokenize_name(directories[0].name))


def _find_wrapped_directory(directory: Path) -> Path | None:
    """Return the only subdirectory of `directory` if it holds the data, as after unpacking an archive; else None."""
    subdirectories = _list_image_directories(directory)
    if len(subdirectories) == 1:
        children = _list_image_directories(subdirectories[0])
        if len(children) > 1 or any(map(_list_image_directories, children)) or _list_manifests(subdirectories[0]):
            _log_images_outside_classes(directory)
            return subdirectories[0]
    return None


def _find_class_parent(split_directory: Path) -> Path:
    """Return the parent of a split's classes: itself, or one such as seg_train/seg_train/ or train/images/."""
    names = [directory.name for directory in _list_image_directories(split_directory)]
    if len(names) == 1 and (names[0] == split_directory.name or split_names.is_generic_name(names[0])):
        return _find_wrapped_directory(split_directory) or split_directory
    return split_directory


def _is_unlabeled(directory: Path) -> bool:
    """Return whether `directory` holds its images directly, or in a placeholder class such as test/unknown/."""
    return all(
        child.name == directory.name
        or split_names.is_generic_name(child.name)
        or child.name.lower() in _UNLABELED_NAMES
        for child in _list_image_directories(directory)
    )


def list_tables(directory: Path) -> list[Path]:
    """Return the files directly in `directory` that have a table's suffix."""
    return [file for file in list_directory(directory)[1] if file.name.lower().endswith(TABLE_SUFFIXES)]


def _list_manifests(directory: Path) -> list[Path]:
    """Return the tables in `directory` that are named as holding labels: the CSV and TSV files, or else the others."""
    paths = [path for path in list_tables(directory) if split_names.is_label_file_name(path.stem)]
    return [path for path in paths if path.suffix.lower() in (".csv", ".tsv")] or paths


def _log_unused_manifest(directory: Path) -> None:
    """Log that the manifest in `directory`, if it has one, is not used. A .txt file usually lists class names."""
    paths = [path for path in _list_manifests(directory) if path.suffix.lower() != ".txt"]
    if paths and _list_image_directories(directory):
        logger.info(f"{directory}: the labels are the directories' names; to use {paths[0].name}, pass it as the data")


def _log_images_outside_classes(directory: Path) -> None:
    """Log that the images directly in `directory`, if any, are skipped."""
    if paths := list(filter(is_image, list_directory(directory)[1])):
        logger.info(f"{directory}: skipped {len(paths):,} image(s) in no class directory, such as {paths[0].name}")


def list_class_images(directory: Path) -> list[LabeledFile]:
    """Return each image under a subdirectory of `directory`, labeled with that subdirectory's name."""
    paths_by_class = {child: list(iterate_images(child)) for child in list_directory(directory)[0]}
    class_directories = [child for child, paths in paths_by_class.items() if paths]
    names = [child.name for child in class_directories]
    if not names:
        raise _make_no_classes_error(directory)
    if len(names) > 1 and not _IMAGE_DIRECTORY_NAMES.isdisjoint(map(str.lower, names)):
        raise BiozooError(
            f"{directory}: {format_names(names)} do not look like classes; pass the directory that holds the classes"
        )
    _log_images_outside_classes(directory)
    if empty_names := [child.name for child, paths in paths_by_class.items() if not paths]:
        logger.info(f"{directory}: no images in {format_names(empty_names)}")
    inner_splits = split_names.identify_splits(child.name for child in list_directory(class_directories[0])[0])
    if len(names) > 1 and len(inner_splits) > 1:
        logger.info(f"{directory}: the split directories inside its classes are ignored; arrange them as SPLIT/CLASS/")
    labels = {child: get_class_name(child) for child in class_directories}
    return [LabeledFile(path, label) for child, label in labels.items() for path in paths_by_class[child]]


def _make_no_classes_error(directory: Path) -> BiozooError:
    """Return the error for a `directory` without class directories, which suggests a table near it."""
    problem = "its images are in no class directory" if any(iterate_images(directory)) else "no images found"
    tables = list_tables(directory)
    if split_names.is_plain_split_name(directory.name):
        tables += list_tables(directory.parent)
    tables.sort(key=lambda path: path.suffix.lower() == ".txt")
    alternative = f"{tables[0]} as the data" if tables else "a .csv manifest"
    return BiozooError(f"{directory}: {problem}; expected {directory / 'CLASS' / 'image.jpg'}, or {alternative}")


def get_class_name(class_directory: Path) -> str:
    """Return the normalized name of `class_directory`. Raise if it is not valid UTF-8."""
    if any("\ud800" <= character <= "\udfff" for character in class_directory.name):  # undecodable bytes
        raise BiozooError(
            f"{class_directory.parent}: the directory name {class_directory.name!a} is not valid UTF-8; rename it"
        )
    return normalize_name(class_directory.name)
