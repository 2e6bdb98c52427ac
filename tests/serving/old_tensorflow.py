"""Check that SavedModels give the same outputs in older TensorFlow versions. It downloads those, and three backbones.

.venv/bin/python tests/serving/old_tensorflow.py 2.12.0 2.19.1 2.20.0
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# Together they cover each of the zoo's layers and families, and each part.
MODELS = (
    *("tiny_lateral_net_d1", "oocsn", "v2network_v1_cut", "resnet34_oocs", "cortex_net", "photo_medium", "photo_best"),
    "photo_small+oocs+simple_cell+lcl+push_pull+divisive_norm",
)
SUFFIXES = ("jpg", "png", "gif", "bmp", "webp")
TOLERANCE = 1e-3  # JPEG decoders differ a little


def predict_all(directory):
    """Return the probabilities for each model and file, through the loader that TensorFlow Serving's resembles."""
    import tensorflow as tf

    outputs = {}
    for model in MODELS:
        tf.saved_model.load(str(directory / model / "1"))
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(directory / model / "1")).signature_def
            requests = {suffix: [(directory / f"image.{suffix}").read_bytes()] for suffix in SUFFIXES}
            for kind, request in {"pixels": np.load(directory / f"{model}.npy"), **requests}.items():
                signature = signatures["serving_default" if kind == "pixels" else "serving_bytes"]
                (feed,), fetch = signature.inputs.values(), signature.outputs["probabilities"]
                try:
                    outputs[f"{kind} {model}"] = session.run(fetch.name, {feed.name: request}).tolist()
                except tf.errors.InvalidArgumentError:
                    outputs[f"{kind} {model}"] = np.nan
    return outputs


def export_models(directory):
    """Write an export and input images for each of `MODELS` to `directory`."""
    from conftest import _build_sensitive_model, _generate_images
    from PIL import Image

    import biozoo

    for suffix in SUFFIXES:
        Image.fromarray(_generate_images(1, (50, 90, 3))[0]).save(directory / f"image.{suffix}")
    for name in MODELS:
        model = _build_sensitive_model(name)
        np.save(directory / f"{name}.npy", _generate_images(7, model.input_shape[1:]))
        biozoo.export(model, directory / name)


def main(versions):
    """Install each TensorFlow of `versions`, and print how far its outputs are from the current version's."""
    uv = Path(sys.executable).with_name("uv")
    with tempfile.TemporaryDirectory() as directory:
        export_models(Path(directory))
        expected = predict_all(Path(directory))
        for version in versions:
            environment = Path(directory, version)
            subprocess.run([uv, "venv", "-q", "--python", "3.11", environment], check=True)
            subprocess.run([uv, "pip", "install", "-q", "-p", environment, f"tensorflow-cpu=={version}"], check=True)
            actual = json.loads(subprocess.check_output([environment / "bin/python", __file__, "--predict", directory]))
            print(f"TensorFlow {version} loads all {len(MODELS)} models")
            for kind in ("pixels", *SUFFIXES):
                keys = [f"{kind} {model}" for model in MODELS]
                difference = np.max([np.abs(np.subtract(actual[key], expected[key])).max() for key in keys])
                verdict = (
                    "refused"
                    if np.isnan(difference)
                    else f"{'agrees' if difference < TOLERANCE else 'DIFFERS'} ({difference:.0e})"
                )
                print(f"  {kind}: {verdict}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--predict":
        print(json.dumps(predict_all(Path(sys.argv[2]))))
    else:
        main(sys.argv[1:])
