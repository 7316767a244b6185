"""Opens the back end that `--device` asks for. Each process chooses for itself."""

import os
from functools import cache
from typing import NamedTuple

from gpu_blur.backends import devices
from gpu_blur.backends.base import Backend
from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.errors import DeviceError
from gpu_blur.status import describe


class OpenedBackend(NamedTuple):
    """A back end, and the warnings that opening it gave."""

    backend: Backend
    notes: tuple[str, ...] = ()


def open_backend(device: str, threads: int) -> OpenedBackend:
    """Open a back end. If the GPU fails, `auto` gives the CPU and `cuda` raises DeviceError."""
    devices.check_device_name(device)
    if device == "cpu":
        return OpenedBackend(CpuBackend(threads))
    problem = devices.unavailable_reason() or _open_cuda(threads, os.getpid())
    if isinstance(problem, OpenedBackend):
        return problem
    if device == "cuda":
        raise DeviceError(f"--device cuda cannot be used: {problem}")
    return OpenedBackend(
        CpuBackend(threads), (f"using the CPU: {problem}",) * bool(devices.gpu_count())
    )


@cache  # by process too, since CUDA does not survive a fork
def _open_cuda(threads: int, _process: int) -> OpenedBackend | str:
    from gpu_blur.decode.nvidia import BACKENDS, GpuDecoder
    from gpu_blur.scoring.self_check import check_decoder, check_scoring

    try:
        from gpu_blur.backends.cuda import CudaBackend

        check_scoring(CudaBackend([], 1))
    except Exception as error:
        return (
            f"the GPU failed its self-check ({describe(error)}); make sure that the extra, cuda12 "
            "or cuda13, suits the driver that `nvidia-smi` shows, and run `gpu-blur doctor`"
        )
    decoders, notes, own_threads = [], [], _thread_shares(threads)
    for name in BACKENDS:
        try:
            decoder = GpuDecoder(name, own_threads[name])
            check_decoder(decoder)
            decoders.append(decoder)
        except Exception as error:
            notes.append(f"the {name} decoder is not used: {describe(error)}")
    spare = threads - 1 - sum(own_threads[decoder.name] for decoder in decoders)
    return OpenedBackend(CudaBackend(decoders, max(spare, 1)), tuple(notes))


def _thread_shares(threads: int) -> dict[str, int]:
    """The CUDA decoder reads the Huffman codes of small files on the host, so it needs more."""
    from gpu_blur.decode.nvidia import CUDA_DECODER, ENGINES

    return {ENGINES: 1, CUDA_DECODER: max((threads - 2) // 2, 1)}
