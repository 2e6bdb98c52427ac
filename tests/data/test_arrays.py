import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from biozoo.data import Store, load, load_test, storage
from biozoo.data.images import read_image


def test_digits_are_mlxtends_in_stratified_splits():
    from mlxtend.data import mnist_data

    data = load()
    assert (data.name, data.image_shape, data.cut) == ("digits", (28, 28, 1), ("val", "test"))
    assert data.class_names == tuple("0123456789")
    splits = (data.train, data.val, data.test)
    assert [np.bincount(split.labels).tolist() for split in splits] == [[350] * 10, [50] * 10, [100] * 10]
    loaded = {(x.tobytes(), y) for split in splits for x, y in zip(split.images, split.labels, strict=True)}
    assert loaded == {(x.astype(np.uint8).tobytes(), y) for x, y in zip(*mnist_data(), strict=True)}


def test_the_splits_of_digits_never_change():
    """Saved runs are scored on this split. Moving it would put their training images in the test set."""
    assert load().fingerprint == "d77f0da7c14a26e2"


def test_loading_digits_imports_no_slow_library():
    code = "import sys, biozoo.data as d; d.load(); print({'tensorflow', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_mnist_gets_its_customary_splits(reference_data):
    data = load(reference_data / "mnist.npz")
    assert (len(data.train), len(data.val), data.cut) == (50_000, 10_000, ("val",))
    with np.load(reference_data / "mnist.npz") as file:
        assert (data.test.images[..., 0] == file["x_test"]).all() and (data.test.labels == file["y_test"]).all()


EQUIVALENT_FORMS = {
    "floats to 1": lambda x, y: (x / 255, y),
    "half floats": lambda x, y: ((x / 255).astype(np.float16), y),
    "floats to 255": lambda x, y: (x.astype(np.float32), y),
    "12 bits": lambda x, y: (x.astype(np.uint16) * 16, y),
    "16 bits as floats": lambda x, y: (x * 257.0, y),
    "lists": lambda x, y: [x.tolist(), y.tolist()],
    "channels first": lambda x, y: (x.transpose(0, 3, 1, 2), y),
    "one-hot": lambda x, y: (x, np.eye(3)[y]),
    "column": lambda x, y: (x, y[:, None]),
    "float labels": lambda x, y: (x, y.astype(float)),
    "bytes": lambda x, y: (x, y.astype("S")),
    "series": lambda x, y: (x, pd.Series(y.astype(str))),
    "dict": lambda x, y: {"Training": (x, y)},
}


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_other_forms_give_the_same_data(form, arrays):
    data = load(EQUIVALENT_FORMS[form](*arrays))
    assert data.fingerprint == load(arrays).fingerprint
    assert data.train.images.dtype == np.uint8 and data.train.labels.dtype == np.int32
    assert (data.train.images == arrays[0][data.train.images[:, 0, 0, 0]]).all()


INVALID_FORMS = {
    "NaN": lambda x, y: (np.where(x == 7, np.nan, x), y),
    "from -1 to 1": lambda x, y: (x / 127.5 - 1, y),
    "from 0 to 2.55": lambda x, y: (x / 100, y),
    "from 0 to 255000": lambda x, y: (x.astype(int) * 1000, y),
    "from 0 to 280.5": lambda x, y: (x * 1.1, y),
    "have shape (60, 144)": lambda x, y: (x.reshape(60, -1), y),
    "have shape (60, 6, 8, 2)": lambda x, y: (x[..., :2], y),
    "differ in shape": lambda x, y: ([x[0, :3], *x[1:]], y),
    "must be numbers": lambda x, y: (["a.jpg"] * 60, y),
    "60 images but 59 labels": lambda x, y: (x, y[1:]),
    "one is -1": lambda x, y: (x, y - 1),
    "one is 0.5": lambda x, y: (x, y / 2),
    "one is nan": lambda x, y: (x, np.where(y, y, np.nan)),
    "missing values": lambda x, y: (x, pd.Series(["a", "b", None] * 20)),
    "is empty": lambda x, y: (x, ["a", "b", " "] * 20),
    "one-hot": lambda x, y: (x, np.ones((60, 3))),
    "two classes": lambda x, y: (x, y * 0),
    "no images": lambda x, y: (x[:0], y[:0]),
    "too few distinct": lambda x, y: (x * 0, y),
    "no training split": lambda x, y: {"test": (x, y)},
    "unknown split 'tset'": lambda x, y: {"train": (x, y), "tset": (x, y)},
    "the same split": lambda x, y: {"train": (x, y), "val": (x, y), "valid": (x, y)},
    "match none": lambda x, y: {"train": (x, y), "test": (x, y + 3)},
    "got ndarray": lambda x, y: x,
}


@pytest.mark.parametrize("cause", INVALID_FORMS)
def test_invalid_arrays_are_refused_with_the_cause(cause, arrays, get_error_message):
    assert cause in get_error_message(load, INVALID_FORMS[cause](*arrays))


def test_labels_with_gaps_are_named_in_numeric_order(arrays):
    data = load((arrays[0], np.array([10, 2, 7])[arrays[1]]))
    assert data.class_names == ("2", "7", "10")
    assert (data.test.labels == np.array([2, 0, 1])[data.test.images[:, 0, 0, 0] % 3]).all()


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"max_size": (8, 8)}, (6, 8, 3)),
        ({"max_size": (7, 7)}, (7, 7, 3)),
        ({"size": (12, 4), "max_size": (8, 8), "channels": 1}, (12, 4, 1)),
    ],
)
def test_arrays_are_resized_like_files(options, shape, arrays, tmp_path):
    data = load(arrays, **options)
    assert data.image_shape == data.test.images.shape[1:] == shape
    Image.fromarray(load(arrays).test.images[0]).save(tmp_path / "a.png")
    assert (data.test.images[0] == read_image(tmp_path / "a.png", shape)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"size": 8},
        {"size": (0, 8)},
        {"size": (10**5, 10**5)},
        {"channels": 2},
        {"crop": 2},
        {"bit_depth": 32},
        {"background": "red"},
    ],
)
def test_invalid_options_are_named_in_the_error(options, arrays, get_error_message):
    assert get_error_message(load, arrays, **options).removeprefix("arrays: ").startswith(next(iter(options)))


def test_a_dataset_is_passed_through_or_converted(arrays):
    data = load(arrays)
    assert load(data, max_size=(9, 9)) is data
    small = load(data, size=(4, 4), channels=1)
    assert (small.fingerprint, small.cut) == (load(arrays, size=(4, 4), channels=1).fingerprint, data.cut)
    assert (load_test(data, size=(4, 4), channels=1).test.images == small.test.images).all()


def test_arrays_over_the_memory_limit_are_stored_on_disk(arrays, monkeypatch):
    expected = load(arrays, size=(16, 16))
    monkeypatch.setattr(storage, "MEMORY_LIMIT", 1000)
    data = load(arrays, size=(16, 16))
    assert isinstance(data.train.images, Store)
    assert (data.train.images[:] == expected.train.images).all()
    assert load(data, size=(8, 8)).fingerprint == load(expected, size=(8, 8)).fingerprint


def test_the_fingerprint_covers_pixels_labels_names_and_splits(arrays):
    x, y = arrays
    retouched = x.copy()
    retouched[5, 1, 1, 1] ^= 1

    def split(x, y, at=40):
        return {"train": (x[:at], y[:at]), "val": (x[at:50], y[at:50]), "test": (x[50:], y[50:])}

    forms = [split(x, y), split(retouched, y), split(x, np.roll(y, 1)), split(x, y + 1), split(x, y, 41)]
    assert len({load(form).fingerprint for form in forms}) == len(forms)


def test_an_image_in_two_given_splits_is_excluded(arrays, capsys):
    x, y = arrays
    load({"train": (x[:40], y[:40]), "test": (x[40:], y[40:])})
    assert not capsys.readouterr().err
    data = load({"train": (x[:40], y[:40]), "test": (x[39:] / 255, y[39:])})
    assert (data.test.images == x[40:]).all()
    assert "such as test/0 (see train/39)" in capsys.readouterr().err


def test_npz_splits_are_kept_and_a_missing_class_shifts_nothing(arrays, tmp_path):
    x, y = arrays
    path = tmp_path / "a.npz"
    np.savez(path, X_train=x[:40], y_train=y[:40], x_val=x[40:50], y_val=y[40:50], x_test=x[50::3], y_test=y[50::3])
    for data in (load(path), load_test(path, size=(6, 8), channels=3)):
        assert (data.cut, data.class_names, data.test.labels.tolist()) == ((), ("0", "1", "2"), [2] * 4)


@pytest.mark.parametrize(
    "keys",
    [
        "train_images train_labels val_images val_labels test_images test_labels",
        "x_train y_train x_dev y_dev test_x test_y",
        "trainX trainY validX validY Xtest ytest",
        "images labels valid_dataset valid_labels eval_set_x eval_set_y",
    ],
)
def test_npz_keys_are_recognized_and_unused_ones_are_logged(keys, arrays, tmp_path, capsys):
    splits = {"train": slice(40), "val": slice(40, 48), "test": slice(48, 60)}
    splits = {name: (arrays[0][rows], arrays[1][rows]) for name, rows in splits.items()}
    arrays_by_key = dict(zip(keys.split(), (array for item in splits.values() for array in item), strict=True))
    np.savez(tmp_path / "a.npz", **arrays_by_key, x_test_noisy=arrays[0], y_test_noisy=arrays[1])
    assert load(tmp_path / "a.npz").fingerprint == load(splits).fingerprint
    assert "skipped 'x_test_noisy', 'y_test_noisy'" in capsys.readouterr().err


def test_only_labels_that_are_numbers_count_as_numbered(arrays, write_class_images, tmp_path):
    x, y = arrays
    sources = [arrays, (x, np.eye(3)[y]), (x, y.astype(str)), write_class_images(tmp_path, "01")]
    assert [load(source).numbered for source in sources] == [True, True, False, False]


def test_a_dataset_is_not_cropped_twice(arrays):
    cropped = load(arrays, size=(6, 6), crop=0.75)
    again = load_test(cropped, size=(3, 3), crop=0.75)
    assert again.preparation.crop == 0.75 and again.fingerprint == load_test(cropped, size=(3, 3)).fingerprint
    assert (again.test.contents == load(arrays).test.contents).all()


def test_test_data_alone_can_be_scored(arrays):
    data = load_test({"test": arrays}, size=(6, 8), channels=3)
    assert (len(data.train), len(data.val), len(data.test)) == (0, 0, 60)


def test_bad_npz_files_are_named_and_never_unpickled(arrays, tmp_path, get_error_message):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = tmp_path / "a.npz"
    np.savez(path, x_train=np.array([Trap()] * 60), y_train=arrays[1])
    assert "pickled" in get_error_message(load, path)
    assert not (tmp_path / "ran").exists()
    np.savez(path, images=arrays[0])
    assert "holds 'images'" in get_error_message(load, path)
    np.savez(path, x_train=arrays[0], y_train=arrays[1], x_test=arrays[0])
    assert "y_test" in get_error_message(load, path)
    path.write_bytes(path.read_bytes()[:500])
    assert get_error_message(load, path).startswith(f"{path}: not a readable .npz")


@pytest.mark.parametrize("name", ["photos/", "./mnist", "a.csv", "a/b.npz", "community:set", Path("mnist")])
def test_a_missing_path_is_not_looked_up_in_tfds(name, get_error_message, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert get_error_message(load, name) == f"{name}: no such file or directory"
