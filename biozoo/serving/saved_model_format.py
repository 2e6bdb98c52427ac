"""The SavedModel format, for TensorFlow Serving."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from biozoo.errors import BiozooError
from biozoo.serving import preprocessing
from biozoo.serving.classifier import Classifier, ExportMetadata, read_entries
from biozoo.serving.tracing import TracedModel
from biozoo.serving.warmup import write_warmup_requests

_EXTRA_ASSETS = "assets.extra"  # the directory for files that TensorFlow's loaders do not read
# Ops that `_is_pure_op` rejects, but that have no effect outside the session.
_ALLOWED_OPS = frozenset(
    {"PartitionedCall", "StatefulPartitionedCall", "If", "While", "Case", "Assert"}
    | {"VarHandleOp", "ReadVariableOp", "ResourceGather", "AssignVariableOp", "RestoreV2"}
)
_ALLOWED_STRING_ATTRIBUTES = frozenset({"data_format", "equation", "kernel_type", "message"})


def write_model(model: TracedModel, metadata: ExportMetadata, path: Path) -> None:
    """Write `model` with its two signatures and its warm-up requests. `path` is that of `saved_model.pb`."""

    @tf.function(input_signature=[model.spec], autograph=False)
    def serving_default(images: tf.Tensor) -> dict[str, tf.Tensor]:
        # A server checks no shapes, and a reshape in the model could split one large image into several small ones.
        outputs = model.forward(tf.ensure_shape(images, model.spec.shape))
        return outputs | {"labels": tf.gather(metadata.class_names, tf.argmax(outputs["probabilities"], 1))}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="image_bytes")], autograph=False)
    def serving_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        return serving_default(preprocessing.read_images(image_bytes, metadata.preparation))

    tf.saved_model.save(
        tf.train.Checkpoint(variables=model.variables),
        str(path.parent),
        {"serving_default": serving_default, "serving_bytes": serving_bytes},
        tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    assets_directory = path.with_name(_EXTRA_ASSETS)
    assets_directory.mkdir()
    for name, text in metadata.to_entries().items():
        (assets_directory / f"{name}.json").write_text(text)
    write_warmup_requests(assets_directory, metadata.preparation.shape)


def load_classifier(path: Path) -> Classifier:
    """Load `serving_default` on the CPU. Unlike TensorFlow's loaders, it refuses a graph with side effects."""
    if "[" in str(path.absolute()):
        raise BiozooError(f"{path}: TensorFlow reads [ in a path as a glob pattern; use another directory")
    (meta_graph,) = SavedModel.FromString(path.read_bytes()).meta_graphs
    signature, saver = meta_graph.signature_def["serving_default"], meta_graph.saver_def
    images = signature.inputs["images"]
    input_shape = [dimension.size for dimension in images.tensor_shape.dim[1:]]
    metadata = ExportMetadata.from_entries(read_entries(path.with_name(_EXTRA_ASSETS)), input_shape, path)
    fetches = {name: signature.outputs[name].name for name in metadata.output_names}
    required_names = [images.name, *fetches.values(), saver.filename_tensor_name, saver.restore_op_name]
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(_extract_pure_subgraph(meta_graph.graph_def, required_names, path), name="")
    session = tf.compat.v1.Session(graph=graph, config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
    checkpoint_prefix = path.absolute().parent / "variables/variables"
    session.run(saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint_prefix)})
    return Classifier(metadata, lambda batch: session.run(fetches, {images.name: batch}))


def _extract_pure_subgraph(graph: tf.compat.v1.GraphDef, names: Iterable[str], path: Path) -> tf.compat.v1.GraphDef:
    """Return the nodes and functions that the tensors `names` depend on.

    Raises:
        BiozooError: If one of their ops could write a file, call Python or contact a host.
    """
    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    subgraph = tf.compat.v1.GraphDef(versions=graph.versions)
    pending_names = list(names)
    while pending_names:
        if node := nodes.pop(pending_names.pop().lstrip("^").split(":")[0], None):
            subgraph.node.append(node)
            pending_names.extend(node.input)
    unchecked_nodes = list(subgraph.node)
    while unchecked_nodes:
        node = unchecked_nodes.pop()
        if node.op not in _ALLOWED_OPS and not _is_pure_op(node.op):
            raise BiozooError(f"{path}: contains the op {node.op!r}, which may have side effects, so it is not run")
        for name in _list_function_names(node.attr.values()):
            if function := functions.pop(name, None):
                subgraph.library.function.append(function)
                unchecked_nodes.extend(function.node_def)
    return subgraph


def _is_pure_op(name: str) -> bool:
    """Return True if the op is stateless and takes no arbitrary string, which could name a file, host or function."""
    op = op_def_registry.get(name)
    if op is None or op.is_stateful or any(argument.type == tf.string for argument in op.input_arg):
        return False
    string_attributes = {each.name for each in op.attr if "string" in each.type and not each.HasField("allowed_values")}
    return string_attributes <= _ALLOWED_STRING_ATTRIBUTES


def _list_function_names(attributes: Iterable[tf.compat.v1.AttrValue]) -> Iterator[str]:
    """Yield the names of the functions that a node's `attributes` refer to."""
    for attribute in attributes:
        yield from (function.name for function in (attribute.func, *attribute.list.func) if function.name)
