"""The retina's baseline: OpenCV's denoising and automatic contrast.

    python -m training.retina.opencv PHOTOS_DESIGN

tunes its settings with the images, corruptions and network that the retina was fitted with, one setting at a time,
for the best accuracy under corruption. Each trial goes to training/results/retina/opencv_tuning.csv.
"""

import sys
import zlib
from typing import Any, NamedTuple

import cv2
import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from biozoo import corruptions
from training.retina import RESULTS
from training.retina.fit import build_logits_model, load_design_photos

TRIALS_FILE = RESULTS / "opencv_tuning.csv"
IMAGE_COUNT = 60  # under each corruption, and other ones for each
LAPLACIAN = np.outer([1, -2, 1], [1, -2, 1]) / 6


class Settings(NamedTuple):
    """The baseline's settings. The fields are the columns of `TRIALS_FILE`."""

    strength: float = 1.0  # of non-local means, as a multiple of the image's estimated noise
    calm: float = 8.0  # the estimate, in grey levels, under which an image is not denoised
    colour: float = 1.0  # the strength for colour, as a multiple of that for luminance
    median: int = 1  # the side of a median filter that goes first
    clipped: float = 0.5  # percent of values that the stretch makes black, and as many white
    gain: float = 20.0  # the most that it may amplify
    clahe: float = 0.0  # the clip limit of adaptive histogram equalisation; 0 for none


CHOICES = {
    "strength": (0.5, 0.75, 1.4),
    "calm": (4.0, 12.0),
    "colour": (0.5, 2.0),
    "median": (3,),
    "clipped": (0.05, 2.0),
    "gain": (5.0,),
    "clahe": (1.0, 2.0),
}


def restore_image(image: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the uint8 RGB `image`, denoised if it is noisy, and with its contrast stretched."""
    noise = np.median(np.abs(cv2.filter2D(image.astype("float32").mean(-1), -1, LAPLACIAN))) / 0.6745
    if noise > settings.calm:
        strength = float(settings.strength * noise)
        bgr = cv2.medianBlur(image[..., ::-1], settings.median)
        image = cv2.fastNlMeansDenoisingColored(bgr, None, strength, settings.colour * strength, 5, 13)[..., ::-1]
    low, high = np.percentile(image[::2, ::2], [settings.clipped, 100 - settings.clipped])
    gain = min(255 / max(high - low, 1), settings.gain)
    image = np.clip(np.rint((image - (low + high) / 2) * gain + 127.5), 0, 255).astype("uint8")
    if settings.clahe:
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
        lab[..., 0] = cv2.createCLAHE(settings.clahe, (4, 4)).apply(lab[..., 0])
        image = cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
    return image


class Restore(keras.layers.Layer):
    """`restore_image` with the best tuned settings, as a layer, so that `evaluate` can score it."""

    def call(self, pixels: Any) -> Any:
        trials = pd.read_csv(TRIALS_FILE)
        best = Settings(*(trials[name][trials.accuracy.idxmax()].item() for name in Settings._fields))

        def restore_batch(images: np.ndarray) -> np.ndarray:
            return np.float32([restore_image(image, best) for image in images.astype("uint8")])

        return tf.ensure_shape(tf.numpy_function(restore_batch, [pixels], "float32"), pixels.shape)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


def tune_settings(photos: str) -> None:
    """Tune the settings by coordinate search on corrupted images of the directory `photos`, and write every trial."""
    (images, labels), rng = load_design_photos(photos), np.random.default_rng(0)
    cases = [
        (
            corruptions.as_scored(images[image_index : image_index + 1], name, 1 + trial_index % 5, trial_index)[0],
            labels[image_index],
        )
        for name in corruptions.select("imagenet-c")
        for trial_index, image_index in enumerate(rng.permutation(len(images))[:IMAGE_COUNT])
    ]
    network, predictions = tf.function(build_logits_model()), {}

    def measure_accuracy(settings: Settings) -> float:
        correct_count = 0
        for image, label in cases:
            restored = restore_image(image, settings)
            if (
                key := zlib.crc32(restored.tobytes())
            ) not in predictions:  # Most settings leave most images as they were.
                predictions[key] = np.argmax(network(np.float32(restored[None])))
            correct_count += predictions[key] == label
        return correct_count / len(cases)

    trials = {Settings(): measure_accuracy(Settings())}
    for name, values in CHOICES.items():
        best = max(trials, key=trials.get)
        trials |= {each: measure_accuracy(each) for each in (best._replace(**{name: value}) for value in values)}
    pd.DataFrame(list(trials)).assign(accuracy=list(trials.values())).round(4).to_csv(TRIALS_FILE, index=False)


if __name__ == "__main__":
    tune_settings(*sys.argv[1:])
