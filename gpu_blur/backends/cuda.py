"""The CUDA back end. Reading, checking, decoding and computing each have their own batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import cupy
import numpy as np

from gpu_blur.backends import devices
from gpu_blur.backends.base import DecodedBatch, Key, Result
from gpu_blur.backends.cpu import encoded_size
from gpu_blur.backends.decode_jobs import DecodeJobs, checked_jobs
from gpu_blur.backends.decode_scheduler import HOST, DecodeScheduler, Images
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.decode import DecodeOptions
from gpu_blur.decode.inputs import Source
from gpu_blur.decode.nvidia import DeviceImage, GpuDecoder, keep_freed_memory
from gpu_blur.decode.types import Array
from gpu_blur.kernels import cuda
from gpu_blur.status import Rejected, Status

_BATCH_IMAGES, _BATCH_BYTES = 2048, 128 * 2**20
_BATCH_PIXELS = 512 * 2**20
# Three batches are in flight for each task, each with its pyramid and the decoder's buffers.
_FREE_BYTES_PER_PIXEL, _DECODED_BYTES_PER_PIXEL = 24, 6
_GROWTH = 1.1  # of the batches, after each that fits
_MEAN_TOLERANCE = 6  # grey levels; clipping moves a block's mean


class CudaBackend:
    """Computes on the current GPU, and decodes with `decoders` and on `host_threads` threads."""

    name = "cuda"
    xp: ModuleType = cupy
    patch_sums = staticmethod(cuda.patch_sums)

    def __init__(self, decoders: Sequence[GpuDecoder], host_threads: int) -> None:
        self.device, self.threads = cupy.cuda.Device(), host_threads
        self.notes: set[str] = set()
        self.scheduler = DecodeScheduler(decoders, host_threads, self.device, self.notes.add)
        self.decoder_names = [decoder.name for decoder in decoders]
        free = self.device.mem_info[0] // devices.processes_per_gpu()
        self.batch_pixels = self._most_pixels = min(free // _FREE_BYTES_PER_PIXEL, _BATCH_PIXELS)
        self._checking_stream = cupy.cuda.Stream(non_blocking=True)
        keep_freed_memory(_DECODED_BYTES_PER_PIXEL * self._most_pixels)

    def map_batches(
        self,
        items: Iterable[tuple[Key, Source]],
        options: DecodeOptions,
        function: Callable[[DecodedBatch[Key]], Result],
    ) -> Iterator[Result]:
        """Decode the items in batches, and yield `function` of each batch, in order."""

        def decode(jobs: DecodeJobs) -> tuple[DecodeJobs, Images]:
            return jobs, self.scheduler.decode(jobs, options)

        read = ((item[0], item[1]()) if callable(item[1]) else item for item in items)
        batches = batched(read, _BATCH_IMAGES, lambda item: encoded_size(item[1]), _BATCH_BYTES)
        checked = threaded_map(self.check, batches, threads=1, ahead=1)
        parts = (part for jobs in checked for part in self._within_budget(jobs))
        for jobs, images in threaded_map(decode, parts, threads=1, ahead=1):
            # XGBoost orders its work with the default stream only.
            with self.device, cupy.cuda.Stream.null:
                results = self._within_memory(jobs, images, options, function)
            yield from results

    def check(self, items: list[tuple[Any, Source]]) -> DecodeJobs:
        """Find the files that the GPU's decoders may have."""
        with self.device, self._checking_stream:
            return checked_jobs(items, has_decoders=bool(self.decoder_names))

    def adopt(self, image: Any) -> Array:
        """Return a caller's device array as CuPy's, on this GPU and its default stream."""
        is_cupy = isinstance(image, cupy.ndarray)
        is_dlpack = not is_cupy and hasattr(image, "__dlpack__")
        own = cupy.cuda.Device(image.__dlpack_device__()[1]) if is_dlpack else None
        array = image if is_cupy or is_dlpack else cupy.asarray(image)
        with own or array.device:
            # Our kernels run on the default stream. It waits for the producer's, on the device.
            cupy.cuda.Stream.null.wait_event(cupy.cuda.get_current_stream().record())
            with cupy.cuda.Stream.null:
                array = cupy.from_dlpack(image) if is_dlpack else array
            if array.device.id == self.device.id:
                return array
            array.device.synchronize()
        with self.device, cupy.cuda.Stream.null:  # A kernel would get another GPU's raw address.
            return array.copy()

    @staticmethod
    def to_host(array: Array) -> Array:
        """Return the array in NumPy, after waiting for the work that makes it."""
        is_on_device = hasattr(array, "__cuda_array_interface__")
        return cupy.asnumpy(cupy.asarray(array)) if is_on_device else array

    def _within_budget(self, jobs: DecodeJobs) -> Iterator[DecodeJobs]:
        """The budget is read again for each part, since it shrinks when memory runs out."""
        while len(jobs.keys):
            count = max(int(np.searchsorted(np.cumsum(jobs.pixels), self.batch_pixels, "right")), 1)
            yield jobs.part(slice(count))
            jobs = jobs.part(slice(count, None))

    def _within_memory(
        self,
        jobs: DecodeJobs,
        images: Images,
        options: DecodeOptions,
        function: Callable[[DecodedBatch[Key]], Result],
    ) -> list[Result]:
        """Call `function` on the batch, or on its halves if the GPU runs out of memory."""
        try:
            self._replace_stale(jobs, images, options)
            result = function(list(zip(jobs.keys, images, strict=True)))
            self.batch_pixels = min(int(self.batch_pixels * _GROWTH) + 1, self._most_pixels)
            return [result]
        except MemoryError:
            pass  # Leaving the handler first frees the arrays that its traceback holds.
        cupy.get_default_memory_pool().free_all_blocks()
        if len(images) == 1:
            failure = Rejected(Status.FAILED, "the GPU has too little memory; try --device cpu")
            return [function([(jobs.keys[0], failure)])]
        self.batch_pixels = max(min(self.batch_pixels, int(jobs.pixels.sum()) // 2), 1)
        halves = slice(len(images) // 2), slice(len(images) // 2, None)
        return [
            result
            for half in halves
            for result in self._within_memory(jobs.part(half), images[half], options, function)
        ]

    def _replace_stale(self, jobs: DecodeJobs, images: Images, options: DecodeOptions) -> None:
        """A decoder may skip an image, and leave zeros or old pixels. A few pixels show that."""
        planes = {
            index: image.pixels
            for index, image in enumerate(images)
            if type(getattr(image, "pixels", None)) is DeviceImage
        }
        if not planes or options.colour:
            return
        indices = np.fromiter(planes, int)
        corners, overall = cuda.probe_means([*planes.values()]).T
        is_off = abs(corners - jobs.first_means[indices]) > _MEAN_TOLERANCE
        is_off &= (jobs.orientations[indices] == 1) | (not options.upright)
        if len(stale := indices[is_off | (overall == 0)]):
            again = self.scheduler.on_host(jobs, stale, options, f"{HOST} after wrong pixels")
            for index, image in zip(stale.tolist(), again, strict=True):
                images[index] = image
