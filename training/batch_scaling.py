"""Scoring as the thesis did, with the LCL's output scaled by the means of each test batch.

A prediction then depends on the other images in its batch, which is why the library does not offer it.
"""

from collections.abc import Sequence
from pathlib import Path

import keras
import pandas as pd
from keras import ops

import biozoo
from biozoo import data as datasets
from biozoo.evaluation.condition import CLEAN, resolve_corruptions
from biozoo.evaluation.evaluator import Evaluator
from biozoo.evaluation.metrics import tabulate_metrics
from biozoo.inference.predictor import Predictor

BATCH_SIZE = 10  # the thesis names no other batch size


def add_batch_scaling(model: keras.Model) -> keras.Model:
    """Return `model` with its LCL's output rescaled by the means of each `BATCH_SIZE` consecutive images."""

    def compute_batch_means(maps: keras.KerasTensor) -> keras.KerasTensor:
        return ops.mean(ops.reshape(maps, (-1, BATCH_SIZE, *maps.shape[1:])), axis=(1, 2, 3, 4))

    def call_layer(layer: keras.Layer, inputs: keras.KerasTensor, **options: object) -> keras.KerasTensor:
        outputs = layer(inputs, **options)
        if layer.name != "lcl":
            return outputs
        return outputs * ops.reshape(
            ops.repeat(compute_batch_means(inputs) / compute_batch_means(outputs), BATCH_SIZE), (-1, 1, 1, 1)
        )

    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call_layer)


def score_runs(run_directories: Sequence[Path], data: str) -> pd.DataFrame:
    """Return `evaluate`'s table for the runs of one model, with each run's index as its `seed`."""
    model = biozoo.load(run_directories[0])
    preparation = model.metadata.preparation
    conditions = [CLEAN, *resolve_corruptions("all", None, preparation.shape)]
    evaluator = Evaluator(datasets.load(data, preparation, group=False).test, conditions, use_cache=True)
    predictor = Predictor(add_batch_scaling(model), preparation.shape, 10 * BATCH_SIZE)
    tables = []
    for seed, directory in enumerate(run_directories):
        model.set_weights(biozoo.load(directory).get_weights())
        tables.append(tabulate_metrics(evaluator.score(predictor)).assign(seed=seed))
    return pd.concat(tables)
