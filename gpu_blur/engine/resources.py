"""The devices and workers that a job may use."""

import sys
from dataclasses import dataclass
from typing import Any

from gpu_blur.backends import devices
from gpu_blur.concurrency import usable_cores
from gpu_blur.errors import DeviceError, UsageError

# On a busy machine, a healthy process can be silent for some seconds.
MIN_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    """Where a job runs, and how long it waits. The fields are options of `gpu_blur.score`."""

    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    client: Any = None
    isolate: bool = False  # use worker processes even for a small job
    worker_timeout: float = 600
    decode_timeout: float = 300

    def __post_init__(self) -> None:
        devices.check_device_name(self.device)
        if self.workers is not None and self.workers < 1:
            raise UsageError("--workers must be at least 1")
        if self.device == "cuda" and self.is_local and (reason := devices.unavailable_reason()):
            raise DeviceError(f"--device cuda cannot be used: {reason}")

    @property
    def is_local(self) -> bool:
        """Tell whether the job runs on this machine, with no cluster of the user's."""
        return self.scheduler is None and self.client is None

    @property
    def local_gpus(self) -> int:
        """Count the GPUs of this machine that get workers."""
        usable = self.is_local and self.device != "cpu" and not devices.unavailable_reason()
        return min(devices.gpu_count(), self.workers or sys.maxsize) if usable else 0

    @property
    def cores(self) -> int:
        """Count the CPU workers or threads to use on this machine."""
        return self.workers or usable_cores()

    @property
    def stall_timeout(self) -> float:
        """Return how many seconds a read, a write or a worker may go without answering."""
        return max(min(self.worker_timeout, self.decode_timeout), MIN_TIMEOUT_SECONDS)
