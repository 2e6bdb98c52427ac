"""Custom losses, class weights and callbacks."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import biozoo
from biozoo import BiozooError
from biozoo.data import Split
from biozoo.training import batches
from biozoo.zoo import catalog


def build_linear(classes=10, activation="softmax"):
    keras.utils.set_random_seed(0)
    pixels = keras.Input((28, 28, 1))
    return keras.Model(pixels, layers.Dense(classes, activation)(layers.Flatten()(pixels / 255)))


@pytest.mark.parametrize(
    ("loss", "one_hot"),
    [
        (keras.losses.CategoricalCrossentropy(label_smoothing=0.3), True),
        ("mse", True),
        (lambda targets, outputs: 3 * keras.losses.sparse_categorical_crossentropy(targets, outputs), False),
    ],
)
def test_a_compiled_loss_is_minimised_and_validated(loss, one_hot, few_digits):
    actual, expected, logs = build_linear(), build_linear(), {}
    for model in (actual, expected):
        model.compile(keras.optimizers.SGD(0.5), loss)
    record_logs = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, metrics: logs.update(metrics))
    biozoo.train(actual, few_digits, epochs=1, batch_size=200, callbacks=[record_logs])
    train, val = (
        (x.astype("float32"), np.eye(10)[y] if one_hot else y) for x, y in (few_digits["train"], few_digits["val"])
    )
    expected.train_on_batch(*train)
    np.testing.assert_allclose(actual.get_weights()[0], expected.get_weights()[0], atol=1e-5)
    assert logs["val_loss"] == pytest.approx(expected.evaluate(*val, batch_size=50, verbose=0), rel=1e-4)


def test_by_default_a_rare_class_is_found(few_digits):
    rare = {name: (images, np.where(labels == 8, "eight", "other")) for name, (images, labels) in few_digits.items()}
    options = {"epochs": 3, "batch_size": 20}
    scores = [
        biozoo.evaluate(biozoo.train(build_linear(2), rare, **options, **weights), rare, None).balanced_accuracy[0]
        for weights in ({"class_weights": None}, {}, {"class_weights": {"eight": 9}})
    ]
    assert scores[0] < 0.6 < min(scores[1:])
    with pytest.raises(BiozooError, match="did you mean eight"):
        biozoo.train(build_linear(2), rare, class_weights={"eigth": 2})


def test_callbacks_set_the_rate_and_stop_the_run(few_digits, tmp_path):
    model, stop = build_linear(), keras.callbacks.EarlyStopping("val_loss", patience=1)
    rate = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 0.01)
    biozoo.train(model, few_digits, tmp_path, epochs=9, callbacks=[rate, stop])
    history = pd.read_csv(tmp_path / "history.csv")
    assert history.val_loss.tolist() == [history.val_loss[0]] * 2
    assert getattr(model, "optimizer", None) is None


def test_a_short_recipe_takes_enough_steps_on_few_images_unless_epochs_are_given():
    config, few, many = (
        catalog.find_config("cortex_net"),
        *(Split(np.zeros((n, 1, 1, 1), "uint8"), np.arange(n)) for n in (420, 50_000)),
    )
    drawn = np.concatenate([labels for _, labels in batches.iterate_batches(few, config.recipe, 0, 1)])
    assert 600 <= 3 * len(drawn) < 620
    assert np.bincount(drawn.ravel()).min() > 20
    assert batches.count_steps_per_epoch(many, config.recipe) == 50_000 // 64
    assert batches.count_steps_per_epoch(few, config.override(epochs=3).recipe) == 6
