"""Converts 8-bit RGB to JPEG's Y, in the integer arithmetic that libjpeg and Pillow use."""

from types import ModuleType
from typing import Any

import numba
import numpy as np

from gpu_blur.decode.types import Array
from gpu_blur.jit import cached, inlined, read_only

_BYTES = read_only(numba.uint8, 1)


def _weighted(red: Any, green: Any, blue: Any) -> Any:
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16


_weighted_pixel = inlined(_weighted)


@cached(numba.void(_BYTES, numba.int64, numba.uint8[::1]))
def _fill(rgb: Array, step: int, luma: Array) -> None:
    """Each step has a loop of its own, which the compiler can then vectorise."""
    count = len(luma)
    if step == 1:
        red, green, blue = rgb[:count], rgb[count:], rgb[2 * count :]
        for i in range(count):
            luma[i] = _weighted_pixel(red[i], green[i], blue[i])
    elif step == 3:
        for i in range(count):
            luma[i] = _weighted_pixel(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2])
    else:
        for i in range(count):
            luma[i] = _weighted_pixel(rgb[4 * i], rgb[4 * i + 1], rgb[4 * i + 2])


def luma_of(rgb: Array, xp: ModuleType) -> Array:
    """Return the (H, W) luma of an (H, W, 3) array. On a GPU it may be a stack of those."""
    if xp is not np:
        return _weighted(*(rgb[..., i].astype(xp.uint32) for i in range(3))).astype(xp.uint8)
    height, width, _ = rgb.shape
    luma, step = np.empty((height, width), np.uint8), rgb.strides[1]
    if step in (3, 4) and rgb.strides == (step * width, step, 1):  # 4 is a view of RGBA.
        flat = np.lib.stride_tricks.as_strided(rgb, (step * (luma.size - 1) + 3,), (1,))
    else:  # as torch keeps it, and the quicker way to gather any other
        flat, step = rgb.transpose(2, 0, 1).ravel(), 1
    _fill(flat, step, luma.reshape(-1))
    return luma
