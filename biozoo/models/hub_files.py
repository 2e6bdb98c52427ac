"""The configuration and files of a checkpoint on the Hugging Face hub. Keras is not imported."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from biozoo._util.log import logger
from biozoo.errors import BiozooError, summarize_error

CONFIG, PREPROCESSOR_CONFIG, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
IMAGENET_CLASS_COUNT = 1000

# The commits that were checked against timm and transformers. Other repositories are taken at their latest.
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
# Those that KerasHub converts correctly, as training/timm_parity.py finds. It also accepts some that it gets
# wrong silently, such as densenet121 and efficientnet_es.
ARCHITECTURES = (
    *(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152)),
    *(f"mobilenetv3_{size}" for size in ("small_050", "small_100", "large_100")),
    *(f"efficientnet_{size}" for size in ("b0", "b1", "b2", "b3", "b4", "b5", "lite0")),
    *("resnetv2_50", "resnetv2_101", "cspresnet50", "dinov2"),
)
# KerasHub builds these whatever the checkpoint's config says.
_FIXED_SETTINGS = {"hidden_act": "gelu", "layer_norm_eps": 1e-6, "qkv_bias": True, "global_pool": "avg", "in_chans": 3}
_IGNORED_ARGUMENTS = {"num_classes", "drop_rate", "drop_path_rate"}

_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}  # By the values of a preprocessor's `resample`.

# The statistics of ImageNet's RGB channels, on a scale of 0 to 1.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class MissingFileError(BiozooError):
    """The repository has no file of that name."""


class OfflineError(BiozooError):
    """A file is not in the cache, and the hub cannot be reached."""


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model, and how its images were prepared.

    Attributes:
        repository: `OWNER/NAME`.
        revision: The commit.
        architecture: One of `ARCHITECTURES`.
        classes: The number of outputs of its head, or None if it has no head.
        class_names: Their names. They are the indices if the checkpoint lists none.
        has_imagenet_head: Whether those are ImageNet's 1,000 classes.
        head: The head's prefix among the weights.
        input_shape: (height, width, channels). DINOv2's config names 518 px, but its authors use it at 224.
        crop: As in `data.Preparation`.
        interpolation: As in `data.Preparation`.
        mean: Subtracted from each channel, on a scale of 0 to 1.
        std: Then divides each channel.
    """

    repository: str
    revision: str
    architecture: str
    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    has_imagenet_head: bool = False
    head: str = "classifier"
    input_shape: tuple[int, int, int] = (224, 224, 3)
    crop: float | None = 0.875
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


def read_checkpoint(repository: str, revision: str | None = None) -> Checkpoint:
    """Read a checkpoint's configs, and refuse a model that would be built or fed wrongly. No weights are fetched."""
    path = download_file(repository, CONFIG, revision)
    revision = path.parent.name
    try:
        config = json.loads(path.read_bytes())
        architecture = _validate_architecture(repository, config)
        if "model_type" in config:
            fields = _read_transformers_head(repository, config) | _read_preprocessor(repository, revision)
        else:
            fields = _read_timm_head(repository, config) | _read_timm_preprocessing(repository, config)
        return Checkpoint(repository, revision, architecture, **fields)
    except BiozooError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, ZeroDivisionError) as error:
        cause = summarize_error(error)
        raise BiozooError(f"hf://{repository}/{CONFIG}: not a config of timm or transformers: {cause}") from None


def download_file(repository: str, filename: str, revision: str | None = None) -> Path:
    """Return the path of a file in the Hugging Face cache. The hub is contacted only if the file is not there yet."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    revision = revision or PINNED.get(repository)
    name = f"hf://{repository}/{filename}"
    try:
        cached = hub.try_to_load_from_cache(repository, filename, revision=revision)
        if cached is not None and not isinstance(cached, str):  # The cache records that the file does not exist.
            raise errors.EntryNotFoundError(filename)
        return Path(cached or hub.hf_hub_download(repository, filename, revision=revision))
    except errors.HFValidationError:
        raise BiozooError(f"hf://{repository}: not a name on the hub, such as hf://timm/resnet18.tv_in1k") from None
    except errors.GatedRepoError:
        raise BiozooError(f"{name}: the model is gated; accept its terms on the hub, and run `hf auth login`") from None
    except errors.RepositoryNotFoundError:
        raise BiozooError(f"{name}: the hub has no such model, or shows it only after `hf auth login`") from None
    except errors.RevisionNotFoundError:
        raise BiozooError(f"{name}: the model has no revision {revision!r}") from None
    except errors.LocalEntryNotFoundError as error:
        raise OfflineError(f"{name}: cannot be downloaded: {summarize_error(error.__cause__ or error)}") from error
    except errors.EntryNotFoundError:
        raise MissingFileError(f"{name}: the model has no such file") from None
    except Exception as error:  # A dropped connection raises an error of whichever HTTP library the hub uses.
        raise BiozooError(f"{name}: cannot be downloaded: {summarize_error(error.__cause__ or error)}") from error


def _validate_architecture(repository: str, config: dict[str, Any]) -> str:
    """Return the architecture that `config` names, if KerasHub builds it correctly with these settings."""
    architecture = config.get("model_type", config.get("architecture"))
    # A config in KerasHub's own format would name classes to import, so it is never passed on.
    if architecture not in ARCHITECTURES or "registered_name" in config:
        raise BiozooError(
            f"hf://{repository}: cannot build a {str(architecture)[:40]!r}: choose one of timm's ResNets, "
            "MobileNetV3 or EfficientNet, or facebook/dinov2-small"
        )
    settings = {key: config[key] for key in _FIXED_SETTINGS if key in config} | config.get("model_args", {})
    for key, value in settings.items():
        if key not in _IGNORED_ARGUMENTS and value != _FIXED_SETTINGS.get(key):
            raise BiozooError(f"hf://{repository}: cannot build a {architecture} with {key}={value!r:.40}")
    return architecture


def _read_timm_head(repository: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return the `Checkpoint` fields for the head in a timm `config`. Only timm's own 1,000 classes are ImageNet's."""
    class_count, names = int(config["num_classes"]), config.get("label_names") or config.get("id2label")
    if not class_count:
        return {}
    return {
        "classes": class_count,
        "class_names": _parse_class_names(names, class_count),
        "has_imagenet_head": class_count == IMAGENET_CLASS_COUNT and not names and repository.startswith("timm/"),
        "head": str(config["pretrained_cfg"].get("classifier")),
    }


def _read_transformers_head(repository: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return the `Checkpoint` fields for the head in a transformers `config`, if it has one."""
    if not any(name.endswith("ForImageClassification") for name in config.get("architectures") or ()):
        return {}
    if config.get("problem_type") not in (None, "single_label_classification"):
        raise BiozooError(f"hf://{repository}: has problem_type={config['problem_type']!r:.40}, not one label an image")
    class_count = len(config.get("id2label") or ()) or 2  # transformers omits its default of two labels.
    return {"classes": class_count, "class_names": _parse_class_names(config.get("id2label"), class_count)}


def _parse_class_names(names: list[str] | dict[str, str] | None, class_count: int) -> tuple[str, ...]:
    """Return distinct class names from a list or a mapping by index, or the indices if there are none."""
    if isinstance(names, dict):
        names = [names[str(index)] for index in range(class_count)]
    names = [str(name) for name in names or range(class_count)]
    if len(names) != class_count:
        raise ValueError(f"it names {len(names)} of {class_count} classes")
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names))


def _read_timm_preprocessing(repository: str, config: dict[str, Any]) -> dict[str, Any]:
    """Return the `Checkpoint` fields for the preprocessing in a timm `config`."""
    settings = config["pretrained_cfg"]
    _, height, width = settings["input_size"]
    crop, crop_mode = min(float(settings["crop_pct"]), 1.0), settings.get("crop_mode") or "center"
    if crop_mode != "center" and (crop_mode, crop) != ("squash", 1.0):
        raise _make_preprocessing_error(repository, f"crop_mode={crop_mode!r:.40} with crop_pct={crop}")
    if settings["interpolation"] not in _PILLOW_FILTERS.values():
        raise _make_preprocessing_error(repository, f"interpolation={settings['interpolation']!r:.40}")
    return {
        "input_shape": (int(height), int(width), 3),
        "crop": crop if crop_mode == "center" else None,
        "interpolation": settings["interpolation"],
        "mean": tuple(map(float, settings["mean"])),
        "std": tuple(map(float, settings["std"])),
    }


def _read_preprocessor(repository: str, revision: str) -> dict[str, Any]:
    """Return the `Checkpoint` fields for a transformers image processor, or none for DINOv2's default one."""
    if PINNED.get(repository) == revision:
        return {}
    try:
        settings = json.loads(download_file(repository, PREPROCESSOR_CONFIG, revision).read_bytes())
    except MissingFileError:
        return {}
    except OfflineError:
        logger.warning(f"hf://{repository}: no {PREPROCESSOR_CONFIG} is cached; assuming DINOv2's own preprocessing")
        return {}
    if settings.get("resample", 3) not in _PILLOW_FILTERS:
        raise _make_preprocessing_error(repository, f"resample={settings['resample']!r:.40}")
    full_scale = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0, 1)
    return _parse_resizing(repository, settings) | {
        "interpolation": _PILLOW_FILTERS[settings.get("resample", 3)],
        "mean": tuple(value / full_scale for value in (mean if isinstance(mean, list) else [mean] * 3)),
        "std": tuple(value / full_scale for value in (std if isinstance(std, list) else [std] * 3)),
    }


def _parse_resizing(repository: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the `input_shape` and `crop` that equal the resizing and cropping in a preprocessor's `settings`."""
    size = settings["size"] if settings.get("do_resize", True) else {}
    size = {"shortest_edge": size} if isinstance(size, int) else size
    crop_size = settings["crop_size"] if settings.get("do_center_crop", "crop_size" in settings) else None
    crop_size = {"height": crop_size, "width": crop_size} if isinstance(crop_size, int) else crop_size
    if size.keys() == {"height", "width"} and crop_size in (None, size):
        return {"input_shape": (int(size["height"]), int(size["width"]), 3), "crop": None}
    if size.keys() == {"shortest_edge"} and crop_size:
        side = int(crop_size["height"])
        if side == crop_size["width"] <= size["shortest_edge"]:
            return {"input_shape": (side, side, 3), "crop": side / size["shortest_edge"]}
    raise _make_preprocessing_error(repository, f"size={size!r:.60} with crop_size={crop_size!r:.60}")


def _make_preprocessing_error(repository: str, setting: str) -> BiozooError:
    """Return the error for a preprocessing `setting` that `data.Preparation` cannot express."""
    return BiozooError(f"hf://{repository}: cannot reproduce its preprocessing, {setting}; choose another checkpoint")
