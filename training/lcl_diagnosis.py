"""Why does the LCL's learning not help? What it does to real maps, beside what an AssociationField does.

    python -m training.lcl_diagnosis --data mnist

Each layer learns from the maps that the trained cortex_net makes of training images, and is then measured on
validation images. docs/studies/lateral.md explains the measures.
"""

import argparse
from collections.abc import Callable

import keras
import numpy as np
import pandas as pd

import biozoo
from biozoo import data as datasets
from biozoo.layers import LCL, AssociationField
from training.plan import RESULTS

STEP_COUNT, BATCH_SIZE, IMAGE_COUNT, SEED_COUNT = 100, 16, 500, 3
INSERTION_POINTS = {"complex cells": "gain_control", "pool": "pool"}  # and their layers in cortex_net
HEBBIAN_RATE = 0.1  # At this rate, the random initialization has decayed after STEPS.
LAYER_FACTORIES: dict[str, Callable[[], keras.Layer]] = {
    "LCL, untrained": lambda: LCL(2, learning_rate=0.0),
    "LCL": lambda: LCL(2, learning_rate=HEBBIAN_RATE, noise_steps=STEP_COUNT),
    "LCL, distance 2": lambda: LCL(2, 2, learning_rate=HEBBIAN_RATE, noise_steps=STEP_COUNT),
    "AssociationField, shuffled": lambda: AssociationField(burst_rate=0, connections="shuffled"),
    "AssociationField": lambda: AssociationField(burst_rate=0),
}


def compute_participation_ratio(maps: np.ndarray) -> float:
    """Return the effective number of independent feature maps: 1 if all are proportional, C if uncorrelated."""
    variances = np.linalg.eigvalsh(np.cov(maps.reshape(-1, maps.shape[-1]), rowvar=False))
    return float(variances.sum() ** 2 / (variances**2).sum())


def compute_clutter_gain(clean: np.ndarray, cluttered: np.ndarray, outputs: np.ndarray) -> float:
    """Return the mean gain of the cells that clutter activates, divided by that of the cells that the digit does."""
    active = cluttered > np.sqrt(np.mean(cluttered**2))
    outputs = outputs - outputs.min(axis=(1, 2, 3), keepdims=True)  # The LCL centres its output.
    is_clutter, is_digit = active & (clean < cluttered / 2), active & (clean >= cluttered / 2)
    gains = [outputs[cells].sum() / cluttered[cells].sum() for cells in (is_clutter, is_digit)]
    return float(gains[0] / gains[1])


def measure_layer(layer: keras.Layer, train: np.ndarray, clean: np.ndarray, cluttered: np.ndarray) -> dict[str, float]:
    """Train `layer` on the feature maps `train`, and return its statistics on `clean` and `cluttered` ones."""
    model = keras.Sequential([keras.Input(clean.shape[1:]), layer])
    for batch in np.split(train, STEP_COUNT):
        model(batch, training=True)
    outputs = np.asarray(model(clean))
    return {
        "maps_in": compute_participation_ratio(clean),
        "maps_out": compute_participation_ratio(outputs),
        "correlation": float(np.corrcoef(clean.ravel(), outputs.ravel())[0, 1]),
        "inhibitory": float(np.mean(layer.kernel.numpy() < 0)),
        "clutter_kept": compute_clutter_gain(clean, cluttered, np.asarray(model(cluttered))),
    }


def measure_all_layers(data: str) -> pd.DataFrame:
    """Return the statistics of each layer, a row per insertion point, layer and seed."""
    mnist = datasets.load(data, group=False)
    network = biozoo.get("cortex_net", weights="mnist")
    rows = []
    clean = np.asarray(mnist.val.images[:IMAGE_COUNT])
    images = [np.asarray(mnist.train.images[: STEP_COUNT * BATCH_SIZE]), clean, biozoo.corrupt(clean, "zigzag", seed=0)]
    for insertion_point, name in INSERTION_POINTS.items():
        feature_extractor = keras.Model(network.input, network.get_layer(name).output)
        maps = [feature_extractor.predict(batch.astype("float32"), 500, verbose=0) for batch in images]
        for label, create_layer in LAYER_FACTORIES.items():
            for seed in range(SEED_COUNT):
                keras.utils.set_random_seed(seed)
                rows.append(
                    {"place": insertion_point, "layer": label, "seed": seed} | measure_layer(create_layer(), *maps)
                )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="all of MNIST: the TFDS name, or an .npz file")
    table = measure_all_layers(parser.parse_args().data).round(4)
    table.to_csv(RESULTS / "lcl_diagnosis.csv", index=False)
    print(table.drop(columns="seed").groupby(["place", "layer"], sort=False).mean().round(2).to_string())
