"""From a name to a `Config`, a `ModelSpec` and a model. `catalog` and `config` import neither Keras nor NumPy."""

from importlib import resources
from pathlib import Path

CONFIG_DIRECTORY = Path(str(resources.files("biozoo.zoo_configs")))
WEIGHTS_DIRECTORY = CONFIG_DIRECTORY / "weights"
