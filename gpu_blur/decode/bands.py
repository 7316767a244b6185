"""Reads a band of a large JPEG, at the size that is scored, and leaves the other bytes unread."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from gpu_blur.decode import band_scan, jpeg_plan
from gpu_blur.decode.band_levels import BAND_ROWS, levelled
from gpu_blur.decode.jpeg_header import END
from gpu_blur.decode.jpeg_plan import HEIGHT, INTERVAL, LUMA_ACROSS, LUMA_DOWN, SCAN_START, WIDTH
from gpu_blur.decode.types import Array, DecodeOptions, displayed

Read = Callable[[int, int], bytes]  # of (start, count)
_HEADER_READS = (2**13, 2**16, 2**18)  # where each ends
_TRAILER_BYTES = 2**15
_LONGEST_ASPECT = 2.4  # A band says little about a panorama.
_BYTES_MARGIN, _READS = 1.2, 3  # over the bytes that are expected; for one band
_WIDEST_RANGE = 330  # grey levels; ringing goes a little past black and white
_MOST_JUMP = 2.5  # between rows of MCUs, as a multiple of that inside them
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # any that cannot be inside a scan


class BandedJpeg(NamedTuple):
    """The header of a file whose bands can be read."""

    plan: Array
    tables: Array
    basis: Array
    side: int  # of a block, as decoded
    file_size: int
    size: tuple[int, int]  # as displayed

    @classmethod
    def open(cls, read: Read, file_size: int, options: DecodeOptions) -> Self | None:
        """Return None unless it is a plain JPEG that would be decoded at a reduced size."""
        head = b""
        for stop in _HEADER_READS:
            plans = jpeg_plan.plan_files([head := head + read(len(head), stop - len(head))])
            if not plans.rows[0, jpeg_plan.NEEDS_BYTES]:
                break
        plan = plans.rows[0]
        width, height = int(plan[WIDTH]), int(plan[HEIGHT])
        side = 8 >> options.halvings(width, height)
        if not plan[jpeg_plan.BLOCKS] or side == 8 or side * plan[LUMA_DOWN] < 2:
            return None
        if max(width, height) > _LONGEST_ASPECT * min(width, height):
            return None
        basis = _basis(side) * plans.data[plan[jpeg_plan.QUANTISERS] :][:64, None]
        size = displayed(width, height, plans.orientations()[0])
        return cls(plan, plans.tables[0], basis, side, file_size, size)

    def has_end(self, read: Read, tail: bytes) -> bool:
        """Tell whether the scan ends in or near the file's `tail`. Phones write data after it."""
        # A thumbnail in the header has an end marker too.
        start = max(self.file_size - _TRAILER_BYTES, int(self.plan[SCAN_START]))
        return _scan_ends_in(tail) or _scan_ends_in(read(start, self.file_size - start))

    def band(self, read: Read, share: float) -> Array | None:
        """Decode the band that starts at this share of the scan's bytes. None if that fails."""
        plan = self.plan.tolist()
        high, wide = self.side * plan[LUMA_DOWN], self.side * plan[LUMA_ACROSS]
        across, rows = -(-plan[WIDTH] // (8 * plan[LUMA_ACROSS])), BAND_ROWS // high
        starts_at_edge = plan[INTERVAL] > 0 and plan[INTERVAL] % across == 0
        mcus = np.empty((high, (rows + (not starts_at_edge)) * across, wide), np.float32)
        scan_bytes = self.file_size - plan[SCAN_START]
        wanted = mcus.shape[1] + (plan[INTERVAL] or band_scan.SETTLING_MCUS)
        per_mcu = _BYTES_MARGIN * scan_bytes / plan[jpeg_plan.MCUS]
        start, data = plan[SCAN_START] + int(share * scan_bytes), b""
        progress, count = np.zeros(4, np.int64), min(int(per_mcu * wanted), scan_bytes // 4)
        for _ in range(_READS):
            data += read(start + len(data), count)
            coded = np.frombuffer(data, np.uint8)
            outcome = band_scan.decode_mcus(
                coded, self.plan, self.tables, self.basis, mcus, progress
            )
            if outcome != band_scan.TOO_FEW_BYTES:
                break
            count = int(len(data) * min(_BYTES_MARGIN * mcus.shape[1] / max(progress[0], 1) - 1, 1))
        if outcome != band_scan.DONE:
            return None
        first = 0 if starts_at_edge else _left_edge(mcus, across)
        lines = mcus[:, first : first + rows * across].reshape(high, rows, -1)
        band = lines[:, :, : -(-plan[WIDTH] * self.side // 8)].swapaxes(0, 1).reshape(BAND_ROWS, -1)
        return levelled(band) if _is_one_picture(band, high) else None


def _scan_ends_in(data: bytes) -> bool:
    marker = _MARKER.search(data)
    return bool(marker and marker[0] == END)


@cache
def _basis(side: int) -> Array:
    """Return the inverse DCT of each coefficient, averaged down to `side` by `side` samples."""
    frequency, position = np.mgrid[:8, :8]
    waves = np.cos((2 * position + 1) * frequency * np.pi / 16) / np.where(frequency, 2, 8**0.5)
    waves = waves.reshape(8, side, -1).mean(axis=2)
    zigzag = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))
    basis = np.zeros((64, band_scan.MOST_SAMPLES), np.float32)
    basis[:, : side * side] = [
        np.outer(waves[down], waves[along]).ravel() for down, along in zigzag
    ]
    return basis


def _left_edge(mcus: Array, across: int) -> int:
    """Find where rows start: there the picture jumps, from its right edge to its left.

    In a blurred picture nothing else does. A wrong choice leaves a weaker edge than the best one.
    """
    strip, wide = mcus.reshape(len(mcus), -1), mcus.shape[2]
    a, b, c, d = (
        strip[:, 2 * wide + step :: wide][:, : mcus.shape[1] - 4] for step in range(-2, 2)
    )
    jumps = np.log((np.abs(c - b) + 1) / (np.maximum(np.abs(b - a), np.abs(d - c)) + 1)).sum(axis=0)
    return int(np.bincount((2 + np.arange(len(jumps))) % across, jumps).argmax())


def _is_one_picture(band: Array, high: int) -> bool:
    """Rows do not join if the bytes are of another picture, such as a preview after the end."""
    between = np.abs(band[high::high] - band[high - 1 : -1 : high]).mean()
    inside = np.abs(band[1::high] - band[::high]).mean()
    return bool(between < _MOST_JUMP * inside + 0.3 and np.ptp(band) < _WIDEST_RANGE)
