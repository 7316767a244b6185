"""Scores images that the caller already holds."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from gpu_blur import storage
from gpu_blur.backends import devices
from gpu_blur.columns import Columns, to_verdicts
from gpu_blur.concurrency import usable_cores
from gpu_blur.decode.inputs import Source
from gpu_blur.errors import DeviceError
from gpu_blur.model import read_model_file
from gpu_blur.model.gate import can_sample
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources import files
from gpu_blur.status import Rejected, Status, Verdict, rejection_for_io
from gpu_blur.storage import Entry
from gpu_blur.threshold import LEAST_SAMPLED_THRESHOLD, apply_threshold

log = logging.getLogger(__name__)

_REMOTE_READ_BYTES = 2**20  # A request takes about as long as scoring this much.
_CAMERA_FILE_BYTES = 4 * 2**20
_State = tuple[bytes, str, float, int | None, bool]


class Scorer:
    """Scores paths, bytes, binary files, PIL images, and NumPy, CuPy or torch arrays.

    It can be pickled, and is thread-safe.
    An array is (H, W), (H, W, C) or (C, H, W), with grey, RGB or RGBA in any integer or float type.
    A bad image gives a verdict with its status and cause, and raises nothing.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        threshold: float | None = None,
        threads: int | None = None,
        quick: bool = False,
    ) -> None:
        devices.check_device_name(device)
        if device == "cuda" and (reason := devices.unavailable_reason()):
            raise DeviceError(f"device='cuda' cannot be used: {reason}")
        file = read_model_file(model)
        threshold = file.threshold(threshold)
        quick = quick and can_sample(file, threshold)
        self.__setstate__((file.data, device, threshold, threads, quick))

    def __getstate__(self) -> _State:
        return self._model_file, self._device, self.threshold, self._threads, self._quick

    def __setstate__(self, state: _State) -> None:
        self._model_file, self._device, self.threshold, self._threads, self._quick = state
        threads = self._threads or usable_cores()
        self._context = ScoringContext(self._model_file, self._device, threads)
        self._logged: set[str] = set()

    def __call__(self, images: Any) -> Any:
        """Call `score_batch` for a list, tuple, iterator or 4-D array, and otherwise `score`."""
        is_batch = isinstance(images, list | tuple | Iterator) or getattr(images, "ndim", 0) == 4
        return self.score_batch(images) if is_batch and not _is_file(images) else self.score(images)

    def score(self, image: Any) -> Verdict:
        """Score one image."""
        return self.score_batch([image])[0]

    def score_batch(self, images: Iterable[Any]) -> list[Verdict]:
        """Score many images, and return their verdicts in the same order."""
        return list(self.score_stream(images))

    def score_stream(self, images: Iterable[Any]) -> Iterator[Verdict]:
        """Yield the verdicts in order, and read only a few images ahead."""
        if isinstance(images, str | bytes) or _is_file(images):
            raise TypeError("a batch is a list of images; `score` takes one")
        scorer = self._context.scorer()
        self._log_notes()
        items: Iterator[tuple[int, Source]]
        items = enumerate(_source(image, scorer.backend) for image in images)
        if self._quick and self.threshold >= LEAST_SAMPLED_THRESHOLD:
            items = ((key, own.entry() if type(own) is _Unread else own) for key, own in items)
            items = self._context.sampler().sift(items, _CAMERA_FILE_BYTES, scorer.backend.threads)
        return chain.from_iterable(map(self._verdicts, scorer.score(items)))

    @property
    def device(self) -> str:
        """Say where scoring really runs: "cpu" or "cuda"."""
        name = self._context.backend().name
        self._log_notes()
        return name

    def _verdicts(self, batch: Columns) -> Iterator[Verdict]:
        batch["is_blurred"] = apply_threshold(
            batch["blur_score"], self.threshold, batch["is_sampled"]
        )
        return to_verdicts(batch)

    def _log_notes(self) -> None:
        for note in self._context.notes - self._logged:
            self._logged.add(note)
            log.warning(note)


def _source(image: Any, backend: Any) -> Source:
    if isinstance(image, bytes | Image.Image | np.ndarray):
        return image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return _Unread(storage.absolute(image))
    if isinstance(image, dict) and {"bytes", "path"} & image.keys():  # Hugging Face's, undecoded
        return _source(image.get("bytes") or image.get("path"), backend)
    if _is_file(image):
        return _read_file_object(image)
    if image is None:
        return Rejected(Status.MISSING, "there is no image")
    on_gpu = backend.name == "cuda"
    torch = sys.modules.get("torch")
    if torch and isinstance(image, torch.Tensor):
        image = image.detach().float() if image.dtype == torch.bfloat16 else image.detach()
        if not (on_gpu and image.is_cuda):
            return image.cpu().numpy()
    if hasattr(image, "__cuda_array_interface__"):
        import cupy

        return backend.adopt(image) if on_gpu else cupy.asnumpy(image)
    raise TypeError(
        f"an image is a path, bytes, a binary file, a PIL image or an array, "
        f"not {type(image).__name__}"
    )


def _is_file(image: Any) -> bool:
    return callable(getattr(image, "read", None))


def _read_file_object(file: Any) -> Source:
    """Read it from its start, as Pillow does, and leave its position as it was."""
    if isinstance(file, io.TextIOBase):
        raise TypeError("an image file must be opened in binary mode, with 'rb'")
    try:
        if not getattr(file, "seekable", bool)():
            return bytes(file.read())
        position = file.tell()
        file.seek(0)
        data = file.read()
        file.seek(position)
    except Exception as error:
        return rejection_for_io(error)
    return bytes(data)


class _Unread:
    """A file that the decoding thread reads. Its size lets a batch be shared out evenly."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._entry = None if storage.is_remote(path) else storage.entry_of(path)
        self.size = (self._entry.size or 0) if self._entry else _REMOTE_READ_BYTES

    def entry(self) -> Entry:
        return self._entry or storage.entry_of(self._path)

    def __call__(self) -> Source:
        return files.content_of(self.entry())
