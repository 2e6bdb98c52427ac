"""The ONNX format. Loading a file needs only onnxruntime, so the converter's packages are imported on use."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from biozoo.serving.classifier import Classifier, ExportMetadata, Outputs
from biozoo.serving.dataflow import find_dependencies
from biozoo.serving.kernel_quantization import quantize_kernel

if TYPE_CHECKING:
    from biozoo.serving.tracing import TracedModel

OPSET = 18  # the latest that tf2onnx supports
_KERNEL_OP_TYPES = ("Conv", "Gemm", "MatMul")


def write_model(model: "TracedModel", metadata: ExportMetadata, path: Path) -> None:
    """Convert `model` in float32, and write it to `path`."""
    import tensorflow as tf
    import tf2onnx

    forward = tf.function(lambda images: model.forward(images), autograph=False)
    converted, _ = tf2onnx.convert.from_function(forward, [model.spec], opset=OPSET, custom_rewriter=[_rewrite_ops])
    # A layer's constant tensors, such as Normalization's mean, are folded in and yet listed as inputs.
    for unused_input in [tensor for tensor in converted.graph.input if tensor.name != model.spec.name]:
        converted.graph.input.remove(unused_input)
    for tensor in (*converted.graph.input, *converted.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    write_content(converted.SerializeToString(), metadata, path)


def _rewrite_ops(graph: Any, nodes: list[Any]) -> list[Any]:
    """Rewrite the operations of built-in Keras layers that tf2onnx does not support, or converts incorrectly."""
    for node in list(nodes):
        if node.type == "Erfc":  # in gelu
            one = graph.make_const(f"{node.name}/one", np.float32(1))
            erf = graph.make_node("Erf", node.input)
            graph.replace_inputs(node, [one.output[0], erf.output[0]])
            node.type = "Sub"
        elif node.type.startswith("Resize"):  # a constant size becomes a scale, whose rounding can drop a row
            graph.insert_new_node_on_input(node, "Abs", node.input[1])  # the same size, but not a constant
    return graph.get_nodes()


def write_content(content: bytes, metadata: ExportMetadata, path: Path) -> None:
    """Write the serialized model `content` to `path`, with the entries, output order and threshold of `metadata`."""
    import onnx

    model = onnx.load_from_string(content)
    graph = model.graph
    graph.output.sort(key=lambda output: metadata.output_names.index(output.name))  # tf2onnx sorts them by name.
    if metadata.novelty:
        (comparison,) = (node for node in graph.node if "is_unknown" in node.output)
        (threshold,) = (tensor for tensor in graph.initializer if tensor.name == comparison.input[1])
        threshold.CopyFrom(
            onnx.numpy_helper.from_array(np.array(metadata.novelty.threshold, "float32"), threshold.name)
        )
    onnx.helper.set_model_props(model, dict(metadata.to_entries()))
    onnx.save(model, path)


def load_classifier(path: Path) -> Classifier:
    """Load the file at `path` on the CPU."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the image decoders need the cores
    # The fallback provider would print notices to standard output.
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    entries = session.get_modelmeta().custom_metadata_map
    metadata = ExportMetadata.from_entries(entries, session.get_inputs()[0].shape[1:], path)

    def run_session(images: np.ndarray) -> Outputs:
        names = metadata.output_names
        return dict(zip(names, session.run(names, {"images": images.astype("float32")}), strict=True))

    return Classifier(metadata, run_session)


def quantize_activations(model: "TracedModel", path: Path, calibration_images: np.ndarray) -> bytes:
    """Return the float32 export at `path` with int8 weights and activations, calibrated on `calibration_images`.

    Only the nodes from the network's first kernel to its last are quantized. The scaling of the pixels, the logits, the
    probabilities and the novelty stay in float32.
    """
    from onnxruntime.quantization import QuantType, quantize_static

    folded = _fold_normalizations(path)
    nodes = _list_network_nodes(folded.graph)
    kernel_indices = [index for index, node in enumerate(nodes) if node.op_type in _KERNEL_OP_TYPES]
    quantized_names = {node.name for node in nodes[kernel_indices[0] : kernel_indices[-1] + 1]}
    feeds = ({"images": image[None].astype("float32")} for image in calibration_images)
    with tempfile.TemporaryDirectory() as directory:
        quantize_static(
            folded,
            quantized_path := Path(directory, path.name),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            reduce_range=True,  # with all 8 bits of a weight, sums overflow on an x86 CPU that lacks VNNI
            nodes_to_exclude=[node.name for node in folded.graph.node if node.name not in quantized_names],
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
        )
        return quantized_path.read_bytes()


def quantize_weights(path: Path) -> bytes:
    """Return the float32 export at `path` with int8 kernels, which a runtime converts to float32 once, on loading.

    ONNX Runtime's dynamic quantization scales by the whole batch, so one image would change another's prediction.
    """
    from onnx import TensorProto, helper, numpy_helper

    model = _fold_normalizations(path)
    graph = model.graph
    op_types = {node.input[1]: node.op_type for node in _list_network_nodes(graph) if node.op_type in _KERNEL_OP_TYPES}
    for initializer in [tensor for tensor in graph.initializer if tensor.name in op_types]:
        name = initializer.name
        is_depthwise = initializer.dims[1:2] == [1]
        quantized = quantize_kernel(numpy_helper.to_array(initializer), 0 if op_types[name] == "Conv" else -1)
        if quantized and not is_depthwise:
            kernel, scale = quantized
            initializer.CopyFrom(numpy_helper.from_array(kernel, f"{name}/int8"))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
            # ONNX Runtime would run a DequantizeLinear at every call.
            graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=TensorProto.FLOAT))
            graph.node.insert(1, helper.make_node("Mul", [f"{name}/float", f"{name}/scale"], [name]))
    return model.SerializeToString()


def _list_network_nodes(graph: Any) -> list[Any]:
    """Return the nodes that the probabilities depend on, in order. The others compute the novelty."""
    edges = [(node.input, node.output) for node in graph.node]
    return [graph.node[index] for index in find_dependencies(edges, "probabilities")]


def _fold_normalizations(path: Path) -> Any:
    """Return the model at `path` with each batch normalization folded into its convolution."""
    import onnx
    from onnxruntime.quantization import quant_pre_process

    with tempfile.TemporaryDirectory() as directory:
        quant_pre_process(path, folded_path := Path(directory, path.name), skip_symbolic_shape=True)
        return onnx.load(folded_path)
