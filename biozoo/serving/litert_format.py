"""The LiteRT format, with built-in ops only. Loading a file needs only ai-edge-litert."""

import os
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from biozoo._util import quiet
from biozoo.serving.classifier import Classifier, ExportMetadata, read_entries
from biozoo.serving.dataflow import find_dependencies
from biozoo.serving.kernel_quantization import quantize_kernel

if TYPE_CHECKING:
    from biozoo.serving.tracing import TracedModel


def write_model(model: "TracedModel", metadata: ExportMetadata, path: Path) -> None:
    """Convert `model` in float32, and write it to `path`."""
    write_content(_create_converter(model).convert(), metadata, path)


def write_content(content: bytes, metadata: ExportMetadata, path: Path) -> None:
    """Write the serialized model `content` to `path`, with the entries, output order and threshold of `metadata`."""
    if metadata.novelty:
        model = _parse_model(content)
        graph, outputs = model.subgraphs[0], _get_output_tensors(model)
        graph.outputs = [outputs[name] for name in metadata.output_names]  # The converter sorts them by name.
        (comparison,) = (op for op in graph.operators if outputs["is_unknown"] in op.outputs)
        threshold_buffer = model.buffers[graph.tensors[comparison.inputs[1]].buffer]
        threshold_buffer.data = np.array([metadata.novelty.threshold], "<f4").view("uint8")
        content = _serialize_model(model)
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a") as archive:  # LiteRT's convention for attached files: a zip after the model
        for name, text in metadata.to_entries().items():
            archive.writestr(f"{name}.json", text)


def load_classifier(path: Path) -> Classifier:
    """Load the file at `path`, with a thread for each CPU that this process may use."""
    with quiet.suppress_output(2):  # LiteRT prints its delegate, whatever the logging level
        interpreter = Interpreter(str(path), num_threads=os.process_cpu_count())
        interpreter.allocate_tensors()
    run_signature = interpreter.get_signature_runner("serving_default")
    batch_shape = run_signature.get_input_details()["images"]["shape"].tolist()
    with zipfile.ZipFile(path) as archive:
        metadata = ExportMetadata.from_entries(read_entries(zipfile.Path(archive)), batch_shape[1:], path)
    return Classifier(metadata, lambda images: run_signature(images=images.astype("float32")))


def quantize_activations(model: "TracedModel", path: Path, calibration_images: np.ndarray) -> bytes:
    """Return the float32 export at `path` with int8 weights and activations, calibrated on `calibration_images`.

    The temperature and the novelty stay in float32. So do softmax and sigmoid, or a probability under 1/512 would be 0.
    """
    import tensorflow as tf

    converter = _create_converter(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None].astype("float32")] for image in calibration_images)
    # Only the debugger can leave an op in float32. It warns that its own interpreter is deprecated.
    options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_ops=["SOFTMAX", "LOGISTIC"], denylisted_nodes=_list_postprocessing_tensors(path)
    )
    with quiet.suppress_output(2), warnings.catch_warnings(action="ignore"):
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=converter.representative_dataset, debug_options=options
        )
        return _remove_quantize_dequantize_pairs(debugger.get_nondebug_quantized_model())


def _remove_quantize_dequantize_pairs(content: bytes) -> bytes:
    """Return `content` without the single-consumer QUANTIZE and DEQUANTIZE pairs after a SOFTMAX or LOGISTIC op."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    model = _parse_model(content)
    graph = model.subgraphs[0]
    producers = {index: op for op in graph.operators for index in op.outputs}
    use_counts = Counter([*graph.outputs, *(index for op in graph.operators for index in op.inputs)])
    for dequantize in [op for op in graph.operators if _get_code(model, op) == BuiltinOperator.DEQUANTIZE]:
        quantize = producers.get(dequantize.inputs[0])
        if quantize is None or _get_code(model, quantize) != BuiltinOperator.QUANTIZE:
            continue
        source = producers.get(quantize.inputs[0])
        is_chain = use_counts[quantize.inputs[0]] == use_counts[dequantize.inputs[0]] == 1
        if is_chain and source and _get_code(model, source) in (BuiltinOperator.SOFTMAX, BuiltinOperator.LOGISTIC):
            source.outputs = dequantize.outputs
            graph.operators = [op for op in graph.operators if op not in (quantize, dequantize)]
    return _serialize_model(model)


def quantize_weights(path: Path) -> bytes:
    """Return the float32 export at `path` with int8 kernels, for LiteRT's dynamic range quantization.

    The converter's implementation also quantizes depthwise kernels, which harms EfficientNet.
    """
    from ai_edge_litert import schema_py_generated as schema

    model = _parse_model(path.read_bytes())
    graph, fully_connected = model.subgraphs[0], schema.BuiltinOperator.FULLY_CONNECTED
    min_versions = {schema.BuiltinOperator.CONV_2D: 5, fully_connected: 12}  # that accept per-channel int8 kernels
    use_counts = Counter(graph.tensors[index].buffer for op in graph.operators for index in op.inputs if index >= 0)
    for op in _list_network_operators(model):
        code = model.operatorCodes[op.opcodeIndex]
        if code.builtinCode not in min_versions:
            continue
        tensor = graph.tensors[op.inputs[1]]
        buffer = model.buffers[tensor.buffer]
        if buffer.data is None or use_counts[tensor.buffer] > 1:
            continue
        if quantized := quantize_kernel(np.frombuffer(buffer.data, "float32").reshape(tensor.shape), 0):
            kernel, scale = quantized
            buffer.data = kernel.ravel().view("uint8")
            tensor.type = schema.TensorType.INT8
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scale.ravel()
            tensor.quantization.zeroPoint = np.zeros(scale.size, "int64")
            code.version = max(code.version, min_versions[code.builtinCode])
            if code.builtinCode == fully_connected:
                op.builtinOptions.asymmetricQuantizeInputs = True
    return _serialize_model(model)


def _list_network_operators(model: Any) -> list[Any]:
    """Return the operators that the probabilities depend on, in order. The others compute the novelty."""
    operators = model.subgraphs[0].operators
    edges = [(op.inputs, op.outputs) for op in operators]
    return [operators[index] for index in find_dependencies(edges, _get_output_tensors(model)["probabilities"])]


def _list_postprocessing_tensors(path: Path) -> list[str]:
    """Return the output names of the operators that compute the novelty, or that follow the network's last kernel."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    model = _parse_model(path.read_bytes())
    graph, network = model.subgraphs[0], _list_network_operators(model)
    kernel_codes = (BuiltinOperator.CONV_2D, BuiltinOperator.FULLY_CONNECTED)
    while network and _get_code(model, network[-1]) not in kernel_codes:
        network.pop()
    excluded = [op for op in graph.operators if op not in network]
    return [graph.tensors[index].name.decode() for op in excluded for index in op.outputs]


def _get_code(model: Any, operator: Any) -> int:
    """Return the `BuiltinOperator` code of one of the model's operators."""
    return model.operatorCodes[operator.opcodeIndex].builtinCode


def _get_output_tensors(model: Any) -> dict[str, int]:
    """Return the tensor index of each output of the model's signature, by name."""
    return {output.name.decode(): output.tensorIndex for output in model.signatureDefs[0].outputs}


def _parse_model(content: bytes) -> Any:
    """Return the mutable object form of a serialized model."""
    from ai_edge_litert.tools import flatbuffer_utils

    return flatbuffer_utils.convert_bytearray_to_object(content)


def _serialize_model(model: Any) -> bytes:
    """Return the serialized form of what `_parse_model` returned."""
    from ai_edge_litert.tools import flatbuffer_utils

    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _create_converter(model: "TracedModel") -> Any:
    """Return a `TFLiteConverter` of the traced function."""
    import tensorflow as tf

    variable_owner = tf.train.Checkpoint(variables=model.variables)
    return tf.lite.TFLiteConverter.from_concrete_functions([model.forward], variable_owner)
