"""A whole `biozoo train`, from the start of Python to the saved model, against a stock script that does as much."""

import subprocess
import sys
import tempfile

from benchmarks.timing import print_comparison, time_interleaved

EPOCHS = 16
STOCK_SCRIPT = f"""
import sys
from benchmarks import stock
from biozoo import data
digits, model = data.load("digits"), stock.build_tiny_cnn()
train, val = ((split.images.astype("float32"), split.labels) for split in (digits.train, digits.val))
model.fit(*train, batch_size=10, epochs={EPOCHS}, validation_data=val, validation_batch_size=500, verbose=0)
model.save(sys.argv[1] + "/model.keras")
"""
BIOZOO_ARGUMENTS = [
    "-m",
    "biozoo",
    "train",
    "tiny_lateral_net",
    "--epochs",
    str(EPOCHS),
    "--set",
    "patience=null",
    "--out",
]


def run_python(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([sys.executable, *arguments, out], check=True, capture_output=True)


if __name__ == "__main__":
    times = time_interleaved(
        {"biozoo": lambda: run_python(BIOZOO_ARGUMENTS), "stock": lambda: run_python(["-c", STOCK_SCRIPT])}, rounds=2
    )
    print_comparison(
        f"`biozoo train tiny_lateral_net`, {EPOCHS} epochs", times["biozoo"], "a stock TinyCNN script", times["stock"]
    )
