"""Whole commands on photographs, start-up included, beside a script on timm, scikit-learn and imagecorruptions.

    python -m benchmarks.photo_job PEER_PYTHON TRASHNET

The weights are downloaded beforehand. biozoo's caches of decoded images and features start empty unless a row says so.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from benchmarks.timing import Timing, format_verdict, print_comparison, print_row, time_interleaved
from biozoo.models import hub_files

PEER_SCRIPT = Path(__file__).parent / "peer" / "photo_job.py"
MOBILENET, RESNET = "timm/mobilenetv3_large_100.ra_in1k", "timm/resnet18.a1_in1k"
SMALL_IMAGE_COUNT = 216  # test images, and then ten times as many


class Cost(NamedTuple):
    seconds: float
    memory: int  # peak, in bytes


def run_biozoo(directory: Path, *words: object) -> Cost:
    """Run a command in `directory`, which also holds its cache."""
    start, environment = time.perf_counter(), os.environ | {"BIOZOO_CACHE": str(directory / "cache")}
    command, quiet = [sys.executable, "-m", "biozoo", *map(str, words)], subprocess.DEVNULL
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024)


def run_with_empty_cache(*words: object) -> Cost:
    with tempfile.TemporaryDirectory() as directory:
        return run_biozoo(Path(directory), *words)


def run_peer_script(python: str, data: Path, model: str, side: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            [python, PEER_SCRIPT, data, model.removeprefix("timm/"), str(side), f"{directory}/report.html"], check=True
        )


def benchmark_comparison(python: str, data: Path) -> None:
    for model, label, side, target in [(MOBILENET, "MobileNetV3", 224, 0.5), (RESNET, "resnet18", 160, None)]:
        run_comparison = partial(
            run_with_empty_cache, "compare", f"hf://{model}", "--data", data, "--image-size", side, "--out", "out"
        )
        times = time_interleaved(
            {"biozoo": run_comparison, "script": partial(run_peer_script, python, data, model, side)}, rounds=1
        )
        # Each call is a new process, so the first is as good as the second.
        biozoo_timing, script_timing = (Timing(each.first, [each.first, *each.rounds]) for each in times.values())
        print_comparison(
            f"TrashNet to a report, {label} at {side} px", biozoo_timing, "a timm script", script_timing, target
        )


def to_timing(cost: Cost) -> Timing:
    return Timing(cost.seconds, [cost.seconds])


def benchmark_commands(data: Path, directory: Path) -> None:
    """Time the commands that follow a first comparison, with its caches populated."""
    options = "--data", data, "--out"
    alone = run_with_empty_cache("compare", f"hf://{RESNET}", *options, "out")
    run_biozoo(directory, "compare", "photo_small", *options, "out")
    added = run_biozoo(directory, "compare", "photo_small", f"hf://{RESNET}", *options, "out")
    print_comparison(
        "adding resnet18 to that comparison", to_timing(added), "comparing resnet18 alone", to_timing(alone), 1
    )
    later = {
        "`biozoo compare` with two more seeds": (
            "compare",
            "photo_small",
            f"hf://{RESNET}",
            "--seeds",
            5,
            *options,
            "out",
        ),
        "`biozoo train photo_small`, features known": ("train", "photo_small", *options, "run"),
        "`biozoo evaluate`, 431 images under 15 corruptions": ("evaluate", "run"),
        "`biozoo evaluate`, PGD on 200 images": ("evaluate", "run", "--corruptions", "none", "--attack", "pgd:1/255"),
        "`biozoo export` to ONNX": ("export", "run", "--format", "onnx", "--out", "served"),
        "`biozoo predict` with it, 431 images": ("predict", "served", data / "test"),
        "`biozoo info photo_small`": ("info", "photo_small"),
    }
    for name, words in later.items():
        print_row(name, f"{run_biozoo(directory, *words).seconds:.3g} s")


def benchmark_scaling(data: Path, directory: Path) -> None:
    """Time the run of `benchmark_commands` on two test set sizes. Images are re-encoded so that none is excluded."""
    files, costs = sorted(data.glob("*/*/*.jpg")), []
    for count in (SMALL_IMAGE_COUNT, 10 * SMALL_IMAGE_COUNT):
        shutil.rmtree(directory / "cache")
        for number in range(count):
            file = files[number * len(files) // count]
            (directory / f"{count}/test/{file.parent.name}").mkdir(parents=True, exist_ok=True)
            Image.open(file).save(directory / f"{count}/test/{file.parent.name}/{number}.jpg", quality=90)
        costs.append(run_biozoo(directory, "compare", "run", "--data", count, "--out", f"out-{count}"))
    (few, many), cache_bytes = (
        costs,
        sum(path.stat().st_size for path in directory.glob("cache/**/*") if path.is_file()),
    )
    name, base = f"a comparison on {10 * SMALL_IMAGE_COUNT:,} test images", f"{SMALL_IMAGE_COUNT} images"
    print_comparison(name, to_timing(many), base, to_timing(few), 11)
    ratio = many.memory / few.memory
    print_row(
        f"{name}, peak memory",
        f"{many.memory / 1e9:.2f} GB",
        base,
        f"{few.memory / 1e9:.2f} GB",
        f"{ratio:.2f}",
        format_verdict(ratio, 1.3),
    )
    print_row(
        f"{name}, cache size", f"{cache_bytes / 1e9:.2f} GB", "", "", "", format_verdict(cache_bytes / 1e9, 10, " GB")
    )


if __name__ == "__main__":
    peer, trashnet = sys.argv[1], Path(sys.argv[2]).resolve()
    for repository in (MOBILENET, RESNET):
        hub_files.download_file(repository, hub_files.WEIGHTS)
    benchmark_comparison(peer, trashnet)
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_commands(trashnet, Path(temporary_directory))
        benchmark_scaling(trashnet, Path(temporary_directory))
