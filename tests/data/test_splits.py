import numpy as np
import pytest

from biozoo.data import Store, folds, load, load_test, pooled, storage
from biozoo.data.splits import split_rows


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_a_stratified_partition_that_keeps_copies_together(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 60, rng.integers(2, 8))
    class_ids = np.repeat(np.arange(len(counts)), counts)
    contents = rng.permutation(np.r_[np.arange(len(class_ids)), rng.integers(0, len(class_ids), 30)])
    labels, ranks = class_ids[contents], rng.permutation(len(contents))
    rows = split_rows(labels, contents, contents, ranks, ("val", "test"))

    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(labels)))
    distinct = {split: np.unique(contents[chosen]) for split, chosen in rows.items()}
    assert sum(map(len, distinct.values())) == len(class_ids)
    per_class = {split: np.bincount(class_ids[item], minlength=len(counts)) for split, item in distinct.items()}
    assert (abs(per_class["test"] - 0.2 * counts) < 1.5).all() and (abs(per_class["val"] - 0.1 * counts) < 1.5).all()
    assert per_class["train"].all() and per_class["test"][counts >= 2].all() and per_class["val"][counts >= 3].all()
    assert (split_rows(labels, contents, contents, ranks, ("test",))["test"] == rows["test"]).all()


@pytest.mark.parametrize(
    ("count", "missing", "sizes"),
    [
        (600, ("val",), {"train": 500, "val": 100}),
        (600, ("test",), {"train": 480, "test": 120}),
        (120_000, ("val", "test"), {"train": 86_000, "val": 10_000, "test": 24_000}),
    ],
)
def test_generated_splits_have_the_documented_sizes(count, missing, sizes):
    numbers = np.arange(count)
    assert {
        split: len(rows) for split, rows in split_rows(numbers % 7, numbers, numbers, numbers, missing).items()
    } == sizes


def test_the_order_of_arrays_does_not_change_the_splits(arrays):
    x, y = arrays
    forwards, backwards = load(arrays), load_test((x[::-1], y[::-1]), size=(6, 8), channels=3)
    assert (forwards.test.images == backwards.test.images[::-1]).all()


def test_a_class_of_one_image_is_trained_on_and_logged(arrays, capsys):
    data = load((arrays[0], ["rare", *["a", "b"] * 29, "a"]))
    assert (data.train.labels == 2).sum() == 1
    assert "test split has no image of 'rare'" in capsys.readouterr().err


def test_everything_is_scored_only_where_no_test_split_is_given(arrays):
    x, y = arrays
    train, other = (x[:45], y[:45]), (x[45:], y[45:])

    def get_test_size_and_cut(source, **options):
        data = load_test(source, **options)
        return len(data.test), data.cut

    assert get_test_size_and_cut({"train": train, "val": other}) == (9, ("test",))
    assert get_test_size_and_cut({"train": train, "val": other}, everything=True) == (60, ())
    assert get_test_size_and_cut({"val": other}, everything=True) == (15, ())
    assert get_test_size_and_cut({"train": train, "test": other}, everything=True) == (15, ())
    assert get_test_size_and_cut({"train": train, "test": other}, split="all") == (60, ())
    assert get_test_size_and_cut(load(arrays), everything=True) == (12, ("test",)) and get_test_size_and_cut(
        load(arrays), split="all"
    ) == (60, ())


@pytest.mark.parametrize("limit", [storage.MEMORY_LIMIT, 1000])
def test_folds_test_each_image_once_and_keep_copies_together(limit, arrays, monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_LIMIT", limit)
    rows = np.r_[0:60, 0:9]
    data = load((arrays[0][rows], (rows >= 45).astype(int)))
    pool, results = pooled(data), folds(data, 5)
    assert sorted(np.concatenate([test for _, test in results])) == list(range(60))
    assert len({fold.fingerprint for fold, _ in results}) == 5
    for fold, test in results:
        assert isinstance(fold.train.images, Store) == (limit == 1000) and fold.preparation == data.preparation
        assert (fold.test.images[:] == pool.images[test]).all() and (fold.test.labels == pool.labels[test]).all()
        origins = [set(split.images[:][:, 0, 0, 0]) for split in (fold.train, fold.val, fold.test)]
        assert list(map(len, origins)) == [40, 8, 12] and len(set.union(*origins)) == 60
        assert fold.test.labels.sum() == 3


def test_too_many_folds_are_refused(arrays, get_error_message):
    assert "too few for 61 folds" in get_error_message(folds, load(arrays), 61)
    assert "from 2 to" in get_error_message(folds, load(arrays), 1)
