"""The CPU back end."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from types import ModuleType

import numpy as np
from PIL import Image

from gpu_blur.backends import Finish, T, finished
from gpu_blur.backends.watchdog import watched_decode
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.decode import Decoded, LargeFile, Request
from gpu_blur.decode.held import Source
from gpu_blur.decode.types import Array
from gpu_blur.features import cpu
from gpu_blur.status import Rejected

# Enough to spread the cost of a NumPy or XGBoost call, and few enough to stay in the cache.
_BATCH_IMAGES = 32
_BATCH_PIXELS = 12_000_000
_THREAD_SHARE_BYTES = 2 * 2**20


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np
    patch_sums = staticmethod(cpu.patch_sums)

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        # Once a block this large is freed, glibc keeps smaller ones for reuse. Otherwise every
        # batch's arrays are mapped and faulted in anew, which doubles the time of pooling.
        np.empty(30 * 2**20, np.uint8)

    def process(
        self, sources: Iterable[Source], request: Request, finish: Finish[T]
    ) -> Iterator[T | Rejected]:
        def run(share: Iterable[Source]) -> Iterator[T | Rejected]:
            images = (watched_decode(source, request) for source in share)
            for batch in batched(images, _BATCH_IMAGES, _pixels, _BATCH_PIXELS):
                yield from finished(batch, finish)

        if self.threads == 1:
            return run(sources)
        shares = batched(sources, _BATCH_IMAGES, encoded_size, _THREAD_SHARE_BYTES)
        first = list(islice(shares, 2))
        if len(first) < 2:
            return run(chain(*first))
        lists = threaded_map(lambda share: list(run(share)), chain(first, shares), self.threads)
        return chain.from_iterable(lists)

    @staticmethod
    def to_host(array: Array) -> Array:
        return array


def _pixels(image: Decoded | Rejected) -> int:
    return 0 if isinstance(image, Rejected) else int(image.pixels.size)


def encoded_size(source: Source) -> int:
    """For a held image, the size of a JPEG that takes about as long."""
    if isinstance(source, bytes):
        return len(source)
    if isinstance(source, Image.Image):
        return source.width * source.height // 4
    if isinstance(source, LargeFile) or callable(source):
        return int(getattr(source, "size", 0))
    return int(getattr(source, "size", 0)) // 12
