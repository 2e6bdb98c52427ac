import socket

import numpy as np
import pytest
from PIL import Image

from biozoo.errors import BiozooError


@pytest.fixture(autouse=True)
def block_network(monkeypatch):
    """Fail a test that looks up or connects to any host, even where a library swallows the error."""
    attempts = []

    def raise_network_error(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the tests contact no host")

    monkeypatch.setattr(socket, "getaddrinfo", raise_network_error)
    monkeypatch.setattr(socket.socket, "connect", raise_network_error)
    yield
    assert not attempts


@pytest.fixture
def get_error_message():
    """Return a function that calls another, and returns its one-line BiozooError message."""

    def call(function, *arguments, **options):
        with pytest.raises(BiozooError) as caught:
            function(*arguments, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return call


@pytest.fixture
def arrays():
    """60 distinct images (6, 8, 3) in three classes, with labels. The first value of each image is its row."""
    images = np.random.default_rng(0).integers(0, 256, (60, 6, 8, 3), np.uint8)
    images[:, 0, 0, 0] = np.arange(60)
    return images, np.arange(60) % 3


@pytest.fixture
def write_class_images():
    """Write CLASS/N.png under a root, with distinct random pixels, and return the root."""
    rng = np.random.default_rng(1)

    def write_images(root, classes=("cat", "dog"), count=10, shape=(8, 8, 3)):
        for name in classes:
            (root / name).mkdir(parents=True)
            for index in range(count):
                Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(root / name / f"{index}.png")
        return root

    return write_images
