"""Maps samples of any type to 8 bits, by the range that they really use. NumPy or CuPy."""

from types import ModuleType
from typing import Any

import numpy as np

from gpu_blur.decode.types import Array

# A picture that spans less of the range than this is stretched.
NARROW_SHARE = 1 / 8
# What fits a core's cache, and what keeps a GPU's launches few.
_STRIP_PIXELS, _GPU_STRIP_PIXELS = 30_000, 16_000_000
_RANGE_SAMPLES = 128  # along each side
_OUTLIERS = 1000  # One sample in this many may be a hot pixel or a glint.
_HEADROOM = 1.25  # so that stretching clips few of those


def strips(samples: Array, xp: ModuleType = np, row_pixels: int = 0) -> list[Array]:
    """Split an image into slices that keep temporary arrays small."""
    rows = max(
        (_STRIP_PIXELS if xp is np else _GPU_STRIP_PIXELS) // (row_pixels or samples.shape[1]), 1
    )
    return [samples[top : top + rows] for top in range(0, len(samples), rows)]


def to_8_bits(samples: Array, xp: ModuleType) -> Array:
    """Convert (H, W, C) samples to uint8, or a stack of such images, each by its own range.

    The ranges stay in arrays of the shape (images, 1, 1 or C), so no GPU is waited for.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == np.bool_:
        return samples.astype(xp.uint8) * 255
    if samples.ndim == 3:
        return to_8_bits(samples[None], xp)[0]
    images, height, width, channels = samples.shape
    down, across = (max(side // _RANGE_SAMPLES, 1) for side in (height, width))
    exact = np.promote_types(samples.dtype, np.float32)
    few = samples[:, ::down, ::across].reshape(images, -1, channels).astype(exact)
    black, span = _usual_range(few.astype(xp.float32), samples.dtype, xp)
    if xp is not np or images > 1 or _may_be_narrow(few[0], span.item()):
        black, span = _stretched_if_narrow(few, samples.dtype, black, span, xp)
        black = xp.tile(black, (1, width, 1))  # A whole row broadcasts much faster.
    black, gain = black[:, None], 255 / span.astype(xp.float32)[:, None]

    def convert(strip: Array) -> Array:
        strip = strip.swapaxes(0, 1).astype(exact)
        levels = (strip - black).astype(xp.float32, copy=False) * gain + 0.5
        return xp.fmin(xp.fmax(levels, 0), 255).astype(xp.uint8)  # fmax turns NaN to black

    return xp.concatenate(
        [convert(own) for own in strips(samples.swapaxes(0, 1), xp, images * width)], axis=1
    )


def _usual_range(few: Array, dtype: np.dtype, xp: ModuleType) -> tuple[Array, Array]:
    """Return black, and the span up to white. The type does not tell: 12 bits often sit in 16."""
    ordered = xp.sort(xp.where(xp.isfinite(few), few, 0).reshape(len(few), -1))
    outliers = ordered.shape[1] // _OUTLIERS
    low, high = ordered[:, outliers, None, None], ordered[:, -1 - outliers, None, None]
    # Resampling overshoots a little; data that is really signed goes well below zero.
    signed = low < -0.2 * xp.abs(high)
    black = xp.where(signed, low, 0)
    span = high - black
    depth = xp.maximum(2 * xp.ceil(xp.log2(xp.maximum(span, 1) + 0.5) / 2), 8)
    white = 2**depth - 1
    if dtype.kind == "f":
        white = xp.where(span < 320, xp.maximum(span, 255), white)
        white = xp.where(span < 16, xp.maximum(span, 1), white)
        white = xp.where((span < 1 / 64) & (span > 1e-30), span, white)
    return black, white


def _may_be_narrow(few: Array, span: Array) -> bool:
    """Rule out most photos quickly, by the spread of the middle half of a few samples."""
    some = few[::61, 0]
    some = np.sort(some[np.isfinite(some) & (some != 0)])
    quarter = len(some) // 4
    return not quarter or bool(some[-quarter] - some[quarter] < NARROW_SHARE * span)


def _stretched_if_narrow(
    few: Array, dtype: np.dtype, black: Array, span: Array, xp: ModuleType
) -> tuple[Array, Array]:
    """Return black for each channel, and the span, around the band that the data uses."""
    middle, used, step = _band(few, dtype, xp)
    # One step of the data never becomes more than one level, so rounding does not become a picture.
    stretched = xp.maximum(_HEADROOM * used, 255 * step)
    is_narrow = (used < NARROW_SHARE * span) & (stretched < span)
    return xp.where(is_narrow, middle - stretched / 2, black), xp.where(is_narrow, stretched, span)


def _band(few: Array, dtype: np.dtype, xp: ModuleType) -> tuple[Array, Array, Array]:
    """Return the middle of each channel's values, their widest spread, and the data's step.

    Zero, NaN and infinity mean "no data" in thermal and map images, so they are left out.
    """
    is_data = xp.isfinite(few) & (few != 0)
    ordered = xp.sort(xp.where(is_data, few, xp.inf).swapaxes(1, 2))
    ordered = xp.where(xp.isfinite(ordered), ordered, 0)
    counts = is_data.sum(axis=1)[:, :, None]
    outliers = (counts / _OUTLIERS).astype(xp.int64)
    ends = (outliers, xp.maximum(counts - 1 - outliers, 0))
    low, high = (xp.take_along_axis(ordered, own, axis=2).swapaxes(1, 2) for own in ends)
    each: dict[str, Any] = {"axis": (1, 2), "keepdims": True}
    widened: tuple[float, ...]  # the steps of 8-bit data that was converted to this type
    if dtype.kind == "f":
        # Arithmetic on floats leaves errors of a few times their precision.
        rounding = np.finfo(dtype).eps if dtype.itemsize == 2 else 4 * np.finfo(np.float32).eps
        step, widened = float(rounding) * xp.abs(high).max(**each) + 1e-30, (1 / 255, 1.0)
    else:
        step, widened = xp.ones((), few.dtype), (257.0,)
    for larger in widened:
        multiples = ordered / larger
        nearest = xp.rint(multiples)
        fits = (xp.abs(multiples - nearest) <= 1e-3 * xp.minimum(xp.abs(nearest), 1)).all(**each)
        step = xp.where(fits, xp.maximum(step, larger), step)
    return (low + high) / 2, (high - low).max(**each), step
