"""Keras vision models that borrow from the brain, and the tools to learn whether that helps.

Names are imported on first use, so `import biozoo` does not wait for TensorFlow.
"""

import os
import platform
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from biozoo.auditing.audit import audit as audit
    from biozoo.comparison.compare import compare as compare
    from biozoo.corruptions import corrupt as corrupt
    from biozoo.corruptions import list_corruptions as list_corruptions
    from biozoo.corruptions import register_corruption as register_corruption
    from biozoo.errors import BiozooError as BiozooError
    from biozoo.evaluation.evaluating import evaluate as evaluate
    from biozoo.models.front_end import cortex_front as cortex_front
    from biozoo.serving import export as export
    from biozoo.serving import predict as predict
    from biozoo.serving.explaining import explain as explain
    from biozoo.training.train import train as train
    from biozoo.tuning.hypermodel import HyperModel as HyperModel
    from biozoo.tuning.search import tune as tune
    from biozoo.zoo.build import attach as attach
    from biozoo.zoo.build import get as get
    from biozoo.zoo.catalog import list_models as list_models
    from biozoo.zoo.catalog import register as register
    from biozoo.zoo.model_files import load as load
    from biozoo.zoo.model_files import save as save

__version__ = "0.3.0"

# TensorFlow enables oneDNN only on CPUs with AVX-512 or VNNI, but its convolutions are also the faster ones with AVX2
# alone. It reads this variable once, on import.
if platform.machine() in ("x86_64", "AMD64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_MODULE_BY_NAME = {
    "BiozooError": "errors",
    "HyperModel": "tuning.hypermodel",
    "attach": "zoo.build",
    "audit": "auditing.audit",
    "compare": "comparison.compare",
    "corrupt": "corruptions",
    "cortex_front": "models.front_end",
    "evaluate": "evaluation.evaluating",
    "explain": "serving.explaining",
    "export": "serving",
    "get": "zoo.build",
    "list_corruptions": "corruptions",
    "list_models": "zoo.catalog",
    "load": "zoo.model_files",
    "predict": "serving",
    "register": "zoo.catalog",
    "register_corruption": "corruptions",
    "save": "zoo.model_files",
    "train": "training.train",
    "tune": "tuning.search",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"biozoo.{_MODULE_BY_NAME[name]}"), name)
    if name in ("data", "kernels", "layers", "plot", "probe"):
        return import_module(f"biozoo.{name}")
    raise AttributeError(f"module 'biozoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
