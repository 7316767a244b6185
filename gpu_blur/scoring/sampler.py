"""Settles plainly sharp JPEGs from a few bands, for --quick. All else is left to decode."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from gpu_blur import storage
from gpu_blur.backends.cpu import CpuBackend, encoded_size
from gpu_blur.backends.watchdog import watch_this_thread
from gpu_blur.concurrency import batched
from gpu_blur.decode.bands import BandedJpeg, Read
from gpu_blur.decode.limits import MAX_FILE_BYTES
from gpu_blur.decode.types import Array
from gpu_blur.errors import StoreError
from gpu_blur.model import Model
from gpu_blur.sources import changes, files, names
from gpu_blur.status import Sampled
from gpu_blur.storage import Entry

# Where each band starts, as a share of the scan's bytes, and the limit that the gate's mean so far
# must be under. The gate estimates twice the full score. Subjects lie near the middle.
_BANDS = ((0.42, 0.08), (0.62, 0.18), (0.22, 0.22))
_MOST_DOUBT = len(_BANDS) * _BANDS[-1][1]  # With a larger sum, no more bands could settle it.
_EXTENSIONS = ("jpg", "jpeg", "jpe", "jfif", "mpo", "")
_LEAST_BYTES = 100_000
_BATCH_IMAGES, _BATCH_BYTES = 96, 32 * 2**20


@dataclass
class _Image:
    key: Any
    source: Any  # An Entry is a file that has not been read.
    is_in_doubt: bool
    jpeg: BandedJpeg | None = None
    checksum: int = 0
    band: Array | None = None
    scores: list[float] = field(default_factory=list)


class Sampler:
    """Runs the gate on the CPU, since bands are decoded there whatever the back end."""

    def __init__(self, gate: Model) -> None:
        self._predictor = gate.predictor(CpuBackend())
        self._options = gate.extractor.decode_options

    def sift(
        self, items: Iterable[tuple[Any, Any]], largest: int, threads: int
    ) -> Iterator[tuple[Any, Any]]:
        """Yield the items in order, each as `Sampled` or as before. An Entry is read if it must be.

        `largest` is about the most bytes of one item, and limits how far ahead they are read.
        """
        images: Iterator[_Image] = (_Image(*item, _may_have_bands(item[1])) for item in items)
        for share, _ in _BANDS:
            read = partial(self._read_band, share)
            images = self._judged(files.map_reads(read, images, _is_remote, largest, threads))
        return files.map_reads(_read_whole, images, _is_remote, largest)

    def _read_band(self, share: float, image: _Image) -> _Image:
        source = image.source
        if image.is_in_doubt and isinstance(source, bytes):
            self._decode(image, lambda at, count: source[at : at + count], len(source), share)
        elif image.is_in_doubt:
            # Reading the whole file meets the fault again, and gives its row.
            with suppress(OSError, StoreError), storage.Ranges(source.path, source.size) as file:
                self._decode(image, file.read, source.size, share)
                if file.is_downloaded and len(data := file.read(0, source.size)) == source.size:
                    image.source = data
        return image

    def _decode(self, image: _Image, read: Read, size: int, share: float) -> None:
        if not image.jpeg and (jpeg := BandedJpeg.open(read, size, self._options)):
            tail = read(size - changes.TAIL_BYTES, changes.TAIL_BYTES + 1)
            if len(tail) == changes.TAIL_BYTES and jpeg.has_end(read, tail):
                image.jpeg, image.checksum = jpeg, changes.checksum_of_tail(tail)
        image.band = image.jpeg.band(read, share) if image.jpeg else None

    def _judged(self, images: Iterator[_Image]) -> Iterator[_Image]:
        for batch in batched(images, _BATCH_IMAGES, _bytes_held, _BATCH_BYTES):
            watch_this_thread()
            bands = [image.band for image in batch if image.band is not None]
            scores = iter(self._predictor(bands)["blur_score"].tolist() if bands else ())
            for image in batch:
                image.is_in_doubt = image.band is not None and _weigh(image, next(scores))
                image.band = None
            yield from batch


def _weigh(image: _Image, score: float) -> bool:
    """Settle the image if its bands allow that, and tell whether another could help."""
    image.scores.append(score)
    mean, (_, limit) = fmean(image.scores), _BANDS[len(image.scores) - 1]
    if image.jpeg and mean < limit:
        image.source = Sampled(round(mean / 2, 6), *image.jpeg.size, image.checksum)
        return False
    return sum(image.scores) < _MOST_DOUBT


def _may_have_bands(source: Any) -> bool:
    if isinstance(source, Entry):
        is_named = names.extension(source.path) in _EXTENSIONS
        return is_named and _LEAST_BYTES <= (source.size or 0) <= MAX_FILE_BYTES
    return isinstance(source, bytes) and len(source) >= _LEAST_BYTES


def _read_whole(image: _Image) -> tuple[Any, Any]:
    source = image.source
    return image.key, files.content_of(source) if isinstance(source, Entry) else source


def _is_remote(image: _Image) -> bool:
    return isinstance(image.source, Entry) and storage.is_remote(image.source.path)


def _bytes_held(image: _Image) -> int:
    return 0 if isinstance(image.source, Entry) else encoded_size(image.source)
