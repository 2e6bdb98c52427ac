"""Pretrained networks from the Hugging Face hub.

KerasHub builds the architecture and reads the weights. Its blocks are then unpacked into one flat graph of stock
layers, which has insertion points for parts, runs faster, and loads where only Keras is installed.
"""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from safetensors import SafetensorError, safe_open

from biozoo._util.keras_internals import get_producer, skip_random_initialization
from biozoo.errors import BiozooError, summarize_error
from biozoo.models.blocks import apply_softmax_head, concatenate_channels, standardize_pixels
from biozoo.models.graph import clone_layer, copy_state, get_operation_type
from biozoo.models.graph_ir import Graph, Node, reserve_unique_name
from biozoo.models.hub_files import WEIGHTS, Checkpoint, download_file, read_checkpoint


def build(
    input_shape: tuple[int, int, int], classes: int, include_top: bool, *, repository: str, revision: str | None = None
) -> keras.Model:
    """Return the pretrained network for pixels of 0 to 255 at any size, with its own head if `classes` matches it."""
    checkpoint = read_checkpoint(repository, revision)
    pixels = keras.Input(input_shape, name="images")
    image = standardize_pixels(pixels, checkpoint.mean, checkpoint.std)
    weights = download_file(repository, WEIGHTS, checkpoint.revision)
    try:
        with skip_random_initialization():
            backbone = _load_backbone(weights.parent)
            x = _Unpacker().apply_backbone(backbone, image)
        if include_top:
            x = _apply_head(x, classes, checkpoint, weights)
    except BiozooError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise BiozooError(
            f"{weights}: not the weights of a {checkpoint.architecture}: {summarize_error(error)}"
        ) from error
    if not include_top and checkpoint.architecture == "dinov2":
        grid = [side // backbone.patch_size for side in input_shape[:2]]
        x = layers.Reshape((*grid, x.shape[-1]), name="maps")(_select_patch_tokens(x))
    return keras.Model(pixels, x)


def _load_backbone(directory: Path) -> keras.Model:
    """Return KerasHub's backbone for the checkpoint in `directory`."""
    import keras_hub

    with redirect_stdout(io.StringIO()):  # It prints a line for each weight of a MobileNet.
        return keras_hub.models.Backbone.from_preset(str(directory))


def _apply_head(x: KerasTensor, classes: int, checkpoint: Checkpoint, weights: Path) -> KerasTensor:
    """Pool the backbone's output `x` and classify it, with the head in the file `weights` if `classes` matches it."""
    if checkpoint.architecture == "dinov2":
        class_token = layers.Flatten(name="class_token")(layers.Cropping1D((0, x.shape[1] - 1), name="first_token")(x))
        average = layers.GlobalAveragePooling1D(name="average")(_select_patch_tokens(x))
        x = concatenate_channels([class_token, average], "features")
    else:
        x = layers.GlobalAveragePooling2D(name="average")(x)
    if checkpoint.architecture.startswith("mobilenetv3"):  # Its last convolution comes after the pooling.
        kernel, bias = _read_dense_weights(weights, "conv_head")
        x = _call_with_weights(layers.Dense(len(bias), "hard_silu", name="features"), x, [kernel, bias])
    x = apply_softmax_head(x, classes)
    if classes == checkpoint.classes:
        get_producer(x).set_weights(_read_dense_weights(weights, checkpoint.head))
    return x


def _read_dense_weights(weights: Path, prefix: str) -> list[np.ndarray]:
    """Return the kernel (inputs, outputs) and bias of the linear or 1×1 layer `prefix` in the file `weights`."""
    with safe_open(weights, "np") as file:
        bias = file.get_tensor(f"{prefix}.bias")
        return [file.get_tensor(f"{prefix}.weight").reshape(len(bias), -1).T, bias]


def _select_patch_tokens(tokens: KerasTensor) -> KerasTensor:
    """Return `tokens` (batch, 1 + patches, width) without the class token."""
    return layers.Cropping1D((1, 0), name="patch_tokens")(tokens)


class _Unpacker:
    """Rebuilds KerasHub's layers as stock Keras layers, with their weights and with deterministic names."""

    def __init__(self) -> None:
        self._used_names: set[str] = set()

    def apply_backbone(self, backbone: keras.Model, image: KerasTensor) -> KerasTensor:
        """Return the feature maps or tokens that stock copies of the layers of `backbone` compute from `image`."""
        if not hasattr(backbone, "embeddings"):
            return self._apply_graph(backbone, image)
        x = self._apply_embedding(backbone.embeddings, image)
        for index, block in enumerate(backbone.encoder.layers):
            x = self._apply_block(block, f"block{index}", x)
        return self._apply_operation(backbone.layernorm, "norm", x)

    def _apply_block(self, block: keras.Layer, name: str, x: KerasTensor) -> KerasTensor:
        """Apply the layers inside a KerasHub `block` to `x`. Its `call` builds their graph from a symbolic input."""
        inputs = keras.Input(x.shape[1:], dtype=x.dtype)
        return self._apply_graph(keras.Model(inputs, block.call(inputs)), x, block, name)

    def _apply_graph(self, model: keras.Model, x: KerasTensor, block: keras.Layer | None = None, name: str = "") -> Any:
        """Apply each operation of `model` to `x`. Inside a `block`, layers are named `NAME_ATTRIBUTE`."""
        graph = Graph(model)
        attributes = {id(value): key for key, value in vars(block).items()} if block else {}

        def call_node(node: Node, /, *args: Any, **kwargs: Any) -> Any:
            operation = node.operation
            if block is None:
                is_numbered = re.fullmatch(r"activation(_\d+)?", operation.name)
                layer_name = (
                    f"{get_producer(args[0]).name}_{get_operation_type(operation)}" if is_numbered else operation.name
                )
            elif node is graph.nodes[-1]:
                layer_name = name
            else:
                layer_name = f"{name}_{attributes.get(id(operation), get_operation_type(operation))}"
            return self._apply_operation(operation, layer_name, *args, **kwargs)

        return graph.run(x, call_node)

    def _apply_operation(self, operation: keras.Operation, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Apply a stock equivalent of `operation`, named `name`, to the arguments."""
        operation_type = get_operation_type(operation)
        if operation_type == "identity" or getattr(operation, "rate", None) == 0:
            return args[0]
        if type(operation).__module__.startswith("keras_hub") and operation_type != "dinov2layerscale":
            return self._apply_block(operation, name, args[0])
        name = reserve_unique_name(name, self._used_names)
        if operation_type == "dinov2layerscale":
            scale = np.asarray(operation.lambda1)[None, :, None]
            return _call_with_weights(layers.DepthwiseConv1D(1, use_bias=False, name=name), args[0], [scale])
        if operation_type == "conv2d" and operation.groups > 1:  # A group for each channel, which is many times slower.
            arguments = operation.kernel_size, operation.strides, operation.padding
            kernel = np.asarray(operation.kernel).swapaxes(2, 3)
            return _call_with_weights(layers.DepthwiseConv2D(*arguments, use_bias=False, name=name), args[0], [kernel])
        if not isinstance(operation, keras.Layer):
            if operation_type == "mean":
                return layers.GlobalAveragePooling2D(keepdims=True, name=name)(args[0])
            if operation_type in ("add", "multiply"):
                return (layers.Add if operation_type == "add" else layers.Multiply)(name=name)(list(args))
            return clone_layer(operation)(*args, **kwargs)
        has_gelu = getattr(operation, "activation", None) is keras.activations.gelu
        clone = clone_layer(operation, name=name, **({"activation": None} if has_gelu else {}))
        outputs = clone(*args, **kwargs)
        copy_state(operation, clone)
        return _apply_gelu(outputs) if has_gelu else outputs

    def _apply_embedding(self, embedding: keras.Layer, image: KerasTensor) -> KerasTensor:
        """Return DINOv2's class and patch tokens plus their position embeddings: (batch, 1 + patches, width)."""
        if min(image.shape[1:3]) < embedding.patch_size:
            raise BiozooError(f"input_shape: DINOv2 needs images of at least {embedding.patch_size} pixels a side")
        feature_maps = self._apply_operation(embedding.patch_embeddings.projection, "patches", image)
        _, rows, columns, width = feature_maps.shape
        stored = np.asarray(embedding.position_embeddings)[0]
        side = round(len(stored[1:]) ** 0.5)
        grid = stored[1:].reshape(side, side, width)
        grid = np.einsum(
            "yi,xj,ijc->yxc",
            _compute_bicubic_matrix(side, rows),
            _compute_bicubic_matrix(side, columns),
            grid,
            optimize=True,
        )
        table = np.concatenate([stored[:1] + np.asarray(embedding.cls_token)[0], grid.reshape(-1, width)])
        x = layers.Reshape((rows * columns, width), name="patch_list")(feature_maps)
        x = layers.ZeroPadding1D((1, 0), name="class_slot")(x)
        # Keras has no layer that adds a stored table, so each token looks up its own row.
        indices = ops.cumsum(ops.ones_like(x[:, :, 0], "int32"), axis=1) - 1
        lookup = layers.Dense(width, use_bias=False, name="positions")
        return layers.Add(name="tokens")([x, _call_with_weights(lookup, ops.one_hot(indices, len(table)), [table])])


def _apply_gelu(x: KerasTensor) -> KerasTensor:
    """Apply GELU in a form that both exporters support: tf2onnx lacks TensorFlow's erfc, and LiteRT a bare erf."""
    return x * 0.5 * (ops.erf(x * 0.5**0.5) + 1.0)


def _call_with_weights(layer: keras.Layer, x: KerasTensor, weights: list[np.ndarray]) -> KerasTensor:
    """Return `layer(x)`, and assign `weights` to the layer that the call has built."""
    x = layer(x)
    layer.set_weights(weights)
    return x


def _compute_bicubic_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Return bicubic resizing as a matrix (new_size, old_size). OpenCV's kernel equals PyTorch's; Keras's does not."""
    import cv2

    return cv2.resize(np.eye(old_size, dtype="float32"), (old_size, new_size), interpolation=cv2.INTER_CUBIC)
