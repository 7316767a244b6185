"""Which parts of a plane's pyramid are measured, and how much each counts."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_blur.decode.types import DecodeOptions

LEVELS = 3
# An image is halved until its short side is under this, so blur is judged at about screen size.
HALVE_FROM = 1080
# From here up the next halving is blended in, so that one more pixel cannot flip a verdict.
BLEND_FROM = 864
# A panorama is measured in sections shaped like a photo.
_LONGEST_ASPECT = 2.4
_SECTION_ASPECT = 1.5
_MAX_SECTIONS = 32


class Layout(NamedTuple):
    """The views of one image. A view is a run of windows, and its weight is its share."""

    windows: NDArray[np.int32]  # (views x levels, 5), see sums.WINDOW_FIELDS
    weights: tuple[float, ...]


def halved(length: int, times: int) -> int:
    """Return a side's length after halving it `times` times, rounding up."""
    return -(-length >> times)


@lru_cache(maxsize=4096)
def whole_image(height: int, width: int) -> Layout:
    """Lay out one window that covers the image at its own size."""
    return Layout(np.array([[0, 0, 0, height, width]], np.int32), (1.0,))


@lru_cache(maxsize=4096)
def band(height: int, width: int) -> Layout:
    """Lay out LEVELS windows on a band of an image, which is at screen size already."""
    windows = [
        (level, 0, 0, halved(height, level), halved(width, level)) for level in range(LEVELS)
    ]
    return Layout(np.array(windows, np.int32), (1.0,))


@lru_cache(maxsize=4096)
def pyramid(height: int, width: int) -> Layout:
    """Lay out LEVELS windows per view, starting at the level that is about screen size."""
    short, long = sorted((height, width))
    first = DecodeOptions(HALVE_FROM).halvings(width, height)
    coarser = math.log(halved(short, first) / BLEND_FROM) / math.log(HALVE_FROM / BLEND_FROM)
    shares = {first: 1 - coarser, first + 1: coarser} if coarser > 0 else {first: 1.0}
    aspect = halved(long, first) / halved(short, first)
    sections = min(round(aspect / _SECTION_ASPECT), _MAX_SECTIONS)
    sections = sections if aspect > _LONGEST_ASPECT else 1

    windows, weights = [], []
    for finest, share in shares.items():
        for section in range(sections):
            weights.append(share / sections)
            for level in range(finest, finest + LEVELS):
                across, along = halved(short, level), halved(long, level)
                start, stop = (along * i // sections for i in (section, section + 1))
                if width >= height:
                    windows.append((level, 0, start, across, stop - start))
                else:
                    windows.append((level, start, 0, stop - start, across))
    return Layout(np.array(windows, np.int32), tuple(weights))
