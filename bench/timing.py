"""Times functions and whole commands."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

import psutil

# GPU_BLUR_PYTHON may name a base install, where the command starts without the peers' packages.
PYTHON = os.path.abspath(os.environ.get("GPU_BLUR_PYTHON", sys.executable))
GPU_BLUR = [PYTHON, "-m", "gpu_blur"]
_MEMORY_SAMPLE_SECONDS = 0.5


def seconds_of(action: Callable[[], object], at_least: float = 0) -> float:
    """Return the mean seconds per call, calling `action` for `at_least` seconds."""
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < at_least:
        action()
        count += 1
    return (time.perf_counter() - start) / count


class Run(NamedTuple):
    """What one command cost. Memory is the peak resident size, sampled twice per second."""

    seconds: float
    driver_mb: float
    worker_mb: float
    messages: str


def is_worker(process: psutil.Process) -> bool:
    """Tell whether the process is a Dask worker that a nanny started."""
    return "spawn_main" in " ".join(process.cmdline())


def timed(*command: object, **popen_options: Any) -> Run:
    """Run a command from start to exit. Raise RuntimeError if it fails."""
    peaks, finished = {"driver": 0.0, "worker": 0.0}, Event()

    def sample_memory() -> None:
        while not finished.wait(_MEMORY_SAMPLE_SECONDS):
            with suppress(psutil.Error, OSError, IndexError):
                driver = psutil.Process(process.pid)
                for each in [driver, *driver.children(recursive=True)]:
                    role = "worker" if is_worker(each) else "driver"
                    peaks[role] = max(peaks[role], peak_mb(each.pid))

    with tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=messages, **popen_options
        )
        Thread(target=sample_memory, daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - start
        finished.set()
        messages.seek(0)
        text = messages.read()
    if status:
        raise RuntimeError(f"{command} exited with status {status}: {text[-2000:]}")
    return Run(seconds, peaks["driver"], peaks["worker"], text)


class Cost(NamedTuple):
    """What one command used. Memory is the exact peak of its largest process."""

    cpu_seconds: float
    mb: float
    seconds: float


# A child's peak starts from its parent's size, so a small process stands between.
_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, file=sys.stderr)
sys.exit(bool(status))
"""


def cost_of(*arguments: object) -> Cost:
    """Run `gpu-blur`, and return what the kernel counted for it and its children."""
    run = timed(sys.executable, "-S", "-c", _MEASURE, *GPU_BLUR, *arguments)
    return Cost(*map(float, run.messages.split()[-2:]), run.seconds)


def peak_mb(pid: int) -> float:
    """Return the largest resident size that a running process has had."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def timed_score(source: object, out: Path, *options: object, **popen_options: Any) -> Run:
    """Time `gpu-blur score` on the CPU, with no earlier results to reuse."""
    command = [*GPU_BLUR, "score", source, "-o", out, "--overwrite", "--device=cpu", *options]
    return timed(*command, **popen_options)
