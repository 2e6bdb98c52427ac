"""The stored form of a model's novelty score. `biozoo.inference.novelty` fits and computes it."""

import base64
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from biozoo._util.schema import Schema
from biozoo.errors import validate_number

DEFAULT_ACCEPTANCE_RATE = 0.95


class StoredArray(Schema):
    """A float32 array in a form that JSON can hold."""

    shape: tuple[NonNegativeInt, ...]
    data: str = Field(repr=False)  # little-endian bytes in base64

    @classmethod
    def from_numpy(cls, array: np.ndarray) -> Self:
        """Encode `array`, rounded to float32."""
        return cls(shape=np.shape(array), data=base64.b64encode(np.asarray(array, "<f4").tobytes()).decode())

    def to_numpy(self) -> np.ndarray:
        """Decode the array. The result is read-only."""
        return np.frombuffer(base64.b64decode(self.data), "<f4").reshape(self.shape)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        """Raise `ValueError` unless `data` holds finite values that fill `shape`."""
        if not np.isfinite(self.to_numpy()).all():
            raise ValueError("holds values that are not finite")
        return self


class AffineMap(Schema):
    """The function `inputs @ kernel + bias`."""

    kernel: StoredArray
    bias: StoredArray

    @classmethod
    def from_numpy(cls, kernel: np.ndarray, bias: np.ndarray) -> Self:
        """Encode a `kernel` (inputs, outputs) and a `bias` (outputs,)."""
        return cls(kernel=StoredArray.from_numpy(kernel), bias=StoredArray.from_numpy(bias))


class NoveltyStatistics(Schema):
    """Aggregate statistics of a model's activations on its training images. None describes a single image.

    Attributes:
        channel_counts: The channels of each pooled layer, in the order of the descriptor.
        variance_floor: Added to each pooled channel's variance before its logarithm is taken.
        embedding_mean: The mean of the unit-length embeddings.
        components: Their leading principal components, as orthonormal columns.
        prototypes: Maps component coordinates to the distance from each cluster mean, less the distance from the mean
            of all images. Both distances are squared and whitened.
        late_whitening: Whitens the log variances of the last pooled layer.
        early_whitening: Whitens the means and log variances of the other pooled layers.
        combination: Maps the five terms of the score to the two scores whose maximum is the novelty.
        validation_scores: The novelty of each validation image, in ascending order.
    """

    channel_counts: tuple[PositiveInt, ...]
    variance_floor: StoredArray
    embedding_mean: StoredArray
    components: StoredArray
    prototypes: AffineMap
    late_whitening: AffineMap
    early_whitening: AffineMap
    combination: AffineMap
    validation_scores: StoredArray

    def get_threshold(self, acceptance_rate: float = DEFAULT_ACCEPTANCE_RATE) -> float:
        """Return the novelty above which an image is unknown, so that `acceptance_rate` of known images are not."""
        return compute_threshold(self.validation_scores.to_numpy(), acceptance_rate)


def compute_threshold(scores: np.ndarray, acceptance_rate: float) -> float:
    """Return a threshold that at least `acceptance_rate` of `scores` (N,) do not exceed.

    It is the quantile at rank `acceptance_rate * (N + 1)`, which a new score stays below with that probability.
    """
    rank = validate_number("acceptance_rate", acceptance_rate, 0, 1) * (len(scores) + 1)
    return float(
        np.interp(max(rank, np.ceil(acceptance_rate * len(scores))), np.arange(len(scores)) + 1, np.sort(scores))
    )
