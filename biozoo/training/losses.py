"""The one loss that training minimises and validation reports."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.errors import BiozooError, make_unknown_name_error, summarize_error
from biozoo.evaluation.metrics import compute_balancing_weights
from biozoo.inference.outputs import convert_to_probabilities

TargetEncoder = Callable[[Tensor, int], Tensor]  # From labels (N,) and the output count to a loss's `y_true`.


def _encode_sparse(labels: Tensor, output_count: int) -> Tensor:
    """Return `labels` as integers (N,), or for a single output unit as floats (N, 1)."""
    return ops.cast(labels[:, None], "float32") if output_count == 1 else labels


def _encode_one_hot(labels: Tensor, output_count: int) -> Tensor:
    """Return `labels` as one-hot rows (N, output_count)."""
    return ops.one_hot(labels, output_count, dtype="float32")


class Loss:
    """The mean loss of a batch, with each image weighted by its class.

    Args:
        output_count: The number of the model's output units.
        logits: Whether the model returns logits.
        custom_loss: Any Keras loss, in place of cross-entropy.
        class_weights: The weight of each class, if they differ.
    """

    def __init__(
        self, output_count: int, logits: bool, custom_loss: Any = None, class_weights: np.ndarray | None = None
    ) -> None:
        self._output_count, self.logits, self._class_weights = output_count, logits, class_weights
        try:
            self._custom_loss: Any = None if custom_loss is None else keras.losses.get(custom_loss)
        except ValueError as error:
            raise BiozooError(f"loss: {summarize_error(error)}") from None
        self._encode_targets = self._select_target_encoder() if self._custom_loss else _encode_sparse

    def __call__(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Return the mean loss of the model's `outputs` (N, output_count) for the integer `labels` (N,)."""
        weights = None if self._class_weights is None else ops.take(self._class_weights.astype("float32"), labels)
        if self._custom_loss:
            return self._compute_custom_loss(self._encode_targets(labels, self._output_count), outputs, weights)
        logits = self.logits and self._output_count > 1
        outputs = outputs if self._output_count > 1 else convert_to_probabilities(outputs, self.logits)
        losses = ops.cast(keras.losses.sparse_categorical_crossentropy(labels, outputs, from_logits=logits), "float32")
        return ops.mean(losses if weights is None else losses * weights)

    def format_probe_values(self) -> str | None:
        """Return the custom loss's values on a fixed batch, as a run's identity stores them, or None without one."""
        if self._custom_loss is None:
            return None
        return " ".join(f"{value:.4g}" for value in self._evaluate_probe(self._encode_targets))

    def _compute_custom_loss(self, targets: Tensor, outputs: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the mean of the custom loss over a batch, with the sample `weights` (N,)."""
        if isinstance(self._custom_loss, keras.Loss):
            return ops.cast(self._custom_loss(targets, outputs, sample_weight=weights), "float32")
        losses = ops.cast(self._custom_loss(targets, outputs), "float32")
        if weights is None:
            return ops.mean(losses)
        if not losses.shape:
            raise BiozooError("loss: returns a scalar per batch, so classes cannot be weighted; set class_weights=None")
        return ops.mean(ops.transpose(losses) * weights)

    def _select_target_encoder(self) -> TargetEncoder:
        """Return the encoding under which the custom loss prefers correct outputs. Keras's losses do not declare it."""
        accepted, cause = [], ""
        for encoder in (_encode_sparse, _encode_one_hot) if self._output_count > 1 else (_encode_sparse,):
            try:
                correct_loss, incorrect_loss = self._evaluate_probe(encoder)
            except Exception as error:  # Each backend has its own errors for a shape mismatch. It is reported below.
                cause = summarize_error(error)
                continue
            if correct_loss < incorrect_loss and not np.isclose(correct_loss, incorrect_loss):
                return encoder
            accepted.append(encoder)
        if not accepted:
            raise BiozooError(f"loss: takes neither integer labels nor one-hot rows: {cause}")
        return accepted[0]

    def _evaluate_probe(self, encoder: TargetEncoder) -> list[float]:
        """Return the custom loss of a fixed batch of correct outputs, and of one of incorrect outputs."""
        class_count = max(self._output_count, 2)
        labels = np.arange(class_count + 1, dtype="int32") % class_count  # Not square, so no axis passes for another.
        targets = encoder(ops.convert_to_tensor(labels), self._output_count)
        rows = (0.8 * np.eye(class_count, dtype="float32") + 0.2 / class_count)[:, -self._output_count :]
        batches = rows[labels], rows[labels - 1]
        return [float(self._compute_custom_loss(targets, ops.convert_to_tensor(outputs))) for outputs in batches]


def compute_class_weights(setting: Any, labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray | None:
    """Return a weight for each class from a recipe's `class_weights` and the training `labels`, or None if uniform."""
    if setting is None:
        return None
    weights = np.ones(len(class_names))
    if setting == "balanced":
        weights[labels] = compute_balancing_weights(labels)
        return None if np.allclose(weights, 1) else weights
    for name, weight in setting.items():
        if name not in class_names:
            raise make_unknown_name_error("class in class_weights", name, class_names)
        weights[class_names.index(name)] = weight
    return weights


def select_custom_loss(losses: Any, model: keras.Model | None) -> Any:
    """Return the first of the compiled `losses` of `model`, or None if that is plain cross-entropy."""
    loss, outputs = next(iter(keras.tree.flatten(losses)), None), getattr(model, "outputs", None)
    plain_name = "binarycrossentropy" if outputs and outputs[0].shape[-1] == 1 else "categoricalcrossentropy"
    resolved = keras.losses.get(loss)
    name = getattr(resolved, "__name__", type(resolved).__name__).replace("_", "").lower().removeprefix("sparse")
    options = resolved.get_config() if isinstance(resolved, keras.Loss) else {}
    is_changed = (
        options.get("label_smoothing") or options.get("ignore_class") is not None or options.get("reduction") == "sum"
    )
    return None if name == plain_name and not is_changed else loss
