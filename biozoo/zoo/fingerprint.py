"""The fingerprint that identifies a model by its content, for stored runs and cached features alike."""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np

from biozoo._util.keras_internals import flatten_layers, list_calls
from biozoo.models import graph

_LIBRARY_DIRECTORIES = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
# An upgrade of these does not invalidate stored runs. The disk cache adds biozoo's version to its keys.
_FRAMEWORK_PACKAGES = {"biozoo", "keras", "keras_hub", "tensorflow", "jax", "jaxlib", "numpy", *sys.stdlib_module_names}
_HEAP_TYPE_FLAG = 1 << 9  # Set in `__flags__` of a class that Python code defines.
# Attributes of stock layers that can hold custom code, which their configs only name.
_CODE_ATTRIBUTES = ("activation", "function", "arguments", "regularizer", "constraint")


class Fingerprint(NamedTuple):
    """Three hashes that together determine the function that a model computes.

    Attributes:
        graph: Of the operations, their settings and their connections, without names.
        code: Of custom layers and functions, with the globals and attributes that they read. None without any.
        weights: Of the values of all weights.
    """

    graph: str
    code: str | None
    weights: str


def compute_fingerprint(model: keras.Model) -> Fingerprint:
    """Return the fingerprint of a built `model`.

    Examples:
        >>> compute_fingerprint(model) == compute_fingerprint(graph.copy_of(model))
        True
    """
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(np.ravel(weight.numpy()).view(np.uint8))
    return Fingerprint(graph.compute_graph_hash(model), hash_custom_code(model), digest.hexdigest()[:16])


def hash_custom_code(model: keras.Model) -> str | None:
    """Return a hash of the code in `model` that is neither Keras's nor biozoo's, or None if there is none."""
    return hash_objects(list_custom_objects(model))


def list_custom_objects(model: keras.Model) -> list[Any]:
    """Return the custom layers, operations, activations, regularizers and constraints in `model`."""
    custom_objects = []
    for layer in flatten_layers(model):
        operations = [call[0] for call in list_calls(layer) or () if not isinstance(call[0], keras.Layer)]
        members = [value for name, value in vars(layer).items() if name.endswith(_CODE_ATTRIBUTES) and value]
        custom_objects += [value for value in (layer, *operations, *members) if not is_framework_object(value)]
    return custom_objects


def hash_objects(objects: Iterable[Any]) -> str | None:
    """Return a hash of the code and settings of `objects` that is the same in every process, or None for no objects."""
    describer = _Describer()
    descriptions = [describer.describe(value) for value in objects if value is not None]
    return hashlib.sha256(ascii(descriptions).encode()).hexdigest()[:16] if descriptions else None


def is_framework_object(value: Any) -> bool:
    """Return whether `value` is a function, class or instance from biozoo, Keras, its backends or the stdlib."""
    return not isinstance(value, partial | Mapping) and _get_package_name(value) in _FRAMEWORK_PACKAGES


def _get_package_name(value: Any) -> str:
    """Return the top-level package that defines a module, function or class, or an instance's class."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    name = getattr(value, "__module__", None) or type(value).__module__
    cls = value if isinstance(value, type) else type(value)
    if name == "builtins" and (cls is FunctionType or cls.__flags__ & _HEAP_TYPE_FLAG):  # Defined through `exec`.
        return "__main__"
    return name.partition(".")[0]


def _get_library_version(value: Any) -> str | None:
    """Return the version of the installed package that defines `value`: "" for a framework, None for custom code."""
    name = _get_package_name(value)
    if name in _FRAMEWORK_PACKAGES:
        return ""
    package = sys.modules.get(name)
    is_installed = str(getattr(package, "__file__", "")).startswith(_LIBRARY_DIRECTORIES)
    return getattr(package, "__version__", None) if is_installed else None


def _list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and the functions nested in it refer to."""
    nested = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _list_names(constant)]
    return sorted({*code.co_names, *nested})


def _import_local_modules(code: CodeType, namespace: dict[str, Any]) -> list[ModuleType]:
    """Return the modules that the import statements inside `code` bind, other than those of a framework.

    They are imported now, so that the result does not depend on whether `code` has run. `namespace` is its globals.
    """
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    modules = [module for each in nested for module in _import_local_modules(each, namespace)]
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, from_names, name = (each.argval for each in instructions[index - 2 : index + 1])
            if level or name.partition(".")[0] not in _FRAMEWORK_PACKAGES:
                with suppress(ImportError):  # An optional dependency.
                    modules.append(__import__(name, namespace, None, from_names, level))
    return modules


def _list_module_members(values: Iterable[Any], names: Sequence[str]) -> list[Any]:
    """Return the attributes called `names` of the custom modules among `values`, and of the modules among those."""
    pending, modules, members = list(values), set(), []
    while pending:
        value = pending.pop(0)
        if isinstance(value, ModuleType) and value not in modules and _get_library_version(value) is None:
            modules.add(value)
            attributes = [vars(value)[name] for name in names if name in vars(value)]
            members += attributes
            pending += attributes
    return members


def _list_custom_members(cls: type) -> list[tuple[str, Any]]:
    """Return the methods and class attributes that `cls` and its bases define outside of installed libraries."""
    bases = [base for base in cls.__mro__ if _get_library_version(base) is None]
    members = [(name, value) for base in bases for name, value in vars(base).items()]
    return [(name, value) for name, value in members if callable(value) or not name.startswith(("__", "_abc"))]


class _Describer:
    """Converts objects to nested lists of plain values. Bytecode stands for source, which may have been edited."""

    def __init__(self) -> None:
        self._visited: dict[int, Any] = {}  # Holds each object, so that no other can reuse its id.

    def describe(self, value: Any) -> Any:
        """Return a description of any `value`."""
        if value is None or isinstance(value, str | bytes | int | float | complex | slice | range):
            return value
        if isinstance(value, keras.Variable):
            return "weight"
        if isinstance(value, np.ndarray | np.generic) or (keras.ops.is_tensor(value) and _is_concrete(value)):
            return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self._visited:
            return "visited"
        self._visited[id(value)] = value
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        """Return a description of a container, function, class or instance."""
        if isinstance(value, Mapping):
            return [[str(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(ascii, value))
        if isinstance(value, CodeType):
            return self.describe((value.co_code, value.co_consts, value.co_names))
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, ModuleType | type) or inspect.isroutine(value) or hasattr(value, "__wrapped__"):
            return self._describe_definition(value)
        return self._describe_instance(value)

    def _describe_definition(self, value: Any) -> Any:
        """Return the code of a custom function or class, or the name and version of a library's."""
        if (version := _get_library_version(value)) is not None or isinstance(value, ModuleType):
            return [getattr(value, "__name__", None), version]
        if isinstance(value, type):
            return self.describe(_list_custom_members(value))
        if not isinstance(value, FunctionType):  # Such as a staticmethod or a tf.function.
            return self.describe(getattr(value, "__wrapped__", None))
        names = _list_names(value.__code__)
        variables = [value.__globals__[name] for name in names if name in value.__globals__]
        variables += inspect.getclosurevars(value).nonlocals.values()
        variables += _import_local_modules(value.__code__, value.__globals__)
        variables += _list_module_members(variables, names)
        return self.describe((value.__code__, value.__defaults__, value.__kwdefaults__, variables))

    def _describe_instance(self, value: Any) -> Any:
        """Return an instance's class, its constructor's arguments, and the attributes that custom code refers to."""
        cls, attributes = type(value), getattr(value, "__dict__", {})
        if isinstance(value, keras.Layer) and is_framework_object(value):
            return cls.__name__  # The graph hash has its settings.
        if isinstance(value, keras.Operation):
            methods = [getattr(member, "fget", member) for _, member in _list_custom_members(cls)]
            codes = [inspect.unwrap(method).__code__ for method in methods if isinstance(method, FunctionType)]
            names = {name for code in codes for name in _list_names(code)} - {"name", "built", "trainable"}
        elif _get_library_version(value) is None or cls.__name__.endswith("Namespace"):
            names = attributes.keys() - {"_model", "params"}  # Keras sets these two on a callback.
        else:
            names = set(getattr(getattr(cls.__init__, "__code__", None), "co_varnames", ()))
        values = {name: attributes[name] for name in sorted(names & attributes.keys())}
        return self.describe((cls, values, *_list_module_members(values.values(), sorted(names))))


def _is_concrete(tensor: Any) -> bool:
    """Return whether a backend tensor holds values, unlike one that tracing has left in an attribute."""
    return not type(tensor).__name__.endswith(("SymbolicTensor", "Tracer"))
