"""Class activation maps drawn over their images."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from PIL import Image

from biozoo.plot import style

if TYPE_CHECKING:
    from biozoo.serving.explaining import ImagesLike
    from biozoo.zoo.spec import ModelLike

MAX_IMAGES = 24
PAIRS_PER_ROW = 3  # of an image and its overlay
PANEL_INCHES = 1.9
COLORMAP = "inferno"
HEAT_MAP_OPACITY = 0.65


def explain(
    model: "ModelLike", images: "ImagesLike", class_name: str | None = None, layer: str | None = None, **options: Any
) -> Figure:
    """Draw each image as the model receives it, beside its class activation map.

    Args:
        model: As in `biozoo.explain`.
        images: Files, directories or an array, as in `biozoo.explain`. The first 24 are drawn.
        class_name: The class to explain, in place of each image's predicted class.
        layer: The name of the one layer to map.
        **options: As in `biozoo.explain`.

    Returns:
        The figure. Each map is titled with the explained class and its calibrated probability.

    Examples:
        >>> biozoo.plot.explain("runs/photos", ["a.jpg", "b.jpg"]).savefig("explained.png")
    """
    from biozoo.inference.explanation import compute_heat_maps
    from biozoo.serving.explaining import get_class_index, open_explained_model, prepare_images

    served = open_explained_model(model, **options)
    pixels, _ = prepare_images(images, served.metadata.preparation, MAX_IMAGES)
    class_index = get_class_index(served, class_name)
    heat_maps = compute_heat_maps(served.predictor, pixels, class_index, layer)
    outputs = served.with_novelty(None, None).to_classifier().run(pixels)

    columns = 2 * min(len(pixels), PAIRS_PER_ROW)
    rows = -(-2 * len(pixels) // columns)
    aspect = np.clip(pixels.shape[1] / pixels.shape[2], 0.3, 2)
    size = (PANEL_INCHES * columns + 1, (PANEL_INCHES * aspect + 0.3) * rows + 0.45)
    figure, panels = style.create_panels(
        2 * len(pixels), columns, size, f"{style.format_name(served.network.name)}: evidence"
    )
    for index, (image, heat_map) in enumerate(zip(pixels, heat_maps, strict=True)):
        probabilities = outputs["probabilities"][index]
        explained = int(probabilities.argmax()) if class_index is None else class_index
        title = f"{style.format_name(served.metadata.class_names[explained])}, {probabilities[explained]:.0%}"
        is_unknown = "is_unknown" in outputs and outputs["is_unknown"][index]
        image_axes, map_axes = panels[2 * index : 2 * index + 2]
        image_axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)))
        map_axes.imshow(overlay_heat_map(image, heat_map))
        style.set_labels(image_axes, "flagged as unknown" if is_unknown else "")
        style.set_labels(map_axes, title)
        image_axes.set_axis_off()
        map_axes.set_axis_off()
    bar = figure.colorbar(
        ScalarMappable(cmap=COLORMAP), ax=panels, ticks=[0, 1], shrink=0.7, aspect=12 * rows, pad=0.02
    )
    bar.set_label("relative contribution", color=style.SECONDARY_TEXT_COLOUR, fontsize=9)
    bar.ax.tick_params(color=style.GRID_COLOUR, labelcolor=style.SECONDARY_TEXT_COLOUR, labelsize=8)
    bar.ax.spines[:].set_visible(False)
    return figure


def overlay_heat_map(image: np.ndarray, heat_map: np.ndarray) -> np.ndarray:
    """Return uint8 (H, W, 3): `heat_map` (h, w) of 0 to 1 in color, over `image` (H, W, C) in grayscale."""
    height, width = image.shape[:2]
    resized = Image.fromarray(np.asarray(heat_map, "float32")).resize((width, height), Image.Resampling.BILINEAR)
    colors = 255 * colormaps[COLORMAP](np.asarray(resized))[..., :3]
    blended = HEAT_MAP_OPACITY * colors + (1 - HEAT_MAP_OPACITY) * image.mean(axis=2, keepdims=True)
    return blended.round().astype(np.uint8)
