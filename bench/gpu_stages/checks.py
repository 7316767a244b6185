"""The stages that ask whether the GPU path is right."""

import ctypes
import subprocess
import sys
from importlib import import_module

import numpy as np

from bench.gpu_stages.inputs import FULL_HD, IS_REHEARSAL, SMALL, Figures, files_of
from gpu_blur.concurrency import usable_cores
from gpu_blur.decode import DecodeOptions, nvidia
from gpu_blur.engine.gpu_workers import share_of
from gpu_blur.scoring.backend_selection import open_backend
from gpu_blur.scoring.self_check import damaged_files
from gpu_blur.status import describe

_PACKAGES = "numba simplejpeg xgboost distributed cryptography.x509 nvidia.nvimgcodec cucim.skimage"
_SPIN = """extern "C" __global__ void spin() {
    for (long long start = clock64(); clock64() - start < 400000000;) {}
}"""


def machine(_: list[str]) -> Figures:
    """Say what the machine has, and which decoders pass the self-check."""
    processes, threads = share_of(1, usable_cores())
    yield "one GPU gets", {"Note": f"{processes} processes of {threads} threads"}
    loaders = dict.fromkeys(_PACKAGES.split(), import_module) | {"libnvcuvid.so.1": ctypes.CDLL}
    for name, load in loaders.items():  # The JPEG engines need the last.
        try:
            load(name)
            yield name, {"Note": "loads"}
        except Exception as error:
            yield name, {"Note": describe(error)}
    backend, notes = open_backend("cuda", threads)
    yield "decoders", {"Note": "; ".join([*backend.decoder_names, *notes])}


def tests(_: list[str]) -> Figures:
    """Run the tests that need a GPU."""
    for package in ("pytest", "skimage"):
        import_module(package)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/backends"]
    done = subprocess.run(
        command + ["--collect-only"] * IS_REHEARSAL, capture_output=True, text=True
    )
    outcome = "collected, not run" if IS_REHEARSAL else "passed"
    yield "failed" if done.returncode else outcome, {"Note": done.stdout[-1500:]}


def damage(_: list[str]) -> Figures:
    """Show what each decoder would do with damaged files, and that our check holds them back."""
    backend = open_backend("cuda", usable_cores()).backend
    for size in (SMALL, FULL_HD):
        good = files_of(size)[0]
        bad = damaged_files(good)
        is_checked = backend.check(list(enumerate([good, *bad]))).is_checked.tolist()
        if is_checked != [True] + [False] * len(bad):
            yield "failed", {"Note": f"the check of the scans gives {is_checked} at {size}"}
        for name in backend.decoder_names:
            decoder, accepted, lost = nvidia.GpuDecoder(name, 4), 0, 0
            for data in bad:
                try:
                    first, *others = decoder.decode([data, *[good] * 8], DecodeOptions())
                except nvidia.ERRORS:
                    first, *others = [None] * 9
                accepted, lost = accepted + bool(first), lost + others.count(None)
            cells = {"Damaged": len(bad), "Decoded with no error": accepted}
            yield f"{size}, {name}", cells | {"Whole neighbours refused": lost}


def race(_: list[str]) -> Figures:
    """Queue two uploads behind a slow kernel. The second must not overwrite the first."""
    import cupy

    from gpu_blur.kernels import cuda

    def upload(value: int) -> object:
        return cuda._on_device([np.full((256, 256), value, np.uint8)] * 8)[1][-1]

    upload(0)  # so that the pools have buffers, since making one would wait
    cupy.cuda.Device().synchronize()
    if not IS_REHEARSAL:
        cupy.RawKernel(_SPIN, "spin")((1,), (1,), ())
    found = [np.unique(cupy.asnumpy(own)).tolist() for own in [upload(1), upload(2)]]
    yield "passed" if found == [[1], [2]] else "failed", {"Note": f"the uploads hold {found}"}
