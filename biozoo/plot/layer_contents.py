"""Contact sheets of fixed kernels and of feature maps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from biozoo import kernels as fixed_kernels
from biozoo._util.types import StrPath
from biozoo.data import images as image_files
from biozoo.errors import BiozooError
from biozoo.plot import style
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet
from biozoo.plot.input_images import MAX_SIZE, compute_reduced_shape, open_image

if TYPE_CHECKING:
    from biozoo.zoo.spec import ModelLike

MAX_TILES = 10  # per strip
MAX_LAYERS = 40
_CAPTION = "Red is positive, blue negative; each row has its own scale."
# Layers that only shift, scale, pad or concatenate their inputs. They are drawn only if `layers` names them.
_AUXILIARY_LAYER_TYPES = (
    *("Rescaling", "Normalization", "Dropout", "SpontaneousActivity", "Concatenate"),
    *("ZeroPadding2D", "EdgePadding", "Cropping2D", "MendBorder"),
)


def kernels(model: "ModelLike | None" = None, *, weights: StrPath | None = None) -> Figure:
    """Draw the kernels that are never trained.

    Args:
        model: a model in any form, whose fixed layers are drawn. Without one, a bank of each kind is drawn.
        weights: of a zoo model, as in `biozoo.get`.

    Returns:
        A figure with a row per bank of kernels.

    Examples:
        >>> kernels("oscn_v1").savefig("kernels.png")
    """
    if model is not None:
        title, banks = _read_model_kernels(model, weights)
    elif weights is None:
        title, banks = "The fixed kernels", _create_example_kernels()
    else:
        raise BiozooError(f"weights={weights!r} requires a model")
    strips = [
        _sample_tiles(label, bank if bank.ndim == 3 else _tile_angle_kernels(bank), "kernel", bank.shape[1:])
        for label, bank in banks.items()
    ]
    return draw_contact_sheet(title, _CAPTION, strips, tile=0.7)


def maps(
    model: "ModelLike",
    image: np.ndarray | StrPath | None = None,
    layers: str | Sequence[str] | None = None,
    **model_options: Any,
) -> Figure:
    """Draw each layer's feature maps for one image, in execution order.

    Args:
        model: a model in any form. It may be untrained.
        image: a file, or uint8 (H, W) or (H, W, C), which is prepared as for training. The default is a bundled digit.
        layers: names, or patterns such as `"c3*"`. The default omits layers that only rescale, pad or concatenate.
        model_options: `weights`, and `pixel_range` for an external model that does not take pixels of 0 to 255.

    Returns:
        A figure with a row per layer.

    Examples:
        >>> maps("tiny_lateral_net_v2", layers="pool,lcl", weights="mnist").savefig("maps.pdf")
    """
    from keras import ops

    from biozoo.models import hooks
    from biozoo.probe.recording import get_preparation, load_network, select_layers
    from biozoo.zoo.metadata import get_metadata
    from biozoo.zoo.model_signature import cast_input

    network, name = load_network(model, include_top=False, **model_options)
    original = open_image(image, get_metadata(network).preparation)
    pixels = image_files.prepare_pillow_image(
        original, get_preparation(network, compute_reduced_shape(original, MAX_SIZE))
    )
    calls = hooks.record_calls(network, hooks.list_leaf_layers(network), cast_input(network, pixels[None]))
    calls = [call for call in calls if len(getattr(call.outputs, "shape", ())) == 4]
    if layers is None:
        calls = [call for call in calls if not type(call.layer).__name__.endswith(_AUXILIARY_LAYER_TYPES)]
    else:
        selected_layers = select_layers([call.layer for call in calls], layers)
        calls = [call for call in calls if call.layer in selected_layers]
    if not calls:
        raise BiozooError(f"{network.name}: none of its layers outputs feature maps")
    strips = [Strip("input", "×".join(map(str, pixels.shape)), [pixels])]
    for index in style.sample_indices(len(calls), MAX_LAYERS):
        values = ops.convert_to_numpy(ops.cast(calls[index].outputs[0], "float32"))
        strips.append(_sample_tiles(calls[index].layer.name, np.moveaxis(values, -1, 0), "map", values.shape[:2]))
    title = f"{style.format_name(name)}: feature maps"
    if len(calls) > MAX_LAYERS:
        title += f" of {MAX_LAYERS} of {len(calls)} layers"
    return draw_contact_sheet(title, _CAPTION, strips, tile=0.8, columns=1 if len(strips) <= 12 else 2)


def _read_model_kernels(model: "ModelLike", weights: StrPath | None) -> tuple[str, dict[str, np.ndarray]]:
    """Return a title, and the kernels of each fixed layer of `model` by layer name."""
    from keras import ops

    from biozoo.layers.fixed_filter import FixedFilter
    from biozoo.models import hooks
    from biozoo.probe.recording import load_network

    network, name = load_network(model, include_top=False, weights=weights)
    layers = [layer for layer in hooks.list_leaf_layers(network) if isinstance(layer, FixedFilter)]
    if not layers:
        raise BiozooError(f"{network.name}: has no fixed kernels; oocsn and oscn_v1 are among the models that do")
    banks = {layer.name: ops.convert_to_numpy(ops.cast(layer.kernels, "float32")) for layer in layers}
    return f"{style.format_name(name)}: fixed kernels", banks


def _create_example_kernels() -> dict[str, np.ndarray]:
    """Return one bank of each kind of fixed kernel, by label."""
    return {
        "OOCS, on and off": np.stack([fixed_kernels.oocs(), -fixed_kernels.oocs()]),
        "SimpleCell": fixed_kernels.simple_cell(),
        "SimpleCell, precise": fixed_kernels.simple_cell(precise=True),
        "SimpleCell, Gabor at 8 orientations": fixed_kernels.gabor(7, orientations=8),
        "Angle, a quarter for each input map": fixed_kernels.angle(),
    }


def _tile_angle_kernels(bank: np.ndarray) -> np.ndarray:
    """Return Angle kernels (N, 2, 2, 4) as images (N, 17, 17), with a quadrant per input channel and NaN between."""
    parts = np.kron(np.moveaxis(bank, -1, 1), np.ones((4, 4)))
    parts = np.pad(parts, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return np.block([[parts[:, 0], parts[:, 1]], [parts[:, 2], parts[:, 3]]])[:, :-1, :-1]


def _sample_tiles(label: str, tiles: np.ndarray, noun: str, shape: tuple[int, ...]) -> Strip:
    """Return a strip of at most `MAX_TILES` evenly spaced `tiles`, with a note such as "10 of 32 maps, 8×8"."""
    count = f"{MAX_TILES} of {len(tiles)}" if len(tiles) > MAX_TILES else len(tiles)
    noun = noun if len(tiles) == 1 else f"{noun}s"
    return Strip(
        label, f"{count} {noun}, {'×'.join(map(str, shape))}", tiles[style.sample_indices(len(tiles), MAX_TILES)]
    )
