"""The size-limited disk cache of decoded images, corrupted images and features.

An entry is one file: a sequence of .npy arrays, followed by a checksum. Its name holds its key and biozoo's version.
A missing, damaged or oversized entry is recomputed by the caller.
"""

import hashlib
import math
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import platformdirs
from filelock import FileLock, Timeout
from numpy.lib import format as npy

from biozoo import __version__
from biozoo._util.files import write_atomically
from biozoo.errors import BiozooError, summarize_error

DEFAULT_LIMIT_GB = 10
MAX_IDLE_SECONDS = 30 * 24 * 3600
_ENTRIES = "entries"
# Version 0.2 kept decoded images, which may be private, in the last two. `clear_cache` must delete those too.
_DIRECTORY_NAMES = (_ENTRIES, "decoded", "scratch")
_CHECKSUM_BYTES = 4
_READ_BLOCK_BYTES = 2**20

_job_start_time = time.time()


class CacheUsage(NamedTuple):
    """The cache's directory, the total size of its files, and its size limit."""

    directory: Path
    size_bytes: int
    limit_bytes: int


def start_job() -> None:
    """Allow the eviction of entries that earlier jobs of this process used."""
    global _job_start_time
    _job_start_time = time.time() - 1  # File timestamps are coarser than the system clock.


def get_cache_root() -> Path:
    """Return `$BIOZOO_CACHE`, or else the platform's cache directory for biozoo."""
    return Path(os.environ.get("BIOZOO_CACHE") or platformdirs.user_cache_dir("biozoo")).expanduser()


def get_size_limit() -> int:
    """Return the cache's size limit in bytes, which `$BIOZOO_CACHE_GB` sets in gigabytes."""
    text = os.environ.get("BIOZOO_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return round(float(text) * 1e9)
    raise BiozooError(f"BIOZOO_CACHE_GB must be a non-negative number of gigabytes, not {text!r}")


def make_entry_directory() -> Path:
    """Create and return the directory of entries. Only its owner has access, since images may be private."""
    directory = get_cache_root() / _ENTRIES
    with translate_write_errors():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


@contextmanager
def translate_write_errors() -> Iterator[None]:
    """Convert the OSError of a full or read-only cache directory to a BiozooError."""
    try:
        yield
    except OSError as error:
        raise BiozooError(
            f"{get_cache_root()}: cannot write to the cache ({summarize_error(error)}); set BIOZOO_CACHE to another "
            "directory"
        ) from None


def compute_key(*values: object) -> str:
    """Return a hexadecimal hash of the bytes of arrays, and of the `ascii` representation of other `values`."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode())
    return digest.hexdigest()[:32]


def create_lock(key: str) -> FileLock:
    """Return the inter-process lock of `key`, not yet acquired."""
    return FileLock(make_entry_directory() / f"{key}.lock", thread_local=False)


def has_entry(key: str) -> bool:
    """Return whether `key` has an entry, without verifying it, and protect the entry from eviction by this job."""
    with suppress(FileNotFoundError):
        os.utime(_get_entry_path(key))
        return True
    return False


def read_entry(key: str) -> Iterator[np.ndarray] | None:
    """Return an iterator over the arrays cached under `key`, or None if the entry is missing or damaged."""
    file = _open_verified_entry(key)
    return None if file is None else _iterate_arrays(file)


def write_through(
    key: str, chunks: Iterable[np.ndarray], size_bytes: int, max_fraction: float = 1.0
) -> Iterator[np.ndarray]:
    """Yield `chunks`, and cache them under `key` if `size_bytes` fit and no other process is writing the entry.

    Args:
        key: The entry's key, from `compute_key`.
        chunks: The arrays. The entry appears only once all have been consumed.
        size_bytes: Their total size.
        max_fraction: The fraction of the size limit that this job's entries may fill, including this one.
    """
    with _create_entry(key, size_bytes, max_fraction) as writer:
        for chunk in chunks:
            if writer is not None:
                npy.write_array(writer, chunk, allow_pickle=False)
            yield chunk


def write_entry(key: str, arrays: Sequence[np.ndarray]) -> None:
    """Cache `arrays` under `key`, if they fit."""
    list(write_through(key, arrays, sum(array.nbytes for array in arrays)))


def write_mapped_entry(key: str, shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> np.memmap | None:
    """Cache uint8 `chunks` as one array of `shape`, and return its memory map.

    If the array does not fit, return None without consuming `chunks`.
    """
    with _create_entry(key, math.prod(shape)) as writer:
        if writer is None:
            return None
        npy.write_array_header_1_0(writer, {"descr": "|u1", "fortran_order": False, "shape": tuple(map(int, shape))})
        for chunk in chunks:
            writer.write(chunk.tobytes())
    return npy.open_memmap(_get_entry_path(key), "r")


def map_entry(key: str) -> np.memmap | None:
    """Return the array that `write_mapped_entry` cached, or None if the entry is missing or damaged."""
    file = _open_verified_entry(key)
    if file is None:
        return None
    with file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        return np.memmap(file, dtype, "r", file.tell(), shape)


def remove_entries(key_prefix: str, except_prefix: str | None = None) -> None:
    """Delete the entries whose keys start with `key_prefix` but not with `except_prefix`."""
    for path in make_entry_directory().glob(f"{key_prefix}*.arrays"):
        if except_prefix is None or not path.name.startswith(except_prefix):
            _delete_file(path)


def measure_usage() -> CacheUsage:
    """Return the cache's directory, size and limit."""
    paths = (path for name in _DIRECTORY_NAMES for path in (get_cache_root() / name).rglob("*") if path.is_file())
    return CacheUsage(get_cache_root(), sum(size for _, size, _ in _stat_files(paths)), get_size_limit())


def clear_cache() -> None:
    """Delete all entries. Other files in the cache's root are not biozoo's, and remain."""
    for name in _DIRECTORY_NAMES:
        with suppress(FileNotFoundError):
            shutil.rmtree(get_cache_root() / name)


class _ChecksumWriter:
    """Writes to `file`, and accumulates the CRC-32 of `key` and of all written bytes."""

    def __init__(self, file: IO[bytes], key: str) -> None:
        self._file = file
        self.checksum = zlib.crc32(key.encode())

    def write(self, content: bytes) -> None:
        """Append `content` to the file, and update `checksum`."""
        self.checksum = zlib.crc32(content, self.checksum)
        with translate_write_errors():
            self._file.write(content)


@contextmanager
def _create_entry(key: str, size_bytes: int, max_fraction: float = 1.0) -> Iterator[Any]:
    """Yield a writer for the entry of `key`, or None if `size_bytes` do not fit or another process holds its lock."""
    lock = create_lock(key)
    with translate_write_errors(), suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        if not (lock.is_locked and _evict_entries(size_bytes, max_fraction)):
            yield None
            return
        with write_atomically(_get_entry_path(key)) as temporary_path, temporary_path.open("wb") as file:
            writer = _ChecksumWriter(file, key)
            yield writer
            writer.write(writer.checksum.to_bytes(_CHECKSUM_BYTES))
    finally:
        lock.release()


def _get_entry_path(key: str) -> Path:
    """Return the path of the entry of `key` for this version of biozoo."""
    return make_entry_directory() / f"{key}.{__version__}.arrays"


def _open_verified_entry(key: str) -> IO[bytes] | None:
    """Open the entry of `key` and mark it as used. Return None if it is missing, or delete it if it is damaged."""
    path = _get_entry_path(key)
    try:
        os.utime(path)
        file = path.open("rb")
    except FileNotFoundError:
        return None
    payload_bytes = _get_payload_size(file)
    checksum = zlib.crc32(key.encode())
    for offset in range(0, payload_bytes, _READ_BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_READ_BLOCK_BYTES, payload_bytes - offset)), checksum)
    if file.read() != checksum.to_bytes(_CHECKSUM_BYTES):
        file.close()
        _delete_file(path)
        return None
    file.seek(0)
    return file


def _get_payload_size(file: IO[bytes]) -> int:
    """Return the number of bytes of an open entry that precede its checksum."""
    return os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES


def _iterate_arrays(file: IO[bytes]) -> Iterator[np.ndarray]:
    """Yield the arrays of an open entry, and then close it."""
    with file:
        while file.tell() < _get_payload_size(file):
            yield np.load(file)


def _evict_entries(size_bytes: int, max_fraction: float) -> bool:
    """Delete expired entries, and then the least recently used until `size_bytes` fit. Return whether they do.

    Entries that the current job has used are never evicted, since it reads them again in the same order.
    """
    directory = make_entry_directory()
    entries = sorted(_stat_files(directory.glob("*.arrays")))
    used_bytes = sum(size for _, size, _ in entries)
    job_bytes = sum(size for last_use, size, _ in entries if last_use >= _job_start_time)
    limit_bytes = min(get_size_limit(), (shutil.disk_usage(directory).free + used_bytes) // 2)
    fits = job_bytes + size_bytes <= max_fraction * limit_bytes
    target_bytes = limit_bytes - size_bytes if fits else limit_bytes
    for last_use, size, path in entries:
        is_expired = last_use < time.time() - MAX_IDLE_SECONDS
        if is_expired or (used_bytes > target_bytes and last_use < _job_start_time):
            _delete_file(path)
            _delete_file(path.with_name(f"{path.name.partition('.')[0]}.lock"))
            used_bytes -= size
    return fits


def _stat_files(paths: Iterable[Path]) -> Iterator[tuple[float, int, Path]]:
    """Yield the modification time, size and path of each file that another process has not just deleted."""
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            yield status.st_mtime, status.st_size, path


def _delete_file(path: Path) -> None:
    """Delete `path`, unless it is already gone or Windows refuses because a process has mapped it."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()
