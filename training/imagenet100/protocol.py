"""The settings of the ImageNet-100 study, and the values that its processes exchange."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAIN_MODELS = ("basenet", "oocsn", "oocsn_split", "oocsn_random")
EXTRA_MODELS = ("poscn_v3", "scn_v1", "resnet34", "resnet34_oocs")
# Both sides of the claim choose the learning rate, with equal weight. Their weights are the ones that ship.
CLAIM_MODELS = ("basenet", "oocsn")
PILOT_SEED = 1000


@dataclass(frozen=True)
class Protocol:
    """The settings that all models share. `batch_size` must divide the size of every split."""

    epochs: int = 20
    pilot_epochs: int = 8
    learning_rates: tuple[float, ...] = (5e-4, 1e-3, 2e-3)
    batch_size: int = 250
    width: float = 1.0
    dense: int = 512
    dropout: float = 0.25

    def get_overrides(self, model_name: str) -> dict[str, Any]:
        """Return the config keys that `biozoo.get` takes for `model_name`. The ResNets have no hidden dense layers."""
        head = {} if model_name.startswith("resnet") else {"dense": self.dense, "dropout": self.dropout}
        return {"width": self.width, **head}


@dataclass(frozen=True)
class Run:
    """One training of one model."""

    model: str
    seed: int
    learning_rate: float
    epochs: int


@dataclass(frozen=True)
class RunResult:
    """The outcome of a `Run`."""

    parameter_count: int
    train_loss: float
    val_accuracies: list[float]  # one per epoch
    test_correct: np.ndarray  # bool, one per test image
    weights: dict[str, np.ndarray]  # float16, by "layer/weight"
    seconds: float
