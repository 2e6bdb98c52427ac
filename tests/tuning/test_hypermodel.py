import keras
import keras_tuner
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError, HyperModel
from biozoo.zoo import catalog, model_files

# A stock tuner calls KerasTuner's own oracles, whose lock does this.
pytestmark = pytest.mark.filterwarnings(r"ignore:(currentThread|getName)\(\) is deprecated:DeprecationWarning")

SMALL_SETTINGS = {"input_shape": (7, 7, 1), "dense": 8}


@pytest.fixture(scope="module")
def digits(few_digits):
    """Return the arguments of `search`: 50 small digits to train on, and 50 to validate on."""
    (x, y), (x_val, y_val) = few_digits["train"], few_digits["val"]
    return {"x": x[::4, ::4, ::4], "y": y[::4], "validation_data": (x_val[:, ::4, ::4], y_val), "verbose": 0}


def test_the_space_is_the_configs_without_the_overridden_keys():
    hp = keras_tuner.HyperParameters()
    hp.Fixed("cells", 3)
    hp.Fixed("learning_rate", 0.002)
    model = HyperModel("tiny_lateral_net", classes=4, distance=1, optimizer="sgd", **SMALL_SETTINGS).build(hp)
    assert set(hp.values) == {"learning_rate", "cells", "hebbian_rate", "noise"}
    assert (hp.space[-1].min_value, hp.space[-1].max_value, hp.space[-1].sampling) == (1e-3, 0.5, "log")
    assert model.get_layer("lcl").kernel.shape == (3, 3, 30, 30)
    assert model.output_shape == (None, 4)
    assert isinstance(model.optimizer, keras.optimizers.SGD)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.002)


@pytest.mark.parametrize("tuner_class", [keras_tuner.RandomSearch, keras_tuner.BayesianOptimization])
def test_a_stock_tuner_returns_the_model_that_scored_best(tuner_class, digits, tmp_path):
    options = {"num_initial_points": 1} if tuner_class is keras_tuner.BayesianOptimization else {}
    hypermodel = HyperModel("tiny_cnn", filters=2, kernel_size=3, **SMALL_SETTINGS)
    tuner = tuner_class(hypermodel, "val_loss", max_trials=1 + len(options), seed=1, directory=tmp_path, **options)
    tuner.search(**digits, epochs=1)
    assert {trial.status for trial in tuner.oracle.trials.values()} == {"COMPLETED"}
    (model,), (images, labels) = tuner.get_best_models(), digits["validation_data"]
    loss = -np.log(np.asarray(model(images.astype("float32")))[np.arange(50), labels]).mean()
    assert loss == pytest.approx(tuner.oracle.get_best_trials()[0].score, rel=1e-4)
    assert int(model.optimizer.iterations.numpy()) == 5  # the recipe's batches of 10


def test_hyperband_resumes_with_the_lcl_and_the_schedule(digits, tmp_path):
    fitted = []

    class RecordingHyperModel(HyperModel):
        def fit(self, hp, model, *args, **kwargs):
            history = super().fit(hp, model, *args, **kwargs)
            lcl, optimizer = model.get_layer("lcl"), model.optimizer
            rate_fraction = float(optimizer.learning_rate) / hp["learning_rate"]
            fitted.append(
                (lcl.noise_steps, int(lcl.step.numpy()), int(optimizer.iterations.numpy()), round(rate_fraction, 3))
            )
            return history

    hypermodel = RecordingHyperModel(
        "tiny_lateral_net", cells=2, distance=0, filters=2, schedule="cosine", epochs=2, **SMALL_SETTINGS
    )
    tuner = keras_tuner.Hyperband(hypermodel, "val_accuracy", max_epochs=2, factor=2, seed=1, directory=tmp_path)
    tuner.oracle.max_trials = 3  # two for one epoch, and the better of them for a second
    tuner.search(**digits)
    assert fitted == [(5, 5, 5, 0.5), (5, 5, 5, 0.5), (5, 10, 10, 0.0)]
    assert int(tuner.get_best_models()[0].get_layer("lcl").step.numpy()) in (5, 10)


def test_a_trained_network_starts_from_a_fitted_head(digit_run, few_digits):
    (x, y), (x_val, y_val) = few_digits["train"], few_digits["val"]
    hypermodel, hp = HyperModel(f"{digit_run}+oocs", classes=2, fine_tune=0), keras_tuner.HyperParameters()
    hp.Fixed("learning_rate", 1e-5)
    model = hypermodel.build(hp)
    history = hypermodel.fit(hp, model, x, y % 2, validation_data=(x_val, y_val % 2), epochs=1, verbose=0).history
    assert history["val_accuracy"][0] > 0.75  # at this rate, a random head would stay at chance
    assert len(model.optimizer.optimizers) == 2  # the part keeps its own rate under the schedule


def test_a_model_that_is_external_needs_its_pixel_range(stock_model, tmp_path):
    stock_model(inside=False).save(tmp_path / "mine.keras")
    with pytest.raises(BiozooError, match="pixel_range"):
        HyperModel(tmp_path / "mine.keras", pretrained=True)
    model = HyperModel(tmp_path / "mine.keras", pixel_range=(0, 1), pretrained=True).build(
        keras_tuner.HyperParameters()
    )
    assert model.output_shape == (None, 10)


def test_a_frozen_network_needs_a_convolution_and_takes_it(tmp_path):
    with pytest.raises(BiozooError, match="would stay random; give convolution_from"):
        HyperModel("tiny_lateral_net_frozen")
    source_model, path = biozoo.get("tiny_cnn", **SMALL_SETTINGS), tmp_path / "source.keras"
    model_files.write_model(source_model, path)
    model = HyperModel("tiny_cnn_frozen", convolution_from=str(path), **SMALL_SETTINGS).build(
        keras_tuner.HyperParameters()
    )
    np.testing.assert_array_equal(model.get_layer("conv").kernel.numpy(), source_model.get_layer("conv").kernel.numpy())


@pytest.mark.parametrize(
    ("options", "message"), [({}, "give input_shape"), ({**SMALL_SETTINGS, "classes": 3}, "from 0 to 2")]
)
def test_data_that_does_not_fit_stops_the_search(digits, tmp_path, options, message):
    tuner = keras_tuner.RandomSearch(HyperModel("tiny_cnn", **options), "val_loss", max_trials=1, directory=tmp_path)
    with pytest.raises(BiozooError, match=message):
        tuner.search(**digits)


def test_an_unknown_key_is_refused():
    with pytest.raises(BiozooError, match="did you mean cells"):
        HyperModel("tiny_lateral_net", cels=2)


def fit_defaults(hypermodel, *args, **options):
    """Return a seeded model for the first value of each hyperparameter, and its history after one eager epoch."""
    keras.utils.set_random_seed(0)
    hp = keras_tuner.HyperParameters()
    model = hypermodel.build(hp)
    model.run_eagerly = True
    return model, hypermodel.fit(hp, model, *args, **{"epochs": 1, "verbose": 0} | options).history


@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x / 127.5 - 1, lambda x: (x - x.mean()) / x.std()])
def test_scaled_pixels_are_refused(digits, scale):
    images, labels = digits["validation_data"]
    for data in ({"x": scale(images), "y": labels}, {"validation_data": (scale(images), labels)}):
        with pytest.raises(BiozooError, match="takes pixels of 0 to 255"):
            fit_defaults(HyperModel("tiny_cnn", **SMALL_SETTINGS), **digits | data)


def test_one_hot_labels_train_like_integers(digits):
    histories = [
        fit_defaults(
            HyperModel("tiny_cnn", **SMALL_SETTINGS), digits["x"], labels, validation_split=0.2, shuffle=False
        )[1]
        for labels in (digits["y"], np.eye(10)[digits["y"]])
    ]
    for name in ("loss", "accuracy", "val_loss", "val_accuracy"):
        assert histories[1][name] == pytest.approx(histories[0][name], rel=1e-4)


def test_a_single_logit_is_trained_and_scored_as_two_classes(digits, monkeypatch):
    def build_binary(input_shape, classes, gain=1.0):
        layers = [keras.layers.Rescaling(gain / 255), keras.layers.Flatten(), keras.layers.Dense(1)]
        return keras.Sequential([keras.Input(input_shape), *layers])

    monkeypatch.setattr(catalog, "_registered", {})
    biozoo.register("binary", build_binary, search={"gain": {"values": [1.0]}})
    images, labels = digits["x"], digits["y"] % 2
    model, history = fit_defaults(HyperModel("binary", (7, 7, 1), 2), images, labels, validation_data=(images, labels))
    logits = np.ravel(model(images.astype("float32")))
    assert history["val_accuracy"][0] == pytest.approx(np.mean((logits > 0) == labels))
    assert history["val_loss"][0] == pytest.approx(np.mean(np.logaddexp(0, logits * (1 - 2 * labels))), rel=1e-4)


@pytest.mark.parametrize("setting", ["flip", "robust"])
def test_the_recipes_augmentation_reaches_stock_fit(digits, setting, monkeypatch):
    def record_inputs(model, x, y, **options):
        calls.append(([next(x) for _ in range(options["steps_per_epoch"])], options["validation_data"]))
        return keras.callbacks.History()

    calls, images = [], np.broadcast_to(np.uint8(8 * np.arange(32))[:, None], (40, 32, 32, 1))
    monkeypatch.setattr(keras.Model, "fit", record_inputs)
    hypermodel = HyperModel("tiny_cnn", (32, 32, 1), dense=8, batch_size=10, **{setting: True})
    fit_defaults(hypermodel, images, digits["y"][:40], validation_data=(images[:6], digits["y"][:6]))
    ((batches, validation_data),) = calls
    augmented, labels, _ = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(labels) == sorted(digits["y"][:40])
    assert (augmented != images).any(axis=(1, 2, 3)).sum() > 10
    assert [len(array) for array in validation_data] == [12 if setting == "robust" else 6] * 2


def test_a_path_is_loaded_with_the_source_options_and_augmented(few_digits_file):
    hypermodel = HyperModel("tiny_cnn", batch_size=100, shift=0.1, group=False, **SMALL_SETTINGS)
    model, history = fit_defaults(hypermodel, few_digits_file, epochs=2)
    assert (int(model.optimizer.iterations.numpy()), len(history["val_loss"])) == (4, 2)
