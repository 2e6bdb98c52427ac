"""Splits of encoded images, such as the files of a directory or a manifest."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from biozoo._util import progress
from biozoo._util.types import Size
from biozoo.data import decoding, image_stats, storage
from biozoo.data.cached_split import CachedSplit
from biozoo.data.images import prepare_image
from biozoo.data.labels import normalize_name
from biozoo.data.preparation import Preparation
from biozoo.data.raw import Example, ImageCollector, PreparedImages, RawData, RawSplit, collect_examples
from biozoo.data.source_options import SourceOptions
from biozoo.errors import BiozooError

# Each thread holds a few copies of one full-sized photograph.
_THREAD_COUNT = min(8, os.cpu_count() or 1)
_MAX_LISTED_PROBLEMS = 5
_COLOR_SAMPLE_SIZE = 100


class LabeledFile(NamedTuple):
    """An image file, its class name, and its group if the source gives one."""

    path: Path
    label: str
    group: str | None = None


FilesBySplit = dict[str, list[LabeledFile]]


class EncodedImage(NamedTuple):
    """An image to decode, its class name, and its `ImageStats.rank`, or None to rank it by its content."""

    file: decoding.ImageFile
    label: str
    rank: int | None


class UnreadableImagesError(BiozooError):
    """Some images cannot be read. The message names the first few, and `problems` has a line for each."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = problems
        count = "1 image" if len(problems) == 1 else f"{len(problems):,} images"
        unlisted_count = len(problems) - _MAX_LISTED_PROBLEMS
        suffix = f"; and {unlisted_count:,} more" if unlisted_count > 0 else ""
        super().__init__(f"cannot read {count}: {'; '.join(problems[:_MAX_LISTED_PROBLEMS])}{suffix}")


class EncodedSplit(RawSplit):
    """A split of `image_count` encoded images, which are decoded in a thread pool."""

    image_count: int

    @abstractmethod
    def iterate_encoded_images(self) -> Iterator[EncodedImage]:
        """Yield the images, always in the same order."""

    def iterate_sizes(self) -> Iterator[Size]:
        return (size for size, _ in self._iterate_headers())

    def may_have_color(self) -> bool:
        return any(allows_color for _, allows_color in islice(self._iterate_headers(), _COLOR_SAMPLE_SIZE))

    def _iterate_headers(self) -> Iterator[tuple[Size, bool]]:
        """Yield `read_header` of each readable image. `read_images` reports the others."""
        options = {"total": self.image_count, "unit": " images", "delay": 0.5}
        for image in progress.create_bar(self.iterate_encoded_images(), label="Reading headers", **options):
            with suppress(BiozooError):
                yield decoding.read_header(image.file)

    def read_images(
        self, preparation: Preparation, collect_images: ImageCollector = storage.collect_images
    ) -> PreparedImages:
        examples = self._iterate_examples(preparation)
        return collect_examples(examples, self.image_count, preparation.shape, collect_images)

    def _iterate_examples(self, preparation: Preparation) -> Iterator[Example]:
        """Yield the readable images as examples, and then raise UnreadableImages if there were others."""
        problems = []
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            # Batches bound the memory of pending results. `map(buffersize=)` would, but needs Python 3.14.
            for batch in batched(self.iterate_encoded_images(), 32 * _THREAD_COUNT):
                for result in pool.map(partial(_decode_example, preparation), batch):
                    if isinstance(result, str):
                        problems.append(result)
                    else:
                        yield result
        if problems:
            raise UnreadableImagesError(problems)


def _decode_example(preparation: Preparation, image: EncodedImage) -> Example | str:
    """Return `image` decoded, measured and prepared; or the error message if it cannot be read."""
    try:
        raw_image = decoding.read_raw_image(image.file)
    except BiozooError as error:
        return str(error)
    stats = image_stats.measure_image(raw_image)
    if image.rank is not None:
        stats = stats._replace(rank=image.rank)
    thumbnail = image_stats.create_thumbnail(raw_image, stats)
    return Example(prepare_image(raw_image, preparation), image.label, stats, thumbnail)


class FileSplit(EncodedSplit):
    """A split of `files`, sorted by class and name. `file_names` holds their paths relative to `root`."""

    def __init__(self, files: Iterable[LabeledFile], root: Path) -> None:
        self._files = sorted(files, key=lambda file: (_get_portable_name(file), normalize_name(str(file.path))))
        self.image_count = len(self._files)
        self.file_names = np.array([get_relative_name(file.path, root) for file in self._files], str)
        if any(file.group for file in self._files):
            self.groups = np.array([file.group or "" for file in self._files], str)

    def compute_state(self) -> int:
        """Return a hash that changes whenever a file or a label does."""
        return hash_file_states((file.path, file.label) for file in self._files)

    def get_classes(self) -> set[str]:
        return {file.label for file in self._files}

    def describe_image(self, row: int) -> str:
        return str(self._files[row].path)

    def iterate_encoded_images(self) -> Iterator[EncodedImage]:
        # Ranking by name keeps an image in its split when it is retouched or converted to another format.
        for file in self._files:
            yield EncodedImage(file.path, file.label, image_stats.hash_bytes(ascii(_get_portable_name(file)).encode()))


def create_file_splits(origin: Path, files: Mapping[str, list[LabeledFile]], options: SourceOptions) -> RawData:
    """Return the cached splits of the `files` that the directory or manifest `origin` lists."""
    root = get_data_root(origin)
    splits: dict[str, RawSplit] = {}
    for split_name, split_files in files.items():
        split = FileSplit(split_files, root)
        location = (str(origin.resolve()), split_name, *options.include_patterns, options.label_column or "")
        splits[split_name] = CachedSplit(split, location, split.compute_state())
    return RawData(splits)


def get_data_root(origin: Path) -> Path:
    """Return the directory to which the file names of the directory or manifest `origin` are relative."""
    return origin if origin.is_dir() else origin.parent


def get_relative_name(path: Path, root: Path) -> str:
    """Return `path` relative to `root`, with forward slashes. Undecodable bytes in it are escaped."""
    text, prefix = path.as_posix(), root.as_posix().rstrip("/") + "/"
    if text.startswith(prefix):  # This is much faster than `relpath`.
        text = text.removeprefix(prefix)
    elif path.drive == root.absolute().drive:
        text = Path(os.path.relpath(path, root)).as_posix()
    return text.encode(errors="backslashreplace").decode()


def _get_portable_name(file: LabeledFile) -> tuple[str, str]:
    """Return the class and stem of `file`, in a form that survives a copy to another system or format."""
    return file.label, normalize_name(file.path.stem).casefold()


def hash_file_states(files: Iterable[tuple[Path, object]]) -> int:
    """Return a hash of each path's name, size and timestamps, and of the value that is paired with it."""
    return image_stats.hash_bytes(*(ascii((value, _get_file_state(path))).encode() for path, value in files))


def _get_file_state(path: Path) -> tuple[object, ...]:
    """Return values that change when `path` is modified. Only the change time reveals a replacement by `cp -p`."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return (path.name,)
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
