"""Runs of format 1 are scored on the pixels and splits of biozoo 0.1, from which these fingerprints come."""

import numpy as np
import pytest
from PIL import Image

from biozoo.data import load, load_test

FORMAT_1 = {"crop": 1.0, "bit_depth": 16, "background": "white", "group": False}


def generate_noise(*shape, top=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, top, shape).astype(dtype)


def write_directory(root, image_arrays, splits=("",)):
    for index, raw_image in enumerate(image_arrays):
        parent = root / splits[index % len(splits)] / ("ant", "bee", "bee", "cow", "bee")[index % 5]
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(raw_image).save(parent / f"{index}.png")
    return root


def create_stream(arrays):
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(arrays).shuffle(50).batch(7)


LABELS = np.arange(50) % 7 % 3
MIXED = [generate_noise(5 + n, 30 - n % 17, *[(), (2,), (3,), (4,)][n % 4]) for n in range(44)]
PARTLY_GRAY = np.concatenate([generate_noise(30, 9, 12, 3), generate_noise(20, 9, 12, 1).repeat(3, axis=3)])
SOURCES = {
    "modes, sizes and copies": lambda root: write_directory(root, MIXED + MIXED[:9]),
    "given splits": lambda root: write_directory(root, MIXED, ("train", "test", "train")),
    "grey as RGB": lambda root: write_directory(root, generate_noise(40, 8, 8, 1).repeat(3, axis=3)),
    "16 bits": lambda root: write_directory(root, generate_noise(40, 9, 12, top=2**16, dtype=np.uint16)),
    "arrays": lambda _: (PARTLY_GRAY, LABELS),
    "small arrays": lambda _: (PARTLY_GRAY[:, :8, :8], LABELS),
    "floats": lambda _: {"train": (PARTLY_GRAY / 255, LABELS), "test": (generate_noise(50, 9, 12, 3), LABELS)},
    "uint16 to 255": lambda _: (generate_noise(50, 9, 12, dtype=np.uint16), LABELS),
    "zeros and ones": lambda _: (generate_noise(50, 9, 12, top=2, dtype=int), LABELS),
    "stream": lambda _: create_stream((PARTLY_GRAY, LABELS)),
}
FINGERPRINTS = {
    "modes, sizes and copies": ("e470970c022b8df2", "d4612e2ff60e73df"),
    "given splits": ("fe150c93f650ad87", "0c386f5632b7efc9"),
    "grey as RGB": ("35f5d2c6939ff16b", "0474381587bc7f20"),
    "16 bits": ("70aaf07fc7f81d5a", "d5d0a117a2c6e707"),
    "arrays": ("cfdecee9132cfd9a", "287a9de8d6677df1"),
    "small arrays": ("0f8ceffae3184225", "f9d5196c5c6358d3"),
    "floats": ("31bb0b322d84820b", "87cdaec790cc1b19"),
    "uint16 to 255": ("e3fcf19a668327ce", "b3fd49c60882a0bf"),
    "zeros and ones": ("b5650884f851a2ed", "6068de22b37d3200"),
    "stream": ("18af3543444c6907", "61ad161383b0779e"),
}


@pytest.mark.parametrize("name", SOURCES)
def test_pixels_and_splits_of_format_1_never_change(name, tmp_path):
    source = SOURCES[name](tmp_path)
    data = load(source, max_size=(8, 8), **FORMAT_1)
    test = load_test(source, size=(6, 4), channels=1, **FORMAT_1)
    assert (data.fingerprint, test.fingerprint) == FINGERPRINTS[name]
    assert load(source, data.preparation, group=False).fingerprint == data.fingerprint
