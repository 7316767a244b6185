"""What a process keeps between the tasks of one job."""

import sys
import threading
from typing import TYPE_CHECKING, Any

from gpu_blur.backends import Backend, cards
from gpu_blur.concurrency import usable_cores

if TYPE_CHECKING:
    from gpu_blur.engine.judge import Judge


class Context:
    """Sent to each worker as plain data; the back end is opened there, on first use."""

    def __init__(self, model_file: bytes | None, device: str, threads: int | None = None) -> None:
        self._model_file, self._device, self._threads = model_file, device, threads
        self._backends: dict[str, Backend] = {}
        self._judges: dict[str, Judge] = {}
        self._lock = threading.RLock()
        self.notes: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self._model_file, self._device, self._threads)

    def backend(self, *, on_cpu: bool = False) -> Backend:
        from gpu_blur.backends.choice import open_backend

        device = "cpu" if on_cpu else self._device
        with self._lock:
            if device not in self._backends:
                self._backends[device], notes = open_backend(device, self._thread_count())
                self.notes.update(notes)
            return self._backends[device]

    def judge(self, *, on_cpu: bool = False) -> "Judge":
        from gpu_blur.engine.judge import Judge
        from gpu_blur.model import parse_model

        with self._lock:
            backend = self.backend(on_cpu=on_cpu)
            if backend.name not in self._judges:
                judge = self._judges[backend.name] = Judge(
                    parse_model(self._model_file or b""), backend
                )
                self.notes.update(judge.predict.notes)
            return self._judges[backend.name]

    def _thread_count(self) -> int:
        """A GPU's worker has that GPU's share of the cores; any other has one a task."""
        if self._threads:
            return self._threads
        has_gpu = self._device != "cpu" and not cards.obstacle()
        return max(usable_cores() // cards.card_count(), 1) if has_gpu else 1


def is_cuda_fault(error: BaseException) -> bool:
    """After one, every CUDA call of the process fails."""
    backend = sys.modules.get("gpu_blur.backends.cuda")
    return backend is not None and (
        isinstance(error, backend.FAULTS) or "cudaError" in str(error)  # as XGBoost words it
    )
