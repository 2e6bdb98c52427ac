"""TensorFlow Serving's warm-up file: requests that the server runs before it accepts any client's.

A graph is optimized at the first request to each signature, which takes seconds. The messages are encoded here because
their classes are in tensorflow-serving-api, a package that nothing else needs.
"""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from biozoo._util.types import Shape

FILE_NAME = "tf_serving_warmup_requests"


def write_warmup_requests(directory: Path, shape: Shape) -> None:
    """Write a request for each signature, with one black image of `shape`, to a TFRecord file in `directory`."""
    png = tf.io.encode_png(tf.zeros(shape, tf.uint8)).numpy()
    with tf.io.TFRecordWriter(str(directory / FILE_NAME)) as writer:
        writer.write(_encode_request("serving_default", "images", tf.make_tensor_proto(0, "float32", (1, *shape))))
        writer.write(_encode_request("serving_bytes", "image_bytes", tf.make_tensor_proto([png])))


def _encode_request(signature_name: str, input_name: str, tensor: TensorProto) -> bytes:
    """Return a serialized `tensorflow.serving.PredictionLog` that calls a signature with one `TensorProto`."""
    model_spec = _encode_field(3, signature_name.encode())  # ModelSpec.signature_name
    input_entry = _encode_field(1, input_name.encode()) + _encode_field(2, tensor.SerializeToString())
    request = _encode_field(1, model_spec) + _encode_field(2, input_entry)  # PredictRequest.model_spec and .inputs
    return _encode_field(6, _encode_field(1, request))  # PredictionLog.predict_log, PredictLog.request


def _encode_field(number: int, payload: bytes) -> bytes:
    """Return a length-delimited protocol buffer field, whose `number` is under 16."""
    header, length = [number << 3 | 2], len(payload)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
