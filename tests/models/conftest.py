import keras
import pytest

import biozoo
from biozoo.zoo import catalog, metadata

SMALL_SETTINGS = {
    "tiny": {},
    "basenet": {"width": 0.25, "dense": 32, "dropout": 0.0},
    "resnet": {"width": 0.125, "blocks": (1, 1, 1, 1)},
    "cortex": {"width": 0.25},
}


@pytest.fixture(scope="session")
def build_small():
    """Return a function that builds a narrow, seeded version of a zoo model."""

    def build(name, input_shape, classes=4, **keys):
        keras.utils.set_random_seed(0)
        return biozoo.get(name, input_shape, classes, **{**SMALL_SETTINGS[catalog.find_config(name).family], **keys})

    return build


@pytest.fixture
def build_unallocated(monkeypatch):
    """Yield a version of `biozoo.get` that neither allocates nor initializes weights."""
    monkeypatch.setattr(metadata, "_compute_checksum", lambda model: 0)  # It would read, and so initialize, them.

    def build(*args, **kwargs):
        with keras.StatelessScope(initialize_variables=False):
            return biozoo.get(*args, **kwargs)

    yield build
    keras.utils.clear_session(free_memory=False)  # Or the next stateless call would initialize those weights.
