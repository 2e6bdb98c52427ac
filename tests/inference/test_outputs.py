"""Whether a model outputs logits is recorded, read from its structure or asked for, and never guessed from values."""

import keras
import pytest
from keras import layers, ops

from biozoo.errors import BiozooError
from biozoo.inference.outputs import returns_logits
from biozoo.zoo.metadata import ModelMetadata

SHAPE = (2, 2, 1)


def build_model(head):
    pixels = keras.Input(SHAPE)
    return keras.Model(pixels, head(layers.Flatten()(pixels)))


def average_heads(*activations):
    return lambda x: layers.Average()([layers.Dense(3, activation)(x) for activation in activations])


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (lambda x: layers.Dense(3)(x), True),
        (lambda x: layers.Dropout(0.5)(ops.softmax(x)), False),
        (average_heads("softmax", "softmax"), False),
        (average_heads(None, None), True),
        (lambda x: layers.Rescaling(2)(layers.Dense(3)(x)), True),
    ],
)
def test_the_final_activation_gives_the_output_type(head, expected):
    assert returns_logits(build_model(head), SHAPE, ModelMetadata()) is expected


@pytest.mark.parametrize("head", [lambda x: 100 * ops.softmax(x), average_heads("softmax", None)])
def test_any_other_ending_needs_metadata_or_a_compiled_loss(head):
    model = build_model(head)
    with pytest.raises(BiozooError, match="--outputs"):
        returns_logits(model, SHAPE, ModelMetadata())
    assert returns_logits(model, SHAPE, ModelMetadata(outputs="logits"))
    model.compile(loss="sparse_categorical_crossentropy")
    assert not returns_logits(model, SHAPE, ModelMetadata())
    model.compile(loss=[keras.losses.CategoricalCrossentropy(from_logits=True)])
    assert returns_logits(model, SHAPE, ModelMetadata())
