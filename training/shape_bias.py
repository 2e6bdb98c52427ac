"""The shape bias of ResNet-50, with and without the retina in front of it.

    python -m training.shape_bias --data cue-conflict

The data is the cue-conflict set of Geirhos et al. 2019, with imagenet-classes.csv.
docs/studies/probes.md has the method.
"""

from pathlib import Path

import pandas as pd

from biozoo.probe import measure_shape_bias
from training import study

MODELS = {"resnet50": "hf://timm/resnet50.tv_in1k", "resnet50_retina": "hf://timm/resnet50.tv_in1k+retina"}


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return one row with the shape bias of the model `name`, its interval and its decision counts."""
    bias = measure_shape_bias(MODELS[name], data)
    bias.decisions.to_csv(out / f"{name}.csv", index=False)
    row = {key: getattr(bias, key) for key in ("value", "low", "high", "shape_count", "texture_count")}
    return pd.DataFrame([{"model": MODELS[name], **row, "image_count": len(bias.decisions)}])


if __name__ == "__main__":
    study.run_study("shape_bias", __doc__, MODELS, measure_model)
