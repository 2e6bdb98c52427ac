import io

import numpy as np
import pytest
from PIL import Image

from biozoo.data import load, load_test, neighbors
from biozoo.data.image_stats import create_thumbnails


def generate_scene(rng, width=96):
    """Return a random RGB image of 96 rows, with detail at several scales."""
    layers = [Image.fromarray(rng.random((rows, rows * width // 96), np.float32)) for rows in (4, 10, 24)]
    values = sum(np.asarray(layer.resize((width, 96), Image.Resampling.BICUBIC)) for layer in layers)
    return Image.fromarray((values * 70).clip(0, 255).astype(np.uint8)).convert("RGB")


def compress_image(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=40)
    return Image.open(file)


EDITS = [
    compress_image,
    lambda image: image.resize((48, 48)).resize(image.size),
    lambda image: image.resize(image.size, box=(1, 4, 92, 95)),
    lambda image: image.point(lambda value: 255 * (value / 255) ** 0.6),
    lambda image: image.point(lambda value: 0.5 * value),
]


@pytest.fixture(scope="module")
def scenes():
    """40 distinct images, and an edited copy of each of the first 20."""
    rng = np.random.default_rng(0)
    originals = [generate_scene(rng) for _ in range(40)]
    copies = [EDITS[index % len(EDITS)](image) for index, image in enumerate(originals[:20])]
    return np.stack([*map(np.asarray, originals + copies)]), np.arange(60) % 2


@pytest.mark.parametrize("max_exact_count", [neighbors.MAX_EXACT_COUNT, 30], ids=["exact", "approximate"])
def test_edited_copies_are_grouped_with_their_originals_only(max_exact_count, scenes, monkeypatch, capsys):
    monkeypatch.setattr(neighbors, "MAX_EXACT_COUNT", max_exact_count)
    monkeypatch.setattr(neighbors, "_CELL_SIZE", 10)
    data = load_test(scenes, split="all")
    assert len(set(data.test.groups[:40])) == 40 and (data.test.groups[40:] == data.test.groups[:20]).all()
    assert data.grouping.near_duplicate_count == 40 and data.grouping.needs_groups
    assert "--group" in capsys.readouterr().err


def test_near_duplicates_stay_in_one_split_whatever_the_order_and_size(scenes):
    x, y = scenes
    data = load(scenes)
    test_rows = data.test.names.astype(int)
    assert set(test_rows % 40).isdisjoint(np.r_[data.train.names, data.val.names].astype(int) % 40)
    assert sorted(59 - load((x[::-1], y[::-1]), size=(8, 8)).test.names.astype(int)) == sorted(test_rows)


def test_near_copies_of_training_images_are_excluded_from_a_given_test_split(scenes):
    x, y = scenes
    data = load_test({"train": (x[:30], y[:30]), "test": (x[30:], y[30:])})
    assert (data.test.images == x[30:40]).all()
    assert [item.related_name for item in data.exclusions] == [f"train/{row}" for row in range(20)]
    assert data.grouping.excluded_counts == {"test": {"near_duplicate": 20}}


def test_neighboring_frames_are_grouped_without_chaining_a_whole_pan():
    panorama = np.asarray(generate_scene(np.random.default_rng(1), width=384))
    frames = np.stack([panorama[:, left : left + 96] for left in range(0, 240, 2)])
    groups = load_test((frames, np.zeros(len(frames), int)), split="all").test.groups
    assert (groups[1:] == groups[:-1]).mean() > 0.75
    assert np.bincount(groups).max() <= 20


def test_digits_and_constant_images_are_not_grouped():
    assert load("digits").grouping.group_count == 5000
    constant_images = np.arange(100, 160, dtype=np.uint8).repeat(64).reshape(60, 8, 8)
    assert load((constant_images, np.arange(60) % 2)).grouping.group_count == 60


def test_parts_under_a_fixed_camera_are_not_grouped():
    rng = np.random.default_rng(2)
    images = np.asarray(generate_scene(rng)) + rng.integers(0, 30, (60, 96, 96, 1), np.uint8)
    assert load((images, np.arange(60) % 2)).grouping.group_count == 60


def test_neighbor_search_matches_brute_force():
    vectors = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = 1 - vectors @ vectors.T
    indices, distances = neighbors.find_nearest_neighbors(vectors, 3)
    assert (indices == expected.argsort(axis=1)[:, 1:4]).all()
    np.testing.assert_allclose(distances, np.sort(expected)[:, 1:4], atol=1e-6)


def test_thumbnails_match_pillows_box_filter():
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    expected = np.asarray(Image.fromarray(pixels).convert("L").resize((32, 32), Image.Resampling.BOX), int)
    np.testing.assert_allclose(create_thumbnails(pixels[None])[0, ..., 0], expected, atol=1)
