"""Runs the real command, and real Dask processes."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow.dataset

GPU_BLUR = [sys.executable, "-m", "gpu_blur"]
FAULTY = "faulty_decoder"
_SUPPORT = Path(__file__).parent


def run(*arguments, status=0, **options):
    done = subprocess.run(
        [*GPU_BLUR, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def rows(out):
    table = pyarrow.dataset.dataset(out).to_table()
    return table.sort_by([("path", "ascending"), ("member", "ascending")]).to_pylist()


def statuses(table):
    return {(Path(row["path"]).name, row["member"]): row["status"] for row in table.to_pylist()}


def with_site(folder, **variables):
    """An environment in which every Python process first runs that folder's sitecustomize."""
    folders = [str(_SUPPORT / folder), str(_SUPPORT.parents[1]), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(filter(None, folders))
    return {**os.environ, "PYTHONPATH": path, **variables}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def background(command, **options):
    process = psutil.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def running(folder, out, *options):
    """Start a job on two worker processes, with the faulty decoder."""
    command = [*GPU_BLUR, "score", folder, "-o", out, "--isolate", "--workers=2", "--device=cpu"]
    return background(
        [*command, *options],
        env=with_site(FAULTY),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def workers_of(process):
    """Return the Dask worker processes that a driver or a nanny has started."""
    workers = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            workers += [child] * ("spawn_main" in " ".join(child.cmdline()))
    return workers


def dask(role, scheduler_file, *arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "dask", role, "--scheduler-file", scheduler_file]
    command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    command += ["--port", "0"] if role == "scheduler" else ["--nthreads", "1"]
    return background([*command, *arguments], stderr=subprocess.DEVNULL, **options)
