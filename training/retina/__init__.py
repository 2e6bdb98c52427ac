"""The study of the retina: `fit` makes its constants, `opencv` tunes a baseline, `score` and `low_light` measure it."""

from pathlib import Path

NETWORKS = {
    "resnet18": "hf://timm/resnet18.tv_in1k",
    "resnet50": "hf://timm/resnet50.tv_in1k",
    "mobilenetv3_large": "hf://timm/mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "hf://timm/efficientnet_b0.ra_in1k",
}
RESULTS = Path(__file__).parents[1] / "results" / "retina"
CACHE_DIRECTORY = Path("runs/retina")
