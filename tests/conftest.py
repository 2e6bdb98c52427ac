import os
import random
import zlib
from pathlib import Path

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports to its makers


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Seed each test and its fixtures by its name, whatever ran before. Keras's initialisers draw from `random`."""
    seed = zlib.crc32(item.nodeid.encode())
    random.seed(seed)
    np.random.seed(seed)


@pytest.fixture(scope="session")
def reference_data():
    """The directory of reference files that BIOZOO_TEST_DATA names."""
    directory = os.environ.get("BIOZOO_TEST_DATA")
    if not directory:
        pytest.skip("BIOZOO_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIOZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def few_digits():
    """Real digits, few enough to train on in a moment: 200, 50 and 100 as a dict of splits."""
    from biozoo import data

    digits = data.load("digits")
    splits = {"train": (digits.train, 200), "val": (digits.val, 50), "test": (digits.test, 100)}
    return {name: (s.images[:: len(s) // n][:n], s.labels[:: len(s) // n][:n]) for name, (s, n) in splits.items()}


@pytest.fixture(scope="session")
def few_digits_file(few_digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "few digits.npz"
    np.savez(path, **{f"{xy}_{name}": a for name, pair in few_digits.items() for xy, a in zip("xy", pair, strict=True)})
    return path


@pytest.fixture(scope="session")
def write_image_directory():
    """Saves images as DIRECTORY/LABEL/PREFIX_N.png."""
    from PIL import Image

    def write(directory, images, labels, prefix="image"):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (directory / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.squeeze()).save(directory / str(label) / f"{prefix}_{index}.png")
        return directory

    return write


@pytest.fixture(scope="session")
def stock_model(few_digits):
    """Makes a digit classifier as someone without biozoo would have it: trained, on pixels of 0 to 1.

    `inside` puts that scaling in the model, and `order` lists the digit of each output.
    """
    import keras
    from sklearn.linear_model import LogisticRegression

    images, labels = few_digits["train"]
    fitted = LogisticRegression(alpha=20).fit(images.reshape(len(images), -1) / 255 - 0.5, labels)

    def make(inside=True, order=range(10), activation="softmax"):
        scaling = [keras.layers.Rescaling(1 / 255)] if inside else []
        head = keras.layers.Dense(10, activation)
        model = keras.Sequential([keras.Input((28, 28, 1)), *scaling, keras.layers.Flatten(), head])
        kernel, bias = fitted.coef_.T, fitted.intercept_ - 0.5 * fitted.coef_.sum(1)
        head.set_weights([kernel[:, np.array(order)], bias[np.array(order)]])
        return model

    make.accuracy = lambda images, labels: fitted.score(images.reshape(len(images), -1) / 255 - 0.5, labels)
    return make


@pytest.fixture(scope="session")
def digit_run(few_digits_file, tmp_path_factory):
    """The directory of a small convolutional network, trained on `few_digits`."""
    import biozoo

    directory = tmp_path_factory.mktemp("digit_run") / "digits"
    biozoo.train("tiny_cnn", few_digits_file, directory, epochs=4, filters=4, dense=32, learning_rate=3e-3)
    return directory
