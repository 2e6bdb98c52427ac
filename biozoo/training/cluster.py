"""Training on several devices or machines, through `tf.distribute`."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from biozoo._util import runtime
from biozoo.errors import BiozooError


class Cluster:
    """The replicas that train together; by default, one device alone.

    Args:
        distribute: A `tf.distribute.Strategy`, or True for the workers of `TF_CONFIG` or else all local GPUs.
    """

    def __init__(self, distribute: Any = False) -> None:
        if distribute and keras.backend.backend() != "tensorflow":
            raise BiozooError("training on several devices needs the TensorFlow backend")
        self.strategy = _create_default_strategy() if distribute is True else distribute or None
        self.replicas: int = self.strategy.num_replicas_in_sync if self.strategy else 1
        self.is_chief: bool = self.strategy is None or self.strategy.extended.should_checkpoint

    def scope(self) -> AbstractContextManager:
        """Return the context in which variables must be created."""
        return self.strategy.scope() if self.strategy else nullcontext()

    def gather(self, values: list[float]) -> np.ndarray:
        """Return every replica's `values`, as (replicas, len(values)). It blocks until every worker has called it."""
        local_values = np.array([values], "float64")
        if self.strategy is None:
            return local_values
        import tensorflow as tf

        # A sum, in which each fills its own row: the strategy's `gather` traces a new function each time, and warns.
        row_masks = np.eye(self.replicas, dtype=bool)[..., None]
        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(np.where(row_masks[context.replica_id_in_sync_group], local_values, 0))
        )
        return self.strategy.reduce("SUM", per_replica, axis=None).numpy()


def _create_default_strategy() -> Any:
    """Return a strategy for the workers of `TF_CONFIG` if that is set, and else for all local GPUs."""
    import tensorflow as tf

    runtime.has_gpu()  # must come before the devices start
    if "TF_CONFIG" not in os.environ:
        return tf.distribute.MirroredStrategy()
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError) as error:
        raise BiozooError(f"TF_CONFIG does not describe a cluster: {error}") from None
