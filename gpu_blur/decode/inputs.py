"""Accepts every kind of input: files, PIL images, and NumPy or CuPy arrays."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from gpu_blur.decode import Decoded, DecodeOptions, Encoded, decode, rejecting
from gpu_blur.decode.depth import to_8_bits
from gpu_blur.decode.limits import check_size
from gpu_blur.decode.pillow import from_pillow, load_whole, orientation_of
from gpu_blur.decode.pixels import from_array
from gpu_blur.decode.types import Array, displayed
from gpu_blur.status import Rejected, Status

# Whatever a back end can be handed. A function reads its file on the decoding thread.
Source = Encoded | Rejected | Image.Image | Callable[[], Encoded | Rejected] | Array


def decode_any(source: Source, options: DecodeOptions) -> Decoded | Rejected:
    """Decode any source, or return the reason why it cannot be scored."""
    if callable(source):
        source = source()
    try:
        if isinstance(source, Rejected):
            return source
        if isinstance(source, Encoded):
            return decode(source, options)
        if isinstance(source, Image.Image):
            with rejecting():
                return _from_image(source, options)
        return _from_samples(source, options)
    except Rejected as rejection:
        return rejection.with_traceback(None)  # The frames would keep its pixels alive.


def _from_image(image: Image.Image, options: DecodeOptions) -> Decoded:
    check_size(*image.size)
    load_whole(image)
    orientation = orientation_of(image)
    size = displayed(*image.size, orientation)
    return Decoded(from_pillow(image, options), *size, orientation).oriented(options)


def decode_stacked(
    arrays: dict[int, Array], options: DecodeOptions
) -> dict[int, Decoded | Rejected]:
    """Convert CuPy arrays of one shape and type together, with a few launches for them all.

    Those that need more, such as any with alpha, are left out of the result.
    """
    import cupy

    from gpu_blur.decode.luma import luma_of

    alike, done = defaultdict(dict), dict[int, Decoded | Rejected]()  # type: ignore[var-annotated]
    for key, array in arrays.items():
        with suppress(Rejected):
            samples = _checked_samples(array)
            samples = samples if samples.ndim == 3 else samples[:, :, None]
            if samples.shape[2] in (1, 3) and not options.colour:
                alike[samples.shape, samples.dtype][key] = samples
    for ((height, width, channels), _), own in alike.items():
        with suppress(MemoryError):  # One at a time, they may fit.
            stack = to_8_bits(cupy.stack(list(own.values())), cupy)
            planes = luma_of(stack, cupy) if channels == 3 else stack[..., 0]
            planes = cupy.ascontiguousarray(planes)
            done |= {key: Decoded(planes[i], width, height) for i, key in enumerate(own)}
    return done


def _checked_samples(samples: Array) -> Array:
    """Return an array with its channels last."""
    if samples.ndim == 3 and samples.shape[2] > 4 and samples.shape[0] <= 4:
        samples = samples.transpose(1, 2, 0)
    if samples.ndim < 2 or samples.shape[2:] not in [(), (1,), (2,), (3,), (4,)]:
        raise Rejected(Status.UNREADABLE, f"an array of shape {samples.shape} is not an image")
    if samples.dtype.kind not in "buif":
        raise Rejected(Status.UNREADABLE, f"an array of {samples.dtype} is not an image")
    check_size(samples.shape[1], samples.shape[0])
    return samples


def _from_samples(samples: Any, options: DecodeOptions) -> Decoded:
    samples = _checked_samples(samples)
    height, width = samples.shape[:2]
    if hasattr(samples, "__cuda_array_interface__"):
        import cupy

        return Decoded(from_array(samples, options, cupy), width, height)
    return Decoded(from_array(samples, options, np), width, height)
