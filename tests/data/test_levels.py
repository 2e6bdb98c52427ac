"""Bit depths, scales and backgrounds: no image loses its content without an error or a notice."""

import cv2
import numpy as np
import pytest
from PIL import Image

from biozoo.data import Preparation, Split, load, load_test, pooled
from biozoo.data.images import prepare_pillow_image, read_image, read_pillow_image

COLOR = np.random.default_rng(0).integers(0, 256, (24, 12, 12, 3), np.uint8)
GRAY, LABELS = COLOR[..., 0], np.arange(24) % 2


def widen_to_16_bits(images, bits):
    return images.astype(np.uint16) << (bits - 8)


def create_transparent_images(level):
    return np.stack([np.full_like(GRAY, level)] * 3 + [GRAY], axis=3)


def write_images(root, images, suffix=".png"):
    for index, image in enumerate(images):
        (root / str(index % 2)).mkdir(parents=True, exist_ok=True)
        bgr = image if image.ndim == 2 else image[..., [2, 1, 0, 3][: image.shape[2]]]
        assert cv2.imwrite(str(root / str(index % 2) / f"{index}{suffix}"), bgr)
    return root


def get_sorted_pixels(split):
    return sorted(map(bytes, split.images))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("images", [GRAY, COLOR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_depth_in_16_bit_files_gives_the_8_bit_pixels(bits, images, suffix, tmp_path):
    data = load(write_images(tmp_path, widen_to_16_bits(images, bits), suffix))
    assert data.preparation.bit_depth == bits and get_sorted_pixels(pooled(data)) == sorted(map(bytes, images))
    assert load_test(tmp_path).preparation == data.preparation
    file = tmp_path / "1" / f"1{suffix}"
    for read in (
        read_image(file, data.preparation),
        prepare_pillow_image(read_pillow_image(file, data.preparation), data.preparation),
    ):
        assert bytes(read) == bytes(images[1])


def test_ppm_and_jpeg_2000_keep_16_bit_color(tmp_path):
    smooth = cv2.resize(COLOR[0, :2, :2], (64, 64))
    for suffix in (".ppm", ".jp2"):
        file = write_images(tmp_path, widen_to_16_bits(smooth[None], 12), suffix) / "0" / f"0{suffix}"
        read = read_image(file, Preparation(shape=smooth.shape, bit_depth=12))
        np.testing.assert_allclose(read, smooth.astype(int), atol=1)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_hot_pixel_does_not_set_the_scale(everywhere, tmp_path):
    files, floats, expected = widen_to_16_bits(GRAY, 12), GRAY / 255, GRAY.copy()
    hot = (slice(None) if everywhere else 3, 5, 5)
    files[hot], floats[hot], expected[hot] = 2**16 - 1, 200, 255
    for source in (write_images(tmp_path, files), (files, LABELS), (floats, LABELS)):
        assert get_sorted_pixels(pooled(load(source))) == sorted(map(bytes, expected))


def test_test_images_do_not_affect_the_bit_depth(tmp_path, get_error_message):
    images = widen_to_16_bits(GRAY, 12)
    before = load(write_images(tmp_path / "plain", images))
    is_test = np.isin(Split(GRAY[..., None], LABELS).digests, before.test.digests)
    images[is_test] += 1000
    after = load(write_images(tmp_path / "plain", images))
    assert after.preparation.bit_depth == 12 and get_sorted_pixels(after.train) == get_sorted_pixels(before.train)

    write_images(tmp_path / "given/train", widen_to_16_bits(GRAY, 12))
    write_images(tmp_path / "given/test", COLOR[:4, ..., 1].astype(np.uint16))
    assert load(tmp_path / "given").test.images.max() == load_test(tmp_path / "given").test.images.max() == 15
    write_images(tmp_path / "given/test", widen_to_16_bits(COLOR[:4, ..., 1], 16))
    assert "clipped to white at 12 bits" in get_error_message(load, tmp_path / "given")


def test_training_on_8_bit_images_records_no_bit_depth(tmp_path, get_error_message):
    write_images(tmp_path / "train", GRAY[4:])
    write_images(tmp_path / "test", widen_to_16_bits(GRAY[:4], 12))
    data = load(tmp_path)
    assert data.preparation.bit_depth is None and get_sorted_pixels(data.test) == sorted(map(bytes, GRAY[:4]))
    assert get_sorted_pixels(load_test(tmp_path, **data.preparation.options()).test) == get_sorted_pixels(data.test)
    assert "--bit-depth 12" in get_error_message(read_image, tmp_path / "test/0/0.png", data.preparation)


def test_a_depth_that_does_not_fit_is_refused(tmp_path, get_error_message, capsys):
    write_images(tmp_path, widen_to_16_bits(GRAY, 12))
    for depth, problem in ((16, "nearly black"), (10, "clipped to white")):
        message = get_error_message(load_test, tmp_path, bit_depth=depth)
        assert problem in message and "--bit-depth 12" in message
    assert read_image(tmp_path / "0/0.png", Preparation(shape=(12, 12, 1), bit_depth=16)).max() == 15
    assert "nearly black at 16 bits" in capsys.readouterr().err
    assert "subtract that offset" in get_error_message(load, (GRAY + np.uint16(30_000), LABELS))


def test_one_outlier_does_not_darken_the_other_images(get_error_message, capsys):
    images = widen_to_16_bits(GRAY, 12)
    images[0] <<= 4
    source = {"train": (images, LABELS), "test": (widen_to_16_bits(COLOR[..., 1], 12), LABELS)}
    assert "--bit-depth 12 to clip" in get_error_message(load, source)
    assert get_sorted_pixels(load(source, bit_depth=12).test) == sorted(map(bytes, COLOR[..., 1]))
    assert "1 of 24 images would be clipped" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.int64, np.float32])
def test_zeros_and_ones_are_black_and_white_in_any_type(dtype):
    expected = load(((GRAY > 127) * np.uint8(255), LABELS)).fingerprint
    source = ((GRAY > 127).astype(dtype), LABELS)
    assert load(source).fingerprint == load(source, bit_depth=1).fingerprint == expected


def test_a_few_levels_in_8_bits_are_stretched_but_a_dim_test_set_is_not(tmp_path):
    data = load(write_images(tmp_path, GRAY // 17))
    assert data.preparation.bit_depth == 4 and get_sorted_pixels(pooled(data)) == sorted(map(bytes, GRAY // 17 * 17))
    assert load_test(tmp_path).test.images.max() == 15


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_all_splits_have_one_scale(dtype, capsys):
    source = {"train": (GRAY.astype(dtype), LABELS), "test": ((GRAY > 127).astype(dtype), LABELS)}
    assert load(source).test.images.max() == load_test(source).test.images.max() == 1
    assert "nearly black" in capsys.readouterr().err


def test_splits_on_two_scales_are_refused(get_error_message):
    small, large = (GRAY / 255, LABELS), (GRAY / 1, LABELS)
    for source in ({"train": small, "test": large}, {"train": large, "test": small}):
        assert "give all splits one scale" in get_error_message(load, source)


@pytest.mark.parametrize(("level", "background", "other"), [(255, "black", "white"), (0, "white", "black")])
def test_the_background_keeps_the_content(level, background, other, tmp_path, get_error_message):
    data = load(write_images(tmp_path, create_transparent_images(level)))
    assert data.preparation.background == background
    assert get_sorted_pixels(pooled(data)) == sorted(map(bytes, GRAY if level else 255 - GRAY))
    assert f"transparency, such as {tmp_path}" in (message := get_error_message(load_test, tmp_path, background=other))
    assert message.endswith(f"--background {background}")


def test_white_and_black_content_on_transparency_is_refused(tmp_path, get_error_message):
    assert "give them a background" in get_error_message(
        load, write_images(tmp_path, [*create_transparent_images(255)[:12], *create_transparent_images(0)[12:]])
    )


def test_content_hashes_do_not_depend_on_format_or_dtype(tmp_path):
    as_rgb = np.stack([GRAY] * 3, axis=3)
    sources = [
        (GRAY, LABELS),
        (as_rgb / 255, LABELS),
        (widen_to_16_bits(GRAY, 12), LABELS),
        (GRAY * np.uint16(257), LABELS),
    ]
    sources += [write_images(tmp_path / "a", GRAY), write_images(tmp_path / "b", as_rgb[::-1], ".bmp")]
    expected = Split(as_rgb, LABELS).contents
    assert expected.dtype == np.uint64 and len(set(expected)) == 24
    for source in sources:
        assert set(pooled(load(source, size=(5, 7))).contents) == set(expected)


def test_hashes_follow_their_rows():
    train = load((COLOR, LABELS), size=(5, 7)).train
    chosen = train.select(np.array([4, 1]))
    assert (chosen.digests == Split(train.images[[4, 1]], chosen.labels).digests).all()
    assert (chosen.contents == train.contents[[4, 1]]).all() and len(set(train.digests)) == len(train)


def test_a_pillow_image_with_alpha_is_composited_by_the_preparation():
    image = Image.fromarray(create_transparent_images(255)[0])
    assert bytes(prepare_pillow_image(image, Preparation(shape=(12, 12, 1), background="black"))) == bytes(GRAY[0])
