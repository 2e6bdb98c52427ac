"""TensorFlow's C++ SavedModel loader, which TensorFlow Serving uses, called through the C API."""

import ctypes
import math
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

STRING_SIZE = 24  # sizeof(TF_TString)


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


# The return type and the argument types of each function.
PROTOTYPES = {
    "TF_NewStatus": (c_void_p,),
    "TF_NewGraph": (c_void_p,),
    "TF_NewSessionOptions": (c_void_p,),
    "TF_GetCode": (c_int, c_void_p),
    "TF_Message": (c_char_p, c_void_p),
    "TF_LoadSessionFromSavedModel": (c_void_p, c_void_p, c_void_p, c_char_p, POINTER(c_char_p), c_int, *[c_void_p] * 3),
    "TF_GraphOperationByName": (c_void_p, c_void_p, c_char_p),
    "TF_AllocateTensor": (c_void_p, c_int, POINTER(c_int64), c_int, c_size_t),
    "TF_TensorData": (c_void_p, c_void_p),
    "TF_TensorType": (c_int, c_void_p),
    "TF_NumDims": (c_int, c_void_p),
    "TF_Dim": (c_int64, c_void_p, c_int),
    "TF_StringInit": (None, c_void_p),
    "TF_StringCopy": (None, c_void_p, c_char_p, c_size_t),
    "TF_StringGetDataPointer": (c_void_p, c_void_p),
    "TF_StringGetSize": (c_size_t, c_void_p),
    "TF_SessionRun": (None, *[c_void_p] * 4, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p),
}


class CppSession:
    """A SavedModel in a C++ session. Nothing is freed, so use it in a short-lived process."""

    def __init__(self, version_directory):
        (library_path,) = Path(tf.__file__).parent.glob("libtensorflow_cc.*2*")
        self.api = api = ctypes.CDLL(str(library_path))
        for name, (return_type, *argument_types) in PROTOTYPES.items():
            getattr(api, name).restype, getattr(api, name).argtypes = return_type, argument_types
        self.status, self.graph, meta_graph = api.TF_NewStatus(), api.TF_NewGraph(), Buffer()
        path, tags = bytes(version_directory), (c_char_p * 1)(b"serve")
        self.session = api.TF_LoadSessionFromSavedModel(
            api.TF_NewSessionOptions(), None, path, tags, 1, self.graph, byref(meta_graph), self.status
        )
        self.check_status()
        self.signatures = MetaGraphDef.FromString(ctypes.string_at(meta_graph.data, meta_graph.length)).signature_def

    def run_signature(self, signature_name, input_name, value):
        """Return all outputs of a signature by name, for a float32 array or a list of bytes."""
        signature = self.signatures[signature_name]
        names = list(signature.outputs)
        feed, tensor = self.find_output(signature.inputs[input_name].name), c_void_p(self.create_tensor(value))
        fetches = (Output * len(names))(*(self.find_output(signature.outputs[name].name) for name in names))
        results = (c_void_p * len(names))()
        self.api.TF_SessionRun(
            self.session, None, byref(feed), byref(tensor), 1, fetches, results, len(names), None, 0, None, self.status
        )
        self.check_status()
        return {name: self.read_tensor(result) for name, result in zip(names, results, strict=True)}

    def check_status(self):
        """Raise RuntimeError if the last call failed."""
        if self.api.TF_GetCode(self.status):
            raise RuntimeError(self.api.TF_Message(self.status).decode())

    def find_output(self, tensor_name):
        """Return the graph's tensor called OPERATION:INDEX."""
        operation, index = tensor_name.split(":")
        return Output(self.api.TF_GraphOperationByName(self.graph, operation.encode()), int(index))

    def create_tensor(self, value):
        """Copy a float32 array or a list of bytes to a new TF_Tensor."""
        is_numeric = isinstance(value, np.ndarray) and value.dtype == np.float32
        dtype, shape = (tf.float32, value.shape) if is_numeric else (tf.string, [len(value)])
        byte_count = value.nbytes if is_numeric else STRING_SIZE * len(value)
        tensor = self.api.TF_AllocateTensor(
            dtype.as_datatype_enum, (c_int64 * len(shape))(*shape), len(shape), byte_count
        )
        data = self.api.TF_TensorData(tensor)
        if is_numeric:
            ctypes.memmove(data, value.tobytes(), byte_count)
            return tensor
        for index, text in enumerate(value):
            self.api.TF_StringInit(data + STRING_SIZE * index)
            self.api.TF_StringCopy(data + STRING_SIZE * index, text, len(text))
        return tensor

    def read_tensor(self, tensor):
        """Copy a TF_Tensor to an array, or to a list if it holds strings."""
        api = self.api
        shape = [api.TF_Dim(tensor, axis) for axis in range(api.TF_NumDims(tensor))]
        dtype, data = tf.as_dtype(api.TF_TensorType(tensor)), api.TF_TensorData(tensor)
        if dtype != tf.string:
            content = ctypes.string_at(data, dtype.size * math.prod(shape))
            return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
        strings = [data + STRING_SIZE * index for index in range(shape[0])]
        return [ctypes.string_at(api.TF_StringGetDataPointer(s), api.TF_StringGetSize(s)).decode() for s in strings]
