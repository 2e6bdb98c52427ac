"""The peak memory of `biozoo tune tiny_lateral_net` in the last third of its trials, against the first. Linux only."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import format_verdict, print_row

TRIAL_COUNT = 36


def sample_memory(process: psutil.Popen, directory: Path) -> dict[int, list[float]]:
    """Return the megabytes of `process` and its descendants, shared pages counted once, by third of the search."""
    samples = defaultdict(list)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            third = min(3 * len(list(directory.glob("trials/*/result.json"))) // TRIAL_COUNT, 2)
            processes = [process, *process.children(recursive=True)]
            samples[third].append(sum(each.memory_full_info().pss for each in processes) / 1e6)
        time.sleep(0.5)
    if process.returncode:
        sys.exit("the search failed")
    return samples


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        options = ["--out", directory, "--trials", str(TRIAL_COUNT), "--epochs", "1", "--workers", "1"]
        command = [sys.executable, "-m", "biozoo", "tune", "tiny_lateral_net", *options]
        memory = sample_memory(psutil.Popen(command, stdout=subprocess.DEVNULL), Path(directory))
    first, last = max(memory[0]), max(memory[2])
    name, ratio = "`biozoo tune`, peak memory in trials 25 to 36", last / first
    print_row(name, f"{last:.0f} MB", "trials 1 to 12", f"{first:.0f} MB", f"{ratio:.2f}", format_verdict(ratio, 1.3))
