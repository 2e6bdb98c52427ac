"""A model with its optimizer and compiled functions, which are expensive to create and are reused between runs."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from biozoo._util import progress
from biozoo._util.threads import prefetch_items
from biozoo.data import Split
from biozoo.evaluation.metrics import compute_balanced_mean
from biozoo.inference.outputs import convert_to_probabilities
from biozoo.inference.predictor import Predictor
from biozoo.training import batches
from biozoo.training.cluster import Cluster
from biozoo.training.losses import Loss
from biozoo.training.optimizers import AdjustableOptimizer
from biozoo.training.steps import compile_steps
from biozoo.zoo.config import Recipe


class Engine:
    """Trains and validates one model, an epoch at a time.

    Args:
        predictor: runs the model to train.
        optimizer: an unbuilt optimizer, or None for the recipe's.
        loss: is minimized, and reported by `validate`.
        recipe: gives the batches and their augmentation.
        splits: the training and validation inputs of the model.
        cluster: the replicas that train together.
    """

    def __init__(
        self,
        predictor: Predictor,
        optimizer: keras.Optimizer | None,
        loss: Loss,
        recipe: Recipe,
        splits: tuple[Split, Split],
        cluster: Cluster,
    ) -> None:
        self.predictor, self.model = predictor, predictor.model
        self.loss, self.recipe, self.cluster = loss, recipe, cluster
        self.train, self.val = splits
        self._adjustable: AdjustableOptimizer | None = None
        with cluster.scope():
            if optimizer is None:
                self._adjustable = AdjustableOptimizer(
                    recipe, self.model, batches.count_steps_per_epoch(self.train, recipe)
                )
                optimizer = self._adjustable.optimizer
            optimizer.build(self.model.trainable_variables)
        self.optimizer = optimizer
        self.variables = [*self.model.variables, *optimizer.variables]  # including the states of seed generators
        # Each of an optimizer's variables is initialized with a constant, so one element describes it.
        self._initial_values = [ops.convert_to_numpy(variable).flat[0] for variable in optimizer.variables]
        self._run_steps = compile_steps(self.model, optimizer, loss, cluster.strategy)

    def restart(self, recipe: Recipe | None = None) -> None:
        """Reset the optimizer's state. A new `recipe` may differ from the current one in `learning_rate` only."""
        for variable, value in zip(self.optimizer.variables, self._initial_values, strict=True):
            variable.assign(np.full(variable.shape, value))
        previous_rate, self.recipe = self.recipe.learning_rate, recipe or self.recipe
        if self._adjustable:
            self._adjustable.set_learning_rate(self.recipe.learning_rate)
            is_constant = keras.backend.backend() == "jax" and self._adjustable.has_schedule  # JAX inlines the variable
            if is_constant and self.recipe.learning_rate != previous_rate:
                self._run_steps = compile_steps(self.model, self.optimizer, self.loss)

    def train_epoch(self, seed: int, epoch: int, label: str) -> tuple[float, float]:
        """Train one epoch, and return its mean loss and accuracy. It ends early if the loss is not finite."""
        totals, step_count = np.zeros(2), 0
        with progress.create_bar(
            label=label, total=batches.count_steps_per_epoch(self.train, self.recipe), unit="step"
        ) as bar:
            for images, labels in prefetch_items(batches.iterate_batches(self.train, self.recipe, seed, epoch)):
                totals += self._run_steps(images, labels)
                step_count += len(labels)
                bar.update(len(labels))
                if not np.isfinite(totals[0]):
                    break
        return float(totals[0] / step_count), float(totals[1] / step_count)

    def validate(self) -> list[float]:
        """Return the validation loss, accuracy and balanced accuracy. All workers get the chief's, to stop together."""
        outputs, labels = self.predictor.predict_outputs(self.val.images), self.val.labels
        is_correct = np.asarray(convert_to_probabilities(outputs, self.loss.logits)).argmax(axis=1) == labels
        loss = float(self.loss(ops.convert_to_tensor(labels), ops.convert_to_tensor(outputs)))
        return self.cluster.gather([loss, is_correct.mean(), compute_balanced_mean(is_correct, labels)])[0].tolist()


def copy_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    """Return a NumPy copy of each variable's value."""
    return [np.array(ops.convert_to_numpy(variable)) for variable in variables]


def assign_values(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    """Assign each of `values` to the variable at the same index."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
