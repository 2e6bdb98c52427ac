import os
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from biozoo.data import Store, images, load, load_test, storage
from biozoo.data.image_files import UnreadableImagesError

CLASSES = ("café au lait", "dog", "zèbre")


def save_rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100, subsampling=0)


FORMAT_VARIANTS = [
    (".JPG", save_rotated),
    (".jpeg", lambda image, path: image.convert("CMYK").save(path, quality=100)),
    (".webp", lambda image, path: image.save(path, lossless=True)),
    (".BMP", lambda image, path: image.resize((80, 80), Image.Resampling.NEAREST).save(path)),
    (".tiff", lambda image, path: Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257).save(path)),
    (".gif", lambda image, path: image.save(path)),
    (".PNG", lambda image, path: image.convert("RGBA").save(path)),
    (".png", lambda image, path: image.convert("L").save(path)),
    (".png", lambda image, path: image.quantize().save(path)),
    (".tif", lambda image, path: image.convert("CMYK").save(path)),
]


def copy_in_mixed_formats(clean, mixed):
    """Copy the images in every format and mode, with decomposed accents and other files in every directory."""
    for index, path in enumerate(sorted(clean.rglob("*.png"))):
        suffix, save = FORMAT_VARIANTS[index % len(FORMAT_VARIANTS)]
        name = unicodedata.normalize("NFD", str(path.relative_to(clean))).replace("val/", "Validation/")
        (mixed / name).parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            save(image, (mixed / name).with_suffix(suffix))
    for directory in [mixed, *filter(os.path.isdir, mixed.rglob("*"))]:
        for other_name in (".DS_Store", "._0.jpg", "Thumbs.db", "notes.txt"):
            (directory / other_name).write_bytes(b"\0\5\26\7")
        (directory / ".ipynb_checkpoints").mkdir()
        shutil.copy(path, directory / ".ipynb_checkpoints" / "0-checkpoint.png")
    return mixed


@pytest.mark.parametrize("splits", [[""], ["train", "val", "test"]])
def test_a_copy_in_mixed_formats_loads_like_the_original(splits, write_class_images, tmp_path):
    for split in splits:
        write_class_images(tmp_path / "clean" / split, CLASSES)
    for path in list(tmp_path.rglob("3.png")):
        path.rename(path.with_name("été 3.png"))
    clean, mixed = (
        load(root, max_size=(8, 8), channels=1)
        for root in (tmp_path / "clean", copy_in_mixed_formats(tmp_path / "clean", tmp_path / "odd"))
    )
    assert clean.class_names == mixed.class_names == CLASSES and clean.cut == mixed.cut
    assert len(mixed.train) + len(mixed.val) + len(mixed.test) == 30 * len(splits)
    for a, b in [(clean.train, mixed.train), (clean.val, mixed.val), (clean.test, mixed.test)]:
        assert a.labels.tolist() == b.labels.tolist()
        # Noise survives a tenfold enlargement and its reduction only blurred, yet is still nearest its original.
        distances = np.abs(a.images[:, None].astype(int) - b.images).mean(axis=(2, 3, 4))
        assert distances.argmin(axis=0).tolist() == list(range(len(a))) and distances.diagonal().max() < 25


def test_each_image_has_its_directorys_label_and_matches_read_image(write_class_images, tmp_path):
    data = load(write_class_images(tmp_path, ("10", "9", "2")), size=(4, 6))
    assert data.class_names == ("2", "9", "10")
    expected = {images.read_image(path, (4, 6, 3)).tobytes(): path.parent.name for path in tmp_path.rglob("*.png")}
    assert expected == {
        image.tobytes(): data.class_names[label]
        for split in (data.train, data.val, data.test)
        for image, label in zip(split.images, split.labels, strict=True)
    }
    assert (load_test(tmp_path, size=(4, 6), channels=3).test.images == data.test.images).all()


def test_the_shape_comes_from_the_images(write_class_images, tmp_path, get_error_message):
    write_class_images(tmp_path, shape=(6, 8))
    Image.new("RGB", (8, 6), "grey").save(tmp_path / "dog" / "grey.png")
    assert load(tmp_path, max_size=(9, 9)).image_shape == (6, 8, 1)
    Image.new("RGB", (5, 5), "red").save(tmp_path / "dog" / "red.png")
    assert load(tmp_path, max_size=(9, 9)).image_shape == (9, 9, 3)
    assert "differ in size" in get_error_message(load, tmp_path)


def test_a_copy_in_another_format_stays_with_its_original(write_class_images, tmp_path):
    for path in list(write_class_images(tmp_path).rglob("*.png")):
        with Image.open(path) as image:
            image.save(path.with_name(f"copy of {path.stem}.bmp"))
    data = load(tmp_path)
    assert [(len(s), len(np.unique(s.images, axis=0))) for s in (data.train, data.val, data.test)] == [
        (28, 14),
        (2, 2),
        (4, 4),
    ]


def test_given_splits_keep_their_labels_and_a_leak_is_excluded(write_class_images, tmp_path, capsys):
    write_class_images(tmp_path / "train", ("ant", "bee", "cow"))
    write_class_images(tmp_path / "test", ("cow",), 3)
    shutil.copy(tmp_path / "train/cow/7.png", tmp_path / "test/cow/duplicate.png")
    assert load(tmp_path).test.labels.tolist() == [2] * 3
    assert "test/cow/duplicate.png (see train/cow/7.png)" in capsys.readouterr().err
    (tmp_path / "train/ant/0.png").write_bytes(b"damaged, and with group=False never read for scoring")
    assert load_test(tmp_path, size=(8, 8), channels=3, group=False).test.labels.tolist() == [2] * 4


def test_all_unreadable_files_are_named_in_one_error(write_class_images, tmp_path, get_error_message):
    for split in ("train", "val", "test"):
        write_class_images(tmp_path / split, count=2)
    content_bytes = (tmp_path / "train/cat/0.png").read_bytes()
    unreadable = {
        "train/cat/cut.png": content_bytes[:90],
        "train/dog/phone.HEIC": b"ftypheic",
        "test/dog/empty.jpg": b"",
    }
    for name, content in unreadable.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "val/cat/link.png").symlink_to("nowhere")
    message = get_error_message(load, tmp_path)
    assert message.startswith("cannot read 4 images") and all(name in message for name in [*unreadable, "link.png"])


def test_a_wholly_unreadable_split_is_reported_with_the_others(write_class_images, tmp_path, get_error_message):
    write_class_images(tmp_path / "train")
    for path in [*write_class_images(tmp_path / "test", count=1).rglob("*.png"), tmp_path / "train/cat/0.png"]:
        path.write_bytes(b"")
    assert get_error_message(load, tmp_path).startswith("cannot read 3 images")


def test_a_long_list_of_unreadable_files_is_truncated(write_class_images, tmp_path):
    for path in write_class_images(tmp_path, count=30).rglob("*.png"):
        path.write_bytes(b"")
    with pytest.raises(UnreadableImagesError, match=r"cannot read 60 images: .*; and 55 more$") as caught:
        load(tmp_path)
    assert len(caught.value.problems) == 60 and str(caught.value).count(".png") == 5


def test_an_image_in_two_classes_is_reported(write_class_images, tmp_path, capsys):
    shutil.copy(write_class_images(tmp_path) / "cat/3.png", tmp_path / "dog/duplicate.png")
    load(tmp_path)
    assert "cat/3.png (cat) is identical to dog/duplicate.png (dog)" in capsys.readouterr().err


def test_a_first_load_decodes_each_file_once(write_class_images, tmp_path, monkeypatch):
    for split in ("train", "test"):
        write_class_images(tmp_path / split, shape=(8, 9, 4))
    decoded, load_end = [], PngImagePlugin.PngImageFile.load_end
    monkeypatch.setattr(
        PngImagePlugin.PngImageFile, "load_end", lambda image: decoded.append(image.filename) or load_end(image)
    )
    load(tmp_path, max_size=(20, 20))
    assert sorted(decoded) == sorted(map(str, tmp_path.rglob("*.png")))


class TestCache:
    @pytest.fixture(autouse=True)
    def set_up_directories(self, write_class_images, tmp_path, monkeypatch):
        self.root, self.cache = write_class_images(tmp_path / "photos"), tmp_path / "cache" / "entries"
        monkeypatch.setenv("BIOZOO_CACHE", str(tmp_path / "cache"))

    def test_a_second_load_opens_no_image(self, monkeypatch):
        first = load(self.root)
        monkeypatch.delattr(Image, "open")
        monkeypatch.setattr(storage, "MEMORY_LIMIT", 0)
        second = load(self.root)
        assert isinstance(second.train.images, Store) and second.fingerprint == first.fingerprint
        assert (second.train.images[:] == first.train.images).all()
        assert self.cache.stat().st_mode & 0o077 == 0

    def test_the_fingerprint_does_not_depend_on_the_path(self, tmp_path):
        assert load(self.root).fingerprint == load(shutil.copytree(self.root, tmp_path / "copy")).fingerprint

    def test_every_edit_invalidates_and_replaces_the_entries(self):
        path = self.root / "cat" / "new.bmp"

        def write_solid_image(color):
            Image.new("RGB", (8, 8), color).save(path)
            os.utime(path, (0, 0))

        fingerprints = {load(self.root).fingerprint}
        files = len(list(self.cache.glob("*.arrays")))
        for edit in (
            lambda: write_solid_image("red"),
            lambda: write_solid_image("blue"),
            lambda: path.rename(self.root / "dog" / path.name),
            (self.root / "cat" / "0.png").unlink,
        ):
            edit()
            fingerprints.add(load(self.root).fingerprint)
        assert len(fingerprints) == 5 and len(list(self.cache.glob("*.arrays"))) == files

    def test_an_entry_that_is_unused_for_a_month_is_removed(self):
        load(self.root, size=(4, 4), channels=3)
        (old,) = self.cache.glob("*-images.*.arrays")
        os.utime(old, (0, 0))
        load(self.root, size=(5, 5), channels=3)
        load(self.root, size=(6, 6), channels=3)
        assert not old.exists() and len(list(self.cache.glob("*-images.*.arrays"))) == 2

    @pytest.mark.parametrize("name", ["images", "digests", "stats", "thumbnails"])
    def test_a_damaged_entry_is_recomputed(self, name):
        first = load(self.root)
        (path,) = self.cache.glob(f"*-{name}.*.arrays")
        content = path.read_bytes()
        path.unlink()  # The first data set may have mapped it.
        path.write_bytes(content[:-100] + bytes(96) + content[-4:])
        second = load(self.root)
        assert (second.train.images == first.train.images).all() and second.fingerprint == first.fingerprint
        assert path.read_bytes() == content

    def test_data_over_the_size_limit_loads_without_being_cached(self, monkeypatch):
        monkeypatch.setenv("BIOZOO_CACHE_GB", "0.0001")
        monkeypatch.setattr(storage, "MEMORY_LIMIT", 0)
        data = load(self.root, size=(64, 64))
        assert (data.test.images[0] == images.read_image(self.root / data.test.names[0], (64, 64, 3))).all()
        assert sum(path.stat().st_size for path in self.cache.iterdir()) <= 100_000

    def test_the_entry_of_a_provisional_preparation_is_deleted(self, monkeypatch):
        for path in self.root.rglob("*.png"):
            Image.fromarray(images.read_image(path, (8, 8, 1))[..., 0].astype(np.uint16) * 16).save(path)
        first = load(self.root)
        monkeypatch.delattr(Image, "open")
        assert load(self.root).preparation == first.preparation and first.preparation.bit_depth == 12
        assert len(list(self.cache.glob("*-images.*.arrays"))) == 1

    def test_an_unwritable_directory_is_refused_naming_the_variable(self, monkeypatch, get_error_message):
        monkeypatch.setenv("BIOZOO_CACHE", str(self.root / "cat" / "0.png"))
        assert "BIOZOO_CACHE" in get_error_message(load, self.root)

    def test_two_processes_write_concurrently(self):
        code = "import sys, biozoo.data as d; input(); print(d.load(sys.argv[1], size=(256, 256)).fingerprint)"
        command = [sys.executable, "-c", code, self.root]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **pipes) for _ in range(2)]
        for process in processes:
            print(file=process.stdin, flush=True)
        outputs = {process.communicate()[0].strip() for process in processes}
        assert outputs == {load(self.root, size=(256, 256)).fingerprint}
