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


@cached(numba.void(_BYTES, numba.boolean, numba.uint8[::1]))
def _fill(rgb: Array, is_planar: bool, luma: Array) -> None:
    count = len(luma)
    if is_planar:
        red, green, blue = rgb[:count], rgb[count:], rgb[2 * count :]
        for i in range(count):
            luma[i] = _weighted_pixel(red[i], green[i], blue[i])
    else:
        for i in range(count):
            luma[i] = _weighted_pixel(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2])


def luma_of(rgb: Array, xp: ModuleType) -> Array:
    """Return the (H, W) luma of an (H, W, 3) array. On a GPU it may be a stack of those."""
    if xp is not np:
        return _weighted(*(rgb[..., i].astype(xp.uint32) for i in range(3))).astype(xp.uint8)
    is_planar = rgb.strides[1] != 3  # as torch keeps it, and the quicker way to gather any other
    luma = np.empty(rgb.shape[:2], np.uint8)
    _fill((rgb.transpose(2, 0, 1) if is_planar else rgb).ravel(), is_planar, luma.reshape(-1))
    return luma
