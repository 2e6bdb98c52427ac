"""Weight-only int8 quantization of one kernel, shared by the ONNX and LiteRT formats."""

import numpy as np

MIN_KERNEL_SIZE = 4096  # Smaller kernels save little, and are the most sensitive to rounding.


def quantize_kernel(kernel: np.ndarray, output_axis: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return `kernel` in int8 with a float32 scale per output channel, or None if it is under `MIN_KERNEL_SIZE`."""
    if kernel.size < MIN_KERNEL_SIZE:
        return None
    input_axes = tuple(np.delete(range(kernel.ndim), output_axis))
    max_magnitude = np.abs(kernel).max(input_axes, keepdims=True)
    scale = np.where(max_magnitude > 1e-30, max_magnitude / 127, 1).astype(
        "float32"
    )  # never 0, for an all-zero channel
    return np.round(kernel / scale).astype("int8"), scale
