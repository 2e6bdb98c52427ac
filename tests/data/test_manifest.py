import unicodedata

import pytest

from biozoo import BiozooError
from biozoo.data import load, load_test
from biozoo.data.images import read_image


@pytest.fixture
def photos(write_class_images, tmp_path):
    return write_class_images(tmp_path / "photos", ("NA", "café"), 5)


@pytest.fixture
def write_manifest(tmp_path):
    def write_manifest(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return tmp_path / "list.csv"

    return write_manifest


ROWS = [f"photos/{name}/{index}.png,{name}" for name in ("NA", "café") for index in range(5)]
CLEAN = "\n".join(["path,label", *ROWS, ""])
VARIANTS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Birds, 2024; draft\n,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,\n\n"),
    "header spelling": CLEAN.replace("path,label", " File Name , CLASS "),
    "spaces and quotes": CLEAN.replace(",NA", ', "NA"').replace(",café", " , café "),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "sorted otherwise": "\n".join(["path,label", *reversed(ROWS)]),
    "other columns": "\n".join([",path,label,notes", *(f'{i},{row},"a, b"' for i, row in enumerate(ROWS))]),
    "only one other column": CLEAN.replace("path,label", "picture,bird"),
    "a telling word": "\n".join(["photo,True Label,weight", *(f"{row},{i}" for i, row in enumerate(ROWS))]),
    "an id beside the files": "\n".join(["id,photo,label", *(f"{i % 5},{row}" for i, row in enumerate(ROWS))]),
    "a title like a header": "Name,Birds\n" + CLEAN,
    "without folders": CLEAN.replace("photos/NA/", "").replace("photos/café/", ""),
    "ids": CLEAN.replace("photos/NA/", "").replace("photos/café/", "").replace(".png", "").replace("path", "image_id"),
    "from another machine": CLEAN.replace("photos/", "C:/Users/me/photos/"),
    "one-hot": CLEAN.replace(",NA", ",1,0").replace(",café", ",0.0,1.0").replace("label", "NA,café,Notes"),
    "one-hot truths": CLEAN.replace(",NA", ",TRUE,").replace(",café", ",FALSE,TRUE").replace("label", "NA,café"),
    "no header": "\n".join(ROWS),
    "no header, and spaces": "\n".join(ROWS).replace(",", "  "),
    "header repeated": "\n".join(["path,label", *ROWS[:5], "path,label", *ROWS[5:]]),
}


@pytest.mark.parametrize("form", VARIANTS)
def test_a_manifest_loads_like_the_directory_that_it_lists(form, photos, write_manifest):
    data = load(write_manifest(VARIANTS[form]))
    assert data.class_names == ("NA", "café")
    assert data.fingerprint == load(photos).fingerprint


def test_whitespace_in_labels_is_normalized(photos, write_manifest):
    text = CLEAN.replace(",café", ",café\xa0noir", 1).replace(",café\n", ",café noir\n")
    assert load(write_manifest(text)).class_names == ("NA", "café noir")


def test_classes_that_differ_in_case_are_logged(photos, write_manifest, capsys):
    load(write_manifest(CLEAN.replace(",café", ",Café", 1)))
    assert "'Café', 'café' differ only in case" in capsys.readouterr().err


def test_integer_labels_are_normalized(photos, write_manifest):
    text = CLEAN.replace(",", ";").replace(";NA", ";10.0", 2).replace(";NA", ";1.0E+01")
    text = text.replace(";café", ";3,00", 1).replace(";café", ";３", 1).replace(";café", ";3")
    assert load(write_manifest(text)).class_names == ("3", "10")


@pytest.mark.parametrize("header", ["split", "Usage"])
def test_a_split_column_is_followed(header, photos, write_manifest):
    splits = ["train", "Train", "training", "valid", "TEST"] * 2
    data = load(write_manifest("\n".join([f"path,label,{header}", *map(",".join, zip(ROWS, splits, strict=True))])))
    assert (len(data.train), len(data.val), len(data.test), data.cut) == (6, 2, 2, ())


@pytest.mark.parametrize(
    ("header", "cells", "sizes"),
    [
        ("is_valid", "False False False False True", (6, 2, 2)),
        ("is_training_image", "1 1 1 0 0", (4, 2, 4)),
        ("val,test", "0,0 0,0 1,0 1,0 0,1", (4, 4, 2)),
        ("subset", "train train dev eval eval", (4, 2, 4)),
        ("valid", "yes yes yes yes no", (6, 2, 2)),  # of a record, not of a split
    ],
)
def test_flag_columns_select_the_splits(header, cells, sizes, photos, write_manifest):
    rows = map(",".join, zip(ROWS, cells.split() * 2, strict=True))
    data = load(write_manifest("\n".join([f"path,label,{header}", *rows])))
    assert (len(data.train), len(data.val), len(data.test)) == sizes
    assert ("val" in data.cut) == (header in ("is_training_image", "valid"))


def test_unlabeled_test_rows_are_skipped(photos, write_manifest, capsys):
    data = load(write_manifest("\n".join(["path,label,split", *(f"{row},train" for row in ROWS), "a.png,,test"])))
    assert data.fingerprint == load(photos).fingerprint and "1 test image(s)" in capsys.readouterr().err


def test_same_name_files_are_resolved_by_split_and_never_substituted(
    write_class_images, tmp_path, write_manifest, get_error_message
):
    write_class_images(tmp_path, ("train_images", "test_images", "train_masks"))
    manifest = write_manifest("id,label\n" + "".join(f"{index},{index % 2}\n" for index in range(10)))
    for name, directory in (("list.csv", "train_images"), ("test.csv", "test_images")):
        manifest = manifest.rename(tmp_path / name)
        expected = {read_image(path, (8, 8, 3)).tobytes() for path in (tmp_path / directory).iterdir()}
        assert set(map(bytes, load_test(manifest, everything=True).test.images)) == expected
    (tmp_path / "test_images/3.png").unlink()
    assert "3: no such file" in get_error_message(load, manifest)
    write_class_images(tmp_path, ("test_2",))
    assert "write the whole path" in get_error_message(load, manifest)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("a.png,cat,train\nb.png,dog,test", "no header row"),
        ("path,label\n", "lists no images"),
        ("path,label,Label\n", "two columns"),
        (CLEAN + "photos/NA/9.png\n", "line 12: the label is missing"),
        (CLEAN + "photos/NA/9.png,gull, herring\n", "line 12: has more cells"),
        (CLEAN.replace(",café", ',"café', 1), "quote"),
        (CLEAN + "photos/NA/0.png,café\n", "lines 2 and 12"),
        (CLEAN + "x.png,NA\ny.png,NA\n", "cannot read 2 images"),
        ("path,label,split\na.png,cat,tset", "line 2: unknown split 'tset'"),
        ("path,label\na.png,#N/A", "line 2: the label is the spreadsheet error"),
        ("path,label\na.png,1\nb.png,NaN", "line 3: the label 'NaN' looks like a missing value"),
        ("path,label\na.png,cat\0", "control character"),
        ("file,cat,dog\na.png,1,0\nb.png,1,1", "line 3: the image is marked as 'cat', 'dog'"),
        ("file,cat,dog\na.png,1,0\nb.png,0,0", "line 3: the label is missing"),
        ("file,sex,age\na.png,f,1\nb.png,m,2", "--label-column"),
        ("file,true_label,pred_label\na.png,a,b\nb.png,b,b", "--label-column"),
        ("file,label,is_valid\n" + "a.png,a,0\n" * 10 + "b.png,b,#N/A", "line 12: 'is_valid' must be 0 or 1"),
        ("file,caption\na.png,x\nb.png,y\nc.png,z", "--label-column"),
    ],
    ids=range(19),
)
def test_an_invalid_manifest_is_refused_with_its_line_and_cause(text, cause, photos, write_manifest, get_error_message):
    assert cause in get_error_message(load, write_manifest(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_advice(encoding, write_manifest, get_error_message):
    assert "CSV UTF-8" in get_error_message(load, write_manifest(CLEAN, encoding))


def add_column(header, cells):
    return "\n".join([f"path,label,{header}", *(f"{row},{cell}" for row, cell in zip(ROWS, cells, strict=True))])


@pytest.mark.parametrize(
    ("header", "train", "test"),
    [("subset", "train_set", "test_set"), ("data_split", "TrainSet", "TestSet"), ("in_test", "0E+00", "1E+00")],
)
def test_a_split_column_is_recognized_by_its_values(header, train, test, photos, write_manifest):
    plain = load(write_manifest(add_column("split", ["train", "test", "train", "test", "train"] * 2))).fingerprint
    assert load(write_manifest(add_column(header, [train, test, train, test, train] * 2))).fingerprint == plain


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["Training", "PublicTest"] * 5, "unknown split 'PublicTest'"), (["test", *[""] * 9], "the split is missing")],
)
def test_an_ambiguous_split_column_is_refused(cells, message, photos, write_manifest):
    with pytest.raises(BiozooError, match=message):
        load(write_manifest(add_column("usage", cells)))


def test_a_flag_in_another_language_is_refused(photos, write_manifest):
    with pytest.raises(BiozooError, match="'is_test' must be 0 or 1, or true or false, not 'WAHR'"):
        load(write_manifest(add_column("is_test", ["WAHR", "FALSCH"] * 5)))


@pytest.mark.parametrize("cells", [[f"test_{number}" for number in range(10)], ["test", *[""] * 9]])
def test_ids_and_tags_that_mention_a_split_are_ignored(cells, photos, write_manifest):
    assert load(write_manifest(add_column("source", cells))).fingerprint == load(photos).fingerprint
