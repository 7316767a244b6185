"""`gpu-blur gpu-workers`."""

import os
import subprocess
import sys
from typing import Annotated

from typer import Context, Option

from gpu_blur.backends import devices
from gpu_blur.concurrency import usable_cores
from gpu_blur.errors import DeviceError, GpuBlurError


def gpu_workers(
    context: Context,
    name: Annotated[str | None, Option(help="What the workers' names start with.")] = None,
) -> None:
    """Run Dask workers for this host's GPUs. All other arguments go to `dask worker`."""
    from gpu_blur.engine.gpu_workers import TASKS_PER_PROCESS, environments

    if reason := devices.unavailable_reason():
        raise DeviceError(reason)
    processes, variables = environments(devices.visible_gpus(), usable_cores())
    command = [sys.executable, "-m", "dask", "worker", *context.args]
    command += [f"--nworkers={processes}", f"--nthreads={TASKS_PER_PROCESS}"]
    children = []
    try:
        for number, own in enumerate(variables):
            names = [f"--name={name}-gpu{number}"] if name else []
            children.append(subprocess.Popen(command + names, env=os.environ | own))
        _, status = os.wait()  # If one GPU's workers end, all do, so that a job file restarts them.
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.wait()
    if status:
        raise GpuBlurError("the workers of a GPU have ended with an error")
