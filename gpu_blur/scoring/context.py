"""The model and back end that a process keeps open between batches or tasks."""

import gc
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from gpu_blur.backends import devices
from gpu_blur.concurrency import usable_cores

if TYPE_CHECKING:  # A driver never scores, and so need not import Numba or XGBoost.
    from gpu_blur.backends.base import Backend
    from gpu_blur.scoring.batch_scorer import BatchScorer
    from gpu_blur.scoring.sampler import Sampler


class ScoringContext:
    """Opens the back end and the model on first use, once per process. It pickles as plain data."""

    def __init__(self, model_file: bytes | None, device: str, threads: int | None = None) -> None:
        self._model_file, self._device, self._threads = model_file, device, threads
        # Keyed by process id too, since neither threads nor CUDA survive a fork.
        self._backends: dict[tuple[int, str], Backend] = {}
        self._scorers: dict[tuple[int, str], BatchScorer] = {}
        self._samplers: dict[int, Sampler] = {}
        self._lock = threading.RLock()
        self._notes: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return ScoringContext, (self._model_file, self._device, self._threads)

    @property
    def notes(self) -> set[str]:
        """Return the warnings for the user so far."""
        return self._notes.union(*(own.notes for own in self._backends.copy().values()))

    def backend(self, *, on_cpu: bool = False) -> "Backend":
        """Return the back end of the chosen device, or with `on_cpu` the CPU's."""
        from gpu_blur.scoring.backend_selection import open_backend

        _, device = key = self._key(on_cpu)
        with self._lock:
            if key not in self._backends:
                self._backends[key], notes = open_backend(device, self._thread_count())
                self._notes.update(notes)
            return self._backends[key]

    def scorer(self, *, on_cpu: bool = False) -> "BatchScorer":
        """Return the model, ready to run on `backend`."""
        if (key := self._key(on_cpu)) in self._scorers:
            return self._scorers[key]
        from gpu_blur.model import parse_model
        from gpu_blur.scoring.batch_scorer import BatchScorer

        with self._lock:
            if key not in self._scorers:
                backend = self.backend(on_cpu=on_cpu)
                scorer = BatchScorer(parse_model(self._model_file or b""), backend)
                self._notes.update(scorer.predictor.notes)
                self._scorers[key] = scorer
            return self._scorers[key]

    def sampler(self) -> "Sampler":
        """Return the sampler of --quick."""
        from gpu_blur.model import parse_model
        from gpu_blur.model.gate import read_gate_file
        from gpu_blur.scoring.sampler import Sampler

        with self._lock:
            if (process := os.getpid()) not in self._samplers:
                self._samplers[process] = Sampler(parse_model(read_gate_file().data))
            return self._samplers[process]

    def _key(self, on_cpu: bool) -> tuple[int, str]:
        return os.getpid(), "cpu" if on_cpu else self._device

    def _thread_count(self) -> int:
        """A CPU worker gets one. A GPU's worker is told its share, or has its GPU's cores."""
        if threads := self._threads or int(os.environ.get(devices.THREADS_VARIABLE, 0)):
            return threads
        has_gpu = self._device != "cpu" and not devices.unavailable_reason()
        return max(usable_cores() // devices.gpu_count(), 1) if has_gpu else 1


def is_cuda_fault(error: BaseException) -> bool:
    """Tell whether the error is one after which every CUDA call of the process fails."""
    # By name, since importing cuBLAS for its error takes long. XGBoost has only its own type.
    is_cupys = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError", "CUBLASError")
    return "gpu_blur.backends.cuda" in sys.modules and (is_cupys or "cudaError" in str(error))


def speed_up_imports() -> None:
    """Make scoring start sooner. Call it only in a process that runs none of the user's code."""
    # XGBoost before 3.5 imports scikit-learn wherever it is installed, which doubles the wait.
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    # Each full collection walks every object of every module, and imports trigger several.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
