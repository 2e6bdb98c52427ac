import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import biozoo
from biozoo.cli import main
from biozoo.data import load

FORMULA_NAME = "=<b>x.png"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A red and a blue class of random textures, with one problem of each kind."""
    root = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    for split, image_count in (("train", 25), ("test", 5)):
        for name, tint in (("red", (120, 40, 40)), ("blue", (40, 40, 120))):
            (root / split / name).mkdir(parents=True)
            for index in range(image_count):
                pixels = (rng.integers(0, 80, (16, 16, 1)) + tint).astype(np.uint8)
                Image.fromarray(pixels).resize((32, 32)).save(root / split / name / f"{index}.png")
    shutil.copy(root / "train/red/0.png", root / "test/red" / FORMULA_NAME)
    shutil.copy(root / "train/blue/1.png", root / "train/red/conflict.png")
    shutil.move(root / "train/blue/2.png", root / "train/red/mislabeled.png")
    with Image.open(root / "train/red/3.png") as image:
        image.save(root / "train/red/resaved.jpg", quality=90)
    Image.new("RGB", (32, 32), "white").save(root / "train/blue/blank.png")
    Image.fromarray(rng.integers(0, 2, (32, 32, 1), np.uint8) * np.uint8([0, 255, 9])).save(
        root / "train/blue/green.png"
    )
    return root


def test_each_problem_is_found_and_no_file_changes(photos, tmp_path):
    contents = {path: path.read_bytes() for path in photos.rglob("*.*")}
    findings = biozoo.audit(photos, tmp_path / "audit")
    assert list(findings.columns) == ["file", "finding", "related_file", "score"]
    files = findings.groupby("finding").file.agg(set).to_dict()
    assert files.pop("outlier") >= {"train/blue/green.png"}
    assert files == {
        "duplicate": {f"test/red/{FORMULA_NAME}", "train/red/conflict.png"},
        "near_duplicate": {"train/red/resaved.jpg"},
        "label_conflict": {"train/red/conflict.png"},
        "suspect_label": {"train/red/conflict.png", "train/red/mislabeled.png"},
        "blank": {"train/blue/blank.png"},
    }
    assert findings.set_index("finding").related_file["near_duplicate"] == "train/red/3.png"
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "audit/findings.csv"), findings, atol=1e-4)
    leaks = (tmp_path / "audit/leaks.csv").read_bytes().decode()
    assert leaks == f"file,split,reason,related_file\ntest/red/{FORMULA_NAME},test,duplicate,train/red/0.png\n"
    page = (tmp_path / "audit/report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;x.png" in page and FORMULA_NAME not in page and str(photos) not in page
    assert page.count("<img") == 2 + len(findings) + findings.related_file.notna().sum()
    assert contents == {path: path.read_bytes() for path in photos.rglob("*.*")}


def test_changed_labels_of_digits_are_listed():
    digits = load("digits").test
    labels = digits.labels.copy()
    labels[::20] = (labels[::20] + 3) % 10
    findings = biozoo.audit((digits.images, labels))
    listed_rows = findings[findings.finding == "suspect_label"].file.astype(int)
    assert (listed_rows % 20 == 0).sum() >= 0.75 * 50 and len(listed_rows) <= 2 * 50


def test_a_run_provides_the_features_of_a_loaded_dataset(digit_run, few_digits):
    images, labels = few_digits["train"]
    dataset = load((images, np.where(np.arange(len(labels)) == 0, 1, labels)))
    assert labels[0] == 0
    findings = biozoo.audit(dataset, model=digit_run)
    assert "0" in set(findings[findings.finding == "suspect_label"].file)


def test_the_command_replaces_only_an_earlier_audit(photos, tmp_path, capsys):
    arguments = ["audit", str(photos), "--model", "pixels", "--include", "*.png", "--out"]
    assert main([*arguments, str(tmp_path / "audit")]) == main([*arguments, str(tmp_path / "audit")]) == 0
    assert "near_duplicate 0" in " ".join(capsys.readouterr().out.split())
    (tmp_path / "report.html").write_text("other work")
    assert main([*arguments, str(tmp_path)]) == 1 and (tmp_path / "report.html").read_text() == "other work"
