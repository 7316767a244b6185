"""Scores images that the caller already holds."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from gpu_blur.backends import cards
from gpu_blur.backends.choice import open_backend
from gpu_blur.concurrency import usable_cores
from gpu_blur.decode.held import Source
from gpu_blur.engine.judge import Judge
from gpu_blur.engine.pool import log
from gpu_blur.errors import DeviceError
from gpu_blur.model import parse_model, read_model_file
from gpu_blur.sources import files, store
from gpu_blur.status import DEFAULT_THRESHOLD, Rejected, Status, Verdict, check_threshold

_REMOTE_READ_BYTES = 2**20  # A request takes about as long as scoring this much.


class Scorer:
    """Takes paths, bytes, PIL images, and NumPy, CuPy or torch arrays. Pickles; is thread-safe.

    An array is (H, W), (H, W, C) or (C, H, W), with grey, RGB or RGBA in any integer or float type.
    A bad image gives a verdict with its status and cause, and raises nothing.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: str = "auto",
        *,
        threshold: float = DEFAULT_THRESHOLD,
        threads: int | None = None,
    ) -> None:
        cards.check_device_name(device)
        check_threshold(threshold)
        if device == "cuda" and (obstacle := cards.obstacle()):
            raise DeviceError(f"device='cuda' cannot be used: {obstacle}")
        self.__setstate__((read_model_file(model).data, device, threshold, threads))

    def __getstate__(self) -> tuple[bytes, str, float, int | None]:
        return self._model_file, self._device, self.threshold, self._threads

    def __setstate__(self, state: tuple[bytes, str, float, int | None]) -> None:
        self._model_file, self._device, self.threshold, self._threads = state
        self._judges: dict[
            int, Judge
        ] = {}  # by process, since neither threads nor CUDA survive a fork
        self._lock = threading.Lock()

    def __call__(self, images: Any) -> Any:
        """`score` for one image; `score_batch` for a list, a tuple or a 4-D array."""
        is_batch = isinstance(images, list | tuple | Iterator) or getattr(images, "ndim", 0) == 4
        return self.score_batch(images) if is_batch else self.score(images)

    def score(self, image: Any) -> Verdict:
        return self.score_batch([image])[0]

    def score_batch(self, images: Iterable[Any]) -> list[Verdict]:
        return list(self.score_stream(images))

    def score_stream(self, images: Iterable[Any]) -> Iterator[Verdict]:
        """In order, reading only a little ahead."""
        if isinstance(images, str | bytes):
            raise TypeError("a batch is a list of images; `score` takes one")
        judge = self._judge()
        sources = (_source(image, on_gpu=judge.backend.name == "cuda") for image in images)
        return judge.score(sources, self.threshold)

    @property
    def device(self) -> str:
        """Where scoring really runs: "cpu" or "cuda"."""
        return self._judge().backend.name

    def _judge(self) -> Judge:
        if judge := self._judges.get(os.getpid()):
            return judge
        with self._lock:
            if os.getpid() not in self._judges:
                backend, notes = open_backend(self._device, self._threads or usable_cores())
                judge = self._judges[os.getpid()] = Judge(parse_model(self._model_file), backend)
                for note in (*notes, *judge.predict.notes):
                    log.warning(note)
        return self._judges[os.getpid()]


def _source(image: Any, *, on_gpu: bool) -> Source:
    if isinstance(image, bytes | Image.Image | np.ndarray):
        return image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return _Unread(store.absolute(image))
    if isinstance(image, dict) and {"bytes", "path"} & image.keys():  # Hugging Face's, undecoded
        return _source(image.get("bytes") or image.get("path"), on_gpu=on_gpu)
    if image is None:
        return Rejected(Status.MISSING, "there is no image")
    torch = sys.modules.get("torch")
    if torch and isinstance(image, torch.Tensor):
        image = image.detach().float() if image.dtype == torch.bfloat16 else image.detach()
        if not (on_gpu and image.is_cuda):
            return image.cpu().numpy()
    if hasattr(image, "__cuda_array_interface__"):
        return _device_array(image, on_gpu=on_gpu)
    raise TypeError(
        f"an image is a path, bytes, a PIL image or an array, not {type(image).__name__}"
    )


class _Unread:
    """A file that the decoding thread reads. Its size lets a batch be shared out evenly."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._entry = None if store.is_remote(path) else store.entry_of(path)
        self.size = (self._entry.size or 0) if self._entry else _REMOTE_READ_BYTES

    def __call__(self) -> Source:
        return files.content_of(self._entry or store.entry_of(self._path))


def _device_array(image: Any, *, on_gpu: bool) -> Any:
    import cupy

    if not on_gpu:
        return cupy.asnumpy(image)
    # Our kernels run on the default stream. It waits for the producer's, on the device.
    if isinstance(image, cupy.ndarray):
        cupy.cuda.Stream.null.wait_event(cupy.cuda.get_current_stream().record())
        return image
    with cupy.cuda.Stream.null:
        return cupy.from_dlpack(image) if hasattr(image, "__dlpack__") else cupy.asarray(image)
