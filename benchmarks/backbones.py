"""Pretrained networks at 224 px beside PyTorch: inference, a fine-tuning step, and a step that trains only a part.

    python -m benchmarks.backbones PEER_PYTHON

PEER_PYTHON is an interpreter that has torch and timm. Both sides use all cores and float32, take bytes, and keep batch
normalisation frozen. PyTorch infers at the batch size that suits it best.
"""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np

from benchmarks.timing import Measured, print_comparison, time_interleaved
from biozoo.inference.compiler import CompiledModel
from biozoo.models import attach, hub
from biozoo.training.losses import Loss
from biozoo.training.steps import compile_steps

MODELS = ("resnet18.tv_in1k", "resnet34.a1_in1k", "mobilenetv3_large_100.ra_in1k")
SHAPE, IMAGE_COUNT, BATCH, CLASS_COUNT = (224, 224, 3), 64, 32, 6
PEER_BATCHES = (4, 8, 16, 32)
PIXELS = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, *SHAPE), "uint8")


def create_training_step(model: keras.Model) -> Callable[[], object]:
    optimizer = keras.optimizers.Adam(1e-5)
    optimizer.build(model.trainable_variables)
    labels = (np.arange(IMAGE_COUNT, dtype="int32") % CLASS_COUNT).reshape(-1, BATCH)
    return partial(
        compile_steps(model, optimizer, Loss(CLASS_COUNT, logits=False)), PIXELS.reshape(-1, BATCH, *SHAPE), labels
    )


def benchmark_backbone(name: str, peer: subprocess.Popen, rounds: int) -> None:
    def time_peer(kind: str) -> Measured:
        print(name, kind, file=peer.stdin, flush=True)
        return Measured(float(peer.stdout.readline()))

    def report_against_peer(title: str, run_biozoo: Callable[[], object], kind: str) -> None:
        times = time_interleaved({"biozoo": run_biozoo, "peer": partial(time_peer, kind)}, rounds, IMAGE_COUNT)
        print_comparison(f"{name.split('.')[0]}, {title}, per image", times["biozoo"], "PyTorch", times["peer"], 1)

    model = hub.build(SHAPE, CLASS_COUNT, True, repository=f"timm/{name}")
    best = min(
        (f"infer{size}" for size in PEER_BATCHES), key=lambda kind: min(time_peer(kind).seconds for _ in range(3))
    )
    report_against_peer("inference", partial(CompiledModel(model, SHAPE, frozen=True), PIXELS), best)
    for layer in model.layers:
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    report_against_peer(f"fine-tuning at batch {BATCH}", create_training_step(model), "tune")
    if "mobilenet" in name:
        for layer in model.layers:
            layer.trainable = layer.name == "probabilities"
        report_against_peer(
            "training `+oocs` through the frozen body", create_training_step(attach.attach(model, "oocs")), "part"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm's names")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    command = [
        args.peer_python,
        Path(__file__).parent / "peer" / "speed.py",
        *map(str, (IMAGE_COUNT, BATCH, CLASS_COUNT)),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        for name in args.models:
            benchmark_backbone(name, peer, args.rounds)
