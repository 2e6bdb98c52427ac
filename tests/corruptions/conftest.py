from functools import cache

import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture(scope="session")
def mnist_c(reference_data):
    """2,000 digits under each corruption, as the benchmark's own generator made them."""
    with np.load(reference_data / "mnist-c-2000.npz") as file:
        return dict(file)


@pytest.fixture(scope="session")
def photo():
    """photo(height, width): a batch of one colour photograph."""
    image = Image.fromarray(data.astronaut())
    return cache(lambda height, width: np.asarray(image.resize((width, height), Image.Resampling.BOX))[None])
