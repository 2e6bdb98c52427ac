"""The int8 export of ResNet-18 beside the float32 one: its speed as `predict` runs it, and its accuracy.

    python -m benchmarks.int8 CALIBRATION TEST

Both hold ImageNet's classes in directories named by number. `export` sees only the first.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import biozoo
from benchmarks.timing import format_verdict, print_comparison, print_row, time_interleaved
from biozoo.data import load_test
from biozoo.serving.classifier import BATCH_SIZE, Classifier
from biozoo.serving.prediction import open_classifier

MODEL = "hf://timm/resnet18.tv_in1k"
FORMATS = {"onnx": "ONNX", "litert": "LiteRT"}
TIMED_IMAGES = 64
TIME_TARGET, LOSS_TARGET = round(1 / 1.5, 3), 1


def predict_labels(classifier: Classifier, images: np.ndarray, batch_size: int) -> np.ndarray:
    """Return the predicted class of each of `images`, computed in batches of `batch_size`."""
    starts = range(0, len(images), batch_size)
    return np.concatenate([classifier.classify(images[start : start + batch_size]).argmax(1) for start in starts])


def main() -> None:
    """Export the model in float32 and in int8, and print the rows of each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("test", type=Path)
    args = parser.parse_args()
    model = biozoo.get(MODEL)
    data = load_test(args.test, model.metadata.preparation, everything=True)
    images, labels = data.test.images[:], np.array(data.class_names, int)[data.test.labels]
    for format, title in FORMATS.items():
        with tempfile.TemporaryDirectory() as directory:
            exports = {
                key: open_classifier(biozoo.export(model, directory, format, quantize=quantize, data=args.calibration))
                for key, quantize in (("float32", None), ("int8", "int8"))
            }
            name, baseline, has_target = f"resnet18 as int8 {title}", f"float32 {title}", format == "onnx"
            for batch_size in (1, BATCH_SIZE):
                calls = {
                    key: partial(predict_labels, each, images[:TIMED_IMAGES], batch_size)
                    for key, each in exports.items()
                }
                times = time_interleaved(calls, units=TIMED_IMAGES)
                target = TIME_TARGET if has_target else None
                print_comparison(
                    f"{name}, an image at batch {batch_size}", times["int8"], baseline, times["float32"], target
                )
            before, after = (
                100 * np.mean(predict_labels(each, images, BATCH_SIZE) != labels) for each in exports.values()
            )
            loss = format_verdict(round(after - before, 6), LOSS_TARGET if has_target else None, " point")
            description = f"{name}, errors on {len(images):,} photographs"
            print_row(description, f"{after:.1f}%", baseline, f"{before:.1f}%", f"{after / before:.2f}", loss)


if __name__ == "__main__":
    main()
