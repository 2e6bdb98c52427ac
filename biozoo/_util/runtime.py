"""Process-wide state: devices, seeds and numeric precision."""

import os
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import keras
import numpy as np

from biozoo._util import nvidia
from biozoo._util.log import logger

MEMORY_GROWTH_VARIABLE = "TF_FORCE_GPU_ALLOW_GROWTH"

# At its first operation JAX would take 75% of each GPU, and leave too little for a search's trials.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

device_is_announced = False


def has_gpu() -> bool:
    """Return True if Keras's backend has a GPU. Call it before creating any variable: it configures the devices."""
    return bool(list_gpus())


@cache
def list_gpus() -> tuple[str, ...]:
    """Return the names of the backend's GPUs, and enable TensorFlow's memory growth on them."""
    if keras.backend.backend() == "jax":
        _hide_gpus_from_tensorflow()
        import jax

        return tuple(device.device_kind for device in jax.local_devices() if device.platform != "cpu")
    import tensorflow as tf

    devices = tf.config.get_visible_devices("GPU")
    for gpu in devices:
        if tf.config.get_logical_device_configuration(gpu):  # the caller has given it a limit
            continue
        try:
            tf.config.experimental.set_memory_growth(gpu, True)
        except RuntimeError:
            _warn_of_preallocation()
            break
    return tuple(tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in devices)


def _hide_gpus_from_tensorflow() -> None:
    """Stop TensorFlow, which only reads data on the JAX backend, from allocating GPU memory. Does not import it."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault(MEMORY_GROWTH_VARIABLE, "true")
        return
    try:
        sys.modules["tensorflow"].config.set_visible_devices([], "GPU")
    except RuntimeError:
        _warn_of_preallocation()


def _warn_of_preallocation() -> None:
    """Warn that TensorFlow has already allocated the GPU memory, unless the user configured memory growth."""
    if MEMORY_GROWTH_VARIABLE not in os.environ:
        logger.warning(
            f"TensorFlow started before biozoo, and takes nearly all GPU memory; set {MEMORY_GROWTH_VARIABLE}=true"
        )


def get_device_name(count: int = 1) -> str:
    """Return a name such as `CPU (tensorflow)` or `2 × Tesla T4 (jax)` for a job that uses up to `count` GPUs."""
    used = Counter(list_gpus()[:count])
    names = ", ".join(name if number == 1 else f"{number} × {name}" for name, number in used.items())
    return f"{names or 'CPU'} ({keras.backend.backend()})"


def describe_device(count: int = 1) -> str:
    """Return a line that names the device and, if a GPU is present but unused, the reason."""
    reason = f"; the GPU is not used: {explain_missing_gpu()}" if not list_gpus() and nvidia.is_present() else ""
    return f"running on {get_device_name(count)}{reason}"


def announce_device(count: int = 1) -> None:
    """Log the device, once per process."""
    global device_is_announced
    if not device_is_announced:
        logger.info(describe_device(count))
    device_is_announced = True


def explain_missing_gpu() -> str:
    """Return the reason why the backend has no GPU, with the fix."""
    drivers = nvidia.list_driver_versions()
    if not drivers:
        if not nvidia.is_present():
            return "this machine has no NVIDIA GPU"
        return "nvidia-smi finds no driver; install one, or start the container with --gpus all"
    if nvidia.are_hidden(len(drivers)):
        return f"{nvidia.VISIBLE_DEVICES} hides it"
    if keras.backend.backend() == "jax":
        import jax

        if (jax.config.jax_platforms or "").startswith("cpu"):
            return "JAX_PLATFORMS chooses the CPU"
        if not find_spec("jax_plugins"):
            return 'JAX has no CUDA plugin; pip install "jax[cuda13]"'
        return f"JAX cannot load CUDA's libraries, or driver {drivers[0]} is too old for them"
    import tensorflow as tf

    if not tf.test.is_built_with_cuda():
        return 'this TensorFlow was built without CUDA; on Linux or WSL, pip install "tensorflow[and-cuda]"'
    if tf.config.list_physical_devices("GPU"):
        return "this program hid it with tf.config.set_visible_devices"
    return f'CUDA\'s libraries are missing (pip install "tensorflow[and-cuda]"), or driver {drivers[0]} is too old'


def use_full_float32() -> None:
    """Disable TensorFloat-32, which rounds matrix operands to 10 bits on recent GPUs, for the rest of the process."""
    has_gpu()  # must precede device initialization
    if keras.backend.backend() == "jax":
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
    else:
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed all random generators inside the block. Afterwards the caller's random sequences continue."""
    next_seed = random.randrange(2**31)  # for Keras and TensorFlow, whose states cannot be restored
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        keras.utils.set_random_seed(next_seed)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def use_mixed_precision(compute_dtype: str | None) -> Iterator[None]:
    """Build layers inside the block to compute in `compute_dtype` with float32 weights. None keeps Keras's policy."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(f"mixed_{compute_dtype}" if compute_dtype else previous_policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
