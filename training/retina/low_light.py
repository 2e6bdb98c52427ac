"""Scores light adaptation: its gain on real low-light photographs, and its effect on all other images.

    python -m training.retina.low_light DATA [EXPERIMENT...]

DATA holds exdark and photos-test. Each experiment writes training/results/retina/low_light_EXPERIMENT.csv. Predictions
are cached in runs/retina, so an interrupted run resumes. Delete that directory after changing the retina.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import biozoo
from biozoo import corruptions, statistics
from biozoo.inference.compiler import CompiledModel
from biozoo.layers.retina_light import ONSET_LEVEL
from training.retina import CACHE_DIRECTORY, NETWORKS, RESULTS
from training.retina.photographs import Photographs, corrupt_at_all_severities, load_exdark, load_imagenet_photographs

GAMMA_LEVEL = 0.35
COLUMNS = ["variant", "corruption", "images", "before", "after", "gain", "low", "high"]


def apply_gamma_curve(images: np.ndarray) -> np.ndarray:
    """The control: for each image with a mean below `GAMMA_LEVEL`, apply the power that maps its mean to that level."""
    mean_levels = (images.mean(axis=(1, 2, 3)) / 255).clip(1e-3, GAMMA_LEVEL)
    tables = np.rint(255 * np.linspace(0, 1, 256) ** (np.log(GAMMA_LEVEL) / np.log(mean_levels))[:, None])
    return np.stack([table[image] for table, image in zip(tables.astype("uint8"), images, strict=True)])


@cache
def compile_classifier(network: str, front_end: str) -> CompiledModel:
    """Return `network` behind `front_end`: `"plain"`, `"retina"`, or `"circuit"`, which has no light adaptation."""
    model = biozoo.get(NETWORKS[network])
    if front_end != "plain":
        model = biozoo.attach(model, "retina", light_adaptation=front_end == "retina")
    return CompiledModel(model, model.input_shape[1:], frozen=True)


def check_predictions(photos: Photographs, condition: str, network: str, front_end: str) -> np.ndarray:
    """Return whether each of `photos` is classified correctly, from the cache entry for the other arguments if any."""
    path = CACHE_DIRECTORY / f"{condition.replace('/', '-')}-{network}-{front_end}.npy"
    if not path.exists():
        if front_end == "gamma":
            probabilities = compile_classifier(network, "plain")(apply_gamma_curve(photos.images))
        else:
            probabilities = compile_classifier(network, front_end)(photos.images)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, photos.check_predictions(probabilities))
    return np.load(path)


def score_exdark(network: str, data_directory: Path) -> list[tuple]:
    """Return the gains of the retina and of the gamma curve for `network` on ExDark's test split."""
    check = partial(check_predictions, load_exdark(data_directory / "exdark", "test"), "exdark", network)
    before, rows = check("plain"), []
    for front_end in ("retina", "gamma"):
        after = check(front_end)
        figures = 100 * np.array([before.mean(), after.mean(), *statistics.paired([after], [before])[:3]])
        rows.append((front_end, "exdark", len(after), *figures))
    return rows


def score_side_effects(suite: str, data_directory: Path) -> list[tuple]:
    """Return what light adaptation adds to the circuit for resnet18 on photos-test, clean or averaged over `suite`.

    It changes only images with a mean below `ONSET_LEVEL`, so only those are classified. The others count as ties.
    """
    photos = load_imagenet_photographs(data_directory / "photos-test")
    names = ["identity"] if suite == "identity" else corruptions.list_corruptions(suite)
    correct = np.zeros((2, len(names), len(photos.labels)))
    for index, name in enumerate(names):
        images = corrupt_at_all_severities(photos.images, name)
        is_dark = images.mean(axis=(1, 2, 3)) < 255 * ONSET_LEVEL
        if is_dark.any():
            check = partial(check_predictions, photos._replace(images=images).select(is_dark), name, "resnet18")
            correct[:, index, is_dark] = check("circuit"), check("retina")
    before, after = correct.mean(axis=1)
    return [("retina", suite, len(after), None, None, *100 * np.array(statistics.paired([after], [before])[:3]))]


EXPERIMENTS: dict[str, Callable[[Path], list[tuple]]] = {
    **{network: partial(score_exdark, network) for network in ("resnet18", "mobilenetv3_large", "resnet50")},
    **{suite: partial(score_side_effects, suite) for suite in ("identity", "camera", "imagenet-c")},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=f"default: {', '.join(EXPERIMENTS)}")
    args = parser.parse_args()
    for experiment in args.experiments or EXPERIMENTS:
        table = pd.DataFrame(EXPERIMENTS[experiment](args.data), columns=COLUMNS)
        table.round(2).to_csv(RESULTS / f"low_light_{experiment}.csv", index=False, lineterminator="\n")
