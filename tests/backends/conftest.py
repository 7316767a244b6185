import shutil
import sys

import pytest

from gpu_blur.kernels import cuda, scan_check
from gpu_blur.scoring import backend_selection
from tests.support import simulated_gpu


@pytest.fixture
def simulated(monkeypatch):
    pytest.importorskip("cupy")
    pytest.importorskip("nvidia.nvimgcodec")
    if not shutil.which("g++"):
        pytest.skip("the kernels' CPU harness needs g++")

    def forget():
        sys.modules.pop("gpu_blur.backends.cuda", None)
        cuda._kernel.cache_clear()
        scan_check._kernel.cache_clear()
        backend_selection._open_cuda.cache_clear()

    forget()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    simulated_gpu.install(monkeypatch.setitem, monkeypatch.setattr)
    for name, value in vars(simulated_gpu.faults).items():
        monkeypatch.setattr(simulated_gpu.faults, name, value)  # restored afterwards
    yield simulated_gpu
    forget()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """Runs a test on the simulated GPU, and on a real one where there is one."""
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    import cupy

    return cupy
