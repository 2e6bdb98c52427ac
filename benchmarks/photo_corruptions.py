"""ImageNet-C's 19 corruptions at 224 px, beside the imagecorruptions package: CPU time per image, on one thread.

python -m benchmarks.photo_corruptions PEER_PYTHON
"""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from skimage import data

from benchmarks.corruptions import sum_timings
from benchmarks.timing import Measured, Timing, print_comparison, time_interleaved
from biozoo.corruptions import as_scored, corrupt, list_corruptions

NAMES = list_corruptions("imagenet-c/all")
SEVERITIES = range(1, 6)
PEER_SCRIPT = Path(__file__).parent / "peer" / "corruptions.py"


def load_photographs() -> np.ndarray:
    """Four photographs, and their mirror images."""
    originals = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    images = np.array([ImageOps.fit(Image.fromarray(image), (224, 224)) for image in originals])
    return np.concatenate([images, images[:, :, ::-1]])


def time_biozoo(images: np.ndarray, name: str) -> Measured:
    start = time.process_time()
    for severity in SEVERITIES:
        corrupt(images, name, severity)
    return Measured(time.process_time() - start)


def time_peer(peer: subprocess.Popen, name: str) -> Measured:
    print(name.removeprefix("imagenet-c/"), file=peer.stdin, flush=True)
    return Measured(float(peer.stdout.readline()))


def benchmark_against_peer(images: np.ndarray, python: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "images.npy"
        np.save(file, images)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([python, PEER_SCRIPT, file], env=environment, **pipes) as peer:
            times: dict[str, dict[str, Timing]] = {}
            for name in NAMES:
                work = {"biozoo": partial(time_biozoo, images, name), "peer": partial(time_peer, peer, name)}
                times[name] = time_interleaved(work, units=len(images) * len(SEVERITIES))
    biozoo_total, peer_total = (sum_timings([each[side] for each in times.values()]) for side in ("biozoo", "peer"))
    print_comparison("ImageNet-C's 19 at 224 px, CPU time per image", biozoo_total, "imagecorruptions", peer_total, 0.2)
    for name, each in times.items():
        print_comparison(name, each["biozoo"], "imagecorruptions", each["peer"], 1)


def benchmark_threads(images: np.ndarray) -> None:
    """Wall time, which falls only as far as the work releases the GIL."""

    def score(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            for severity in SEVERITIES:
                list(pool.map(partial(as_scored, images, severity=severity), NAMES))

    times = time_interleaved({"two": partial(score, 2), "one": partial(score, 1)}, units=len(images) * len(SEVERITIES))
    print_comparison("the 19 with the release's JPEG step, on two threads", times["two"], "one thread", times["one"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="the Python of the peer's environment")
    cv2.setNumThreads(1)
    benchmark_against_peer(load_photographs(), parser.parse_args().python)
    benchmark_threads(load_photographs())
