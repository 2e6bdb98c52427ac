"""Exporting a classifier for production, labelling image files with it, and explaining its predictions.

TensorFlow and Keras are imported only when a Keras model or a SavedModel needs them. See docs/serving.md.
"""

import os

from biozoo.serving.exporting import export
from biozoo.serving.prediction import predict

__all__ = ["export", "predict"]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime would store an identifier and send usage data
