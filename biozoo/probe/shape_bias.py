"""Shape bias on images whose shape and texture belong to different classes (Geirhos et al. 2019)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biozoo import statistics
from biozoo._util.types import StrPath
from biozoo.data import images as image_files
from biozoo.errors import BiozooError, format_names, summarize_error
from biozoo.inference.predictor import Predictor
from biozoo.probe.activations import make_batch_reader
from biozoo.zoo.metadata import IMAGENET_CLASSES
from biozoo.zoo.pixel_range import accepts_raw_pixels, make_pixel_range_error
from biozoo.zoo.spec import ModelLike, resolve_model

MAPPING_FILE = "imagenet-classes.csv"
FILE_STEM = re.compile(r"(?P<shape_source>(?P<shape>[^-]+?)\d*)-(?P<texture_source>(?P<texture>[^-]+?)\d*)")
BOOTSTRAP_SAMPLE_COUNT = 2000
IMAGES_PER_CHUNK = 256


@dataclass(frozen=True)
class ShapeBias:
    """The fraction of shape decisions among shape and texture decisions. Other decisions do not count.

    Attributes:
        model_name: the model that was measured.
        value: 0 if the model always follows the texture, and 1 if it always follows the shape.
        low: the lower bound of the 95% confidence interval.
        high: its upper bound.
        shape_count: the number of images classified by their shape.
        texture_count: the number classified by their texture.
        decisions: a row per image, with `file`, `shape`, `texture` and `decision`.
    """

    model_name: str
    value: float
    low: float
    high: float
    shape_count: int
    texture_count: int
    decisions: pd.DataFrame = field(repr=False, compare=False)

    def __str__(self) -> str:
        return (
            f"{self.model_name}: shape bias {self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f}), from "
            f"{self.shape_count} shape and {self.texture_count} texture decisions on {len(self.decisions):,} images"
        )


def measure_shape_bias(
    model: ModelLike, data: StrPath, *, class_mapping: StrPath | None = None, **model_options: Any
) -> ShapeBias:
    """Measure whether a classifier follows the shape or the texture of cue-conflict images.

    A class's score is the mean probability of its outputs, and the decision is the class with the highest score.

    Args:
        model: a trained classifier in any form. Its classes include those of the images, or are ImageNet's 1,000.
        data: a directory of images named `SHAPE-TEXTURE`, at any depth, such as `cat1-elephant2.png`. Images whose
            shape and texture agree are skipped.
        class_mapping: for an ImageNet classifier, a CSV file with the columns `class` and `imagenet_index`. The
            default is `imagenet-classes.csv` in `data`.
        model_options: `weights`, and `class_names`, `pixel_range` and `outputs` for an external model.

    Returns:
        The shape bias, its 95% confidence interval and each image's decision.

    Examples:
        >>> bias = measure_shape_bias("hf://timm/resnet50.tv_in1k", "cue-conflict/")
        >>> bias.low < bias.value < bias.high < 0.5
        True
    """
    directory = Path(data)
    stimuli = list_stimuli(directory)
    class_names = sorted({*stimuli["shape"], *stimuli["texture"]})
    spec = resolve_model(model, **model_options)
    network = spec.load_classifier()
    if not accepts_raw_pixels(network):
        raise make_pixel_range_error(network)
    read_batch = make_batch_reader(network, [directory / file for file in stimuli["file"]])
    predictor = Predictor(network, read_batch(slice(1)).shape[1:], metadata=spec.metadata, frozen=True)
    output_names = spec.metadata.class_names or tuple(map(str, range(predictor.class_count)))
    outputs = map_classes(class_names, output_names, Path(class_mapping or directory / MAPPING_FILE))

    chunks = (slice(start, start + IMAGES_PER_CHUNK) for start in range(0, len(stimuli), IMAGES_PER_CHUNK))
    probabilities = np.concatenate([predictor(read_batch(rows)) for rows in chunks])
    if not np.isfinite(probabilities).all():
        raise BiozooError(f"model {spec.name!r}: its outputs are not finite, so it makes no decisions")
    scores = pd.DataFrame({name: probabilities[:, indices].mean(axis=1) for name, indices in outputs.items()})
    return summarize_decisions(spec.name, stimuli.assign(decision=scores.idxmax(axis=1)))


def list_stimuli(directory: Path) -> pd.DataFrame:
    """Return a row per cue-conflict image in `directory`: its `file`, and the groups of `FILE_STEM`."""
    if not directory.is_dir():
        raise BiozooError(f"{directory}: no such directory; expected cue-conflict images named SHAPE-TEXTURE")
    rows = []
    for path in image_files.find_images([directory]):
        match = FILE_STEM.fullmatch(path.stem)
        if not match:
            raise BiozooError(f"{path}: expected a file name of the form SHAPE-TEXTURE, such as cat1-elephant2.png")
        if match["shape"] != match["texture"]:
            rows.append({"file": path.relative_to(directory).as_posix(), **match.groupdict()})
    if not rows:
        raise BiozooError(f"{directory}: contains no image whose shape and texture differ")
    return pd.DataFrame(rows)


def map_classes(class_names: Sequence[str], output_names: Sequence[str], mapping_path: Path) -> dict[str, list[int]]:
    """Return the output indices of each class: by name, or for an ImageNet classifier from `mapping_path`."""
    if tuple(output_names) == IMAGENET_CLASSES:
        outputs, source = read_class_mapping(mapping_path), f"class_mapping={str(mapping_path)!r}"
    else:
        outputs = {name: [output_names.index(name)] for name in class_names if name in output_names}
        source = "the model's class_names (--class-names)"
    if missing := [name for name in class_names if name not in outputs]:
        raise BiozooError(f"the images' classes {format_names(missing)} are missing from {source}")
    return outputs


def read_class_mapping(path: Path) -> dict[str, list[int]]:
    """Return the ImageNet indices of each class in a CSV file with the columns `class` and `imagenet_index`."""
    expected = "class_mapping (--class-mapping) must be a CSV file with the columns class and imagenet_index (0 to 999)"
    try:
        table = pd.read_csv(path, usecols=["class", "imagenet_index"], dtype={"class": str, "imagenet_index": int})
    except (OSError, ValueError) as error:
        raise BiozooError(f"{path}: {summarize_error(error)}; {expected}") from None
    if not table.imagenet_index.between(0, len(IMAGENET_CLASSES) - 1).all():
        raise BiozooError(f"{path}: an index is out of range; {expected}")
    return table.groupby("class").imagenet_index.apply(list).to_dict()


def summarize_decisions(model_name: str, decisions: pd.DataFrame) -> ShapeBias:
    """Return the shape bias of `decisions`, which is the table of `list_stimuli` with a `decision` column."""
    follows_shape = decisions["decision"] == decisions["shape"]
    counted = follows_shape | (decisions["decision"] == decisions["texture"])
    if not counted.any():
        raise BiozooError(f"model {model_name!r} chose neither the shape nor the texture of any image")
    sources = [decisions.loc[counted, column] for column in ("shape_source", "texture_source")]
    low, high = estimate_crossed_interval(follows_shape[counted].to_numpy(), sources)
    shape_count, total = int(follows_shape.sum()), int(counted.sum())
    table = decisions[["file", "shape", "texture", "decision"]]
    return ShapeBias(model_name, shape_count / total, low, high, shape_count, total - shape_count, table)


def estimate_crossed_interval(outcomes: np.ndarray, factors: Sequence[pd.Series]) -> tuple[float, float]:
    """Return a 95% interval for the mean of binary `outcomes` that are correlated within the levels of each factor.

    Each factor's levels are reweighted independently (Owen and Eckles 2012). Where nearly all outcomes agree, a
    bootstrap has no width, so the result is widened to include the interval for independent outcomes.
    """
    generator = np.random.default_rng(0)
    weights = np.ones((BOOTSTRAP_SAMPLE_COUNT, len(outcomes)))
    for factor in factors:
        level_indices, levels = pd.factorize(factor)
        weights *= generator.exponential(size=(BOOTSTRAP_SAMPLE_COUNT, len(levels)))[:, level_indices]
    low, high = np.quantile(weights @ outcomes / weights.sum(axis=1), [0.025, 0.975])
    independent_low, independent_high = statistics.estimate_interval(outcomes)
    return float(min(low, independent_low)), min(float(max(high, independent_high)), 1.0)
