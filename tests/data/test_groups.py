"""Given groups, Roboflow's copies, and the exclusion of leaks between splits."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from biozoo.data import SourceOptions, folds, load, load_test, pooled
from biozoo.data.splits import split_rows

PATIENTS = np.arange(60) // 3
LABELS = PATIENTS % 2


def get_rows(split):
    """Return the row of the `arrays` fixture that each image of `split` came from."""
    return split.images[:][:, 0, 0, 0]


def assert_patients_are_disjoint(data):
    patients = [set(PATIENTS[get_rows(split)]) for split in (data.train, data.val, data.test)]
    assert all(patients) and sum(map(len, patients)) == len(set.union(*patients)) == 20


@pytest.fixture
def scans(arrays, tmp_path):
    """The directory of the `arrays` fixture as CLASS/pPATIENT_ROW.png, and a table of its files."""
    table = pd.DataFrame({"label": LABELS, "patient": PATIENTS})
    table["path"] = [f"{LABELS[row]}/p{PATIENTS[row]}_{row}.png" for row in range(60)]
    for path, image in zip(table.path, arrays[0], strict=True):
        (tmp_path / "scans" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "scans" / path)
    return tmp_path / "scans", table


def write_table(table, path):
    table.to_csv(path, index=False)
    return path


def write_npz(path, **named_arrays):
    np.savez(path, **named_arrays)
    return path


GROUP_FORMS = {
    "default column": lambda root, table, x: load(
        write_table(table.rename(columns={"patient": "Group"}), root / "a.csv")
    ),
    "named column": lambda root, table, x: load(write_table(table, root / "a.csv"), group="patient"),
    "array for a manifest": lambda root, table, x: load(write_table(table, root / "a.csv"), group=table.patient),
    "column beside classes": lambda root, table, x: load(write_table(table, root / "a.csv").parent, group="patient"),
    "default column beside classes": lambda root, table, x: load(
        write_table(table.rename(columns={"patient": "group"}), root / "labels.csv").parent
    ),
    "separate table": lambda root, table, x: load(root, group=write_table(table, root.parent / "patients.csv")),
    "pattern on names": lambda root, table, x: load(root, group_pattern=r"^(p\d+)_"),
    "pattern on paths": lambda root, table, x: load(root, group_pattern=r"/p(\d+)"),
    "array": lambda root, table, x: load((x, LABELS), group=PATIENTS),
    "dict of text": lambda root, table, x: load({"training": (x, LABELS)}, group={"train": PATIENTS.astype(str)}),
    "npz key": lambda root, table, x: load(write_npz(root / "a.npz", x_train=x, y_train=LABELS, groups_train=PATIENTS)),
}


@pytest.mark.parametrize("form", GROUP_FORMS)
def test_a_given_group_stays_in_one_split_of_every_fold(form, scans, arrays):
    data = GROUP_FORMS[form](*scans, arrays[0])
    assert (data.grouping.kind, data.grouping.group_count, len(data.test)) == ("given", 20, 12)
    assert_patients_are_disjoint(data)
    pool, fold_list = pooled(data), folds(data, 4)
    assert len(set(zip(pool.groups, PATIENTS[get_rows(pool)], strict=True))) == 20
    assert sorted(np.concatenate([rows for _, rows in fold_list])) == list(range(60))
    for fold, _ in fold_list:
        assert_patients_are_disjoint(fold)


def test_load_test_gives_the_same_images_names_and_groups_at_any_size(scans):
    root, table = scans
    data = load(root, group_pattern=r"p\d+")
    options = SourceOptions.from_record(data.source_options.to_record())
    test = load_test(root, None, options, size=(4, 4), channels=1).test
    assert test.names.tolist() == data.test.names.tolist() == table.path[get_rows(data.test)].tolist()
    assert (test.groups == data.test.groups).all()


def test_a_resolved_table_of_groups_is_found_from_another_directory(scans, monkeypatch):
    root, table = scans
    monkeypatch.chdir(write_table(table, root.parent / "patients.csv").parent)
    record = SourceOptions(group="patients.csv").resolve_paths().to_record()
    monkeypatch.chdir(root)
    assert_patients_are_disjoint(load(root, **record))


def test_invalid_groups_are_refused_naming_the_option(scans, arrays, get_error_message):
    root, table = scans
    manifest = write_table(table.assign(patient=table.patient.where(table.index != 4)), root.parent / "a.csv")
    assert "line 6: the group is missing" in get_error_message(load, manifest, group="patient")
    assert "no column 'subject' (--group)" in get_error_message(load, manifest, group="subject")
    assert "gives no group for" in get_error_message(load, root, group=manifest)
    assert "no table of images with a column 'patient'" in get_error_message(load, root, group="patient")
    assert "does not match 30 of 60 files" in get_error_message(load, root, group_pattern=r"p\d_")
    assert "not a regular expression" in get_error_message(load, root, group_pattern="(")
    assert "too few groups" in get_error_message(load, root, group_pattern="^(.)/")
    assert "group_pattern" in get_error_message(load, root, group=PATIENTS)
    assert "shape (60,)" in get_error_message(load, arrays, group=PATIENTS[1:])
    assert "does not apply" in get_error_message(load, arrays, group_pattern="a")
    assert "already loaded" in get_error_message(load, load(arrays), group=PATIENTS)
    assert "did you mean group" in get_error_message(load, arrays, groups=PATIENTS)


@pytest.mark.parametrize("seed", range(10))
def test_uneven_groups_of_mixed_classes_are_split_in_proportion(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(100), rng.integers(1, 21, 100))
    labels = (rng.random(len(groups)) < 0.2 * (groups % 10 == 0)).astype(int)
    rows = split_rows(labels, groups, np.arange(len(groups)), rng.permutation(len(groups)), ("val", "test"))
    assert sum(len(set(groups[split_rows])) for split_rows in rows.values()) == 100
    assert len(rows["test"]) / len(groups) == pytest.approx(0.2, abs=0.03)
    assert all(set(labels[split_rows]) == {0, 1} for split_rows in rows.values())


def test_a_copy_merges_given_groups_but_a_blank_image_does_not(arrays):
    images = arrays[0].copy()
    images[6] = images[0]
    images[1::3] = 0
    data = load((images, LABELS), group=PATIENTS)
    assert data.grouping.group_count == 19
    for dataset in (data, *(fold for fold, _ in folds(data, 3))):
        assert not np.isin(dataset.test.contents, dataset.train.contents).any()


def test_roboflow_copies_form_one_group(scans):
    root, table = scans
    for row, path in enumerate(table.path):
        (root / path).rename(root / str(LABELS[row]) / f"{PATIENTS[row] // 2}_png.rf.{row:032x}.png")
    data = load(root)
    assert_patients_are_disjoint(data)
    assert data.grouping.group_count == 20


def test_leaks_between_given_splits_are_excluded_and_counted(arrays, capsys):
    x, y = arrays
    rows = {"train": np.r_[0:30], "val": np.r_[0:2, 30:40], "test": np.r_[2, 5, 30, 40, 42, 42, 43, 45]}
    source = {name: (x[split_rows], y[split_rows]) for name, split_rows in rows.items()}
    groups = {name: np.where(split_rows == 45, 0, split_rows) for name, split_rows in rows.items()}
    data = load(source, group=groups)
    assert get_rows(data.val).tolist() == list(range(30, 40)) and get_rows(data.test).tolist() == [40, 42, 43]
    assert data.grouping.excluded_counts == {
        "val": {"duplicate": 2},
        "test": {"duplicate": 3, "same_group": 1, "repeated": 1},
    }
    assert data.grouping.emptied_classes == ("2",) and "all test images of '2'" in capsys.readouterr().err
    assert ("test", "test/7", "0", "same_group", "train/0") in data.exclusions
    assert load_test(source, group=groups).test.names.tolist() == data.test.names.tolist()
    assert len(load(source, group=False).test) == 8


def test_a_split_that_copies_another_is_generated_for_training_and_refused_for_scoring(
    write_class_images, tmp_path, get_error_message
):
    shutil.copytree(write_class_images(tmp_path / "train"), tmp_path / "test")
    data = load(tmp_path)
    assert (data.cut, data.given_splits, len(data.test)) == (("val", "test"), ("train",), 4)
    assert "none is left to score" in get_error_message(load_test, tmp_path)


def test_folds_log_that_they_pool_given_splits(arrays, capsys):
    x, y = arrays
    folds(load(arrays), 2)
    assert not capsys.readouterr().err
    folds(load({"train": (x[:40], y[:40]), "test": (x[40:], y[40:])}), 2)
    assert "pools its own splits (train, test)" in capsys.readouterr().err
