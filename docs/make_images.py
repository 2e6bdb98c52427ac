"""Redraws the figures in docs/images, from the bundled digits and two photographs that scikit-image ships.

Run `python docs/make_images.py`. It trains tiny_lateral_net_v2 by its recipe, with seed 0.
"""

import io
import tempfile
from contextlib import chdir
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from skimage import data

import biozoo
from biozoo import kernels, plot
from biozoo.layers import OOCS, Angle, DivisiveNorm, GaborBank, PushPull, SimpleCell, SpontaneousActivity
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet

IMAGE_DIRECTORY = Path(__file__).resolve().parent / "images"
DPI = 130


def save_figure(figure: Figure, name: str, colours: int | None = 256) -> None:
    """Save `figure` as NAME.png with a palette of `colours`. None, for photographs, keeps all colours."""
    file = io.BytesIO()
    figure.savefig(file, dpi=DPI)
    image = Image.open(file).convert("RGB")
    if colours:
        image = image.quantize(colours, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(IMAGE_DIRECTORY / f"{name}.png", optimize=True)


def build_visual_pathway() -> keras.Model:
    """Return a model of the three fixed layers in sequence."""
    layers = [
        keras.Input((72, 72, 1)),
        keras.layers.Rescaling(1 / 255),
        OOCS(padding="valid", name="OOCS"),
        SimpleCell(precise=True, padding="valid", name="SimpleCell"),
        keras.layers.ReLU(name="ReLU"),
        Angle(padding="valid", name="Angle"),
    ]
    return keras.Sequential(layers, name="Retina, V1 and V2")


def load_photograph(side: int) -> np.ndarray:
    """Return scikit-image's `camera` as a batch (1, side, side, 1) in [0, 1]."""
    return np.asarray(Image.fromarray(data.camera()).resize((side, side)), "float32")[None, ..., None] / 255


def convert_to_uint8(images: np.ndarray) -> np.ndarray:
    """Return `images` in [0, 1] as uint8."""
    return (255 * images.clip(0, 1)).astype("uint8")


def draw_divisive_norm() -> Figure:
    """Draw the effect of `DivisiveNorm` on a photograph at three illuminations."""
    photo = load_photograph(128)
    images = np.concatenate([photo, photo / 4 + 0.4, photo * np.linspace(1, 0.1, 128, dtype="float32")[:, None]])
    edges = OOCS(padding="valid")(images)
    strips = [
        Strip("input", "as taken, hazy, and half in shadow", convert_to_uint8(images)),
        Strip("OOCS", "what is normalised", np.asarray(edges)[..., 0]),
        Strip("DivisiveNorm()", "evens out the images", np.asarray(DivisiveNorm(constant=0.002)(edges))[..., 0]),
        Strip("DivisiveNorm(sigma=8)", "and their parts", np.asarray(DivisiveNorm(8, 0.002)(edges))[..., 0]),
    ]
    return draw_contact_sheet("Divisive normalisation", "Each strip has one scale.", strips, tile=1.3, columns=2)


def draw_push_pull() -> Figure:
    """Draw the response of `PushPull` to a noisy line, with and without inhibition."""
    bar = np.zeros((1, 48, 48, 1), "float32")
    bar[:, 8:40, 23:25] = 1
    images = np.concatenate([bar + np.random.default_rng(0).normal(0, s, bar.shape) for s in (0, 0.15, 0.3)])
    strips = [Strip("input", "a line, in growing noise", convert_to_uint8(images))]
    for alpha, note in enumerate(["push alone", "with pull"]):
        layer = PushPull(1, 5, alpha)
        layer.build(bar.shape)
        layer.set_weights([kernels.gabor(5, 4)[2, ..., None, None]])
        strips.append(Strip(f"alpha={alpha}", note, np.asarray(layer(images.astype("float32")))[..., 0]))
    return draw_contact_sheet(
        "Push-pull inhibition", "The kernel is for vertical lines. Blue is inhibited.", strips, tile=0.95, columns=3
    )


def draw_gabor_bank() -> Figure:
    """Draw the kernels of `GaborBank` and its responses to a photograph."""
    keras.utils.set_random_seed(0)
    photo, pairs = load_photograph(72), kernels.gabor_pairs()
    complex_maps = GaborBank(padding="valid")(photo)
    responses = {
        "simple cells, even": GaborBank(cells="simple", padding="valid")(photo)[..., :8],
        "complex cells": complex_maps,
        "with response noise": GaborBank(noise=0.3, padding="valid")(photo, training=True),
        "with SpontaneousActivity": SpontaneousActivity()(complex_maps, training=True),
    }
    strips = [Strip("even kernels", "9×9", pairs[:8]), Strip("odd kernels", "9×9", pairs[8:])]
    strips += [Strip(label, "8 maps", np.moveaxis(np.asarray(maps)[0], -1, 0)) for label, maps in responses.items()]
    return draw_contact_sheet(
        "The Gabor bank", "Red is positive, blue negative. The noise is there in training only.", strips, 0.85
    )


def draw_retina() -> Figure:
    """Draw a photograph before and after the retina, under five corruptions."""
    names = ("shot_noise", "fog", "motion_blur", "contrast", "pixelate")
    return plot.retina(data.chelsea()[:, 70:370], [f"imagenet-c/{name}" for name in names])


def main() -> None:
    """Redraw all figures."""
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    save_figure(draw_divisive_norm(), "divisive-norm")
    save_figure(draw_push_pull(), "push-pull")
    save_figure(draw_gabor_bank(), "gabor-bank")
    save_figure(plot.tuning(biozoo.probe.measure_tuning_curves("cortex_net", "pool", weights="mnist")), "tuning")
    photograph = data.chelsea()  # CC0, by Stéfan van der Walt
    save_figure(draw_retina(), "retina", colours=None)
    save_figure(plot.kernels(), "kernels")
    save_figure(
        plot.maps(build_visual_pathway(), data.camera(), "OOCS,SimpleCell,Angle"), "fixed-maps"
    )  # CC0, by Lav Varshney
    save_figure(plot.degradations(photograph), "degradations", colours=None)
    names = [f"mnist-c/{name}" for name in ("glass_blur", "shot_noise", "fog", "snow", "rotate", "zigzag", "contrast")]
    save_figure(plot.corruptions(photograph, names), "corruptions", colours=None)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        model = biozoo.train("tiny_lateral_net_v2", "digits", out="runs/lateral")
        save_figure(plot.maps(model), "maps")
        save_figure(plot.lcl(model), "lcl")
        save_figure(plot.curves("runs/lateral"), "curves")
        save_figure(plot.confusion(model, corruption="fog"), "confusion")


if __name__ == "__main__":
    main()
