"""Reads the few facts that are needed from a JPEG's header."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpu_blur.decode.types import displayed, valid_orientation

END = b"\xff\xd9"
ZEROED_SECTOR = bytes(512)  # rare in a scan, except where a disk or a download lost data
SEQUENTIAL_FIELDS = b"\0\x3f\0"  # the end of a sequential scan's header: all coefficients
SCAN = 0xDA
ADOBE = 0xEE
_EXIF = 0xE1
JPEG_LS = 0xF7
_FRAMES = frozenset([*range(0xC0, 0xD0), JPEG_LS]) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xD9)])


class JpegHeader(NamedTuple):
    """What a JPEG file says about itself before its first scan."""

    frame: int  # the start-of-frame marker, which names the coding process
    bits: int
    width: int  # as stored
    height: int
    components: int
    frame_start: int  # where the start-of-frame segment is
    orientation: int
    scan_start: int  # where the first scan's coded data is
    scan_components: int

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and height as displayed."""
        return displayed(self.width, self.height, self.orientation)

    @property
    def is_lossless(self) -> bool:
        """Tell whether samples are predicted, with no cosine transform."""
        return self.frame & 3 == 3

    @property
    def is_progressive(self) -> bool:
        """Tell whether each scan adds detail to the whole image."""
        return self.frame & 3 == 2

    @property
    def is_sequential(self) -> bool:
        """Tell whether each block is coded once, completely."""
        return self.frame & 3 < 2

    @property
    def is_arithmetic(self) -> bool:
        """Tell whether the scans use arithmetic codes instead of Huffman codes."""
        return self.frame > 0xC8


def segments(data: bytes, start: int = 2) -> Iterator[tuple[int, int, int]]:
    """Yield each segment's marker, start and stop, up to the next scan's. Skip stray bytes."""
    while 0 <= (start := data.find(b"\xff", start)) <= len(data) - 4:
        marker = data[start + 1]
        if marker in _BARE_MARKERS:
            start += 1
            continue
        stop = start + 2 + max(data[start + 2] << 8 | data[start + 3], 2)
        yield marker, start, stop
        if marker == SCAN:
            return
        start = stop


def read_header(data: bytes) -> JpegHeader | None:
    """Read the header, or return None if the data ends before the first scan."""
    frame, orientation = None, None
    for marker, start, stop in segments(data):
        if marker in _FRAMES and start + 10 <= len(data):
            bits, height, width, components = struct.unpack_from(">BHHB", data, start + 4)
            frame = (marker, bits, width, height, components, start)
        elif marker == _EXIF and not orientation and data.startswith(b"Exif\0", start + 4):
            orientation = exif_orientation(memoryview(data)[start + 10 : stop])
        elif marker == SCAN and frame and start + 4 < len(data):
            return JpegHeader(*frame, orientation or 1, stop, data[start + 4])
    return None


def exif_orientation(tiff: memoryview) -> int:
    """Return the orientation in the body of an EXIF segment, or 1."""
    order = "<" if bytes(tiff[:2]) == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == 0x0112:
                value = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return valid_orientation(value[0])
    except struct.error:
        pass  # Broken EXIF says nothing about the pixels.
    return 1
