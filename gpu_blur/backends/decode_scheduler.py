"""Shares a batch between the GPU's decoders and the host's cores, by their measured rates."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpu_blur.backends.decode_jobs import DecodeJobs
from gpu_blur.backends.watchdog import watched_decode
from gpu_blur.concurrency import batched
from gpu_blur.decode import Decoded, DecodeOptions, nvidia
from gpu_blur.decode.inputs import Source, decode_stacked
from gpu_blur.decode.nvidia import CUDA_DECODER, ENGINES, GpuDecoder
from gpu_blur.decode.types import Array
from gpu_blur.kernels.cpu import halve
from gpu_blur.status import Rejected, describe

HOST = "host"
# Even a slow decoder keeps a little work, so that its rate is known when the files change.
_LEAST_SHARE = 0.02
_HOST_CHUNK_IMAGES = 16
_HOST_CHUNK_PIXELS = 2_000_000
_REFUSALS_FORGIVEN = 2  # of whole batches in a row

Images = list[Any]  # Decoded or Rejected; None while an image waits for another decoder


class DecodeScheduler:
    """Runs all decoders at the same time, and gives each a share that suits its speed."""

    def __init__(
        self,
        decoders: Sequence[GpuDecoder],
        host_threads: int,
        device: Any,
        warn: Callable[[str], None],
    ) -> None:
        self._decoders, self._warn = {decoder.name: decoder for decoder in decoders}, warn
        self.rates = dict.fromkeys([*self._decoders, HOST], 0.0)  # pixels a second; 0 is unknown
        self._refusals = dict.fromkeys(self._decoders, 0)
        # CUDA's current device is a setting of each thread.
        self._host = ThreadPoolExecutor(host_threads, initializer=device.use)
        self._drivers = ThreadPoolExecutor(len(self.rates))

    def decode(self, jobs: DecodeJobs, options: DecodeOptions) -> Images:
        """Decode a batch, in order. What the engines refuse goes to CUDA, and then to the host."""
        images: Images = [None] * len(jobs.sources)

        def run(name: str, indices: Array, label: str = "") -> None:
            if not len(indices):
                return
            start = time.perf_counter()
            if name == HOST:
                results = self.on_host(jobs, indices, options, label or name)
            else:
                results = self._on_gpu(name, jobs, indices, options, label or name)
            for index, image in zip(indices.tolist(), results, strict=True):
                images[index] = image
            if not label:
                seconds = time.perf_counter() - start
                self._note_rate(name, int(jobs.pixels[indices].sum()) / seconds, any(results))

        shares = self.assign(jobs)
        list(self._drivers.map(run, shares, shares.values()))
        for name in self._decoders if None in images else ():
            for other in [CUDA_DECODER, HOST][
                name != ENGINES or CUDA_DECODER not in self._decoders :
            ]:
                refused = np.array([i for i in shares[name].tolist() if images[i] is None], int)
                run(other, refused, f"{other} after {name}")
        return images

    def assign(self, jobs: DecodeJobs) -> dict[str, Array]:
        """Give each decoder a run of the jobs, by index, so that all finish at the same time."""
        best = max(self.rates.values()) or 1.0
        rates = np.array([max(rate or best, best * _LEAST_SHARE) for rate in self.rates.values()])
        free, fixed = np.flatnonzero(jobs.is_checked), np.flatnonzero(~jobs.is_checked)
        pixels = jobs.pixels[free]
        # The host is the last. If it is busy with what only it can decode, it gets no more.
        seconds = min(jobs.pixels.sum() / rates.sum(), pixels.sum() / max(rates[:-1].sum(), 1e-9))
        ends = np.searchsorted(np.cumsum(pixels) - pixels / 2, np.cumsum(rates[:-1]) * seconds)
        *on_gpu, on_host = np.split(free, ends)
        return dict(zip(self.rates, [*on_gpu, np.concatenate([on_host, fixed])], strict=True))

    def on_host(
        self, jobs: DecodeJobs, indices: Array, options: DecodeOptions, label: str
    ) -> Images:
        """Decode some jobs on the host's threads. Arrays on the GPU are converted together."""
        pixels, sources = jobs.pixels.tolist(), jobs.sources
        arrays = {
            i: sources[i]
            for i in indices.tolist()
            if hasattr(sources[i], "__cuda_array_interface__")
        }
        done = self._host.submit(decode_stacked, arrays, options).result() if arrays else {}

        def run(chunk: list[int]) -> list[tuple[int, Decoded | Rejected]]:
            return [(index, _decode_halved(sources[index], options, label)) for index in chunk]

        rest = (index for index in indices.tolist() if index not in done)
        for some in self._host.map(
            run, batched(rest, _HOST_CHUNK_IMAGES, pixels.__getitem__, _HOST_CHUNK_PIXELS)
        ):
            done.update(some)
        return [done[index] for index in indices.tolist()]

    def _on_gpu(
        self, name: str, jobs: DecodeJobs, indices: Array, options: DecodeOptions, label: str
    ) -> Images:
        try:
            found = self._decoders[name].decode(
                [jobs.sources[i] for i in indices.tolist()], options
            )
        except nvidia.ERRORS as error:
            if "CUDA" in type(error).__name__:  # a fault, after which nothing works
                raise
            self._warn(f"the {name} decoder refused a batch: {describe(error)}")
            return [None] * len(indices)
        stored, turns = jobs.sizes[indices], jobs.orientations[indices]
        shown = np.where(turns[:, None] > 4, stored[:, ::-1], stored)
        expected, channels = shown if options.upright else stored, 3 if options.colour else 1
        turns = np.ones_like(turns) if options.upright else turns
        columns = (own.tolist() for own in (*shown.T, turns, *expected.T))
        return [
            Decoded(image, width, height, turn, label)
            if image and image.shape == (down, across, channels)
            else None
            for image, width, height, turn, across, down in zip(found, *columns, strict=True)
        ]

    def _note_rate(self, name: str, rate: float, has_decoded: bool) -> None:
        """One bad batch says nothing about a decoder's speed, but a run of them does."""
        self._refusals[name] = 0 if has_decoded else self._refusals.get(name, 0) + 1
        if has_decoded:
            self.rates[name] = (rate + (self.rates[name] or rate)) / 2
        elif self._refusals[name] > _REFUSALS_FORGIVEN:
            self.rates[name] = max(self.rates[name] / 2, 1)


def _decode_halved(source: Source, options: DecodeOptions, label: str) -> Decoded | Rejected:
    image = watched_decode(source, options)
    if isinstance(image, Rejected):
        return image
    pixels = image.pixels
    if not options.colour and not hasattr(pixels, "__cuda_array_interface__"):
        # A small file can hold a huge image, and a batch holds many.
        for _ in range(options.halvings(*pixels.shape)):
            pixels = halve(np.ascontiguousarray(pixels))
    return Decoded(pixels, *image[1:4], label)
