"""Tables other than CSV, the options that name columns and files, masks, and labels that are not classes."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from biozoo.data import load, load_test, pooled
from biozoo.data.images import read_image


@pytest.fixture
def shards(write_class_images, tmp_path):
    """A table of 20 images in two directories whose names are not their classes."""
    write_class_images(tmp_path, ("000", "001"))
    paths = [f"{shard}/{index}.png" for shard in ("000", "001") for index in range(10)]
    return pd.DataFrame({"file_name": paths, "label": ["sea bird", "dog"] * 10})


def get_labels_by_name(data):
    pool = pooled(data)
    return {name: data.class_names[label] for name, label in zip(pool.names, pool.labels, strict=True)}


WRITERS = {
    "metadata.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "metadata.csv": lambda table, path: table.to_csv(path, index=False),
    "metadata.parquet": lambda table, path: table.to_parquet(path),
    "train.txt": lambda table, path: path.write_text("\r\n".join(table.file_name + " " + table.label)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_table_format_gives_the_labels(name, shards, tmp_path):
    WRITERS[name](shards, tmp_path / name)
    for source in (tmp_path / name, tmp_path) if name.startswith("metadata") else (tmp_path / name,):
        assert get_labels_by_name(load(source)) == dict(shards.to_numpy())


def test_columns_are_selected_by_option(shards, tmp_path, get_error_message):
    table = pd.DataFrame({"image": "unused.png", "scan": shards.file_name, "label": "x", "True kind": shards.label})
    table.to_csv(tmp_path / "mine.csv")
    for source in (tmp_path / "mine.csv", tmp_path):
        data = load(source, path_column="scan", label_column="true_kind")
        assert get_labels_by_name(data) == dict(shards.to_numpy())
        assert "no column 'kind' (--label-column)" in get_error_message(load, source, label_column="kind")
    assert "the column 'photo'" in get_error_message(load, tmp_path / "mine.csv", path_column="photo")


def test_hugging_face_parquet_files_give_images_class_names_and_splits(shards, tmp_path, capsys, get_error_message):
    pyarrow = pytest.importorskip("pyarrow")
    from pyarrow.parquet import write_table

    directory = tmp_path / "hub" / "data"
    directory.mkdir(parents=True)
    cells = [{"bytes": (tmp_path / path).read_bytes(), "path": None} for path in shards.file_name]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["zebra", "ant"]}}}})}
    for name, rows in {
        "train-0": slice(6),
        "train-1": slice(6, 12),
        "validation": slice(12, 16),
        "test": slice(16, 20),
    }.items():
        labels = [-1] * 4 if name == "test" else ([0, 1] * 10)[rows]
        write_table(
            pyarrow.table({"image": cells[rows], "label": labels}, metadata=metadata), directory / f"{name}.parquet"
        )
    data = load(tmp_path / "hub")
    assert (data.class_names, data.cut, data.val.labels.tolist()) == (("zebra", "ant"), ("test",), [0, 1, 0, 1])
    assert data.val.names[1] == "data/validation.parquet#1" and "skipped the test split" in capsys.readouterr().err
    assert (data.val.images[1] == read_image(tmp_path / shards.file_name[13], (8, 8, 3))).all()
    assert len(load_test(directory / "train-1.parquet", everything=True).test) == 6
    (directory / "test.parquet").write_bytes(b"PAR1")
    assert "test.parquet: not a readable Parquet file" in get_error_message(load, tmp_path / "hub")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["0", "1", "2", "-1"], "'-1' looks like a missing value"),
        (["0.0", "1.0", "0.0", "-1.0"], "'-1' looks like a missing value"),
        (["cat", "dog", "cat", "nan"], "'nan' looks like a missing value"),
        (["rust", "scab", "healthy", "scab rust"], "'scab rust' lists several classes"),
        (["leaf rust", "scab", "healthy", "scab|leaf rust"], "lists several classes"),
        (["['a']", "['b']", "['c']", "['a', 'b']"], "lists several classes"),
    ],
)
def test_missing_labels_and_lists_of_labels_are_refused(labels, cause, shards, arrays, tmp_path, get_error_message):
    shards.assign(label=labels * 5).to_csv(tmp_path / "a.csv", index=False)
    message = get_error_message(load, tmp_path / "a.csv")
    assert "line 5" in message and cause in message
    assert cause.split("' ")[-1] in get_error_message(load, (arrays[0], labels * 15))


@pytest.mark.parametrize("labels", [["-1", "1"], ["-1", "-2", "0", "1"], ["None", "NA"], ["lion", "sea lion"]])
def test_similar_labels_stay_classes(labels, shards, tmp_path):
    shards.assign(label=np.resize(labels, 20)).to_csv(tmp_path / "a.csv", index=False)
    assert sorted(load(tmp_path / "a.csv").class_names) == sorted(labels)


@pytest.mark.parametrize(
    ("mask_name", "pattern"), [("{}.bmp", "*.png"), ("{}_Mask.png", "!*_mask*"), ("masks/{}.png", "!masks/*")]
)
def test_masks_are_refused_with_a_pattern_that_skips_them(
    mask_name, pattern, write_class_images, tmp_path, get_error_message
):
    expected = load(write_class_images(tmp_path, shape=(12, 12, 3))).fingerprint
    for path in list(tmp_path.rglob("*.png")):
        mask_path = path.parent / mask_name.format(path.stem)
        mask_path.parent.mkdir(exist_ok=True)
        Image.fromarray(read_image(path, (12, 12, 1))[..., 0] > 127).save(mask_path)
    assert f"--include {pattern!r}" in get_error_message(load, tmp_path)
    assert load(tmp_path, include=pattern).fingerprint == expected
    assert load(tmp_path, include="*").grouping.image_count == 40
    assert "matches no image" in get_error_message(load, tmp_path, include="*.tif")


def test_a_directory_of_masks_is_not_a_class_but_one_of_masked_faces_is(
    write_class_images, tmp_path, get_error_message
):
    assert len(load(write_class_images(tmp_path, ("cat", "dog", "with_mask"), shape=(12, 12, 3))).class_names) == 3
    for path in (tmp_path / "with_mask").iterdir():
        Image.fromarray(read_image(path, (12, 12, 1))[..., 0] > 127).save(path)
    assert "--include '!with_mask/*'" in get_error_message(load, tmp_path)


def test_photographs_that_share_a_stem_are_not_masks(write_class_images, tmp_path):
    for path in list(write_class_images(tmp_path, shape=(12, 12, 3)).rglob("*.png")):
        Image.fromarray(255 - read_image(path, (12, 12, 3))).save(path.with_suffix(".bmp"))
    assert load(tmp_path).grouping.image_count == 40
