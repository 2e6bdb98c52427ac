"""Splitting, cloning and hashing models in the forms that users write."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from biozoo.errors import BiozooError
from biozoo.models import graph
from biozoo.models.graph_ir import Graph

IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 8, 8, 3)).astype("float32")


def create_input():
    return keras.Input((8, 8, 3))


def build_with_bare_operations(activation=ops.relu, skip_from=0, divisor=255.0):
    pixels = create_input()
    maps = [layers.Conv2D(4, 3, padding="same")(pixels / divisor - np.float32([0.5, 0.4, 0.3]))]
    maps.append(activation(layers.Conv2D(4, 3, padding="same")(maps[0])))
    x = layers.Conv2D(4, 1)(maps[1]) + maps[skip_from]
    return keras.Model(pixels, ops.softmax(layers.Dense(5)(ops.mean(x[:, 1:], axis=(1, 2)))))


def build_nested():
    """Return a transfer model with a frozen base of free input size, whose layer names repeat the outer ones."""
    norm = layers.Normalization(name="norm")
    norm.adapt(IMAGES)
    any_size = keras.Input((None, None, 3))
    base = keras.Model(any_size, layers.BatchNormalization()(layers.Conv2D(4, 3, name="same")(any_size)), name="base")
    base.trainable = False
    top = keras.Sequential([layers.Dense(6, "relu", name="same"), layers.Dense(5, name="head")], name="top")
    tail = keras.Sequential([layers.Dropout(0.5), layers.Activation("sigmoid"), layers.Activation("linear")])
    return keras.Sequential([create_input(), norm, base, layers.GlobalAveragePooling2D(name="same"), top, tail])


def build_with_nested_head():
    return keras.Sequential([create_input(), layers.Flatten(), keras.Sequential([layers.Dense(5, "softmax")])])


def build_with_tail(*tail):
    return keras.Sequential([create_input(), layers.Rescaling(1 / 255), layers.Conv2D(4, 3, activation="relu"), *tail])


class Subclassed(keras.Model):
    def __init__(self, units=5, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(units)

    def build(self, input_shape):
        self.dense.build(input_shape)

    def call(self, x):
        return ops.mean(self.dense(x), axis=(1, 2))


@pytest.mark.parametrize(
    ("build", "activation"),
    [(build_with_bare_operations, ops.softmax), (build_nested, ops.sigmoid), (build_with_nested_head, lambda x: x)],
)
def test_body_and_head_compose_to_the_model_which_is_unchanged(build, activation, tmp_path):
    model = build()
    expected, before = model(IMAGES), graph.compute_graph_hash(model)
    body, head = graph.split_head(model)
    np.testing.assert_allclose(activation(head(body(IMAGES))), expected, atol=1e-6)
    assert {id(w) for w in body.weights + head.weights} == {id(w) for w in model.weights}

    new = graph.replace_head(model, 7)
    assert (new.layers[-1].name, new.output_shape) == ("probabilities", (None, 7))
    assert [id(w) for w in new.weights[:-2]] == [id(w) for w in body.weights]
    assert graph.compute_graph_hash(model) == before
    for each in (model, new):
        each.save(tmp_path / "model.keras")
        np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(IMAGES), each(IMAGES))


@pytest.mark.parametrize(
    ("tail", "features"),
    [
        (lambda: [], 4),
        (lambda: [layers.Reshape((36, 4))], 4),
        (lambda: [layers.Flatten(), layers.Dense(9, "relu", name="probabilities")], 9),
        (lambda: [layers.Flatten(), layers.Dense(9), layers.BatchNormalization()], 9),
        (lambda: [layers.Conv2D(9, 1), layers.GlobalAveragePooling2D(), layers.Softmax()], 4),
    ],
)
def test_a_model_without_a_dense_head_gets_one_on_its_features(tail, features):
    model = build_with_tail(*tail())
    assert graph.split_head(model) is None
    assert graph.replace_head(model, 3).get_layer("probabilities").kernel.shape == (features, 3)


def test_a_new_model_can_be_truncated_at_any_layer():
    for model in (graph.replace_head(build_with_bare_operations(), 3), graph.clone_model(build_with_bare_operations())):
        assert keras.Model(model.input, model.layers[1].output)(IMAGES).shape == (3, 8, 8, 4)


def test_a_model_without_features_is_refused_a_head():
    pixels = create_input()
    for model in (Subclassed(), keras.Model(pixels, [pixels * 2, pixels * 3]), keras.Model(pixels, pixels[:, 0, 0, 0])):
        assert graph.split_head(model) is None
        with pytest.raises(BiozooError, match=model.name):
            graph.replace_head(model, 3)


def build_with_custom_objects():
    def cube(x):
        return x**3

    shared = layers.Dense(3, cube)
    pixels = create_input()
    return keras.Model(pixels, Subclassed()(shared(shared(layers.Lambda(lambda x: ops.divide(x, 255))(pixels)))))


@pytest.mark.parametrize("build", [build_with_bare_operations, build_nested, build_with_custom_objects, Subclassed])
def test_a_copy_has_the_same_outputs_and_separate_weights(build):
    model = build()
    expected = model(IMAGES)
    graph.list_layers_in_order(model)[-1].trainable = False
    copy = graph.clone_model(model)
    np.testing.assert_array_equal(copy(IMAGES), expected)
    assert [w.trainable for w in copy.weights] == [w.trainable for w in model.weights]
    assert not set(graph.list_layers_in_order(copy)) & set(graph.list_layers_in_order(model))
    copy.set_weights([w + 1 for w in copy.get_weights()])
    np.testing.assert_array_equal(model(IMAGES), expected)


def test_a_trainable_layer_inside_a_frozen_base_stays_trainable_in_a_copy():
    model = build_nested()
    model.get_layer("base").get_layer("same").trainable = True
    base = graph.clone_model(model).get_layer("base")
    assert [base.trainable, *(layer.trainable for layer in base.layers[1:])] == [False, True, False]


def test_the_layer_order_and_the_output_node_are_found_through_nesting():
    model = build_nested()
    operation_types = " ".join(graph.get_operation_type(layer) for layer in graph.list_layers_in_order(model))
    assert (
        operation_types
        == "normalization conv2d batchnormalization globalaveragepooling2d dense dense dropout sigmoid linear"
    )
    model_graph = Graph(model)
    assert graph.get_operation_type(graph.find_output_node(model_graph, model_graph.outputs[0]).operation) == "sigmoid"


@pytest.mark.parametrize(
    ("frozen_count", "max_values", "expected_shape"),
    [(0, np.inf, None), (2, np.inf, (6, 6, 4)), (3, 44, None), (4, np.inf, (45,))],
)
def test_the_frozen_prefix_ends_before_any_trainable_or_random_layer(frozen_count, max_values, expected_shape):
    weighted = [layers.Conv2D(4, 3), layers.Conv2D(4, 1), layers.Conv2D(5, 2, 2), layers.Dense(7), layers.Dense(2)]
    for layer in weighted[:frozen_count]:
        layer.trainable = False
    pixels = create_input()
    x = weighted[0](pixels / 255)
    x = weighted[2](x + weighted[1](x))
    model = keras.Model(pixels, weighted[4](weighted[3](layers.Dropout(0.5)(layers.Flatten()(x)))))
    halves = graph.split_frozen(model, max_values)
    if expected_shape is None:
        assert halves is None
        return
    prefix, suffix = halves
    assert prefix.output_shape[1:] == expected_shape
    np.testing.assert_array_equal(prefix(IMAGES, training=True), prefix(IMAGES))
    np.testing.assert_array_equal(suffix(prefix(IMAGES)), model(IMAGES))
    assert [id(w) for w in suffix.trainable_weights] == [id(w) for w in model.trainable_weights]


def test_the_frozen_prefix_does_not_end_inside_a_residual_block():
    model = build_with_bare_operations()
    for layer in graph.list_layers_in_order(model)[:2]:
        layer.trainable = False
    prefix, _ = graph.split_frozen(model)
    assert graph.list_layers_in_order(prefix) == graph.list_layers_in_order(model)[:1]


def test_the_graph_hash_distinguishes_operations_constants_and_connections():
    mixed_precision_model = build_with_tail(layers.Dense(2, dtype="mixed_bfloat16"))
    models = [
        build_with_bare_operations(),
        build_with_bare_operations(ops.tanh),
        build_with_bare_operations(skip_from=1),
        build_with_bare_operations(divisor=127.5),
        mixed_precision_model,
        build_with_tail(layers.Dense(2)),
    ]
    assert len({graph.compute_graph_hash(model) for model in models}) == len(models)
    assert graph.compute_graph_hash(build_with_bare_operations()) == graph.compute_graph_hash(models[0])
    assert graph.compute_graph_hash(Subclassed(5)) != graph.compute_graph_hash(Subclassed(6))


@pytest.mark.parametrize(
    ("build", "expected_hash"), [(build_with_bare_operations, "6dcb7766bb010462"), (build_nested, "59498d97edf5a0bd")]
)
def test_the_graph_hash_is_the_same_in_a_copy_after_loading_and_in_every_process_and_backend(
    build, expected_hash, tmp_path
):
    model = build()
    model.save(tmp_path / "model.keras")
    versions = model, graph.clone_model(model), keras.saving.load_model(tmp_path / "model.keras")
    assert [graph.compute_graph_hash(version) for version in versions] == [expected_hash] * 3
