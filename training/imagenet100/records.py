"""The study's result files: a line of JSON per run, in `pilot.jsonl` and `runs.jsonl`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results" / "imagenet100"


def read_records(stage: str, directory: Path = RESULTS_DIRECTORY) -> list[dict]:
    """Return the stored records of `stage`, which is "pilot" or "runs"."""
    path = directory / f"{stage}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def read_runs(model_name: str, directory: Path = RESULTS_DIRECTORY) -> pd.DataFrame:
    """Return the final runs of one model, a row per seed in the order of completion."""
    return pd.DataFrame(record for record in read_records("runs", directory) if record["model"] == model_name)


def encode_correctness(is_correct: np.ndarray) -> str:
    """Return one flag per test image as hexadecimal text. The image count must be a multiple of 8."""
    return np.packbits(is_correct).tobytes().hex()


def read_correctness(model_name: str, directory: Path = RESULTS_DIRECTORY) -> np.ndarray:
    """Return (seeds, test images): 1 where that seed of the model classified the image correctly."""
    packed = [np.frombuffer(bytes.fromhex(text), "uint8") for text in read_runs(model_name, directory).test_correct]
    return np.unpackbits(packed, axis=1).astype(float)
