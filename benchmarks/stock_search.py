"""The baseline of benchmarks/search.py: a stock KerasTuner script, which takes only the model and space from biozoo.

    python -m benchmarks.stock_search MODEL DATA.npz OUT TRIALS EPOCHS SEED

It uses Bayesian optimization, `steps_per_execution` and early stopping, and prints the best validation accuracy.
"""

import math
import sys

import keras
import keras_tuner
import numpy as np

import biozoo
from biozoo.zoo import catalog

PATIENCE = 3  # for a recipe that sets none
STEPS_PER_EXECUTION = 100


def declare_settings(hp: keras_tuner.HyperParameters) -> dict[str, object]:
    """Declare the model's search space in `hp`, and return the trial's values."""
    settings = {}
    for key, bounds in CONFIG.search.items():
        if bounds.values:
            settings[key] = hp.Choice(key, bounds.values)
        else:
            declare = hp.Int if isinstance(bounds.min, int) and isinstance(bounds.max, int) else hp.Float
            settings[key] = declare(key, bounds.min, bounds.max, sampling="log" if bounds.log else "linear")
    return settings


def build_model(hp: keras_tuner.HyperParameters) -> keras.Model:
    """Return the compiled model of one trial. A pretrained one trains its head and its last `fine_tune` of layers."""
    settings = declare_settings(hp)
    rate, fine_tune = settings.pop("learning_rate"), settings.pop("fine_tune", None)
    model = biozoo.get(CONFIG.name, DATA["x_train"].shape[1:], int(DATA["y_train"].max()) + 1, **settings)
    if fine_tune is not None:
        body = [layer for layer in model.layers[:-1] if layer.weights]
        for index, layer in enumerate(reversed(body)):
            layer.trainable = index < fine_tune * len(body) and not isinstance(layer, keras.layers.BatchNormalization)
    step_count = math.ceil(len(DATA["y_train"]) / CONFIG.recipe.batch_size)
    if CONFIG.recipe.schedule == "cosine":
        rate = keras.optimizers.schedules.CosineDecay(rate, EPOCHS * step_count)
    loss, steps_per_execution = "sparse_categorical_crossentropy", min(STEPS_PER_EXECUTION, step_count)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"], steps_per_execution=steps_per_execution)
    return model


if __name__ == "__main__":
    name, data_path, directory = sys.argv[1:4]
    trial_count, EPOCHS, seed = map(int, sys.argv[4:])
    CONFIG, DATA = catalog.find_config(name), dict(np.load(data_path))
    keras.utils.set_random_seed(seed)
    # KerasTuner treats the seed 0 as none, and consecutive seeds draw the same values shifted by one.
    tuner = keras_tuner.BayesianOptimization(
        build_model, "val_accuracy", trial_count, seed=1000 * (seed + 1), directory=directory
    )
    tuner.search(
        DATA["x_train"],
        DATA["y_train"],
        batch_size=CONFIG.recipe.batch_size,
        epochs=EPOCHS,
        validation_data=(DATA["x_val"], DATA["y_val"]),
        validation_batch_size=max(CONFIG.recipe.batch_size, 100_000 // math.prod(DATA["x_val"].shape[1:3])),
        callbacks=[keras.callbacks.EarlyStopping("val_accuracy", patience=CONFIG.recipe.patience or PATIENCE)],
        verbose=0,
    )
    print(tuner.oracle.get_best_trials()[0].score)
