"""The product's CUDA back end on the null device. Import it first in a new process."""

from tests.support import null_gpu

null_gpu.install()

import cupy  # noqa: E402
import numpy as np  # noqa: E402
from nvidia import nvimgcodec  # noqa: E402

from gpu_blur.backends import cuda, devices  # noqa: E402
from gpu_blur.decode.jpeg_plan import BLOCKS  # noqa: E402
from gpu_blur.decode.nvidia import BACKENDS, GpuDecoder  # noqa: E402
from gpu_blur.features import spec  # noqa: E402
from gpu_blur.kernels import scan_check  # noqa: E402
from gpu_blur.model import trees  # noqa: E402
from gpu_blur.scoring import backend_selection  # noqa: E402


def open_null_backend(width, height):
    """Make `--device cuda` open a back end whose decoders decode nothing."""
    real = nvimgcodec.as_image(np.zeros((height, width, 1), np.uint8))

    class Image:
        # The library makes no image on a device without a driver. This is the same work.
        __cuda_array_interface__ = property(lambda _: real.__array_interface__)

    class Decoder:
        def __init__(self, **_):
            pass

        def decode(self, files, **_):
            streams = list(map(nvimgcodec.CodeStream, files))  # as the real one does
            return [Image() for _ in streams]

    # Where the path turns on a value from the device, it takes the way of good photos.
    whole_scans, is_blank = scan_check.whole_scans, spec.is_blank
    scan_check.whole_scans = lambda plans: whole_scans(plans) | (plans.rows[:, BLOCKS] > 0)
    spec.is_blank = lambda sums: np.zeros(len(is_blank(sums)), bool)
    cuda._MEAN_TOLERANCE, probe_means = np.inf, cuda.cuda.probe_means
    cuda.cuda.probe_means = lambda planes: np.ones_like(probe_means(planes))
    nvimgcodec.Decoder, devices._DEVICE_FILES = Decoder, ("/dev/null",)

    class Booster:
        def inplace_predict(self, inputs, **_):
            return cupy.zeros(len(inputs), np.float32)

    trees.TreeModel._booster, trees._move_to_gpu = lambda _: Booster(), lambda *_: None
    backend = cuda.CudaBackend([GpuDecoder(name, 1) for name in BACKENDS], 1)
    backend.scheduler.assign = lambda jobs, own=backend.scheduler.assign: _not_for_host(
        own(jobs), jobs
    )
    backend_selection._open_cuda = lambda *_: backend_selection.OpenedBackend(backend)
    return backend


def _not_for_host(shares, jobs):
    first, second, host = shares
    is_checked = jobs.is_checked[shares[host]]
    moved = np.concatenate([shares[first], shares[host][is_checked]])
    return {first: moved, second: shares[second], host: shares[host][~is_checked]}
