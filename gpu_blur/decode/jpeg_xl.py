"""Decodes JPEG XL with libjxl. Its binding cannot read a header alone, so the size is read here."""

import imagecodecs

from gpu_blur.decode.boxes import boxes
from gpu_blur.decode.causes import TRUNCATED, damaged
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.pixels import from_array
from gpu_blur.decode.types import Decoded, DecodeOptions, Encoded, read_encoded

_ASPECTS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_SIDE_BITS = (9, 13, 18, 30)


def decode_jpeg_xl(encoded: Encoded, options: DecodeOptions) -> Decoded:
    """Decode the first frame of a JPEG XL file."""
    data = read_encoded(encoded)
    size = _stored_size(_codestream(data))
    check_size(*size)
    with memory_for(*size):
        try:
            samples = imagecodecs.jpegxl_decode(data, index=0, numthreads=1)  # upright
        except (ValueError, RuntimeError) as error:
            raise damaged("JPEG XL", str(error), *size) from error
        if samples.ndim == 3 and samples.shape[2] > 4:  # extra channels come planar
            samples = samples[0]
        return Decoded(from_array(samples, options), samples.shape[1], samples.shape[0])


def _codestream(data: bytes) -> bytes:
    """Return the start of the codestream, which may be wrapped in boxes."""
    if data.startswith(b"\xff\x0a"):
        return data[:16]
    for kind, start, _ in boxes(data):
        if kind in (b"jxlc", b"jxlp"):
            return data[start : start + 20][4 if kind == b"jxlp" else 0 :]
    raise damaged("JPEG XL", TRUNCATED)


def _stored_size(codestream: bytes) -> tuple[int, int]:
    bits = int.from_bytes(codestream[2:], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    in_eighths = take(1)

    def side() -> int:
        return (take(5) + 1) * 8 if in_eighths else take(_SIDE_BITS[take(2)]) + 1

    height = side()
    aspect = _ASPECTS[take(3)]
    return (height * aspect[0] // aspect[1] if aspect else side()), height
