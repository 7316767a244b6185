"""Decodes batches of JPEGs on a GPU, with nvImageCodec."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any

from gpu_blur.decode.types import DecodeOptions

# The name in the run record, and nvImageCodec's for it.
ENGINES, CUDA_DECODER = "jpeg-engines", "nvjpeg-cuda"
BACKENDS = {ENGINES: "HW_GPU_ONLY", CUDA_DECODER: "HYBRID_CPU_GPU"}
ERRORS = (RuntimeError, ValueError, MemoryError)


class DeviceImage:
    """Pixels on a GPU. It asks their owner once where they are, since each question is slow."""

    __slots__ = ("__cuda_array_interface__", "_owner", "place", "shape", "size")

    def __init__(self, owner: Any, interface: dict[str, Any] | None = None) -> None:
        self._owner = owner
        self.__cuda_array_interface__ = interface = interface or owner.__cuda_array_interface__
        self.shape = shape = interface["shape"]
        self.size = prod(shape)
        pitch = strides[0] if (strides := interface.get("strides")) else shape[1]
        self.place = interface["data"][0], pitch, shape[0], shape[1]


class GpuDecoder:
    """One of nvImageCodec's back ends, on a stream of its own so that it overlaps the kernels."""

    def __init__(self, name: str, host_threads: int) -> None:
        import cupy
        from nvidia import nvimgcodec

        self.name = name
        self._library = nvimgcodec
        self._device = cupy.cuda.Device()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._one_at_a_time = threading.Lock()
        self._decoder = nvimgcodec.Decoder(
            device_id=self._device.id,
            max_num_cpu_threads=host_threads,
            backends=[nvimgcodec.Backend(getattr(nvimgcodec.BackendKind, BACKENDS[name]))],
        )

    def decode(self, files: Sequence[bytes], options: DecodeOptions) -> list[DeviceImage | None]:
        """Decode the files and wait. A refusal is None, or one of ERRORS for the whole batch."""
        colours = self._library.ColorSpec
        params = self._library.DecodeParams(
            color_spec=colours.SRGB if options.colour else colours.GRAY,
            apply_exif_orientation=options.upright,
        )
        with self._one_at_a_time:
            self._device.use()
            try:
                images = self._decoder.decode(
                    list(files), params=params, cuda_stream=self._stream.ptr
                )
            finally:
                self._stream.synchronize()  # one wait per batch; it also raises a CUDA fault
        return [None if image is None else DeviceImage(image) for image in images]


def keep_freed_memory(most_bytes: int) -> None:
    """Let the decoders reuse their buffers, which each wait would give back to the driver."""
    import cupy

    runtime = cupy.cuda.runtime
    with suppress(runtime.CUDARuntimeError):  # Not every driver has such a pool.
        pool = runtime.deviceGetMemPool(cupy.cuda.Device().id)
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, most_bytes)
