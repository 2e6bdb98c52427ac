"""Scores the retina under corruption, and writes a CSV for each experiment to training/results/retina.

    python -m training.retina.score DATA [EXPERIMENT...]

DATA holds photos-test, trashnet and tiles. The `defaults_` experiments score `MODEL+retina` as users get it. The others
score the circuit without light adaptation, whose effect `low_light` measures. Predictions are cached in runs/retina, so
an interrupted run resumes. Delete that directory after changing the retina.
"""

import argparse
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import pandas as pd

import biozoo
from biozoo import corruptions, data, statistics
from biozoo.evaluation.evaluating import run_evaluation
from biozoo.layers.retina_circuit import MECHANISMS
from biozoo.zoo.spec import resolve_model
from training.retina import CACHE_DIRECTORY, NETWORKS, RESULTS, opencv

RESNET18 = NETWORKS["resnet18"]
STANDARD = corruptions.select("imagenet-c")
SUITES = {
    "standard": STANDARD,
    "extra": [name for name in corruptions.select("imagenet-c/all") if name not in STANDARD],
    "fitted": corruptions.select("camera/validation"),
    "held_out": corruptions.select("camera"),
}
TRANSFER_BACKBONES = {"mobilenet": NETWORKS["mobilenetv3_large"], "dinov2": "hf://facebook/dinov2-small"}
ATTACKS = ("pgd:0.25/255", "pgd:1/255")


def load_predictions(name: str, get_model: Callable[[], Any], images: Path, which: Any, **options: Any) -> pd.DataFrame:
    """Return whether each image is classified correctly under each of the corruptions `which`, cached as `name`."""
    path = CACHE_DIRECTORY / f"{name}.csv"
    if not path.exists():
        tables = [
            pd.DataFrame({"corruption": each.condition.full_name, "image": each.images, "correct": each.is_correct})
            for each in run_evaluation(get_model(), images, which, **options).predictions
        ]
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        pd.concat(tables).to_csv(path, index=False)
    return pd.read_csv(path)


def average_by_image(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each image's accuracy under each corruption, and under each suite of `SUITES` that was scored."""
    means = predictions.pivot_table("correct", "image", "corruption", sort=False).sort_index()
    return means.assign(**{suite: means[names].mean(axis=1) for suite, names in SUITES.items() if names[0] in means})


def write_gains(experiment: str, baseline: pd.DataFrame, variants: Mapping[str, pd.DataFrame]) -> None:
    """Write, for each variant and corruption, both accuracies and their difference with its 95% interval."""
    rows, baseline_means = [], average_by_image(baseline)
    for variant, predictions in variants.items():
        for corruption, means in average_by_image(predictions).items():
            after, before = means.dropna(), baseline_means[corruption].dropna()
            figures = before.mean(), after.mean(), *statistics.paired([after], [before])[:3]
            rows.append((variant, corruption, len(after), *(100 * figure for figure in figures)))
    columns = ["variant", "corruption", "images", "before", "after", "gain", "low", "high"]
    pd.DataFrame(rows, columns=columns).round(2).to_csv(RESULTS / f"{experiment}.csv", index=False, lineterminator="\n")


def attach_circuit(model: Any, **options: Any) -> keras.Model:
    """Return `model` behind a retina without light adaptation."""
    return biozoo.attach(model, "retina", **options)


def score_pair(experiment: str, model: str, images: Path, which: Any, **options: Any) -> None:
    """Score `model` with and without the circuit, and write the gains as `experiment`."""
    plain = load_predictions(experiment, partial(biozoo.get, model), images, which, **options)
    retina = load_predictions(f"{experiment}+retina", partial(attach_circuit, model), images, which, **options)
    write_gains(experiment, plain, {"retina": retina})


def score_resnet18(directory: Path) -> None:
    """Score resnet18 at every severity behind the circuit, and at one severity an image behind the OpenCV baseline."""

    def build_opencv_model() -> keras.Model:
        network, pixels = biozoo.get(RESNET18), keras.Input((224, 224, 3))
        model = keras.Model(pixels, network(opencv.Restore()(pixels)))
        model.metadata = network.metadata
        return model

    photos = directory / "photos-test"
    score_pair("resnet18", RESNET18, photos, STANDARD, severities=range(1, 6))
    restored = load_predictions("opencv", build_opencv_model, photos, STANDARD)
    write_gains("opencv", pd.read_csv(CACHE_DIRECTORY / "resnet18.csv"), {"opencv": restored})


def score_backbones(directory: Path) -> None:
    """Score the networks that took no part in the fit."""
    for name, model in NETWORKS.items():
        if model != RESNET18:
            score_pair(name, model, directory / "photos-test", STANDARD)


def score_trashnet(directory: Path) -> None:
    """Train new heads without the retina, and score them behind it, uncalibrated and calibrated."""
    trashnet = directory / "trashnet"
    for name, backbone in TRANSFER_BACKBONES.items():
        run, experiment = CACHE_DIRECTORY / name, f"trashnet_{name}"
        biozoo.train(backbone, trashnet, run, group=False)
        models = {"retina": partial(attach_circuit, run)}
        if name == "mobilenet":
            clean = data.load(trashnet, **resolve_model(run).image_options).train.images
            models["calibrated"] = partial(attach_circuit, run, clean=clean)
        score = partial(load_predictions, images=trashnet, which=STANDARD, group=False)
        variants = {variant: score(f"{experiment}+{variant}", get_model) for variant, get_model in models.items()}
        write_gains(experiment, score(experiment, partial(biozoo.get, run)), variants)


def score_defaults(name: str, directory: Path) -> None:
    """Train `photo_small` on the data set `name`, and evaluate `RUN+retina`, which calibrates by default."""
    experiment = f"defaults_{name}"
    run = CACHE_DIRECTORY / experiment
    biozoo.train("photo_small", directory / name, run)
    plain = load_predictions(experiment, lambda: str(run), directory / name, STANDARD)
    retina = load_predictions(f"{experiment}+retina", lambda: f"{run}+retina", directory / name, STANDARD)
    write_gains(experiment, plain, {"retina": retina})


def score_other_corruptions(directory: Path) -> None:
    """Score ImageNet-C's four extra corruptions, and the 16 camera distortions."""
    score_pair("extra", RESNET18, directory / "photos-test", SUITES["extra"])
    score_pair("cameras", RESNET18, directory / "photos-test", SUITES["fitted"] + SUITES["held_out"])


def score_ablation(directory: Path) -> None:
    """Score resnet18 on every third test photograph with each mechanism disabled."""
    source, photos = directory / "photos-test", CACHE_DIRECTORY / "photos-test-3"
    for path in sorted(source.glob("test/*/*"))[::3]:
        copy = photos / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)

    def score_without(names: Sequence[str]) -> pd.DataFrame:
        get_model = partial(attach_circuit, RESNET18, without=names)
        return load_predictions("-".join(["ablation", *names]), get_model, photos, STANDARD)

    write_gains("ablation", score_without([]), {name: score_without([name]) for name in MECHANISMS})


def score_attacks(directory: Path) -> None:
    """Score resnet18 under PGD on 50 test photographs."""
    score_pair("attack", RESNET18, directory / "photos-test", None, attacks=ATTACKS, attack_images=50)


EXPERIMENTS = {
    "resnet18": score_resnet18,
    "backbones": score_backbones,
    "trashnet": score_trashnet,
    "defaults_tiles": partial(score_defaults, "tiles"),
    "defaults_trashnet": partial(score_defaults, "trashnet"),
    "other_corruptions": score_other_corruptions,
    "ablation": score_ablation,
    "attacks": score_attacks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=f"default: {', '.join(EXPERIMENTS)}")
    args = parser.parse_args()
    for experiment_name in args.experiments or EXPERIMENTS:
        EXPERIMENTS[experiment_name](args.data)
