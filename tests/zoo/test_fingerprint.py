"""Seeded property tests: any change to a model changes its fingerprint, and nothing else does."""

import sys
from types import ModuleType

import keras
import numpy as np
import pytest
from keras import layers

from biozoo.inference.features import FeatureExtractor
from biozoo.models import graph
from biozoo.zoo.fingerprint import compute_fingerprint, hash_objects

SHAPE = (6, 6, 1)
SOURCE = """
import types
import keras
import numpy as np

constants = types.ModuleType("constants")
constants.OFFSET = {module_constant}
GAIN = {global_constant}
TABLE = np.array([{global_array}], "float32")

def shift(x, amount={default_argument}):
    return x + amount + {helper_body} + constants.OFFSET

def make_activation(slope):
    return lambda x: x * slope

class Base(keras.layers.Layer):
    def scale(self, x):
        return x * {base_method}

class Custom(Base):
    EXPONENT = {class_attribute}

    def __init__(self, **options):
        super().__init__(**options)
        self._factor = {private_attribute}

    @property
    def bound(self):
        return {property_body}

    def call(self, x):
        return shift(self.scale(x)) * GAIN * TABLE * self._factor * self.EXPONENT * self.bound * {call_body}

class Penalty(keras.Regularizer):
    def __call__(self, weights):
        return {regularizer_body} * keras.ops.sum(weights)

    def get_config(self):
        return dict()

def build_model():
    layers = keras.layers
    return keras.Sequential([
        keras.Input((6, 6, 1)),
        layers.Rescaling({stock_setting}),
        keras.Sequential([keras.Input((6, 6, 1)), Custom()]),
        layers.Lambda(make_activation({closure})),
        layers.Conv2D(2, 3, kernel_regularizer=Penalty(), kernel_initializer="ones"),
        layers.GlobalAveragePooling2D(),
    ])
"""
FIELDS = [
    *("module_constant", "global_constant", "global_array", "default_argument", "helper_body", "base_method"),
    *("class_attribute", "private_attribute", "property_body", "call_body", "regularizer_body", "stock_setting"),
    "closure",
]


def build_from_source(**changes):
    """Return a model whose custom code is compiled anew, as in another process."""
    namespace = {}
    exec(SOURCE.format(**dict.fromkeys(FIELDS, 1.0) | changes), namespace)
    return namespace["build_model"]()


def get_keys(model):
    """Return the fingerprint that identifies a run, and the key of the feature cache."""
    return compute_fingerprint(model), FeatureExtractor(model, SHAPE).key


def test_same_source_gives_the_same_keys_before_and_after_use():
    model = build_from_source()
    expected = get_keys(model)
    model.predict(np.zeros((1, *SHAPE)), verbose=0)
    assert get_keys(model) == get_keys(build_from_source()) == expected


@pytest.mark.parametrize("field", FIELDS)
def test_edited_code_changes_both_keys(field):
    original, edited = get_keys(build_from_source()), get_keys(build_from_source(**{field: 1.5}))
    assert original[0] != edited[0] and original[1] != edited[1]


def test_smallest_change_of_any_weight_changes_both_keys():
    body = [layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(3, use_bias=False)]
    model, rng = keras.Sequential([keras.Input(SHAPE), *body]), np.random.default_rng(0)
    assert compute_fingerprint(graph.clone_model(model)).weights == compute_fingerprint(model).weights
    keys = [get_keys(model)]
    for weight in model.weights:
        values = weight.numpy().copy()
        index = rng.integers(values.size)
        values.flat[index] = np.nextafter(values.flat[index] or np.float32(1e-30), np.float32(9))
        weight.assign(values)
        keys.append(get_keys(model))
    assert [len(set(column)) for column in zip(*keys, strict=True)] == [len(keys)] * 2


@pytest.mark.parametrize(
    "body",
    [
        "return custom_package.helpers.scale(x)",
        "return self.helpers.scale(x)",
        "from custom_package.helpers import scale; return scale(x)",
        "from .helpers import scale; return scale(x)",
        "import custom_package.helpers as helpers; return helpers.scale(x)",
    ],
)
def test_edited_function_of_a_submodule_changes_the_code_hash(body, monkeypatch):
    package, helpers = ModuleType("custom_package"), ModuleType("custom_package.helpers")
    package.helpers, helpers.custom_package = helpers, package
    for module in (package, helpers):
        monkeypatch.setitem(sys.modules, module.__name__, module)
    namespace = {"keras": keras, "__package__": "custom_package"}
    namespace |= {} if "import" in body else {"custom_package": package}
    exec(f"class Custom(keras.Layer):\n def call(self, x): {body}", namespace)
    layer = namespace["Custom"]()
    if "self." in body:
        layer.helpers = helpers
    hashes = []
    for factor in (2, 2, 3):
        exec(f"def scale(x): return x * {factor}", vars(helpers))
        hashes.append(hash_objects([layer]))
    assert hashes[0] == hashes[1] != hashes[2]
