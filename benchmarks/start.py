"""The commands that must not wait for TensorFlow."""

import statistics
import subprocess
import sys
from functools import partial

from benchmarks.timing import format_duration, format_verdict, print_row, time_interleaved

COMMANDS = {
    "import biozoo": ["-c", "import biozoo"],
    "biozoo --help": ["-m", "biozoo", "--help"],
    "biozoo list": ["-m", "biozoo", "list"],
}

if __name__ == "__main__":
    run = partial(subprocess.run, check=True, capture_output=True)
    for name, timing in time_interleaved({k: partial(run, [sys.executable, *v]) for k, v in COMMANDS.items()}).items():
        print_row(
            f"`{name}`",
            format_duration(timing),
            "",
            "",
            "",
            format_verdict(statistics.median(timing.rounds), 0.5, " s"),
        )
