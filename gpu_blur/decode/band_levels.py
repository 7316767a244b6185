"""The form in which the gate of --quick sees a band, in training and in use."""

import numpy as np

from gpu_blur.decode.types import Array

BAND_ROWS = 48  # at the size that is scored
_GREY = 118


def levelled(band: Array) -> Array:
    """Return a band as uint8, at a brightness that clips little. Its own is not known."""
    low, high, mean = float(band.min()), float(band.max()), float(band[::4].mean())
    shift = sorted((_GREY - mean, -low, 255 - high))[1]
    return np.clip(band + np.float32(round(shift) + 0.5), 0, 255).astype(np.uint8)
