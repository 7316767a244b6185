"""Finds the files of a batch that a GPU may decode: plain JPEGs whose scan is whole."""

from typing import Any, NamedTuple

import numpy as np

from gpu_blur.backends.cpu import encoded_size
from gpu_blur.decode import jpeg_plan
from gpu_blur.decode.jpeg_plan import FIRST_MEAN, HEIGHT, WIDTH
from gpu_blur.decode.limits import HUGE_PIXELS, MIN_SIDE
from gpu_blur.decode.types import Array
from gpu_blur.kernels import scan_check

_MAX_PIXELS = 4 * HUGE_PIXELS
_PIXELS_PER_BYTE = 8  # a guess, for what has no plan


class DecodeJobs(NamedTuple):
    """A batch to decode, as columns."""

    keys: Any  # a sequence, as `sources` is
    sources: Any
    is_checked: Array  # The rest are for the host, which alone may judge a damaged file.
    pixels: Array
    # These three mean something only where it is checked.
    sizes: Array  # (files, 2): the width and height as stored
    orientations: Array
    first_means: Array

    def part(self, chosen: slice) -> "DecodeJobs":
        """Return some of the jobs."""
        return DecodeJobs(*(column[chosen] for column in self))


def checked_jobs(items: list[tuple[Any, Any]], *, has_decoders: bool) -> DecodeJobs:
    """Read the headers of (key, source) pairs, and check their scans on the current stream."""
    import cupyx

    keys, sources = zip(*items, strict=True)
    files = [own if type(own) is bytes and own[:2] == b"\xff\xd8" else b"" for own in sources]
    # Pinned memory is kept in a pool, so it needs no page faults, and the GPU reads it directly.
    plans = jpeg_plan.plan_files(files if has_decoders else [b""] * len(files), cupyx.empty_pinned)
    sizes = plans.rows[:, [WIDTH, HEIGHT]]
    pixels = sizes.prod(axis=1)
    is_checked = (sizes.min(axis=1) >= MIN_SIDE) & (pixels <= _MAX_PIXELS) & has_decoders
    try:
        is_checked &= scan_check.whole_scans(plans) if is_checked.any() else False
    except MemoryError:
        is_checked[:] = False
    for index in np.flatnonzero(pixels == 0).tolist():
        pixels[index] = _PIXELS_PER_BYTE * encoded_size(sources[index]) + 1
    orientations = np.array(plans.orientations())
    return DecodeJobs(
        keys, sources, is_checked, pixels, sizes, orientations, plans.rows[:, FIRST_MEAN]
    )
