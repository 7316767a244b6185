"""The CUDA back end. Reading, decoding and computing each work on a batch of their own."""

from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType

import cupy
import numpy as np

from gpu_blur.backends import Finish, T, finished
from gpu_blur.backends.cpu import encoded_size
from gpu_blur.backends.lanes import Job, Lanes
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.decode import Decoded, Request
from gpu_blur.decode.held import Source
from gpu_blur.decode.nvidia import GpuDecoder, header_if_plain
from gpu_blur.decode.types import Array
from gpu_blur.features import cuda
from gpu_blur.features.sums import Sum
from gpu_blur.status import Rejected, Status

_BATCH_IMAGES = 2048
_BATCH_PIXELS = 512 * 2**20
# Three batches are in flight for each task, each with its pyramid and the decoder's buffers.
_FREE_BYTES_PER_PIXEL = 24
_TAIL_ROWS = 8
_PAPER_WHITE = 250

FAULTS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)


class CudaBackend:
    name = "cuda"
    xp: ModuleType = cupy
    patch_sums = staticmethod(cuda.patch_sums)

    def __init__(self, decoders: Sequence[GpuDecoder], host_threads: int) -> None:
        self.device = cupy.cuda.Device()
        self.lanes = Lanes(decoders, host_threads, self.device)
        self.decoder_names = [decoder.name for decoder in decoders]
        self.batch_pixels = min(self.device.mem_info[0] // _FREE_BYTES_PER_PIXEL, _BATCH_PIXELS)

    def process(
        self, sources: Iterable[Source], request: Request, finish: Finish[T]
    ) -> Iterator[T | Rejected]:
        def decode(jobs: list[Job]) -> tuple[list[Job], list[Decoded | Rejected]]:
            return jobs, self.lanes.decode(jobs, request)

        # The budget is read anew for each image, since it shrinks when memory runs out.
        batches = batched(
            map(_job, sources), _BATCH_IMAGES, lambda job: job.pixels / self.batch_pixels
        )
        for jobs, images in threaded_map(decode, batches, threads=1, ahead=1):
            # XGBoost orders its work with the default stream only.
            with self.device, cupy.cuda.Stream.null:
                results = self._within_memory(jobs, images, request, finish)
            yield from results

    @staticmethod
    def to_host(array: Array) -> Array:
        return (
            cupy.asnumpy(cupy.asarray(array))
            if hasattr(array, "__cuda_array_interface__")
            else array
        )

    def _within_memory(
        self, jobs: list[Job], images: list[Decoded | Rejected], request: Request, finish: Finish[T]
    ) -> list[T | Rejected]:
        try:
            for index in [] if request.colour else self._doubtful(images):
                images[index] = self.lanes.decode_on_host(jobs[index].source, request)
            return finished(images, finish)
        except MemoryError:
            pass  # Leaving the handler first lets go of the arrays that its traceback holds.
        cupy.get_default_memory_pool().free_all_blocks()
        if len(jobs) == 1:
            return [Rejected(Status.FAILED, "the GPU has too little free memory; try --device cpu")]
        self.batch_pixels = max(min(self.batch_pixels, sum(job.pixels for job in jobs) // 2), 1)
        halves = slice(len(jobs) // 2), slice(len(jobs) // 2, None)
        return [
            result
            for half in halves
            for result in self._within_memory(jobs[half], images[half], request, finish)
        ]

    def _doubtful(self, images: Sequence[Decoded | Rejected]) -> list[int]:
        """A scan that ran out of data leaves a flat bottom. White is padding, and common."""
        planes = {
            index: image.pixels
            for index, image in enumerate(images)
            if isinstance(image, Decoded) and image.decoder in self.decoder_names
        }
        if not planes:
            return []
        tails = [
            np.array([[0, plane.shape[0] - _TAIL_ROWS, 0, _TAIL_ROWS, plane.shape[1]]], np.int32)
            for plane in planes.values()
        ]
        sums = cupy.asnumpy(self.patch_sums(list(planes.values()), tails, 1))[:, :, 0, 0]  # waits
        is_flat = sums[:, Sum.GRADIENT_PEAK] == 0
        is_white = sums[:, Sum.GREY] >= _PAPER_WHITE * sums[:, Sum.PIXELS]
        return [index for index, doubt in zip(planes, is_flat & ~is_white, strict=True) if doubt]


def _job(source: Source) -> Job:
    source = source() if callable(source) else source
    header = header_if_plain(source)
    return Job(source, header, header.width * header.height if header else 8 * encoded_size(source))
