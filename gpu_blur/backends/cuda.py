"""The CUDA back end. Reading, checking, decoding and computing each have their own batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from types import ModuleType
from typing import Any

import cupy
import numpy as np

from gpu_blur.backends import devices
from gpu_blur.backends.base import DecodedBatch, Key, Result
from gpu_blur.backends.cpu import decoded_size, encoded_size
from gpu_blur.backends.decode_jobs import DecodeJobs, checked_jobs
from gpu_blur.backends.decode_scheduler import HOST, DecodeScheduler, Images
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.decode import Decoded, DecodeOptions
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
        decoded = threaded_map(decode, parts, threads=1, ahead=1)
        # The model's cost is per call, and once halved, many more images fit in a batch.
        halved = chain.from_iterable(self._confirmed(*own, options) for own in decoded)
        for batch in batched(halved, _BATCH_IMAGES, decoded_size, self.batch_pixels):
            # XGBoost orders its work with the default stream only.
            with self.device, cupy.cuda.Stream.null:
                results = self._within_memory(batch, function)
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
        self, batch: DecodedBatch[Key], function: Callable[[DecodedBatch[Key]], Result]
    ) -> list[Result]:
        """Call `function` on the batch, or on its halves if the GPU runs out of memory."""
        with suppress(MemoryError):  # Leaving it first frees the arrays that its traceback holds.
            result = function(batch)
            self.batch_pixels = min(int(self.batch_pixels * _GROWTH) + 1, self._most_pixels)
            return [result]
        self._shrink(sum(map(decoded_size, batch)))
        if len(batch) == 1:
            failure = Rejected(Status.FAILED, "the GPU has too little memory; try --device cpu")
            return [function([(batch[0][0], failure)])]
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        return [result for half in halves for result in self._within_memory(half, function)]

    def _shrink(self, too_many_pixels: int) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        self.batch_pixels = max(min(self.batch_pixels, too_many_pixels // 2), 1)

    def _confirmed(
        self, jobs: DecodeJobs, images: Images, options: DecodeOptions
    ) -> Iterable[tuple[Any, Any]]:
        """Halve what the GPU has decoded, and have the host decode again what looks wrong."""
        own = [i for i, image in enumerate(images) if type(image) is Decoded and _is_gpus(image)]
        if own and not options.colour:
            indices, planes = np.array(own), [images[index].pixels for index in own]
            is_turned = (jobs.orientations[indices] != 1) & options.upright
            try:
                with self.device, cupy.cuda.Stream.null:
                    halved = cuda.halved(planes, options)
                    # This waits, so the decoder may then have its buffers back.
                    stale = indices[_looks_stale(planes, jobs.first_means[indices], is_turned)]
                for place, plane in halved.items():
                    images[own[place]] = Decoded(plane, *images[own[place]][1:])
            except MemoryError:
                self._shrink(int(jobs.pixels.sum()))
                stale = indices
            again = self.scheduler.on_host(jobs, stale, options, f"{HOST} after doubtful pixels")
            for index, image in zip(stale.tolist(), again, strict=True):
                images[index] = image
        return zip(jobs.keys, images, strict=True)


def _is_gpus(image: Decoded) -> bool:
    return type(image.pixels) is DeviceImage


def _looks_stale(planes: list[Array], first_means: Array, is_turned: Array) -> Array:
    """A decoder may skip an image, and leave zeros or old pixels. A few pixels show that."""
    corners, overall = cuda.probe_means(planes).T
    return (abs(corners - first_means) > _MEAN_TOLERANCE) & ~is_turned | (overall == 0)
