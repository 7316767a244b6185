"""What every benchmark records with its figures: their spread, and the hardware."""

import platform
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from gpu_blur.concurrency import usable_cores


def hardware() -> dict[str, Any]:
    """Return the CPU's name, the usable cores, the memory and the operating system."""
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo") as info:
        name = next(
            line.partition(":")[2].strip() for line in info if line.startswith("model name")
        )
    memory = round(psutil.virtual_memory().total / 2**30)
    return {"cpu": name, "cores": usable_cores(), "memory_gib": memory, "system": platform.system()}


def spread(values: Sequence[float]) -> dict[str, float]:
    """Return the median, the range and the number of repeated measurements."""
    return {
        "median": statistics.median(values),
        "min": min(values),
        "max": max(values),
        "runs": len(values),
    }


class Stopwatch(Counter[str]):
    """Adds up the seconds of named stages. A call gives a context, or a decorator."""

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[stage] += time.perf_counter() - start  # type: ignore[assignment]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, and remove it afterwards."""
    with tempfile.TemporaryDirectory(prefix="gpu_blur-bench-") as name:
        yield Path(name)
