"""The disk cache, apart from decoded images, which test_directories.py covers."""

import argparse
import os
import time

import numpy as np
import pytest

from biozoo._util import disk_cache
from biozoo.cli.cache import run_cache

ARRAY = np.arange(1000, dtype=np.uint8)


@pytest.fixture(autouse=True)
def set_up_cache(tmp_path, monkeypatch):
    """Use an empty cache with room for three copies of ARRAY."""
    monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path))
    monkeypatch.setenv("BIOZOO_CACHE_GB", "3.5e-6")
    disk_cache.start_job()


@pytest.mark.parametrize("seed", range(10))
def test_an_entry_with_a_changed_or_missing_byte_is_a_miss(seed, tmp_path):
    disk_cache.write_entry("key", [ARRAY, ARRAY[:5]])
    assert [array.tolist() for array in disk_cache.read_entry("key")] == [ARRAY.tolist(), ARRAY[:5].tolist()]
    (path,) = tmp_path.rglob("*.arrays")
    content = bytearray(path.read_bytes())
    index = np.random.default_rng(seed).integers(len(content))
    content[index] ^= 1
    path.write_bytes(content if seed % 2 else content[: index * (seed > 0)])
    assert disk_cache.read_entry("key") is None


def test_another_version_and_an_interrupted_write_leave_no_entry(monkeypatch):
    chunks = disk_cache.write_through("partial", [ARRAY, ARRAY], 2000)
    next(chunks)
    chunks.close()
    disk_cache.write_entry("key", [ARRAY])
    assert not disk_cache.has_entry("partial") and disk_cache.has_entry("key")
    monkeypatch.setattr(disk_cache, "__version__", "99.0")
    assert disk_cache.read_entry("key") is None


def test_the_least_recently_used_entry_of_an_earlier_job_is_evicted(tmp_path):
    for key in "abcd":
        disk_cache.write_entry(key, [ARRAY])
    assert [disk_cache.has_entry(key) for key in "abcd"] == [True, True, True, False]
    for age, key in enumerate("cab", 1):
        os.utime(next(tmp_path.rglob(f"{key}.*.arrays")), (time.time() - 100 * age,) * 2)
    disk_cache.write_entry("d", [ARRAY])
    assert [disk_cache.has_entry(key) for key in "abcd"] == [True, False, True, True]


def test_the_command_shows_the_size_and_clears_only_biozoos_files(tmp_path, capsys):
    (tmp_path / "decoded").mkdir()
    (tmp_path / "decoded" / "images.npy").write_bytes(bytes(2_000_000))
    (tmp_path / "notes.txt").touch()
    disk_cache.write_entry("key", [ARRAY])
    run_cache(argparse.Namespace(clear=False))
    assert f"{tmp_path}: 2.0 MB of" in capsys.readouterr().out
    run_cache(argparse.Namespace(clear=True))
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]


def test_an_invalid_limit_is_refused(monkeypatch, get_error_message):
    monkeypatch.setenv("BIOZOO_CACHE_GB", "2GB")
    assert "BIOZOO_CACHE_GB must be" in get_error_message(disk_cache.get_size_limit)
