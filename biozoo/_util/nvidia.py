"""The NVIDIA GPUs of this machine, whether or not a backend can use them."""

import os
import subprocess
from pathlib import Path

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
NO_GPU_ENVIRONMENT = {VISIBLE_DEVICES: "-1"}  # the environment of a process that is to see no GPU
PCI_DEVICES = Path("/sys/bus/pci/devices")
VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
TIMEOUT_SECONDS = 10  # nvidia-smi can hang on a GPU that has failed


def list_driver_versions() -> list[str]:
    """Return the driver version once per GPU that nvidia-smi lists; empty if nvidia-smi fails."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=True
        ).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def is_present() -> bool:
    """Return True if the PCI bus (which needs no driver) or nvidia-smi (the only source under WSL) lists a GPU."""
    devices = ((path.read_text().strip(), path.with_name("class").read_text()) for path in PCI_DEVICES.glob("*/vendor"))
    return any(vendor == VENDOR and kind.startswith(DISPLAY_CLASS) for vendor, kind in devices) or bool(
        list_driver_versions()
    )


def are_hidden(count: int) -> bool:
    """Return True if CUDA_VISIBLE_DEVICES hides all `count` GPUs. CUDA stops at the first invalid entry."""
    first = os.environ.get(VISIBLE_DEVICES, "0").split(",")[0].strip()
    return not (first.startswith(("GPU-", "MIG-")) or (first.isdecimal() and int(first) < count))


def get_single_gpu_environment(gpu_index: int) -> dict[str, str]:
    """Return the environment variables that restrict a child process to the visible GPU at `gpu_index`."""
    return {
        VISIBLE_DEVICES: os.environ[VISIBLE_DEVICES].split(",")[gpu_index].strip()
        if VISIBLE_DEVICES in os.environ
        else str(gpu_index)
    }
