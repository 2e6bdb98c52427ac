"""How these samples were made. It runs in this folder under biozoo 0.1.0, and no later release may repeat it."""

import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from PIL import Image

import biozoo

assert not hasattr(biozoo, "attach")
random = np.random.default_rng(0)
Path("images").mkdir()
Image.fromarray(random.integers(0, 256, (6, 24), np.uint8)).save("images/wide.png")
Image.fromarray(random.integers(0, 2**13, (6, 6), np.uint16)).save("images/dim-16-bit.png")
Image.fromarray(random.integers(0, 256, (6, 6, 4), np.uint8)).save("images/transparent.png")

keras.utils.set_random_seed(0)
layers = [keras.layers.Rescaling(1 / 64, -2), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")]
model = keras.Sequential([keras.Input((4, 4, 1)), *layers])
tables = {}
with tempfile.TemporaryDirectory() as scratch:
    for format in ("savedmodel", "onnx", "litert"):
        version = biozoo.export(model, Path(scratch, format), format, ["cat", "dog", "café"])
        tables[format] = biozoo.predict(version, "images", top_k=3)
    shutil.make_archive("exports", "zip", scratch)
tables["run"] = biozoo.predict("../format-1/comparison/tiny_lateral_net/seed-0", "images", top_k=3)
pd.concat(tables, names=["model", "row"]).to_csv("predictions.csv")
