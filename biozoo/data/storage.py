"""Images that exceed the memory limit, in a file that is read a batch at a time."""

import errno
import math
import mmap
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from biozoo._util import disk_cache
from biozoo._util.files import write_atomically
from biozoo._util.types import StrPath

# Up to this many bytes of pixels are held in arrays: all of MNIST (55 MB) or CIFAR-10 (184 MB) fits.
MEMORY_LIMIT = 200_000_000
_BATCH_BYTES = 2**22


class Store:
    """Read-only uint8 images (N, H, W, C) on disk. Indexing by an integer, slice or array of rows returns an array.

    The file stays mapped, so a running job keeps its images when another process replaces or deletes it.

    Args:
        mapped: The memory map of the file.
        rows: The rows of `mapped` that the store holds. By default all.
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, mapped: np.memmap, rows: np.ndarray | None = None) -> None:
        self._mapped = mapped
        self._rows = np.arange(len(mapped)) if rows is None else rows

    @classmethod
    def open(cls, path: StrPath) -> "Store":
        """Return the store of the .npy file at `path`."""
        return cls(npy.open_memmap(path, "r"))

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, H, W, C)."""
        return (len(self), *self._mapped.shape[1:])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> np.ndarray:
        images = np.take(np.asarray(self._mapped), self._rows[index], axis=0)
        if hasattr(mmap, "MADV_DONTNEED"):  # Otherwise every page that was ever read stays resident.
            self._mapped.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
        return images

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> Any:
        raise TypeError("pickling a Store would read all of its file into memory")

    def select(self, rows: np.ndarray | slice) -> "Store":
        """Return a store of the given `rows` over the same file, without reading it."""
        return Store(self._mapped, self._rows[rows])


Images = np.ndarray | Store


def write_store(path: StrPath, shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> Store:
    """Write uint8 `chunks` (n, H, W, C) atomically to the .npy file `path` of `shape`, and return its store."""
    _check_free_space(Path(path).parent, shape)
    with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": tuple(map(int, shape))})
        _write_chunks(file, shape, chunks)
    return Store.open(path)


def collect_images(shape: tuple[int, ...], chunks: Iterable[np.ndarray], copy_count: int = 1) -> Images:
    """Concatenate `chunks` in memory if `copy_count` arrays of `shape` fit in MEMORY_LIMIT, and else on disk."""
    if math.prod(shape) * copy_count <= MEMORY_LIMIT:
        images = np.empty(shape, np.uint8)
        start = 0
        for chunk in chunks:
            images[start : start + len(chunk)] = chunk
            start += len(chunk)
        return images
    with disk_cache.translate_write_errors(), open_temporary_file() as file:
        _check_free_space(disk_cache.make_entry_directory(), shape)
        _write_chunks(file, shape, chunks)
        return map_file(file, shape)


def open_temporary_file() -> IO[bytes]:
    """Open an unnamed file in the cache's directory. The system's temporary directory is often held in memory."""
    return tempfile.TemporaryFile(dir=disk_cache.make_entry_directory())


def map_file(file: IO[bytes], shape: tuple[int, ...]) -> Store:
    """Return a store of the raw uint8 pixels in `file`. It remains valid after the file is closed."""
    file.flush()
    return Store(np.memmap(file, np.uint8, "r", shape=shape))


def _check_free_space(directory: Path, shape: tuple[int, ...]) -> None:
    """Raise the OSError of a full disk if images of `shape` do not fit in `directory`."""
    required_bytes = math.prod(shape)
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        cause = (
            f"{shape[0]:,} images of {shape[1]}x{shape[2]} need {required_bytes / 1e9:,.1f} GB, and "
            f"{free_bytes / 1e9:,.1f} are free"
        )
        raise OSError(errno.ENOSPC, cause, str(directory))


def _write_chunks(file: IO[bytes], shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> None:
    """Write the pixels of `chunks` to `file`. Raise ValueError unless they form uint8 images of `shape`."""
    image_count = 0
    for chunk in chunks:
        if chunk.dtype != np.uint8 or chunk.shape[1:] != tuple(shape[1:]):
            raise ValueError(f"a {chunk.dtype} chunk of shape {chunk.shape} does not fit uint8 images {shape}")
        file.write(chunk.tobytes())
        image_count += len(chunk)
    if image_count != shape[0]:
        raise ValueError(f"the chunks hold {image_count} images, not {shape[0]}")


def select_rows(images: Images, rows: np.ndarray | slice) -> Images:
    """Return the given `rows` of `images`, without reading a store into memory."""
    return images.select(rows) if isinstance(images, Store) else images[rows]


def iterate_batches(images: Images) -> Iterator[np.ndarray]:
    """Yield all `images` in order, in batches of a few megabytes."""
    batch_size = max(1, _BATCH_BYTES // max(1, math.prod(images.shape[1:])))
    for start in range(0, len(images), batch_size):
        yield images[start : start + batch_size]
