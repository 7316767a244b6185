"""The CPU back end."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from types import ModuleType

import numpy as np
from PIL import Image

from gpu_blur.backends.base import DecodedBatch, Key, Result
from gpu_blur.backends.watchdog import watched_decode
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.decode import Decoded, DecodeOptions, LargeFile
from gpu_blur.decode.inputs import Source
from gpu_blur.decode.types import Array
from gpu_blur.kernels import cpu
from gpu_blur.status import Rejected

# Enough to spread the cost of a NumPy or XGBoost call, and few enough to stay in the cache.
_BATCH_IMAGES = 32
_BATCH_PIXELS = 12_000_000
_THREAD_SHARE_BYTES = 2 * 2**20


class CpuBackend:
    """Decodes and computes on `threads` threads of this process."""

    name = "cpu"
    xp: ModuleType = np
    patch_sums = staticmethod(cpu.patch_sums)

    def __init__(self, threads: int = 1) -> None:
        self.threads, self.notes = threads, set[str]()
        # Once a block this large is freed, glibc keeps smaller ones for reuse. Otherwise every
        # batch's arrays are mapped and faulted in anew, which doubles the time of pooling.
        np.empty(30 * 2**20, np.uint8)

    def map_batches(
        self,
        items: Iterable[tuple[Key, Source]],
        options: DecodeOptions,
        function: Callable[[DecodedBatch[Key]], Result],
    ) -> Iterator[Result]:
        """Decode the items in batches, and yield `function` of each batch, in order."""

        def run(share: Iterable[tuple[Key, Source]]) -> Iterator[Result]:
            images = ((key, watched_decode(source, options)) for key, source in share)
            return map(function, batched(images, _BATCH_IMAGES, decoded_size, _BATCH_PIXELS))

        if self.threads == 1:
            return run(items)
        shares = batched(
            items, _BATCH_IMAGES, lambda item: encoded_size(item[1]), _THREAD_SHARE_BYTES
        )
        first = list(islice(shares, 2))
        if len(first) < 2:
            return run(chain(*first))
        lists = threaded_map(lambda share: list(run(share)), chain(first, shares), self.threads)
        return chain.from_iterable(lists)

    @staticmethod
    def to_host(array: Array) -> Array:
        """Return the array, which is on the host already."""
        return array


def decoded_size(item: tuple[object, Decoded | Rejected]) -> int:
    """Return the samples of a keyed image."""
    _, image = item
    return 0 if isinstance(image, Rejected) else image.pixels.size


def encoded_size(source: Source) -> int:
    """Return the bytes of a file, or for a decoded image those of a JPEG that takes as long."""
    if isinstance(source, bytes):
        return len(source)
    if isinstance(source, Image.Image):
        return source.width * source.height // 4
    if isinstance(source, LargeFile) or callable(source):
        return int(getattr(source, "size", 0))
    return int(getattr(source, "size", 0)) // 12
