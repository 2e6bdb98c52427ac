"""Noise that is a pure function of a seed, a step and the replica.

A `keras.random.SeedGenerator` is not saved with a model, and draws the same numbers on every replica. Hashing a
counter has neither fault, gives the same numbers on every backend, and fuses into the computation that uses it.
"""

import math
import random
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.layers.replicas import get_replica_id


class SeededNoiseLayer(keras.layers.Layer):
    """A layer that stores the seed and the step counter of its noise as weights."""

    def add_state(self, name: str, value: Any, dtype: str = "float32") -> keras.Variable:
        """Add a non-trainable weight that is not cast under mixed precision, where small updates would vanish."""
        return self.add_weight(
            name=name,
            shape=np.shape(value),
            initializer=lambda shape, dtype: ops.convert_to_tensor(np.asarray(value, dtype)),
            dtype=dtype,
            trainable=False,
            autocast=False,
        )

    def add_noise_state(self, seed: int) -> None:
        """Add the weights `noise_seed` and `step`."""
        self.noise_seed = self.add_state("noise_seed", seed, "int")
        self.step = self.add_state("step", 0, "int")

    def advance_key(self) -> Tensor:
        """Return the key of the current step, and increment `step`."""
        key = derive_key(self.noise_seed, self.step)
        self.step.assign(self.step + 1)
        return key


def sample_seed() -> int:
    """Return a random seed that follows `keras.utils.set_random_seed`."""
    return random.randrange(2**31)


def derive_key(seed: Tensor, step: Tensor) -> Tensor:
    """Return the uint32 key for `seed`, `step` and the current replica."""
    bits = _hash_bits(_hash_bits(_cast_to_uint32(seed)) + _cast_to_uint32(step))
    return _hash_bits(bits + _cast_to_uint32(get_replica_id()))


def split_key(key: Tensor, count: int) -> list[Tensor]:
    """Return `count` keys for independent samples."""
    return [_hash_bits(_hash_bits(key) + _cast_to_uint32(index)) for index in range(count)]


def sample_uniform(shape: tuple[Tensor, ...], key: Tensor) -> Tensor:
    """Sample U(0, 1), open at both ends. The entries of `shape` may be tensors."""
    rows = _hash_bits(key + _cast_to_uint32(ops.arange(shape[0])))
    bits = _hash_bits(rows[:, None] + _cast_to_uint32(ops.arange(math.prod(shape[1:]))))
    top = ops.cast(
        ops.cast(ops.right_shift(bits, _cast_to_uint32(9)), "int32"), "float32"
    )  # 23 bits: adding ½ is exact
    return ops.reshape((top + 0.5) * 2.0**-23, (-1, *shape[1:]))


def sample_normal(shape: tuple[Tensor, ...], key: Tensor) -> Tensor:
    """Sample N(0, 1), through the inverse of its distribution function."""
    return math.sqrt(2) * ops.erfinv(2 * sample_uniform(shape, key) - 1)


def _cast_to_uint32(value: Tensor) -> Tensor:
    """Cast `value` to uint32."""
    return ops.cast(value, "uint32")


def _hash_bits(bits: Tensor) -> Tensor:
    """Apply MurmurHash3's finalizer, in which each input bit flips each output bit with probability ½."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = ops.bitwise_xor(bits, ops.right_shift(bits, _cast_to_uint32(shift))) * np.uint32(factor)
    return ops.bitwise_xor(bits, ops.right_shift(bits, _cast_to_uint32(16)))
