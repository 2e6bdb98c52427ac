"""Prints each benchmark's rows, and keeps them in benchmarks/results for `make docs`."""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks.timing import HEADER, PARTS, PHOTO_PARTS, RESULTS, print_row

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join([*PARTS, *PHOTO_PARTS])}")
parser.add_argument("--data", help="holds trashnet, photos-design and photos-test; runs the benchmarks on photographs")
parser.add_argument("--peer", default=".venv-peer/bin/python", help="a Python with benchmarks/peer/requirements.txt")
args = parser.parse_args()
parts = args.parts or (PHOTO_PARTS if args.data else PARTS)
if not args.data and any("{data}" in PHOTO_PARTS.get(part, "") for part in parts):
    parser.error("photo_job, int8 and robust need --data")

print_row(*HEADER)
with tempfile.TemporaryDirectory() as cache:
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, "BIOZOO_CACHE": cache}
    for part in parts:  # each in a process of its own
        words = [word.format(data=args.data, peer=args.peer) for word in PHOTO_PARTS.get(part, "").split()]
        rows = subprocess.check_output([sys.executable, "-m", f"benchmarks.{part}", *words], env=environment, text=True)
        print(rows, end="", flush=True)
        (RESULTS / f"{part}.md").write_text(rows, encoding="utf-8")
