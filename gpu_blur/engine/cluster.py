"""Runs tasks on a Dask cluster, the user's or one that the job starts and stops."""

import logging
import os
import pickle
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker

from gpu_blur.concurrency import threaded_map
from gpu_blur.engine.device_trial import CPU, GPU, DeviceTrial
from gpu_blur.engine.local_cluster import GPU_WORKER, NO_MESSAGE_LOG, local_cluster
from gpu_blur.engine.membership import Membership
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.timeouts import TICK_SECONDS, StallError, result_within, run_in_thread
from gpu_blur.engine.visibility import SharedFiles, Unseen, find_workers_fault
from gpu_blur.engine.worker import Reply, WorkerJob, run_task
from gpu_blur.errors import DeviceError, UnfinishedRunError, WorkerCrashError
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.status import describe
from gpu_blur.storage import Entry

R = TypeVar("R")

_MAX_SLOTS = 2048  # The driver has a waiting thread for each task in flight.
_CONNECT_SECONDS = 30
_CLOSE_SECONDS = 5
_POLL_SECONDS = 0.05


class Cluster:
    """Sends each task to a worker that has the driver's code and sees the task's files."""

    def __init__(
        self, client: Client, job: WorkerJob, shared: SharedFiles | None, worker_timeout: float
    ) -> None:
        self._client, self._job, self._shared = client, job, shared
        self._members = Membership(client, job, shared.marker if shared else None, worker_timeout)
        self._in_flight: dict[Any, list[str] | None] = {}  # future -> the workers that may run it
        self._checked_at, self._is_closed = time.monotonic(), False
        self._trial: DeviceTrial | None = None

    @property
    def slots(self) -> int:
        """Count the threads of the workers that can take tasks now."""
        threads = self._slots_of(self._trial.side) if self._trial else self._members.threads
        return min(threads, _MAX_SLOTS)

    def start_trial(self) -> None:
        """Find the faster of a local cluster's two kinds of worker, while the job runs."""
        trial = self._trial = DeviceTrial(self._slots_of)

        def warm_up() -> None:
            try:
                while not self._is_closed and not self._members.has_admitted_all:
                    time.sleep(_POLL_SECONDS)
                workers = self._workers_of(GPU)
                for reply in threaded_map(
                    lambda own: self._submit(_open_backend, [], [own]), workers, len(workers)
                ):
                    if not reply or reply.result != "cuda":
                        causes = [*reply.notes, *filter(None, [reply.error])] if reply else []
                        raise DeviceError(str(causes[0]) if causes else "its worker was lost")
                trial.note_gpu_ready()
            except Exception as error:
                trial.decide(CPU, describe(error).removeprefix("using the CPU: "))

        run_in_thread(warm_up)

    def wait_for_first_answers(self) -> None:
        """Wait briefly until the workers that are there already have been checked."""
        self._members.wait_for_first_answers()

    def check(self) -> None:
        """Raise UnfinishedRunError if the job cannot go on. Call it often while tasks run."""
        if time.monotonic() - self._checked_at < TICK_SECONDS:
            return
        self._checked_at = time.monotonic()
        self._members.check()
        for future, workers in self._in_flight.copy().items():
            if workers and not self._members.has_any(workers):
                future.cancel()  # Dask would wait for them to return.

    def close(self) -> None:
        """Cancel the tasks in flight, and leave nothing of the job in the cluster."""
        if self._trial:
            self._trial.decide(self._trial.side, "the job ended before both were measured")
        self._is_closed = True
        endings = [self._members.close()]
        if futures := list(self._in_flight):
            endings.append(run_in_thread(lambda: self._client.cancel(futures)))
        wait(endings, _CLOSE_SECONDS)

    def run(self, task: Callable[[ScoringContext], R]) -> tuple[R, Iterable[str]]:
        """Return a task's result, and the worker's warnings for the user."""
        shared = self._shared
        required = shared.required(task) if shared else []
        while True:
            reply = self._run_on_admitted(task, required)
            if reply.unseen:
                if fault := find_workers_fault(reply.unseen, self._job.stall_timeout):
                    self._refuse_if_lasting(reply.worker, fault)
                else:
                    required = _without_gone(required, reply.unseen, shared)
            elif shared and not self._can_be_trusted(task, reply, shared):
                if not reply.error:
                    shared.discard(reply.result)
            elif reply.error:
                if not self._job.owns_process:
                    reply.error.add_note(f"On the worker {self._members.label(reply.worker)}")
                raise reply.error
            else:
                self._members.note_result()
                return reply.result, reply.notes

    def _can_be_trusted(self, task: Any, reply: Reply, shared: SharedFiles) -> bool:
        """Find out whether files that a task did not get are gone, or only not on its worker."""
        is_complete = not reply.error and not shared.has_gaps(reply.result)
        if is_complete or isinstance(reply.error, StallError):
            return True
        unseen = self._look(reply.worker, shared.required(task, every_input=True))
        if unseen is None:
            return False
        fault = find_workers_fault(unseen, self._job.stall_timeout)
        return not (fault and self._refuse_if_lasting(reply.worker, fault))

    def _refuse_if_lasting(self, worker: str, fault: Unseen) -> bool:
        """One request that a busy store turned down says nothing about the worker."""
        is_lasting = fault.is_missing or self._look(worker, [fault.entry]) != ()
        if is_lasting:
            self._members.refuse(worker, fault)
        return is_lasting

    def _look(self, worker: str, entries: list[Entry]) -> tuple[Unseen, ...] | None:
        """Return the files that a worker does not see, or None if it has gone."""
        try:
            reply = self._submit(_do_nothing, entries, [worker])
        except WorkerCrashError:
            return None
        return reply.unseen if reply else None

    def _run_on_admitted(self, task: Any, required: list[Entry]) -> Reply:
        if not (trial := self._trial):
            return self._run_on_side(task, required, None)
        (side, is_alone), rate = trial.start_task(), None
        try:
            reply = self._run_on_side(task, required, side)
            rate = task.cost / reply.seconds if is_alone and reply.seconds else None
            return reply
        finally:
            trial.end_task(side, rate)

    def _workers_of(self, side: str) -> dict[str, int]:
        return self._members.named(lambda label: label.startswith(GPU_WORKER) == (side == GPU))

    def _slots_of(self, side: str) -> int:
        return sum(self._workers_of(side).values())

    def _run_on_side(self, task: Any, required: list[Entry], side: str | None) -> Reply:
        admitted_only = False
        while not self._is_closed:
            # If all of one side's workers are restarting, the other's will do.
            among = (side and self._workers_of(side)) or None
            workers = self._members.candidates(admitted_only=admitted_only, among=among)
            if workers == []:
                time.sleep(_POLL_SECONDS)  # `check` limits this wait.
            elif reply := self._submit(task, required, workers):
                return reply
            elif workers:
                raise WorkerCrashError("workers keep restarting")
            else:
                admitted_only = True
        raise UnfinishedRunError("the job was stopped")

    def _submit(self, task: Any, required: list[Entry], workers: list[str] | None) -> Reply | None:
        """Return None if the task came to a worker that has not been admitted."""
        members = self._members
        call = _Call(run_task, members.job_name, pickle.dumps((task, required)))
        try:
            future = self._client.submit(
                pickle.loads,
                pickle.dumps(call),
                key=f"{members.job_name}-{secrets.token_hex(8)}",
                workers=workers,
                fifo_timeout=0,  # In order, so that a worker reads a container forwards.
            )
        except Exception as error:
            raise UnfinishedRunError(f"lost the scheduler: {describe(error)}") from error
        self._in_flight[future] = workers
        try:
            reply: Reply = pickle.loads(future.result())
            if reply.is_admitted:
                return reply
            members.readmit([reply.worker])
        except KilledWorker as error:
            members.readmit([error.last_worker.address])
            raise self._crash_of([error.last_worker.address]) from error
        except (CancelledError, OSError) as error:
            if workers and not members.has_any(workers):
                raise self._crash_of(workers) from error
            raise UnfinishedRunError(f"lost the scheduler: {describe(error)}") from error
        except Exception:  # `run_task` raises nothing, so the worker does not have it.
            members.readmit(workers or [])
        finally:
            del self._in_flight[future]
        return None

    def _crash_of(self, workers: list[str]) -> WorkerCrashError:
        if silent := self._members.silent.intersection(workers):
            return StallError(f"the worker {min(silent)} stopped answering")
        return WorkerCrashError("workers keep dying")


class _Call:
    """Unpickles as a function's result. So the scheduler sees only bytes, and needs no gpu_blur."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _without_gone(
    required: list[Entry], gone: Iterable[Unseen], shared: SharedFiles | None
) -> list[Entry]:
    """An input that the driver does not see either gets its row from the task."""
    for each in gone:
        if shared and each.entry.path == shared.marker:
            raise UnfinishedRunError(f"lost the job's own file {shared.marker} ({each.cause})")
        required = [entry for entry in required if entry != each.entry]
    return required


def _open_backend(context: ScoringContext) -> str:
    return context.backend().name


def _do_nothing(_context: ScoringContext) -> None:
    pass


@contextmanager
def open_cluster(
    resources: Resources, model_file: bytes | None, shared: SharedFiles | None
) -> Iterator[Cluster]:
    """Connect to the user's cluster, or start one on this machine."""
    with ExitStack() as stack:
        client = resources.client
        if client is None:
            stack.enter_context(_without_dask_log())
        if resources.is_local:
            local = stack.enter_context(local_cluster(resources))
            client, shared = Client(local, set_as_default=False), None
        elif client is None:
            client = _connect(str(resources.scheduler), resources.worker_timeout)
        if client is not resources.client:
            stack.callback(lambda: wait([run_in_thread(client.close)], _CLOSE_SECONDS))
        context = ScoringContext(model_file, resources.device)
        job = WorkerJob(
            context, resources.decode_timeout, resources.stall_timeout, resources.is_local
        )
        cluster = Cluster(client, job, shared, resources.worker_timeout)
        stack.callback(cluster.close)
        cluster.wait_for_first_answers()
        if resources.device == "auto" and resources.local_gpus:
            cluster.start_trial()
        yield cluster


@contextmanager
def _without_dask_log() -> Iterator[None]:
    """Dask logs a traceback for each broken connection. The job has its own messages."""
    with ExitStack() as stack:
        for dask_log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        yield


def _connect(scheduler: str, timeout: float) -> Client:
    """TLS comes from Dask's own configuration."""
    is_address = "://" in scheduler or scheduler.rpartition(":")[2].isdigit()
    deadline = time.monotonic() + timeout
    while not is_address and not os.path.exists(scheduler):  # Dask would wait without limit.
        if time.monotonic() > deadline:
            raise UnfinishedRunError(f"no scheduler wrote {scheduler} in {timeout:g} s")
        time.sleep(0.2)
    where = {"address" if is_address else "scheduler_file": scheduler}
    timeout = min(timeout, _CONNECT_SECONDS)
    try:
        with dask.config.set(NO_MESSAGE_LOG):
            # Dask's timeout does not cover the greeting, which a frozen scheduler never sends.
            client = run_in_thread(lambda: Client(**where, timeout=timeout, set_as_default=False))
            return result_within(timeout + _CLOSE_SECONDS, client)
    except Exception as error:
        raise UnfinishedRunError(
            f"cannot reach the scheduler {scheduler}: {describe(error)}"
        ) from error
