"""How many unknown images a run's exports flag, and how well they are calibrated. See docs/studies/serving.md.

    biozoo train photo_small --data trashnet --out runs/photo_small
    python -m training.unknown_images exports runs/photo_small --unknown photos-test tiles
    python -m training.unknown_images corruptions runs/photo_small
    python -m training.unknown_images classes runs/photo_small

Each writes training/results/serving/RUN_PART.csv. The images are the test split of the run's own data.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import biozoo
from biozoo import corruptions
from biozoo.data import Dataset, Split
from biozoo.data.images import find_images, read_image
from biozoo.evaluation import metrics
from biozoo.inference.calibration import calibrate_model
from biozoo.inference.descriptors import Descriptors
from biozoo.inference.features import FeatureExtractor, HeadPredictor
from biozoo.inference.novelty import compute_novelty
from biozoo.inference.temperature import apply_temperature
from biozoo.models import graph
from biozoo.serving.classifier import predict_array
from biozoo.serving.keras_models import open_served_model
from biozoo.serving.prediction import open_classifier
from biozoo.training.head import fit_head
from biozoo.zoo.metadata import ModelMetadata
from training.plan import RESULTS

EXPORTS = ("savedmodel", "onnx", "litert", "onnx-int8", "litert-int8")
SYNTHETIC_IMAGE_COUNT = 60
CORRUPTED_IMAGE_COUNT = 60  # per corruption and severity


def generate_noise(shape: tuple[int, int, int]) -> np.ndarray:
    """Return frames of Gaussian noise of random mean and deviation, in color and in gray, and of uniform noise."""
    rng, count = np.random.default_rng(0), SYNTHETIC_IMAGE_COUNT // 3
    means, deviations = rng.uniform([40, 5], [215, 80], (2 * count, 1, 1, 1, 2)).transpose(4, 0, 1, 2, 3)
    gaussian = means + deviations * rng.normal(size=(2 * count, *shape))
    gaussian[count:] = gaussian[count:, ..., :1]
    return np.concatenate([gaussian, rng.uniform(0, 256, (count, *shape))]).clip(0, 255).astype(np.uint8)


def generate_blank_frames(shape: tuple[int, int, int]) -> np.ndarray:
    """Return frames of one gray level from black to white, and frames of one random color."""
    count = SYNTHETIC_IMAGE_COUNT // 2
    grays = np.linspace(0, 255, count)[:, None].repeat(shape[2], axis=1)
    colors = np.concatenate([grays, np.random.default_rng(0).integers(0, 256, (count, shape[2]))])
    return np.broadcast_to(colors[:, None, None], (2 * count, *shape)).astype(np.uint8)


def compute_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error of `probabilities` (N, classes), as `evaluate` computes it."""
    predictions = SimpleNamespace(
        confidence=probabilities.max(axis=1), is_correct=probabilities.argmax(axis=1) == labels
    )
    return metrics.compute_calibration_error(predictions)


def measure_exports(run: Path, dataset: Dataset, unknown: Sequence[Path], exports: Sequence[str]) -> pd.DataFrame:
    """Return a row for each of `exports`: the fraction of each image set that it flags, and its calibration error."""
    image_sets = {
        path.name: np.stack([read_image(file, dataset.preparation) for file in find_images([path])]) for path in unknown
    }
    image_sets |= {"noise": generate_noise(dataset.image_shape), "blank": generate_blank_frames(dataset.image_shape)}
    predictor, labels = open_served_model(run).predictor, dataset.test.labels
    uncalibrated = predictor.predict_outputs(dataset.test.images)
    rows = []
    for name in exports:
        format, _, quantize = name.partition("-")
        directory = run.with_name(f"{run.name}-{name}")
        if not directory.exists():
            biozoo.export(run, directory, format, quantize=quantize or None)
        classifier = open_classifier(directory)
        outputs = predict_array(classifier, dataset.test.images)
        flagged = {key: predict_array(classifier, images)["is_unknown"].mean() for key, images in image_sets.items()}
        rows.append(
            {"export": name, "test": outputs["is_unknown"].mean(), **flagged}
            | {
                "temperature": classifier.metadata.temperature,
                "uncalibrated_error": compute_calibration_error(uncalibrated, labels),
                "calibration_error": compute_calibration_error(outputs["probabilities"], labels),
                "changed_classes": np.sum(outputs["probabilities"].argmax(axis=1) != uncalibrated.argmax(axis=1)),
                "test_images": len(labels),
            }
        )
    return pd.DataFrame(rows)


def measure_corruptions(run: Path, dataset: Dataset) -> pd.DataFrame:
    """Return how many test images are flagged and correct under each ImageNet-C corruption, at three severities."""
    classifier, rows = open_classifier(run), []
    sample = dataset.test.select(metrics.sample_each_class(dataset.test.labels, CORRUPTED_IMAGE_COUNT))
    for name in corruptions.select("imagenet-c"):
        for severity in (1, 3, 5):
            outputs = classifier.run(corruptions.as_scored(sample.images[:], name, severity))
            is_correct, is_flagged = outputs["probabilities"].argmax(axis=1) == sample.labels, outputs["is_unknown"]
            counts = {"flagged": is_flagged, "correct": is_correct, "accepted_correct": is_correct & ~is_flagged}
            rows.append({"corruption": name, "severity": severity, "images": len(sample)})
            rows[-1] |= {key: mask.sum() for key, mask in counts.items()}
    return pd.DataFrame(rows)


def exclude_class(split: Split, label: int) -> Split:
    """Return `split` without the class `label`, and with the later labels renumbered."""
    subset = split.select(np.flatnonzero(split.labels != label))
    return subset.replace(labels=subset.labels - (subset.labels > label))


def measure_held_out_classes(run: Path, dataset: Dataset) -> pd.DataFrame:
    """Fit the head and the statistics without each class, and return the AUROC of its test images against the others.

    The run must have a frozen pretrained body, which has seen none of the classes.
    """
    model = biozoo.load(run)
    if len(model.trainable_weights) > 2:
        raise SystemExit(f"{run}: its body was trained on every class")
    body = FeatureExtractor(graph.split_head(model)[0], dataset.image_shape)
    for split in (dataset.train, dataset.val):
        body.extract_split(split)  # Every subset is then read from memory.
    test_descriptors, rows = body.get_descriptors(dataset.test), []
    for label, class_name in enumerate(dataset.class_names):
        train, val = exclude_class(dataset.train, label), exclude_class(dataset.val, label)
        features = [Split(body.extract_split(split), split.labels) for split in (train, val)]
        predictor = HeadPredictor(graph.replace_head(model, len(dataset.class_names) - 1), dataset.image_shape, body)
        class_weights = len(train) / (predictor.class_count * np.bincount(train.labels))
        predictor.head.set_weights(fit_head(*features, class_weights, f"without {class_name}"))
        metadata = calibrate_model(predictor, train, val, ModelMetadata())
        probabilities = np.asarray(
            apply_temperature(predictor.predict_from_features(test_descriptors), metadata.temperature)
        )
        descriptors = Descriptors.from_rows(test_descriptors, metadata.novelty.channel_counts)
        novelty = np.asarray(compute_novelty(metadata.novelty, descriptors, probabilities))
        is_held_out = dataset.test.labels == label
        rows.append(
            {
                "class": class_name,
                "images": is_held_out.sum(),
                "auroc": metrics.compute_auroc(novelty, is_held_out),
                "softmax_auroc": metrics.compute_auroc(-probabilities.max(axis=1), is_held_out),
                "flagged": np.mean(novelty[is_held_out] > metadata.novelty.get_threshold()),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    """Run the part that the command line names, and write its CSV."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("exports", "corruptions", "classes"))
    parser.add_argument("run", type=Path)
    parser.add_argument("--unknown", nargs="*", default=[], type=Path, metavar="DIR")
    parser.add_argument("--exports", nargs="+", default=EXPORTS, choices=EXPORTS)
    args = parser.parse_args()
    dataset = open_served_model(args.run).load_dataset(None)
    if args.part == "exports":
        table = measure_exports(args.run, dataset, args.unknown, args.exports)
    elif args.part == "corruptions":
        table = measure_corruptions(args.run, dataset)
    else:
        table = measure_held_out_classes(args.run, dataset)
    (RESULTS / "serving").mkdir(exist_ok=True)
    table.round(5).to_csv(RESULTS / "serving" / f"{args.run.name}_{args.part}.csv", index=False)
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
