"""Writes the sample of the current format: `python make_sample.py`, in this directory. Run it once per format."""

import shutil
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import biozoo
from biozoo.layers import Retina
from biozoo.runs.migrations import FORMAT

SMALL = {"epochs": 1, "image_size": 16, "dense": 4, "filters": 2}
RUN = "comparison/tiny_lateral_net/seed-0"

directory = Path(f"format-{FORMAT}")
directory.mkdir()
biozoo.compare(["tiny_lateral_net"], "digits", directory / "comparison", seeds=1, corruptions="fog", **SMALL)
biozoo.tune("tiny_lateral_net", "digits", directory / "search", trials=1, tuner="random", **SMALL)

# Only the layers whose arguments or weights no earlier sample has.
keras.utils.set_random_seed(0)
front_end = [keras.layers.Resizing(32, 32), keras.layers.Rescaling(0.2), Retina(light_adaptation=True)]
head = [keras.layers.Rescaling(1 / 255), keras.layers.AveragePooling2D(8), keras.layers.Flatten()]
keras.Sequential([keras.Input((16, 16, 1)), *front_end, *head]).save(directory / "layers.keras")

images = biozoo.data.load("digits", size=(16, 16)).test.images[:3]
outputs = {name: biozoo.load(directory / name)(images) for name in (RUN, "layers.keras")}
np.savez(directory / "outputs.npz", images=images, **outputs)

Image.fromarray(images[0].squeeze()).save(directory / "digit.png")
biozoo.export(directory / RUN, directory / "export", "litert")
biozoo.predict(directory / RUN, directory / "digit.png").drop(columns="file").to_csv(
    directory / "digit.csv", index=False
)

for pattern in ("logs", ".lock", "*.html", "*.md", "*.tex"):  # derived files
    for path in list(directory.rglob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
