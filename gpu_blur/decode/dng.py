"""Checks a DNG before LibRaw sees it, and converts the kinds that LibRaw does not read.

LibRaw stops without an error at a tile that is missing, and returns whatever its buffer held.
"""

import io
from functools import partial
from typing import Any

import numpy as np
import tifffile

from gpu_blur.decode.causes import damaged, unsupported
from gpu_blur.decode.jpeg_header import END, ZEROED_SECTOR, read_header
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.raw import decode_raw
from gpu_blur.decode.tiff_pages import check_whole, compression_name
from gpu_blur.decode.types import Array, Decoded, DecodeOptions, Encoded, read_encoded

_UNCOMPRESSED, _DEFLATE, _VC5 = 1, 8, 9
_JPEG_COMPRESSIONS = (7, 34892)
_ROW_INTERLEAVE, _COLUMN_INTERLEAVE = 50975, 52547
# What developing needs: camera, orientation, colour filter, levels, colour, and active area.
_DEVELOPING_TAGS = (
    *(271, 272, 274, 33421, 33422, 50706, 50708),
    *range(50710, 50718),
    *(50721, 50722, 50728, 50729, 50778, 50779, 50829),
)


def decode_dng(encoded: Encoded, page: Any, options: DecodeOptions) -> Decoded:
    """Decode a DNG whose sensor data is in `page`."""
    size = (page.imagewidth, page.imagelength)
    check_size(*size, bytes_per_pixel=8)
    check_whole(page, "DNG", *size)
    data = read_encoded(encoded)
    try:
        _check_tiles(data, page)
    except ValueError as error:
        raise damaged("DNG", str(error), *size) from error
    converted = None if _suits_libraw(page) else partial(_uncompressed, page)
    return decode_raw(data, options, "this kind of DNG", converted)


def _check_tiles(data: bytes, page: Any) -> None:
    if not all(page.dataoffsets) or not all(page.databytecounts):
        raise ValueError("a tile is missing")
    if page.compression not in _JPEG_COMPRESSIONS:
        return
    samples = 0
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        tile = data[start : start + length]
        header = read_header(tile) if tile.startswith(b"\xff\xd8") else None
        if header is None:
            raise ValueError("a tile is missing or overwritten")
        samples += header.width * header.height * header.components
        if tile.rfind(END, header.scan_start) < 0 or ZEROED_SECTOR in tile:
            from gpu_blur.decode.jpeg_repair import repaired  # Few files need its compiled code.

            repaired(tile, header)  # It raises an error unless the tile is whole.
    if samples < page.size:
        raise ValueError("the tiles do not cover the image")


def _suits_libraw(page: Any) -> bool:
    if page.compression in _JPEG_COMPRESSIONS:
        return bool(page.is_tiled or len(page.dataoffsets) == 1)  # It reads only the first strip.
    is_float = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
    return bool(page.compression == _UNCOMPRESSED or (page.compression == _DEFLATE and is_float))


def _uncompressed(page: Any) -> bytes:
    """Return a DNG with the same sensor data, uncompressed."""
    size = (page.imagewidth, page.imagelength)
    if page.compression == _VC5:
        raise unsupported("GoPro GPR (DNG with VC-5 compression)", *size)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unsupported(f"DNG with compression {compression_name(page)}", *size)
    own = {tag.code: tag for tag in (*page.parent.pages.first.tags, *page.tags)}
    tags = [own[code].astuple() for code in _DEVELOPING_TAGS if code in own]
    file = io.BytesIO()
    with memory_for(*size):
        try:
            samples = page.asarray(maxworkers=1)
        except (ValueError, RuntimeError) as error:
            raise damaged("DNG", f"a tile cannot be decoded: {error}", *size) from error
        for axis, code in enumerate((_ROW_INTERLEAVE, _COLUMN_INTERLEAVE)):
            samples = _deinterleaved(samples, axis, page.tags.valueof(code, 1))
        tifffile.imwrite(
            file,
            samples.astype(np.float32 if samples.dtype.kind == "f" else np.uint16),
            byteorder=page.parent.byteorder,  # The tags are copied as bytes.
            photometric=page.photometric,
            planarconfig="contig" if samples.ndim > 2 else None,
            extratags=tags,
            metadata=None,
        )
    return file.getvalue()


def _deinterleaved(samples: Array, axis: int, fields: int) -> Array:
    """Restore the order of rows or columns, of which every `fields`-th is stored together."""
    if fields <= 1:
        return samples
    stored = np.argsort(np.arange(samples.shape[axis]) % fields, kind="stable")
    return samples.take(np.argsort(stored), axis)
