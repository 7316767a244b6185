"""The part of a job that runs in a Dask worker."""

import asyncio
import hashlib
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from gpu_blur.backends.watchdog import found_hang
from gpu_blur.engine.timeouts import run_in_thread, run_watched
from gpu_blur.engine.visibility import Unseen, find_unseen
from gpu_blur.scoring.context import ScoringContext, is_cuda_fault, speed_up_imports
from gpu_blur.storage import Entry
from gpu_blur.version import __version__

# A driver that was killed cannot release its job. One that still runs is admitted again.
_FORGET_AFTER_SECONDS = 3600


def installed_build() -> str:
    """Name the installed code by its version and a hash, since an edit changes no version."""
    package, code = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.rglob("[!.]*.py"), *package.rglob("[!.]*.cu")]):
        code.update(hashlib.sha256(path.read_bytes()).digest())
    return f"{__version__} (code {code.hexdigest()[:12]})"


LOADED_BUILD = installed_build()


@dataclass
class WorkerJob:
    """What a worker keeps between the tasks of one job."""

    context: ScoringContext
    decode_timeout: float
    stall_timeout: float
    owns_process: bool  # The job started the worker, so nothing else runs in it.
    used_at: float = field(default=0, init=False)


class Reply(NamedTuple):
    """A worker's answer to a task. With `is_admitted` false or files `unseen`, it did not run."""

    worker: str  # its address
    is_admitted: bool = True
    unseen: tuple[Unseen, ...] = ()
    result: Any = None
    error: Exception | None = None
    notes: frozenset[str] = frozenset()  # warnings for the user
    seconds: float = 0  # that the task ran


_jobs: dict[str, WorkerJob] = {}


async def admit(build: str, name: str, pickled: bytes) -> str | list[Unseen]:
    """Join a job. Return why the code here does not match, or else the files that are not seen.

    Other releases call this too, so keep its name and arguments.
    """
    if build != LOADED_BUILD:
        return f"it has gpu_blur {LOADED_BUILD}, and the driver has {build}"
    job, required = pickle.loads(pickled)
    if not job.owns_process and installed_build() != build:
        return "gpu_blur was reinstalled while it was running; restart it"
    # Not on the event loop, which has heartbeats to send.
    looking = run_in_thread(lambda: find_unseen(required, job.stall_timeout))
    if unseen := await asyncio.wrap_future(looking):
        return unseen
    if job.owns_process:
        speed_up_imports()
    now = time.monotonic()
    for old in [key for key, old in _jobs.items() if now - old.used_at > _FORGET_AFTER_SECONDS]:
        release(old)
    _jobs.setdefault(name, job).used_at = now
    return []


def release(name: str) -> None:
    """Free a job's model and back end."""
    _jobs.pop(name, None)


def run_task(name: str, pickled: bytes) -> bytes:
    """Run a task of an admitted job, and return a Reply.

    Both are pickled, since Dask would walk a shard's every entry, and log a task's every error.
    """
    reply = Reply(get_worker().contact_address)
    if not (job := _jobs.get(name)):
        return pickle.dumps(reply._replace(is_admitted=False))
    job.used_at = time.monotonic()
    try:
        return pickle.dumps(_run(job, reply, *pickle.loads(pickled)))
    except Exception as error:
        if is_cuda_fault(error):
            os._exit(1)  # The nanny starts a new process.
        try:
            pickle.loads(pickled := pickle.dumps(reply._replace(error=error)))
        except Exception:
            return pickle.dumps(reply._replace(error=RuntimeError(repr(error))))
        return pickled


def _run(
    job: WorkerJob, reply: Reply, task: Callable[[ScoringContext], Any], required: list[Entry]
) -> Reply:
    def exit_on_hang() -> None:
        if found_hang(job.decode_timeout):
            os._exit(1)

    if unseen := find_unseen(required, job.stall_timeout):
        return reply._replace(unseen=tuple(unseen))
    started = time.perf_counter()
    result = run_watched(lambda: task(job.context), job.stall_timeout, exit_on_hang)
    seconds = time.perf_counter() - started
    return reply._replace(result=result, notes=frozenset(job.context.notes), seconds=seconds)
