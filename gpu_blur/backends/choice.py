"""Opens the back end that `--device` asks for. Each process chooses for itself."""

import os
from functools import cache
from typing import NamedTuple

from gpu_blur.backends import Backend, cards
from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.errors import DeviceError
from gpu_blur.status import describe


class Choice(NamedTuple):
    backend: Backend
    notes: tuple[str, ...] = ()  # what the user should hear, one line each


def open_backend(device: str, threads: int) -> Choice:
    cards.check_device_name(device)
    if device == "cpu":
        return Choice(CpuBackend(threads))
    problem = cards.obstacle() or _open_cuda(threads, os.getpid())
    if isinstance(problem, Choice):
        return problem
    if device == "cuda":
        raise DeviceError(f"--device cuda cannot be used: {problem}")
    return Choice(CpuBackend(threads), (f"using the CPU: {problem}",) * bool(cards.card_count()))


@cache  # by process too, since CUDA does not survive a fork
def _open_cuda(threads: int, _process: int) -> Choice | str:
    from gpu_blur.backends.self_check import check_decoder, check_scoring
    from gpu_blur.decode.nvidia import BACKENDS, GpuDecoder

    try:
        from gpu_blur.backends.cuda import CudaBackend

        kernels_only = CudaBackend([], 1)
        check_scoring(kernels_only)
    except Exception as error:
        return (
            f"the GPU failed its self-check ({describe(error)}); make sure that the extra, cuda12 "
            "or cuda13, suits the driver that `nvidia-smi` shows, and run `gpu-blur doctor`"
        )
    decoders, notes = [], []
    for name in BACKENDS:
        try:
            decoder = GpuDecoder(name, threads)
            check_decoder(decoder, kernels_only)
            decoders.append(decoder)
        except Exception as error:
            notes.append(f"the {name} decoder is not used: {describe(error)}")
    return Choice(CudaBackend(decoders, threads), tuple(notes))
