"""Compare biozoo's pretrained networks with timm's and transformers' on photographs.

    python training/timm_parity.py DIRECTORY --timm-python OTHER_VENV/bin/python

The pinned checkpoints are downloaded. Each other architecture that `hf://` accepts is checked with random weights.
The gap is the largest difference in the logits, or in DINOv2's features; `between_images` is the largest between two
images, for scale. PyTorch runs in its own process, so it need not be installed beside biozoo.
It writes training/results/timm_parity.csv, and exits with 1 past the tolerance.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 1e-3  # or that fraction of the difference between images, which is small in a random network
SIZES = ((224, 224), (97, 130))  # The odd one shows any difference in padding.
RANDOM, COMMIT = "random", "0" * 40  # the owner and the revision of the checkpoints that are made here
ZOO_RESNET = "timm/resnet34.a1_in1k"


def write_random_checkpoint(architecture: str, cache: Path) -> Path:
    """Write a random checkpoint into the hub cache `cache`, with its batch normalization fitted to the images."""
    import timm
    import torch
    import transformers

    torch.manual_seed(0)
    directory = cache / f"models--{RANDOM}--{architecture}" / "snapshots" / COMMIT
    if architecture == "dinov2":  # With the gated feed-forward layers, which only the giant one has.
        config = transformers.Dinov2Config(hidden_size=48, num_attention_heads=3, use_swiglu_ffn=True, image_size=518)
        transformers.Dinov2Model(config).save_pretrained(directory)
        return directory
    model = timm.create_model(architecture)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        torch.nn.init.uniform_(norm.weight, 0.5, 1.0)
        torch.nn.init.normal_(norm.bias, 0, 0.3)
    with torch.no_grad():
        model.train()(torch.from_numpy(np.load(cache / "224.npy") / 58 - 2).float().permute(0, 3, 1, 2))
    for norm in norms:  # A deep untrained network amplifies rounding errors unless it is damped.
        norm.running_var *= 1.15
    timm.models.save_for_hf(model, directory, safe_serialization=True)
    return directory


def write_references(work_directory: Path, names: list[str]) -> None:
    """Save each model's reference outputs for each image size, with its own library's input normalization."""
    import timm
    import torch
    import transformers

    for index, name in enumerate(names):
        owner, model_name = name.split("/")
        directory = write_random_checkpoint(model_name, work_directory) if owner == RANDOM else None
        if model_name.startswith("dinov2"):
            model = transformers.AutoModel.from_pretrained(directory or name).eval()
            mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
        else:
            model = timm.create_model(f"local-dir:{directory}" if directory else model_name, pretrained=True).eval()
            mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        for rows, _ in SIZES:
            images = (np.load(work_directory / f"{rows}.npy") / 255 - mean) / std
            with torch.no_grad():
                outputs = model(torch.from_numpy(images).float().permute(0, 3, 1, 2))
            if model_name.startswith("dinov2"):
                outputs = torch.cat([outputs.pooler_output, outputs.last_hidden_state[:, 1:].mean(1)], 1)
            np.save(work_directory / f"{index}-{rows}.npy", outputs.numpy())


def compute_biozoo_outputs(name: str, images: np.ndarray) -> np.ndarray:
    """Return the logits of biozoo's model `name` for `images`, or for DINOv2 its features."""
    import keras

    import biozoo
    from biozoo.models import graph, hub

    if "/" in name:
        model = hub.build(images.shape[1:], 1000, True, repository=name, revision=COMMIT if RANDOM in name else None)
    else:
        model = biozoo.get(name, input_shape=images.shape[1:], weights="imagenet")
    body, head = graph.split_head(model)
    head.activation = keras.activations.linear
    return np.asarray((body if "dinov2" in name else model)(images))


def read_photographs(directory: Path, count: int, size: tuple[int, int]) -> np.ndarray:
    """Return `count` evenly spaced JPEG files of `directory`, resized, as (count, height, width, 3)."""
    from PIL import Image

    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        sys.exit(f"{directory}: holds no JPEG file")
    selected = paths[:: max(len(paths) // count, 1)][:count]
    return np.stack([np.asarray(Image.open(path).convert("RGB").resize(size[::-1])) for path in selected])


def compare_checkpoints(directory: Path, count: int, timm_python: str, work_directory: Path) -> bool:
    """Write the differences from the references to timm_parity.csv. Return True if all are within `TOLERANCE`."""
    from huggingface_hub import constants

    from biozoo.models import hub_files

    pinned = {hub_files.read_checkpoint(name).architecture for name in hub_files.PINNED} - {"dinov2"}
    names = [*hub_files.PINNED, *(f"{RANDOM}/{kind}" for kind in hub_files.ARCHITECTURES if kind not in pinned)]
    for size in SIZES:
        np.save(work_directory / f"{size[0]}.npy", read_photographs(directory, count, size))
    subprocess.run([timm_python, __file__, work_directory, "--references", *names], check=True)
    lines, passed = ["model,rows,columns,images,gap,between_images"], True
    for name, index in [("resnet34", names.index(ZOO_RESNET)), *zip(names, range(len(names)), strict=True)]:
        if name.startswith(RANDOM):
            constants.HF_HUB_CACHE = str(work_directory)
        for rows, columns in SIZES:
            actual = compute_biozoo_outputs(name, np.load(work_directory / f"{rows}.npy"))
            expected = np.load(work_directory / f"{index}-{rows}.npy")
            gap, between = np.abs(actual - expected).max(), np.ptp(expected, axis=0).max()
            passed &= bool(gap <= TOLERANCE * min(between, 1))
            lines.append(f"{name},{rows},{columns},{count},{gap:.1e},{between:.1e}")
            print(lines[-1], flush=True)
    (Path(__file__).parent / "results" / "timm_parity.csv").write_text("\n".join(lines) + "\n")
    return passed


def main() -> None:
    """Compare the checkpoints, or with --references compute the reference outputs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, metavar="DIRECTORY", help="holds JPEG files, at any depth")
    parser.add_argument("--timm-python", default=sys.executable, help="an interpreter that has timm and transformers")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--references", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.references:
        write_references(args.path, args.references)
        return
    with tempfile.TemporaryDirectory() as work_directory:
        sys.exit(not compare_checkpoints(args.path, args.images, args.timm_python, Path(work_directory)))


if __name__ == "__main__":
    main()
