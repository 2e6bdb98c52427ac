"""Compare biozoo's FGSM and PGD with foolbox's, on the same pretrained ResNet-18 and photographs.

    python -m training.attack_parity DIRECTORY --foolbox-python OTHER_VENV/bin/python

The clean predictions serve as labels. foolbox runs on timm's network in its own process, so PyTorch
need not be installed beside biozoo. The rows of Keras's backend (KERAS_BACKEND) are written to
training/results/attack_parity.csv, and it exits with 1 past the tolerance. Rows without foolbox's figures show what
the Square attack does alone.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from training.timm_parity import read_photographs

MODEL = "resnet18.tv_in1k"
ATTACKS = (("fgsm", 0.25), ("fgsm", 1.0), ("pgd", 0.1), ("pgd", 0.25), ("pgd", 1.0))  # radii in grey levels
SQUARE_RADII = (1.0, 4.0)
TOLERANCE = 0.03  # the fraction of images that may be robust to only one library's attack
RESULTS = Path(__file__).parent / "results" / "attack_parity.csv"


def write_references(directory: Path) -> None:
    """Save foolbox's adversarial images, and whether each fooled timm's network."""
    import foolbox
    import timm
    import torch

    torch.manual_seed(0)
    network = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    preprocessing = {"mean": network.pretrained_cfg["mean"], "std": network.pretrained_cfg["std"], "axis": -3}
    model = foolbox.PyTorchModel(network, (0, 1), preprocessing=preprocessing)
    batches = (torch.from_numpy(np.load(directory / "images.npy")).permute(0, 3, 1, 2) / 255).split(10)
    methods = {"fgsm": foolbox.attacks.FGSM(), "pgd": foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10)}
    for method, radius in ATTACKS:
        results = [methods[method](model, batch, model(batch).argmax(1), epsilons=radius / 255) for batch in batches]
        _, images, fooled = (torch.cat(parts).numpy() for parts in zip(*results, strict=True))
        np.savez(directory / f"{method}-{radius}.npz", images=255 * images.transpose(0, 2, 3, 1), fooled=fooled)


def compare_attacks(images: np.ndarray, directory: Path) -> list[dict]:
    """Return a row for each attack, with the robust accuracy and the agreement between the two libraries."""
    import biozoo
    from biozoo.evaluation import attacks
    from biozoo.evaluation.attacks_gradient import make_gradient_function
    from biozoo.inference.predictor import Predictor

    model = Predictor(biozoo.get(f"hf://timm/{MODEL}"), images.shape[1:], frozen=True)
    gradient, rng = make_gradient_function(model.compute_logits, model.batch_size), np.random.default_rng(0)
    pixels, targets, rows = images.astype("float32"), model(images).argmax(1), []
    for method, radius in ATTACKS:
        attack = attacks.parse_attack(f"{method}:{radius}/255")
        actual, expected = (
            attacks.run_gradient_attack(gradient, attack, rng, pixels, targets),
            np.load(directory / f"{method}-{radius}.npz"),
        )
        is_robust = model(actual).argmax(1) == targets
        row = {"attack": attack.name, "biozoo": is_robust.mean(), "foolbox": 1 - expected["fooled"].mean()}
        row["same_outcome"] = np.mean(is_robust != expected["fooled"])
        if method == "fgsm":  # PGD starts at random
            row["same_pixels"] = np.mean(np.abs(actual - expected["images"]) < 1e-3)
        rows.append(row)
    for radius in SQUARE_RADII:
        adversarial = attacks.run_square_attack(model, radius, attacks.LARGE_IMAGE_QUERIES, rng, pixels, targets)
        rows.append({"attack": f"square:{radius:g}/255", "biozoo": np.mean(model(adversarial).argmax(1) == targets)})
    return rows


def write_results(rows: list[dict], images: int) -> bool:
    """Replace this backend's rows in `RESULTS`, and return True if they are within `TOLERANCE`."""
    import keras
    import pandas as pd

    backend = keras.backend.backend()
    table = pd.DataFrame({"backend": backend, "images": images} | row for row in rows).round(4)
    others = [pd.read_csv(RESULTS).query("backend != @backend")] if RESULTS.exists() else []
    pd.concat([*others, table]).to_csv(RESULTS, index=False)
    print(table.to_string(index=False))
    return bool(table.same_outcome.min() >= 1 - TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, metavar="DIRECTORY", help="holds JPEG files, at any depth")
    parser.add_argument("--foolbox-python", default=sys.executable, help="an interpreter that has foolbox and timm")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument(
        "--keep", type=Path, help="a directory for foolbox's results, to use again with the other backend"
    )
    parser.add_argument("--references", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.references:
        write_references(args.path)
        return
    with tempfile.TemporaryDirectory() as temporary:
        directory, images = args.keep or Path(temporary), read_photographs(args.path, args.images, (224, 224))
        done = directory / "done.npy"
        if not (done.exists() and np.array_equal(np.load(done), images)):
            directory.mkdir(parents=True, exist_ok=True)
            np.save(directory / "images.npy", images)
            subprocess.run([args.foolbox_python, "-m", "training.attack_parity", directory, "--references"], check=True)
            (directory / "images.npy").replace(done)
        sys.exit(not write_results(compare_attacks(images, directory), len(images)))


if __name__ == "__main__":
    main()
