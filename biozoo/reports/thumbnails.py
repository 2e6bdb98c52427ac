"""The test images in a comparison's report: samples of each condition, disagreements, and confident mistakes."""

import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from biozoo.plot.explanation import overlay_heat_map
from biozoo.reports.findings import Findings, Measure
from biozoo.reports.page import encode_data_uri
from biozoo.reports.stored import StoredComparison

SAMPLES_FILE, DISAGREEMENTS_FILE, MISTAKES_FILE = "samples.npz", "disagreements.npz", "mistakes.npz"
STRIP_LENGTH = 4  # images in the strip of a condition with one severity
EXAMPLE_COUNT = 3  # images for each direction of a disagreement
STRIP_SIDE = 80  # pixels: larger samples are reduced, so that the page stays small


class Strip(NamedTuple):
    """Sample images of one measure, side by side in one data URI."""

    measure: Measure
    uri: str


class Example(NamedTuple):
    """A misclassified test image as a data URI, with its class and the predicted class."""

    uri: str
    label: str
    predicted: str


class Disagreement(NamedTuple):
    """The clean images that one model classifies correctly and another does not."""

    correct_model: str
    incorrect_model: str
    image_count: int
    examples: list[Example]


def make_thumbnails(images: np.ndarray, max_side: int) -> np.ndarray:
    """Return uint8 `images` (N, H, W, C), reduced to at most `max_side` pixels a side."""
    thumbnails = [_to_pil_image(image) for image in images]
    for thumbnail in thumbnails:
        thumbnail.thumbnail((max_side, max_side))
    return np.stack([np.atleast_3d(np.asarray(thumbnail)) for thumbnail in thumbnails])


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file of thumbnails, or none if the comparison stored no images."""
    if not path.exists():
        return {}
    with np.load(path) as arrays:
        return dict(arrays)


def read_samples(findings: Findings) -> list[Strip]:
    """Return a strip for the clean images and each condition: a few images, or one at each severity."""
    samples, strips = read_arrays(findings.directory / SAMPLES_FILE), []
    for measure in [findings.headline[0], *findings.corruptions, *findings.shifts_and_attacks]:
        keys = [f"{measure.condition.full_name}:{severity}" for severity in measure.severities or [0]]
        if all(key in samples for key in keys):
            images = samples[keys[0]][:STRIP_LENGTH] if len(keys) == 1 else np.stack([samples[key][0] for key in keys])
            strips.append(Strip(measure, _encode_row(make_thumbnails(images, STRIP_SIDE))))
    return strips


def select_disagreement_examples(stored: StoredComparison) -> list[int]:
    """Return the test indices of the few images on which the baseline and each candidate disagree most consistently."""
    images = stored.clean_predictions[stored.baseline][0].images
    examples = (images[_rank_disagreements(stored, *pair)[:EXAMPLE_COUNT]] for pair in _list_ordered_pairs(stored))
    return sorted({int(index) for indices in examples for index in indices})


def read_disagreements(stored: StoredComparison) -> list[Disagreement]:
    """Return the disagreements of the baseline with each candidate in both directions, if their images are stored."""
    if not (arrays := read_arrays(stored.directory / DISAGREEMENTS_FILE)):
        return []
    images, disagreements = dict(zip(arrays["rows"].tolist(), arrays["images"], strict=True)), []
    for correct_model, incorrect_model in _list_ordered_pairs(stored):
        positions = _rank_disagreements(stored, correct_model, incorrect_model)
        runs, examples = stored.clean_predictions[incorrect_model], []
        for position in positions[:EXAMPLE_COUNT]:
            index, label = runs[0].images[position], runs[0].labels[position]
            if index in images:
                errors = Counter(run.predicted[position] for run in runs if run.predicted[position] != label)
                class_names = map(stored.get_class_name, (label, errors.most_common(1)[0][0]))
                examples.append(Example(_encode_row(images[index][None]), *class_names))
        disagreements.append(Disagreement(correct_model, incorrect_model, len(positions), examples))
    return disagreements


def read_mistakes(stored: StoredComparison) -> dict[str, list[Example]]:
    """Return the most confident mistakes of each model's first run, each beside its heat map if the model has one."""
    mistakes: dict[str, list[Example]] = {}
    for model in stored.models:
        arrays = read_arrays(stored.get_run_directories(model)[0] / MISTAKES_FILE)
        for index, image in enumerate(arrays.get("images", ())):
            panels = [image]
            if "heat_maps" in arrays:
                overlay = overlay_heat_map(image, arrays["heat_maps"][index, ..., 0] / 255)
                panels = [np.broadcast_to(image, overlay.shape), overlay]
            predicted = f"{stored.get_class_name(arrays['predicted'][index])} ({arrays['confidence'][index]:.0%})"
            example = Example(
                _encode_row(np.array(panels, np.uint8)), stored.get_class_name(arrays["labels"][index]), predicted
            )
            mistakes.setdefault(model, []).append(example)
    return mistakes


def _list_ordered_pairs(stored: StoredComparison) -> list[tuple[str, str]]:
    """Return each candidate paired with the baseline, in both orders."""
    return [pair for model in stored.candidates for pair in ((model, stored.baseline), (stored.baseline, model))]


def _rank_disagreements(stored: StoredComparison, correct_model: str, incorrect_model: str) -> np.ndarray:
    """Return the positions in the clean predictions where most runs of only `correct_model` are correct.

    They are sorted by how many runs disagree, and then by mean confidence.
    """
    correct_runs, incorrect_runs = stored.clean_predictions[correct_model], stored.clean_predictions[incorrect_model]
    high, low = (np.mean([run.is_correct for run in runs], axis=0) for runs in (correct_runs, incorrect_runs))
    order = np.lexsort((-np.mean([run.confidence for run in correct_runs + incorrect_runs], axis=0), low - high))
    return order[(high[order] > 0.5) & (low[order] < 0.5)]


def _to_pil_image(image: np.ndarray) -> Image.Image:
    """Convert a uint8 array (H, W, 1 or 3) to a Pillow image."""
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def _encode_row(images: np.ndarray) -> str:
    """Return uint8 `images` (N, H, W, C) side by side, separated by white lines, as one PNG data URI."""
    padded = np.pad(images, ((0, 0), (0, 0), (0, 1), (0, 0)), constant_values=255)
    file = io.BytesIO()
    _to_pil_image(np.hstack(list(padded))[:, :-1]).save(file, "PNG")
    return encode_data_uri(file.getvalue(), "image/png")
