"""The layers' only use of `tf.distribute`: the replica's index, and sums over replicas."""

from typing import Any

import keras

from biozoo._util.types import Tensor


def _get_replica_context() -> Any:
    """Return TensorFlow's replica context if there are several replicas, else None. JAX shards one global batch."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


def get_replica_id() -> Tensor:
    """Return the index of the current replica, which is 0 without distribution."""
    context = _get_replica_context()
    return 0 if context is None else context.replica_id_in_sync_group


def sum_over_replicas(value: Tensor) -> Tensor:
    """Return the all-reduce sum of `value`, or `value` itself without distribution."""
    context = _get_replica_context()
    return value if context is None else context.all_reduce("SUM", value)
