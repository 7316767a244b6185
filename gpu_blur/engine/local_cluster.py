"""Starts and stops the Dask cluster of a job that runs on one machine."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import LocalCluster, Nanny, Security

from gpu_blur.backends import devices
from gpu_blur.concurrency import usable_cores
from gpu_blur.engine.gpu_workers import TASKS_PER_PROCESS, environments
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.timeouts import result_within, run_in_thread
from gpu_blur.errors import UnfinishedRunError
from gpu_blur.status import describe

GPU_WORKER = "gpu-"  # what the name of one starts with
_START_TRIES = 4
_MIN_START_SECONDS = 60
# Dask would keep its last thousand messages, each with a shard's listing.
NO_MESSAGE_LOG = {"distributed.admin.low-level-log-length": 0}
_LOCAL_CONFIG: dict[str, Any] = {
    **NO_MESSAGE_LOG,
    # The job retries by itself, and finds the file that kills a worker.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.worker-ttl": None,  # The job has its own limit for a silent worker.
    # With Dask's default, memory is returned at once, and each image causes new page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**30,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "logging.distributed": "critical",
}


@contextmanager
def local_cluster(resources: Resources) -> Iterator[Any]:
    """Start a worker per core, or several per GPU, and yield the cluster."""
    with (
        dask.config.set(_LOCAL_CONFIG),
        _protect_calling_program(),
        tempfile.TemporaryDirectory(prefix="gpu_blur-", ignore_cleanup_errors=True) as scratch,
    ):
        cluster = _start_in_time(resources, _options(scratch))
        try:
            yield cluster
        finally:
            _stop(cluster)


def _options(scratch: str) -> dict[str, Any]:
    return {
        "host": "127.0.0.1",
        # A scheduler runs any code that it is sent, and other users of a node reach loopback too.
        "protocol": "tls://",
        "security": Security.temporary(),
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "local_directory": scratch,
        "memory_limit": 0,  # One huge image may need more than a core's share, briefly.
        "silence_logs": logging.CRITICAL,
    }


def _start_in_time(resources: Resources, options: dict[str, Any]) -> Any:
    """Dask waits without limit for a worker that freezes as it starts."""

    def start() -> Any:
        _block_ctrl_c_in_children()
        return _started(resources, options, abandoned)

    def stop_when_started(started: Future[Any]) -> None:
        if not started.exception():
            _stop(started.result())

    others, abandoned = set(multiprocessing.active_children()), threading.Event()
    starting = run_in_thread(start)
    try:
        return result_within(max(resources.worker_timeout, _MIN_START_SECONDS), starting)
    except BaseException as error:
        abandoned.set()
        new = set(multiprocessing.active_children()) - others
        _kill({child.pid for child in new if child.name.startswith("Dask Worker")})
        starting.add_done_callback(stop_when_started)
        if isinstance(error, TimeoutError):
            raise UnfinishedRunError(f"the worker processes do not start: {error}") from error
        raise


def _workers(resources: Resources) -> list[dict[str, Any]]:
    """Under `auto` there are both kinds, and the job finds out which is faster."""
    workers: list[dict[str, Any]] = []
    if gpus := devices.visible_gpus()[: resources.local_gpus]:
        processes, variables = environments(gpus, usable_cores())
        for number, own in enumerate(variables * processes):
            workers.append(
                {"name": f"{GPU_WORKER}{number}", "env": own, "nthreads": TASKS_PER_PROCESS}
            )
    for number in range(0 if resources.device == "cuda" else resources.cores):
        workers.append({"name": number, "env": {"CUDA_VISIBLE_DEVICES": ""}, "nthreads": 1})
    return workers


def _started(resources: Resources, options: dict[str, Any], abandoned: threading.Event) -> Any:
    workers = _workers(resources)

    def nanny(address: str, name: int, **common: Any) -> Nanny:
        return Nanny(address, **common | workers[name])

    for _ in range(_START_TRIES):
        try:
            return LocalCluster(
                n_workers=len(workers), processes=True, worker_class=nanny, **options
            )
        except Exception as error:  # If one worker is killed as it starts, the whole start fails.
            cause = describe(error)
        if abandoned.is_set():
            break
    raise UnfinishedRunError(f"the worker processes do not start: {cause}")


def _stop(cluster: Any) -> None:
    """Kill the workers. They hold nothing of value, and a normal stop waits for their tasks."""
    for nanny in cluster.workers.values():
        nanny.status = type(nanny.status).closing_gracefully  # or it would start another
    _kill({nanny.pid for nanny in cluster.workers.values()})
    with suppress(Exception):
        cluster.close(timeout=10)


def _kill(pids: set[int | None]) -> None:
    for child in multiprocessing.active_children():
        if child.pid in pids:
            child.kill()
            # On a dead mount, even a killed process may not end, and Python would wait at exit.
            multiprocessing.process._children.discard(child)  # type: ignore[attr-defined]


def _block_ctrl_c_in_children() -> None:
    """Leave Ctrl-C to the driver. Threads and processes inherit this thread's blocked signals."""
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


@contextmanager
def _protect_calling_program() -> Iterator[None]:
    """Keep workers from running its script again, and undo Dask's changes to its environment."""
    main, environment = sys.modules["__main__"], os.environ.copy()
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("gpu_blur.__main__", None)  # Workers do not import this name.
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
            if name in environment:
                os.environ[name] = environment[name]
            else:
                os.environ.pop(name, None)
