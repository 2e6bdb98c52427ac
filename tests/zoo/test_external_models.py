"""Keras models that biozoo did not build: whether they are trained, how they load, and which pixels they take."""

import keras
import numpy as np
import pytest
from keras import layers

import biozoo
from biozoo import BiozooError, data
from biozoo.training.plan import apply_settings, create_plan
from biozoo.zoo.initialization import find_changed_weight
from biozoo.zoo.pixel_range import accepts_raw_pixels
from biozoo.zoo.spec import resolve_model


def build_model(*first_layers, **hidden_options):
    body = [*first_layers, layers.Flatten(), layers.Dense(4, "tanh", **hidden_options), layers.Dense(10, "softmax")]
    return keras.Sequential([keras.Input((28, 28, 1)), *body])


def plan_training(path, few_digits, **settings):
    return create_plan(apply_settings(resolve_model(path), settings), data.load(few_digits))


@pytest.mark.parametrize("hidden_options", [{}, {"use_bias": False}, {"bias_initializer": "random_normal"}], ids=str)
def test_untrained_file_trains_whole_from_new_weights_for_each_seed(hidden_options, few_digits, tmp_path):
    normalization = layers.Normalization()
    normalization.adapt(few_digits["train"][0])
    build_model(normalization, **hidden_options).save(tmp_path / "untrained.keras")
    plan, kernels = plan_training(tmp_path / "untrained.keras", few_digits), []
    for seed in (0, 1, 0):
        keras.utils.set_random_seed(seed)
        model = plan.build_model()
        kernels.append(model.trainable_weights[0].numpy().ravel())
        assert model.trainable_weights[0].shape == (784, 4) and model.metadata.provenance.is_untrained
        np.testing.assert_array_equal(model.get_weights()[0], normalization.get_weights()[0])
    assert abs(np.corrcoef(kernels[0], kernels[1])[0, 1]) < 0.1
    np.testing.assert_array_equal(kernels[0], kernels[2])


def test_untrained_lstm_is_not_taken_for_modified():
    assert find_changed_weight(keras.Sequential([keras.Input((4, 4)), layers.LSTM(2)])) is None


def test_modified_weights_without_a_record_need_the_pretrained_option(stock_model, few_digits, tmp_path):
    stock_model().save(path := tmp_path / "external.keras")
    with pytest.raises(BiozooError, match=r"bias is not at its initial value; pass --pretrained"):
        plan_training(path, few_digits)
    assert plan_training(path, few_digits, pretrained=True).trains_head_only
    assert plan_training(path, few_digits, transfer=True).trains_head_only
    assert not plan_training(path, few_digits, pretrained=False).build_model().get_weights()[-1].any()
    assert plan_training(path, few_digits, transfer=False).build_model().get_weights()[-1].any()


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")
def test_optimizer_steps_are_a_record_of_training(few_digits, tmp_path):
    model = build_model(layers.Rescaling(1 / 255))
    model.compile("adam", "sparse_categorical_crossentropy")
    for expected in (None, True):
        sources = [model, tmp_path / "model.keras", tmp_path / "model.h5"]
        for path in sources[1:]:
            model.save(path)
        assert [resolve_model(source).is_trained for source in sources] == [expected] * 3
        images = few_digits["test"][0][:2].astype("float32")
        np.testing.assert_allclose(biozoo.load(tmp_path / "model.h5")(images), model(images), atol=1e-6)
        model.train_on_batch(*few_digits["val"])


def test_pixel_range_keeps_the_compiled_optimizer(few_digits):
    model = build_model()
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    expected = model.get_weights()[0]
    trained = biozoo.train(model, few_digits, epochs=1, pixel_range=(0, 1))
    np.testing.assert_array_equal(trained.get_weights()[0], expected)


@pytest.mark.parametrize(
    ("preprocess", "expected"),
    [
        (keras.applications.resnet50.preprocess_input, True),
        (keras.applications.mobilenet.preprocess_input, True),
        (layers.Rescaling(2, -1), False),
        (layers.Identity(), False),
    ],
    ids=["caffe", "tf", "from 0 to 1", "none"],
)
@pytest.mark.parametrize("reduction", [layers.Flatten, layers.GlobalAveragePooling2D])
def test_preprocessing_inside_a_model_is_recognized(preprocess, expected, reduction):
    pixels = keras.Input((8, 8, 3))
    assert accepts_raw_pixels(keras.Model(pixels, layers.Dense(2)(reduction()(preprocess(pixels))))) == expected


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("layer", [layers.Lambda, layers.Activation])
def test_python_lambda_is_refused_before_training(layer, few_digits, tmp_path):
    with pytest.raises(BiozooError, match="Python lambda"):
        biozoo.train(build_model(layer(lambda pixels: pixels / 255)), few_digits, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unknown_layer_names_the_import_option_and_loads_once_registered(tmp_path):
    class Doubling(layers.Layer):
        def call(self, x):
            return 2 * x

    build_model(Doubling()).save(tmp_path / "custom.keras")
    with pytest.raises(BiozooError, match=r"Doubling.*--import MODULE"):
        biozoo.load(tmp_path / "custom.keras")
    keras.saving.register_keras_serializable("tests")(Doubling)
    assert isinstance(biozoo.load(tmp_path / "custom.keras").layers[0], Doubling)
