"""The caller's registered models, parts, layers and corruptions, which a worker process must register again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from biozoo import corruptions
from biozoo._util.keras_internals import flatten_layers
from biozoo.corruptions.definition import CorruptionFunction
from biozoo.corruptions.registry import CUSTOM_SUITE
from biozoo.evaluation.condition import Condition
from biozoo.layers.parts import PARTS, Part, get_part
from biozoo.zoo import catalog
from biozoo.zoo.config import Config
from biozoo.zoo.fingerprint import is_framework_object


@dataclass(frozen=True)
class Registrations:
    """The custom code that one search uses, each by its registered name."""

    builders: dict[str, catalog.Builder]
    parts: dict[str, Part]
    keras_objects: dict[str, Any]
    corruptions: dict[str, CorruptionFunction]

    @classmethod
    def collect(cls, config: Config, model: keras.Model, conditions: Sequence[Condition]) -> "Registrations":
        """Return what `config`, the `model` built from it and `conditions` need of this process's registries."""
        builders = {} if config.family in catalog.FAMILIES else {config.family: catalog.get_builder(config)}
        parts = {attachment.part: get_part(attachment.part) for attachment in config.parts}
        code = [item for layer in flatten_layers(model) for item in (type(layer), getattr(layer, "activation", None))]
        keras_objects = {
            name: item
            for name, item in keras.saving.get_custom_objects().items()
            if any(item is used for used in code) and not is_framework_object(item)
        }
        custom_names = [condition.full_name for condition in conditions if condition.suite == CUSTOM_SUITE]
        return cls(builders, parts, keras_objects, {name: corruptions.find(name).function for name in custom_names})

    def install(self) -> None:
        """Add everything to this process's registries."""
        for name, builder in self.builders.items():
            catalog.register(name, builder)
        PARTS.update({name: part for name, part in self.parts.items() if name not in PARTS})
        keras.saving.get_custom_objects().update(self.keras_objects)
        for name, function in self.corruptions.items():
            corruptions.register_corruption(name, function)
