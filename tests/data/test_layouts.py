"""Directory layouts that occur in practice."""

import pytest

from biozoo.data import load, load_test
from biozoo.data.images import read_image

CLASSES = ("cat", "dog")


@pytest.fixture
def write_tree(write_class_images, tmp_path):
    """Return a function that writes directories of 6 images each, and text files."""

    def write(directories, files=None):
        write_class_images(tmp_path / "data", directories, 6)
        for name, text in (files or {}).items():
            (tmp_path / "data" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "data" / name).write_text(text)
        return tmp_path / "data"

    return write


def list_class_paths(*parents):
    return [f"{parent}/{name}" for parent in parents for name in CLASSES]


def format_manifest(header="file,label", row="{}.png,{}"):
    return "\n".join([header, *(row.format(index, CLASSES[index % 2]) for index in range(6))])


@pytest.mark.parametrize(
    ("parents", "cut"),
    [
        ("training_set test_set", ("val",)),
        ("Training Testing", ("val",)),
        ("TrainingData ValidationData", ("test",)),
        ("trainset valset testset", ()),
        ("train_images test_images", ("val",)),
        ("seg_train/seg_train seg_test/seg_test seg_pred/seg_pred", ("val",)),
        ("train/images test/images", ("val",)),
        ("train2017 val2017", ("test",)),
        ("train_balanced final_test", ("val",)),
        ("train dev", ("test",)),
        ("train eval", ("val",)),
        ("train eval test", ()),
        ("train val dev test", ()),
        ("archive/pets/train archive/pets/test", ("val",)),
        ("pets", ("val", "test")),
    ],
)
def test_split_directories_are_recognized_by_many_names(parents, cut, write_tree):
    data = load(write_tree(list_class_paths(*parents.split())))
    assert (data.class_names, data.cut) == (CLASSES, cut)
    assert all(len(getattr(data, split)) == 12 for split in ("val", "test") if split not in cut)


@pytest.mark.parametrize(
    "directories",
    [
        "bus train",
        "bus test train",
        "test_tube train",
        "freight_train test_tube",
        "doll train_set",
        "invalid valid",
        "beaker/a test_tube/a",
        "bus/a car/b train/c",
        "dev/a ops/b",
        "1/a 2/b 3/c 4/d 5/e",
    ],
)
def test_a_class_that_is_named_like_a_split_stays_a_class(directories, write_tree):
    assert load(write_tree(directories.split())).class_names == tuple(
        item.split("/")[0] for item in directories.split()
    )


def test_a_single_class_with_subdirectories_stays_a_class(write_tree):
    assert (
        load_test(write_tree([*list_class_paths("train"), "test/dog/a", "test/dog/b"])).test.labels.tolist() == [1] * 12
    )


@pytest.mark.parametrize("test", ["test", "test1", "test/test", "test/images", "test/unknown"])
def test_an_unlabeled_test_directory_is_skipped(test, write_tree, capsys):
    data = load(write_tree([*list_class_paths("train"), test], {"sample_submission.csv": format_manifest()}))
    assert (data.class_names, data.cut, len(data.train) + len(data.val) + len(data.test)) == (
        CLASSES,
        ("val", "test"),
        12,
    )
    assert "have no labels" in capsys.readouterr().err


ONE_HOT = "\n".join(["filename, cat, dog", *(f"{index}.png, {1 - index % 2}, {index % 2}" for index in range(6))])


@pytest.mark.parametrize(
    ("directories", "files", "cut"),
    [
        (["train"], {"labels.csv": format_manifest("id,label", "{},{}")}, ("val", "test")),
        (["images", "masks"], {"metadata.csv": format_manifest()}, ("val", "test")),
        (
            ["train_images", "train_masks"],
            {"train.csv": format_manifest(), "meta.csv": format_manifest()},
            ("val", "test"),
        ),
        (["train", "test"], {"train.csv": format_manifest(), "test.csv": "id\n0\n1"}, ("val", "test")),
        (["train", "test"], {"train_labels.csv": format_manifest(), "test_labels.csv": format_manifest()}, ("val",)),
        (["train", "valid", "test"], {f"{item}/_classes.csv": ONE_HOT for item in ("train", "valid", "test")}, ()),
        ([*list_class_paths("Train"), "Test"], {"Test.csv": format_manifest(row="Test/{}.png,{}")}, ("val",)),
        (["zip/images"], {"zip/labels.csv": format_manifest()}, ("val", "test")),
        (
            ["scans_part_1", "scans_part_2"],
            {"labels.csv": format_manifest(row="scans_part_2/{}.png,{}")},
            ("val", "test"),
        ),
    ],
    ids=range(9),
)
def test_a_manifest_labels_images_outside_class_directories(directories, files, cut, write_tree):
    data = load(write_tree(directories, files))
    assert (data.class_names, data.cut) == (CLASSES, cut)
    assert "test" in cut or data.test.labels.tolist() == [0, 0, 0, 1, 1, 1]


def test_a_manifest_prefers_the_images_of_its_own_directory(write_tree):
    root = write_tree(
        ["train", "test"], {f"{item}/labels.csv": format_manifest("id,label", "{},{}") for item in ("train", "test")}
    )
    assert set(map(bytes, load(root).test.images)) == {bytes(read_image(f, (8, 8, 3))) for f in root.glob("test/*.png")}


def test_a_manifest_finds_images_in_a_sibling_directory(write_tree):
    assert (
        load(write_tree(["images"], {"annotations/a.csv": format_manifest()}) / "annotations/a.csv").class_names
        == CLASSES
    )


@pytest.mark.parametrize(
    ("directories", "files", "cause"),
    [
        ([], {}, "no images found"),
        ([""], {}, "in no class directory"),
        ([""], {"mine.csv": format_manifest()}, "mine.csv as the data"),
        (["train", "test"], {}, "in no class directory"),
        (["train_images", "test_images"], {}, "in no class directory"),
        (["train/a", "train/b", "val/a", "valid/a"], {}, "two directories"),
        (["train/a", "train/b", "val/images"], {}, "match none"),
        (["images", "masks"], {}, "do not look like classes"),
        (list_class_paths("train", "sketches", "cartoons"), {}, "may be a split, or a class"),
        (["images"], {"labels.csv": format_manifest(), "metadata.csv": format_manifest()}, "pass one as the data"),
    ],
    ids=range(10),
)
def test_a_wrong_or_ambiguous_layout_is_explained(directories, files, cause, write_tree, tmp_path, get_error_message):
    assert cause in get_error_message(load, write_tree(directories, files) if directories else tmp_path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_is_refused_with_advice(name, tmp_path, get_error_message):
    (tmp_path / name).touch()
    assert "unpack it" in get_error_message(load, tmp_path / name)


def test_skipped_files_and_directories_are_logged(write_tree, capsys):
    root = write_tree(["train/a", "train/b", "extra/a"], {"labels.csv": ""})
    (root / "extra/a/0.png").rename(root / "train/loose.png")
    load(root)
    notices = capsys.readouterr().err
    assert "extra: skipped" in notices and "loose.png" in notices and "to use labels.csv" in notices
