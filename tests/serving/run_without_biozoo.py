"""Runs exports as a server would, in a process that cannot import biozoo.

Each directory under the argument contains `images.npy` and `export/1`, and gets `outputs.npz`.
"""

import json
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from cpp_loader import CppSession
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto


def load_saved_model(version):
    """Return a function from images to probabilities, and the class names."""
    loaded = tf.saved_model.load(str(version))
    names = json.loads((version / "assets.extra/class_names.json").read_bytes())
    return lambda images: loaded.signatures["serving_default"](images=images)["probabilities"].numpy(), names


def load_onnx(version):
    """Return a function from images to probabilities, and the class names."""
    session = onnxruntime.InferenceSession(version / "model.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    return lambda images: session.run(["probabilities"], {"images": images})[0], names


def load_litert(version):
    """Return a function from images to probabilities, and the class names."""
    run = Interpreter(str(version / "model.tflite")).get_signature_runner("serving_default")
    names = json.loads(zipfile.Path(version / "model.tflite", "class_names.json").read_bytes())
    return lambda images: run(images=images)["probabilities"], names


def parse_fields(message):
    """Return the fields of a serialized protocol buffer by number."""
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


def read_warmup_requests(version):
    """Yield the signature name, input name and value of each PredictionLog in the warm-up file."""
    for record in tf.data.TFRecordDataset(str(version / "assets.extra/tf_serving_warmup_requests")):
        request = parse_fields(parse_fields(parse_fields(record.numpy())[6])[1])
        model_spec, input_entry = parse_fields(request[1]), parse_fields(request[2])
        yield model_spec[3].decode(), input_entry[1].decode(), tf.make_ndarray(TensorProto.FromString(input_entry[2]))


def run_cpp_session(version, images):
    """Return the results of the warm-up requests, of both signatures and of an oversized image, in the C++ loader."""
    session, requests = CppSession(version), list(read_warmup_requests(version))
    results = {
        "warmup_signatures": [request[0] for request in requests],
        "warmup_probabilities": [session.run_signature(*request)["probabilities"] for request in requests],
    }
    files = [tf.io.encode_png(image.astype("uint8")).numpy() for image in images]
    for name, input_name, value in (("serving_default", "images", images), ("serving_bytes", "image_bytes", files)):
        outputs = session.run_signature(name, input_name, value)
        results |= {name: outputs["probabilities"], f"{name}_labels": outputs["labels"]}
    try:
        session.run_signature("serving_bytes", "image_bytes", [files[0][:16] + b"\0\0\x30\0" * 2])
    except RuntimeError as error:
        results["error"] = str(error)
    return results


def run_concurrent_requests(version, images):
    """Return the variables before and after 1,000 concurrent requests, and the probabilities with and without them."""
    loaded = tf.saved_model.load(str(version))

    def send_request(index):
        return loaded.signatures["serving_default"](images=images[None, index % 7])["probabilities"].numpy()[0]

    def read_variables():
        return np.concatenate([variable.numpy().ravel() for variable in loaded.variables])

    before = read_variables()
    sequential = [send_request(index) for index in range(7)]
    with ThreadPoolExecutor(8) as pool:
        concurrent = list(pool.map(send_request, range(1000)))
    return {"before": before, "after": read_variables(), "sequential": sequential, "concurrent": concurrent}


LOADERS = {"savedmodel": load_saved_model, "onnx": load_onnx, "litert": load_litert}

if __name__ == "__main__":
    sys.modules["biozoo"] = None
    for case in Path(sys.argv[1]).iterdir():
        version, images = case / "export/1", np.load(case / "images.npy")
        classify, names = LOADERS[case.suffix[1:]](version)
        outputs = {"one": classify(images[:1]), "seven": classify(images), "names": names}
        if case.name == "served.savedmodel":
            outputs |= run_cpp_session(version, images) | run_concurrent_requests(version, images)
        np.savez(case / "outputs.npz", **outputs)
