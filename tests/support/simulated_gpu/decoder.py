"""nvImageCodec's real API on its CPU back end, with the worst habits that nvJPEG may have."""

import weakref
from contextlib import suppress

import numpy as np
import simplejpeg

from tests.support.simulated_gpu.memory import STALE, calls, faults


class OpaqueImage:
    """Its pixels lie outside CuPy's pool, with a pitch, and are overwritten when it is freed."""

    def __init__(self, pixels):
        memory = np.pad(pixels, [(0, 0), (0, 5), (0, 0)], constant_values=STALE)
        self.__cuda_array_interface__ = memory[:, :-5].__array_interface__
        weakref.finalize(self, memory.fill, STALE)


def _passing_over_damage(data):
    """What the scan does not reach keeps the pixels of an earlier image, and no error is given."""
    with suppress(ValueError):
        pixels = simplejpeg.decode_jpeg(data, "GRAY", strict=False)
        is_filled = (pixels == 128).all(axis=(1, 2))
        pixels[is_filled] = np.random.default_rng(0).integers(0, 256, pixels[is_filled].shape)
        return pixels
    return None


def decoder_class(nvimgcodec):
    real = nvimgcodec.Decoder

    class Decoder:
        def __init__(self, *, device_id, backends, **options):
            on_cpu = [nvimgcodec.Backend(nvimgcodec.BackendKind.CPU_ONLY)]
            self._real = real(device_id=-99999, backends=on_cpu, **options)
            self._kind = backends[0].backend_kind.name
            calls[f"threads of {self._kind}"] = options["max_num_cpu_threads"]

        def decode(self, files, **options):
            calls["decode"] += 1
            if self._kind in faults.fails_batches:
                raise RuntimeError("nvjpeg error 6")
            images = self._real.decode(files, **options)
            pairs = zip(images, files, strict=True)
            found = [np.asarray(own) if own else _passing_over_damage(data) for own, data in pairs]
            found = [None if own is None else faults.decoded(own) for own in found]
            return [None if own is None else OpaqueImage(own) for own in found]

    return Decoder
