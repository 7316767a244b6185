"""Reads what is needed to follow the scan of a plain JPEG, for many files and without the GIL.

A plain file is 8-bit baseline, grey or YCbCr, with a header that has nothing to repair. The GPU's
check of a scan and the bands of --quick both start from here. It reads untrusted bytes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from gpu_blur.decode.jpeg_header import exif_orientation
from gpu_blur.decode.types import Array
from gpu_blur.jit import borrowing, cached, inlined, read_only

# The columns of a plan. Places count from the start of all the data. BLOCKS is 0 unless plain.
FIELDS = (
    BLOCKS,  # in an MCU
    WIDTH,
    HEIGHT,
    LUMA_ACROSS,  # blocks in an MCU
    LUMA_DOWN,
    MCUS,
    INTERVAL,  # MCUs between restart markers, or 0
    DC_TABLES,  # a bit for each block of an MCU, which says which table it uses
    AC_TABLES,
    QUANTISERS,  # the place of the luma's 64
    SCAN_START,
    FILE_END,
    EXIF_START,
    EXIF_STOP,
    FIRST_MEAN,  # the mean grey level of the top left block
    NEEDS_BYTES,  # The data ended inside the header.
) = range(16)
# A Huffman table: per length, the first 16 bits that are too large for a code of that length and
# what to add to a code for its symbol's index; then the symbols.
LIMITS, OFFSETS, SYMBOLS, TABLE_SIZE = 0, 16, 32, 288
AC = 2  # The four tables are DC 0, DC 1, AC 0 and AC 1.
_LARGEST_SIDE = 65500  # libjpeg's
_wide: Any = np.int64  # Numba would mix unsigned and signed integers into floats.
_BYTES = read_only(numba.uint8, 1)


class Plans(NamedTuple):
    """The plans and the Huffman tables of some files, whose bytes are joined in `data`."""

    data: Array
    rows: Array  # int64 (files, FIELDS)
    tables: Array  # uint16 (files, 4, TABLE_SIZE)

    def orientations(self) -> list[int]:
        """Return each file's EXIF orientation."""
        view = memoryview(self.data)
        places = self.rows[:, EXIF_START : EXIF_STOP + 1].tolist()
        return [exif_orientation(view[start:stop]) if stop else 1 for start, stop in places]


def plan_files(files: list[bytes], empty: Callable[..., Array] = np.empty) -> Plans:
    """Read the headers of some files, or of their first bytes. `empty` makes room for them all."""
    bounds = np.cumsum([0, *map(len, files)])
    data = empty(max(int(bounds[-1]), 1), np.uint8)
    np.concatenate([np.frombuffer(own, np.uint8) for own in files], out=data[: bounds[-1]])
    rows = np.zeros((len(files), len(FIELDS)), np.int64)
    tables = np.zeros((len(files), 4, TABLE_SIZE), np.uint16)
    _plan_all(data, bounds, rows, tables)
    return Plans(data, rows, tables)


@borrowing
def decode_symbol(table: Array, next_16: int) -> tuple[int, int]:
    """Return the length and the symbol of the code that 16 bits start with, or zeros."""
    for index in range(16):
        if next_16 < table[LIMITS + index]:
            code = next_16 >> (15 - index)
            return index + 1, int(table[SYMBOLS + ((code + _wide(table[OFFSETS + index])) & 255)])
    return 0, 0


@inlined
def signed_value(bits: int, size: int) -> int:
    """Return the coefficient that `size` bits after a code stand for."""
    return bits if not size or bits >> (size - 1) else bits - (1 << size) + 1


@inlined
def _word(data: Array, at: int) -> Any:
    return _wide(data[at]) << 8 | _wide(data[at + 1])


@inlined
def _is_text(segment: Array, word: int, letter: int) -> bool:
    return bool(
        len(segment) >= 6
        and _word(segment, 0) << 16 | _word(segment, 2) == word
        and segment[4] == letter
    )


@numba.njit(error_model="numpy")
def _read_tables(segment: Array, tables: Array) -> bool:
    at = 0
    while at < len(segment):
        kind = _wide(segment[at])
        if at + 17 > len(segment) or kind & 0xEE:
            return False
        table, code, count = tables[AC * (kind >> 4) + (kind & 1)], 0, 0
        for index in range(16):
            table[OFFSETS + index] = (count - code) & 0xFFFF
            code, count = (
                code + _wide(segment[at + 1 + index]),
                count + _wide(segment[at + 1 + index]),
            )
            if code >= 2 << index:  # No code is all ones, which is how padding is told.
                return False
            table[LIMITS + index], code = code << (15 - index), 2 * code
        if count > 256 or at + 17 + count > len(segment):
            return False
        for index in range(count):
            symbol = table[SYMBOLS + index] = segment[at + 17 + index]
            if (symbol & 15 > 10) if kind >> 4 else (symbol > 11):
                return False
        at += 17 + count
    return True


@numba.njit(error_model="numpy")
def _read_scan(frame: Array, scan: Array, quantisers: Array, plan: Array, tables: Array) -> int:
    """Return the blocks in an MCU, or 0."""
    components = _wide(frame[5]) if len(frame) > 5 else 0
    if components not in (1, 3) or len(frame) != 6 + 3 * components or frame[0] != 8:
        return 0
    if len(scan) != 4 + 2 * components or scan[0] != components:
        return 0
    if scan[-3] != 0 or scan[-2] != 63 or scan[-1] != 0:
        return 0
    across, down = _wide(frame[7]) >> 4, _wide(frame[7]) & 15
    height, width = _word(frame, 1), _word(frame, 3)
    if not (
        0 < across <= 2
        and 0 < down <= 2
        and min(width, height)
        and max(width, height) <= _LARGEST_SIDE
    ):
        return 0
    if components == 1:
        across = down = 1
    elif (
        frame[6] == ord("R")
        or frame[6] == frame[9]
        or frame[6] == frame[12]
        or frame[9] == frame[12]
    ):
        return 0
    blocks = 0
    for index in range(components):
        own, chosen = frame[6 + 3 * index : 9 + 3 * index], _wide(scan[2 + 2 * index])
        if own[0] != scan[1 + 2 * index] or (index and own[1] != 0x11) or chosen & 0xEE:
            return 0
        if own[2] > 3 or not quantisers[own[2]]:
            return 0
        if not (tables[chosen >> 4, LIMITS + 15] and tables[AC + (chosen & 1), LIMITS + 15]):
            return 0
        for _ in range(1 if index else across * down):
            plan[DC_TABLES] |= (chosen >> 4) << blocks
            plan[AC_TABLES] |= (chosen & 1) << blocks
            blocks += 1
    plan[WIDTH], plan[HEIGHT], plan[LUMA_ACROSS], plan[LUMA_DOWN] = width, height, across, down
    plan[MCUS] = -(-width // (8 * across)) * -(-height // (8 * down))
    plan[QUANTISERS] = quantisers[frame[8]]
    return blocks


@inlined
def _first_mean(data: Array, plan: Array, tables: Array) -> int:
    at, bits = plan[SCAN_START], 0
    for _ in range(4):
        byte = _wide(data[at]) if at < plan[FILE_END] else 0
        bits, at = bits << 8 | byte, at + 1 + (byte == 0xFF)
    length, size = decode_symbol(tables[plan[DC_TABLES] & 1], bits >> 16)
    value = signed_value(bits >> (32 - length - size) & ((1 << size) - 1), size)
    return int(min(max(128 + (value * _wide(data[plan[QUANTISERS]]) + 4) // 8, 0), 255))


@numba.njit(error_model="numpy")
def _plan_one(data: Array, at: int, end: int, plan: Array, tables: Array) -> None:
    if end - at < 2 or _word(data, at) != 0xFFD8:
        return
    at, plan[FILE_END], frame, quantisers = at + 2, end, data[:0], np.zeros(4, np.int64)
    while True:
        if at + 4 <= end and (data[at] != 0xFF or _word(data, at + 2) < 2):
            return
        stop = at + 2 + _word(data, at + 2) if at + 4 <= end else end + 1
        if stop > end:
            plan[NEEDS_BYTES] = True
            return
        marker, segment = data[at + 1], data[at + 4 : stop]
        if marker in (0xC0, 0xC1) and len(segment) and not len(frame):
            frame = segment
        elif marker == 0xC4:
            if not _read_tables(segment, tables):
                return
        elif marker == 0xDB and len(segment) % 65 == 0:
            for start in range(0, len(segment), 65):
                if segment[start] > 3:
                    return
                quantisers[segment[start]] = at + 5 + start
        elif marker == 0xDD and len(segment) == 2:
            plan[INTERVAL] = _word(segment, 0)
        elif marker == 0xE1 and _is_text(segment, 0x45786966, 0) and not plan[EXIF_STOP]:  # Exif
            plan[EXIF_START], plan[EXIF_STOP] = at + 10, stop
        elif marker == 0xEE and _is_text(segment, 0x41646F62, ord("e")):  # Adobe
            if len(segment) < 12 or segment[11] != 1:  # Any other means no YCbCr.
                return
        elif marker == 0xDA:
            plan[BLOCKS], plan[SCAN_START] = (
                _read_scan(frame, segment, quantisers, plan, tables),
                stop,
            )
            plan[FIRST_MEAN] = _first_mean(data, plan, tables) if plan[BLOCKS] else 0
            return
        elif not (0xE0 <= marker <= 0xEF or marker == 0xFE):
            return
        at = stop


@cached(numba.void(_BYTES, numba.int64[::1], numba.int64[:, ::1], numba.uint16[:, :, ::1]))
def _plan_all(data: Array, bounds: Array, rows: Array, tables: Array) -> None:
    for file in range(len(rows)):
        _plan_one(data, bounds[file], bounds[file + 1], rows[file], tables[file])
