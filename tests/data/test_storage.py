import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from biozoo.data import Store, load, write_store

INDICES = [3, -1, slice(None), slice(5, 50, 7), slice(0), slice(None, None, -1), [4, 5, 6, 1, 1, 0], np.arange(60) > 9]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_a_store_reads_like_an_array(index, arrays, tmp_path):
    images = arrays[0]
    stored = write_store(tmp_path / "a.npy", images.shape, np.array_split(images, 7))
    assert (stored.shape, len(stored)) == (images.shape, 60)
    np.testing.assert_array_equal(stored[index], images[index], strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), images)


def test_threads_share_a_selection_that_outlives_its_store_and_file(arrays, tmp_path):
    images, rng = arrays[0], np.random.default_rng(0)
    selection = write_store(tmp_path / "a.npy", images.shape, [images]).select(np.arange(0, 60, 2))
    (tmp_path / "a.npy").unlink()
    batches = rng.integers(0, 30, (200, 8))
    with ThreadPoolExecutor(4) as pool:
        assert (np.stack(list(pool.map(selection.__getitem__, batches))) == images[::2][batches]).all()


def test_a_failed_write_leaves_the_old_file(arrays, tmp_path):
    images, path = arrays[0], tmp_path / "a.npy"
    write_store(path, images.shape, [images])
    for chunks in ([images[:59]], [images / 255], [images[:, 1:]]):
        with pytest.raises(ValueError, match="chunk"):
            write_store(path, images.shape, chunks)
    assert list(tmp_path.iterdir()) == [path]
    assert (Store.open(path)[:] == images).all()


def test_images_that_would_fill_the_disk_are_refused_at_once(arrays, get_error_message, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: SimpleNamespace(free=10**9))
    assert "60 images of 8000x8000 need 11.5 GB, and 1.0 are free" in get_error_message(load, arrays, size=(8000, 8000))
