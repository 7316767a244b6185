"""Finds GPUs without starting CUDA, which the parent process of a cluster must not do."""

import glob
import os
import subprocess
from importlib.util import find_spec

from gpu_blur.errors import UsageError, install_hint

DEVICES = ("auto", "cpu", "cuda")
THREADS_VARIABLE, PROCESSES_VARIABLE = "GPU_BLUR_THREADS", "GPU_BLUR_PROCESSES_PER_GPU"
_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/dxg")  # the second under WSL


def check_device_name(device: str) -> None:
    """Raise UsageError unless `device` is one of DEVICES."""
    if device not in DEVICES:
        raise UsageError(f"the device must be one of {', '.join(DEVICES)}, not {device!r}")


def visible_gpus() -> list[str]:
    """Name the NVIDIA GPUs that this process may use, as CUDA_VISIBLE_DEVICES does."""
    present = sum(len(glob.glob(pattern)) for pattern in _DEVICE_FILES)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return list(map(str, range(present)))
    return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]


def gpu_count() -> int:
    """Count the NVIDIA GPUs that this process may use."""
    return len(visible_gpus())


def query_gpus(fields: str) -> list[str]:
    """Return some facts of each GPU, as `nvidia-smi` reports them."""
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.splitlines()


def processes_per_gpu(default: int = 1) -> int:
    """Return how many worker processes share a GPU, if the user or the driver has said it."""
    text = os.environ.get(PROCESSES_VARIABLE) or str(default)
    if not text.isdecimal() or not int(text):
        raise UsageError(f"{PROCESSES_VARIABLE} is a number from 1 up, not {text!r}")
    return int(text)


def unavailable_reason() -> str | None:
    """Say why no GPU can be used here, and how to fix that. None means that one may work."""
    if not gpu_count():
        return (
            "no NVIDIA GPU is visible; check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that the "
            "container or job was given one"
        )
    if find_spec("cupy") is None:
        return (
            f"this machine has an NVIDIA GPU but no CuPy; {install_hint('cuda13')} "
            "(`cuda12` for a driver older than 580)"
        )
    return None
