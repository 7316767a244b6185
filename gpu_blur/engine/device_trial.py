"""Decides `--device auto` on one machine, by timing the job's own tasks on both kinds of worker.

The CPU's workers start at once, as with `--device cpu`, while the GPU's get ready. Then the tasks
go to the GPU for a while, and the rest to the faster. No task is done twice.
"""

import logging
import threading
from collections.abc import Callable
from statistics import median

log = logging.getLogger(__name__)

CPU, GPU = "CPU", "GPU"


class DeviceTrial:
    """`slots` counts the tasks that one side runs at the same time."""

    def __init__(self, slots: Callable[[str], int]) -> None:
        self.side, self.is_decided = CPU, False
        self._slots, self._lock = slots, threading.Lock()
        self._is_gpu_ready = False
        self._running_on_cpu = 0
        self._rates: dict[str, list[float]] = {CPU: [], GPU: []}  # of single tasks

    def note_gpu_ready(self) -> None:
        """Say that the GPU's workers have passed their self-check."""
        self._is_gpu_ready = True

    def decide(self, side: str, reason: str) -> None:
        """End the trial, unless it has ended."""
        if not self.is_decided:
            self.side, self.is_decided = side, True
            log.info(f"--device auto chose the {side}: {reason}")

    def start_task(self) -> tuple[str, bool]:
        """Return the side for the next task, and whether that side then has the cores to itself."""
        with self._lock:
            if not self.is_decided and self._is_gpu_ready and self._rate(CPU):
                self.side = GPU
            self._running_on_cpu += self.side == CPU
            return self.side, self.side == CPU or not self._running_on_cpu

    def end_task(self, side: str, rate: float | None) -> None:
        """Note a task's cost per second, or None if it says nothing."""
        with self._lock:
            self._running_on_cpu -= side == CPU
            if rate is None or self.is_decided:
                return
            self._rates[side] = [*self._rates[side][-2 * self._slots(side) :], rate]
            if self.side == GPU and (on_gpu := self._rate(GPU)) and (on_cpu := self._rate(CPU)):
                rates = f"{on_gpu / 1e6:,.0f} MB/s on the GPU, and {on_cpu / 1e6:,.0f} on the CPU"
                self.decide(GPU if on_gpu > on_cpu else CPU, f"these files ran at {rates}")

    def _rate(self, side: str) -> float | None:
        """Each slot's first task includes imports, so it does not count."""
        slots, rates = self._slots(side), self._rates[side]
        return slots * median(rates[-slots:]) if 0 < 2 * slots <= len(rates) else None
