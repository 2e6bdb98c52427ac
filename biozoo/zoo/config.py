"""The schema of a model's YAML file, and the rules for overriding its keys."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from biozoo._util.schema import Fraction, Schema, is_json_serializable, to_builtin_types, translate_validation_errors
from biozoo.errors import make_unknown_name_error
from biozoo.zoo.robust import get_robust_defaults

HUB, SAVED = "hub", "saved"  # The families whose models include their weights.
METADATA_KEYS = ("class_names", "pixel_range", "outputs", "pretrained")  # What a user can state of an external model.
DEFAULT_STRENGTH = 0.3  # Of an augmentation: about RandAugment's 9 of 30, and AugMix's 3 of 10.


def _accept_aliases(aliases: Mapping[Any, float]) -> BeforeValidator:
    """Return a validator that replaces a key of `aliases` with its number."""
    return BeforeValidator(lambda value: aliases.get(value, value) if isinstance(value, str | bool | None) else value)


def _stringify_class_keys(weights: Any) -> Any:
    """Return class `weights` keyed by strings. YAML and Keras's `class_weight` key a numbered class by an integer."""
    return {str(name): weight for name, weight in weights.items()} if isinstance(weights, dict) else weights or None


def _parse_degradations(names: Any) -> list[str]:
    """Return the validated degradation families in `names`. Their module imports OpenCV, so it is loaded late."""
    if not names:
        return []
    from biozoo.corruptions.degradations import parse_family_names

    return parse_family_names(names)


Strength = Annotated[Fraction, _accept_aliases({True: DEFAULT_STRENGTH, None: 0.0})]
ClassWeights = Annotated[
    Literal["balanced"] | dict[str, NonNegativeFloat] | None, BeforeValidator(_stringify_class_keys)
]


class Recipe(Schema):
    """How a model is trained. The defaults are what a config file means by leaving a key out."""

    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    momentum: Fraction = 0.9  # SGD's, in Nesterov's form
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "step", "cosine"] = "constant"
    decay_epochs: PositiveInt = 20  # the step schedule divides the rate by 10 this often
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the fraction of steps in which the cosine schedule rises from 0
    batch_size: PositiveInt = 32
    epochs: PositiveInt = 10
    min_steps: NonNegativeInt = 0  # a small data set gets more epochs, until they make this many steps
    patience: PositiveInt | None = None  # stop after this many epochs without a better `monitor`
    monitor: Literal["val_loss", "val_accuracy", "val_balanced_accuracy"] = "val_loss"
    class_weights: ClassWeights = None
    flip: bool = False  # left to right
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    shift: Fraction = 0.0  # of the image's side
    randaugment: Strength = 0.0
    augmix: Strength = 0.0
    zoom: Annotated[float, Field(ge=0, le=0.9)] = 0.0  # a random crop loses up to this fraction of each side
    robust: bool = False  # train on random degradations; zoo/robust.py has the defaults that it implies
    skip_degradations: Annotated[list[str], BeforeValidator(_parse_degradations)] = []
    update_batch_norm: bool = False  # fine-tuned batch normalization layers use and update batch statistics
    transfer: bool = False  # start from a linear head on the trained body, and train only that and attached parts
    fine_tune: Annotated[Fraction, _accept_aliases({"all": 1.0, None: 0.0})] = (
        0.0  # and this fraction of it, from its end
    )
    calibrate_retina: bool = True  # calibrate an uncalibrated retina on the training images
    mixed_precision: Literal["bfloat16", "float16"] | None = None
    convolution_from: str | None = None  # the run from which a frozen tiny network copies its convolution

    @property
    def transfers(self) -> bool:
        """Whether training starts from a new linear head on a trained body."""
        return self.transfer or self.fine_tune > 0

    @property
    def augments(self) -> bool:
        """Whether any augmentation is enabled."""
        return any(getattr(self, key) for key in AUGMENTATION)


AUGMENTATION = ("flip", "rotate", "shift", "randaugment", "augmix", "zoom", "robust")
# For a model that brings no recipe of its own, and for one that brings trained weights.
FROM_SCRATCH = Recipe(class_weights="balanced", monitor="val_balanced_accuracy", min_steps=300).model_dump()
TRANSFER = FROM_SCRATCH | {"transfer": True, "learning_rate": 1e-4, "schedule": "cosine", "epochs": 5, "min_steps": 100}
TRANSFER_SEARCH = {"learning_rate": {"min": 1e-4, "max": 1.5e-3, "log": True}, "fine_tune": {"values": [0.3, 0.6]}}


def merge_recipe(recipe: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `recipe` with `changes`. An explicit `epochs` resets an inherited `min_steps`."""
    implied = get_robust_defaults(recipe, changes, TRANSFER) | ({"min_steps": 0} if "epochs" in changes else {})
    return {**recipe, **implied, **changes}


def merge_architecture(architecture: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `architecture` with `changes`. A boolean key parses strings, since YAML 1.2 reads `no` as one."""
    booleans = {key: value for key, value in changes.items() if isinstance(architecture.get(key), bool)}
    return {**architecture, **changes, **TypeAdapter(dict[str, bool | None]).validate_python(booleans)}


class Attachment(Schema):
    """The `+PART@LAYER` of a model's name."""

    part: str
    at: str | None = None
    control: bool = False  # attach the part's control instead

    def __str__(self) -> str:
        return self.part + (f"@{self.at}" if self.at else "")


class Range(Schema):
    """One dimension of a search space: `values`, or `min` and `max`. Integer bounds give integers."""

    values: Annotated[list[Any], Field(min_length=1)] | None = None
    min: int | float | None = None
    max: int | float | None = None
    log: bool = False

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        """Require either `values` or a valid interval."""
        if self.values is None:
            if self.min is None or self.max is None or self.min >= self.max:
                raise ValueError("give `values`, or a `min` below a `max`")
            if self.log and self.min <= 0:
                raise ValueError("a log scale needs a `min` above 0")
        elif self.min is not None or self.max is not None:
            raise ValueError("give `values`, or `min` and `max`, but not both")
        return self


class Published(Schema):
    """The accuracy that a publication reports for a model."""

    source: str
    data: str
    accuracy: Fraction
    std: Fraction | None = None
    trials: PositiveInt | None = None
    note: str | None = None


class Config(Schema):
    """The contents of a model's YAML file, merged with everything that it inherits."""

    name: Annotated[str, Field(pattern=r"^\w+$")]  # it names directories, and rows of CSV files
    family: str
    description: str = ""
    aliases: list[str] = []
    control: bool | str = False  # whether it is a control, or the name of the model whose control it is
    input_shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None  # None only where a saved model decides
    classes: Annotated[int, Field(ge=2)] | None = None
    weights: str | None = None
    parts: Annotated[list[Attachment], Field(max_length=16)] = []
    architecture: dict[str, Any] = {}  # the builder's arguments; its annotations check them
    recipe: Recipe = Field(default_factory=Recipe)
    search: dict[str, Range] = {}
    published: Published | None = None

    @field_validator("architecture")
    @classmethod
    def _validate_serializable(cls, architecture: dict[str, Any]) -> dict[str, Any]:
        """Require values that JSON can hold."""
        for key, value in architecture.items():
            if not is_json_serializable(value):
                raise ValueError(f"{key} must be a number, a string, or a list or mapping of those")
        return architecture

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        """Require `input_shape` and `classes`, unless a saved model determines them."""
        if self.family != SAVED and None in (self.input_shape, self.classes):
            raise ValueError("input_shape and classes are missing; give them, or a `base`")
        return self

    @property
    def is_trained(self) -> bool:
        """Whether the config names starting weights. `ModelSpec.is_trained` also knows an untrained file."""
        return self.weights is not None or self.family in (HUB, SAVED)

    @property
    def settings(self) -> dict[str, Any]:
        """Every key that `override` takes, with its value."""
        return {**self.recipe.model_dump(), **self.architecture}

    def override(self, **changes: Any) -> Self:
        """Return a copy with other values for `input_shape`, `classes`, or keys of the architecture or the recipe."""
        changes = to_builtin_types(changes)
        sizes = {key: changes.pop(key) for key in ("input_shape", "classes") if key in changes}
        architecture = {key: changes.pop(key) for key in self.architecture if key in changes}
        for key in sorted(changes.keys() - Recipe.model_fields.keys()):
            raise make_unknown_name_error(f"{self.name} key", key, self.settings)
        with translate_validation_errors(self.name):
            fields = self.model_dump() | sizes
            fields["architecture"] = merge_architecture(self.architecture, architecture)
            fields["recipe"] = merge_recipe(fields["recipe"], changes)
            return self.model_validate(fields)
