"""The stage that runs our kernels under compute-sanitizer."""

import shutil
import subprocess
import sys

import numpy as np

from bench.gpu_stages.inputs import IS_REHEARSAL, Figures
from gpu_blur.decode.jpeg_plan import plan_files
from gpu_blur.features import layout
from gpu_blur.kernels import cuda, scan_check
from gpu_blur.scoring.self_check import built_in_files, built_in_planes, damaged_files

_PROGRAM = "compute-sanitizer"
_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_LAUNCH = [sys.executable, "-c", f"from {__name__} import launch_kernels; launch_kernels()"]


def launch_kernels() -> None:
    """Launch each kernel, and none from a decoder or XGBoost, whose reports are not ours."""
    import cupy

    cupy.cuda.set_allocator(None)  # In the pool, a read past an array lands in valid memory.
    planes = list(map(cupy.asarray, built_in_planes()))
    windows = [layout.pyramid(*plane.shape).windows for plane in planes]
    regions = np.resize(np.array([4, 2, 0, 6], np.int32), sum(map(len, windows)))
    for sums in cuda.patch_sums(planes, windows, 12, regions):
        cupy.asnumpy(sums)
    cuda.probe_means(planes)
    whole = built_in_files()[1]
    for data in [whole, *damaged_files(whole)]:  # alone, so that each ends with its array
        scan_check.whole_scans(plan_files([data]))


def sanitizer(_: list[str]) -> Figures:
    """Look for bad addresses, races, unset memory and wrong barriers in our kernels."""
    if IS_REHEARSAL:
        subprocess.run(_LAUNCH, check=True)
        yield "launched, not checked", {}
    elif not shutil.which(_PROGRAM):
        yield "not run", {"Note": f"{_PROGRAM} is not on the PATH; the CUDA toolkit has it"}
    else:
        for tool in _TOOLS:
            options = ["--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
            options += ["--show-backtrace", "device"]
            done = subprocess.run([_PROGRAM, *options, *_LAUNCH], capture_output=True, text=True)
            report = f"{done.stdout[:1500]}{done.stderr[-500:]}".strip()
            yield "failed" if done.returncode else tool, {"Note": f"{tool}: {report}"}
