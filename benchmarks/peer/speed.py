"""PyTorch's side of benchmarks/backbones.py. It reads `MODEL WORK` lines, and answers each with the seconds taken.

It needs torch and timm, and nothing of biozoo.
"""

import sys
import time
from collections.abc import Callable
from functools import cache

import timm
import torch
from torch.nn.functional import cross_entropy

IMAGE_COUNT, BATCH, CLASS_COUNT = (int(number) for number in sys.argv[1:])
PIXELS = torch.randint(0, 256, (IMAGE_COUNT, 224, 224, 3), dtype=torch.uint8)
LABELS = torch.arange(BATCH) % CLASS_COUNT


def normalize_pixels(pixels: torch.Tensor) -> torch.Tensor:
    """Standardised, and channels last in memory."""
    return pixels.permute(0, 3, 1, 2).float().mul_(1 / 58).sub_(2)


@cache
def create_workload(name: str, kind: str) -> Callable[[], None]:
    model = (
        timm.create_model(name, pretrained=True, num_classes=CLASS_COUNT).eval().to(memory_format=torch.channels_last)
    )

    @torch.inference_mode()
    def infer(size: int) -> None:
        for pixels in PIXELS.split(size):
            model(normalize_pixels(pixels)).softmax(1)

    if kind.startswith("infer"):
        return lambda: infer(int(kind.removeprefix("infer")))
    for module in model.modules():
        if kind == "part" or isinstance(module, torch.nn.BatchNorm2d):
            module.requires_grad_(False)
    if kind == "part":  # The least that a part at the image could be.
        model.get_classifier().requires_grad_(True)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1).to(memory_format=torch.channels_last), model)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-5, fused=True)

    def train() -> None:
        for pixels in PIXELS.split(BATCH):
            optimizer.zero_grad()
            cross_entropy(model(normalize_pixels(pixels)), LABELS).backward()
            optimizer.step()

    return train


if __name__ == "__main__":
    for line in sys.stdin:
        call = create_workload(*line.split())
        start = time.perf_counter()
        call()
        print(time.perf_counter() - start, flush=True)
