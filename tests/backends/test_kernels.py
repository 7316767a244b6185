import re

import numpy as np
import pytest

from gpu_blur.features import layout
from gpu_blur.kernels import cuda, scan_check
from gpu_blur.kernels.sums import Sum
from tests.support import oracle


@pytest.mark.parametrize("grid", [1, 7, 12])
def test_one_batch_of_hard_planes_equals_the_oracle(cupy, grid):
    planes = list(oracle.hard_planes().values())
    windows = [layout.pyramid(*plane.shape).windows for plane in planes]
    mixed = [cupy.asarray(plane) if index % 2 else plane for index, plane in enumerate(planes)]
    expected = [oracle.patch_sums(*pair, grid) for pair in zip(planes, windows, strict=True)]
    np.testing.assert_array_equal(
        cupy.asnumpy(cuda.patch_sums(mixed, windows, grid).cells), np.concatenate(expected)
    )


def test_lag_counts_equal_the_oracle(cupy):
    planes = oracle.planes_for_lags()
    windows = [layout.pyramid(*plane.shape).windows[:6] for plane in planes]
    regions = [np.resize(np.array([4, 2, 0, 6], np.int32), len(own)) for own in windows]
    expected = list(map(oracle.lag_counts, planes, windows, regions))
    found = cuda.patch_sums(planes, windows, 12, np.concatenate(regions)).lags
    np.testing.assert_array_equal(cupy.asnumpy(found), np.concatenate(expected))


@pytest.mark.parametrize("view", [np.s_[3:90, 5:70], np.s_[::2, ::3], np.s_[::-1]])
def test_strided_device_planes(cupy, view):
    plane = oracle.hard_planes()["odd"]
    windows = layout.pyramid(*plane[view].shape).windows
    sums = cuda.patch_sums([cupy.asarray(plane)[view]], [windows], 5).cells
    np.testing.assert_array_equal(cupy.asnumpy(sums), oracle.patch_sums(plane[view], windows, 5))


def test_an_upload_is_not_overwritten_while_it_waits(cupy):
    uploads = [cuda._on_device([np.full((256, 256), value, np.uint8)] * 8) for value in range(4)]
    assert [np.unique(cupy.asnumpy(own[-1])).tolist() for _, own in uploads] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize(("module", "kernels"), [(cuda, 4), (scan_check, 1)])
def test_nvrtc_builds_with_no_spills(architecture, module, kernels):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(module.source().encode(), b"patch_sums.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}".encode(), b"--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    usage = re.findall(
        rb"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill", log
    )
    assert usage == [(b"0", b"0", b"0")] * kernels, log.decode()


@pytest.mark.gpu
def test_sobel_and_laplacian_sums_equal_cucims():
    filters = pytest.importorskip("cucim.skimage.filters")
    import cupy

    plane = np.random.default_rng(0).integers(0, 256, (402, 602), np.uint8)
    sums = (
        cuda.patch_sums([plane], [layout.whole_image(*plane.shape).windows], 1).cells.get().ravel()
    )
    grey = cupy.asarray(plane, cupy.float64)
    responses = {  # scikit-image's Sobel is divided by 4
        Sum.GX_SQUARED: 4 * filters.sobel_v(grey),
        Sum.GY_SQUARED: 4 * filters.sobel_h(grey),
        Sum.LAPLACIAN_SQUARED: filters.laplace(grey),
    }
    for slot, response in responses.items():
        assert sums[slot] == pytest.approx(float((response[1:-1, 1:-1] ** 2).sum()), rel=1e-9)
