"""How many worker processes share a GPU. One Python process cannot feed a large card."""

import re

from gpu_blur.backends import devices

TASKS_PER_PROCESS = 2  # One reads or writes while the other computes.
# One runs Python, and the JPEG engines, the CUDA decoder and the host's decoder get one each.
_THREADS_PER_PROCESS = 4
_MOST_PROCESSES = 8
_MIB_PER_PROCESS = 4096  # a CUDA context, the decoders' buffers, and some batches


def share_of(gpus: int, cores: int) -> tuple[int, int]:
    """Return the processes per GPU, and the threads of each. They are no more than the cores."""
    own = max(cores // gpus, 1)
    memory = [
        int(n) for line in devices.query_gpus("memory.total") for n in re.findall(r"\d+", line)
    ]
    limits = [
        own // _THREADS_PER_PROCESS,
        _MOST_PROCESSES,
        *(mib // _MIB_PER_PROCESS for mib in memory),
    ]
    processes = devices.processes_per_gpu(max(min(limits), 1))
    return processes, max(own // processes, 1)


def environments(gpus: list[str], cores: int) -> tuple[int, list[dict[str, str]]]:
    """Return the processes per GPU, and for each GPU the variables that its processes get."""
    processes, threads = share_of(len(gpus), cores)
    share = {devices.PROCESSES_VARIABLE: str(processes), devices.THREADS_VARIABLE: str(threads)}
    return processes, [share | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus]
