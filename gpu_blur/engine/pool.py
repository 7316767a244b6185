"""Where tasks run: in the calling process while a job is small, else on a Dask cluster."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gpu_blur.backends import devices
from gpu_blur.backends.watchdog import found_hang, ignore_this_thread
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.spool import HasCost
from gpu_blur.engine.timeouts import TICK_SECONDS, StallError, run_in_thread, run_watched
from gpu_blur.engine.visibility import SharedFiles
from gpu_blur.errors import UnfinishedRunError, WorkerCrashError
from gpu_blur.scoring.context import ScoringContext

if TYPE_CHECKING:
    from gpu_blur.engine.cluster import Cluster

T = TypeVar("T", bound=HasCost)
R = TypeVar("R")

log = logging.getLogger(__name__)
# A few seconds of one core, which is about what a cluster takes to start.
SMALL_JOB_BYTES = 384 * 2**20
# The job stops if tasks only stall for this many stall timeouts in a row, as on a dead mount.
_MOST_STALL_TIMEOUTS = 4
_CRASH_RETRIES = 3


class Pool:
    """Runs the tasks of one job. A worker of the user's cluster must see the `shared` files."""

    def __init__(
        self,
        resources: Resources,
        model_file: bytes | None = None,
        shared: SharedFiles | None = None,
    ) -> None:
        self.resources, self._model_file, self._shared = resources, model_file, shared
        self._own_context = ScoringContext(model_file, "cpu", resources.cores)
        # A process cannot outlive a CUDA fault, so this one never uses a GPU.
        self._needs_cluster = (
            resources.isolate or resources.device == "cuda" or not resources.is_local
        )
        self._cluster: Cluster | None = None
        self._exit_stack = ExitStack()
        self._condition = threading.Condition()
        self._running = 0
        self._is_reserved = self._is_closed = False
        self._warnings: set[str] = set()
        self._stalled_since: float | None = None

    def __enter__(self) -> Self:
        resources = self.resources
        if (
            resources.device == "auto"
            and resources.is_local
            and devices.gpu_count()
            and devices.unavailable_reason()
        ):
            self._warn_once([f"using the CPU: {devices.unavailable_reason()}"])
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_closed = True
            self._exit_stack.close()

    def map_unordered(
        self,
        tasks: Iterable[T],
        run: Callable[[T], R],
        on_tick: Callable[[], None] = lambda: None,
        slowness: int = 1,
    ) -> Iterator[tuple[T, R]]:
        """Yield each task with `run(task)`, which is called on a thread of its own.

        A few tasks per worker are in flight. `slowness` is how many times slower than the
        default model the tasks are.
        """
        ignore_this_thread()
        tasks, start, cost = iter(tasks), [], 0
        limit = SMALL_JOB_BYTES // slowness
        while not self._needs_cluster and (task := next(tasks, None)):
            start.append(task)
            cost += task.cost
            self._needs_cluster = cost > limit
        pending = chain(start, tasks)
        done: SimpleQueue[tuple[T, Future[R]]] = SimpleQueue()
        in_flight = 0
        while True:
            while (not in_flight or in_flight < self._capacity()) and (task := next(pending, None)):
                self._cluster_if_needed()
                future = run_in_thread(partial(run, task))
                future.add_done_callback(lambda future, task=task: done.put((task, future)))  # type: ignore[misc]
                in_flight += 1
            if not in_flight:
                return
            on_tick()
            if self._cluster:
                self._cluster.check()
            try:
                task, future = done.get(timeout=TICK_SECONDS)
            except Empty:
                continue
            in_flight -= 1
            yield task, future.result()

    def run_retrying(self, task: Any) -> Any:
        """Run a task, and retry if its worker dies. The last try runs alone."""
        for _ in range(_CRASH_RETRIES):
            with suppress(WorkerCrashError):
                return self.run(task)
        return self.run(task, alone=True)

    def run(self, task: Callable[[ScoringContext], R], *, alone: bool = False) -> R:
        """Run a task and return its result. Raise WorkerCrashError if its worker dies or stalls.

        With `alone`, no other task of this job runs meanwhile, so a crash is this task's own.
        """
        with self._condition:
            self._condition.wait_for(lambda: not self._is_reserved)
            self._is_reserved = alone
            self._condition.wait_for(lambda: not alone or not self._running)
            self._running += 1
        try:
            cluster = self._cluster_if_needed()
            result, notes = cluster.run(task) if cluster else self._run_in_process(task)
            self._warn_once(notes)
            self._stalled_since = None
            return result
        except StallError as error:
            self._stop_if_all_stall(error)
            raise
        finally:
            with self._condition:
                self._running -= 1
                self._is_reserved &= not alone
                self._condition.notify_all()

    def _run_in_process(self, task: Callable[[ScoringContext], R]) -> tuple[R, Iterable[str]]:
        def check() -> None:
            if self._needs_cluster or found_hang(self.resources.decode_timeout):
                self._needs_cluster = True
                raise WorkerCrashError("a decoder hung")

        context = self._own_context
        return run_watched(
            partial(task, context), self.resources.stall_timeout, check
        ), context.notes

    def _stop_if_all_stall(self, error: StallError) -> None:
        now, timeout = time.monotonic(), self.resources.stall_timeout
        since = self._stalled_since = self._stalled_since or now - timeout
        if now - since >= _MOST_STALL_TIMEOUTS * timeout:
            raise UnfinishedRunError(
                f"every task stalls, so a disk or a mount may be down: {error}"
            ) from error

    def _capacity(self) -> int:
        return 2 * self._cluster.slots + 1 if self._cluster else 2

    def _cluster_if_needed(self) -> "Cluster | None":
        with self._condition:
            if self._is_closed:
                raise UnfinishedRunError("the job was stopped")
            if self._needs_cluster and not self._cluster:
                from gpu_blur.engine.cluster import open_cluster

                self._cluster = self._exit_stack.enter_context(
                    open_cluster(self.resources, self._model_file, self._shared)
                )
        return self._cluster

    def _warn_once(self, notes: Iterable[str]) -> None:
        for note in set(notes) - self._warnings:
            self._warnings.add(note)
            log.warning(note)
