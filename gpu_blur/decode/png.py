"""Decodes PNG, after removing the chunks that do not affect the pixels.

Pillow refuses a whole file for one text chunk or colour profile that is large or damaged.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image

from gpu_blur.decode.causes import TRUNCATED, damaged, unsupported
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.pillow import decode_with_pillow
from gpu_blur.decode.pixels import from_array
from gpu_blur.decode.types import Decoded, DecodeOptions, Encoded, open_encoded, read_encoded

_SIGNATURE_BYTES = 8
_END = b"\0\0\0\0IEND\xaeB`\x82"
_PALETTE_COLOURS, _TRUE_COLOUR = 3, (2, 6)  # colour types
_CHANNELS = {2: 3, 4: 2, 6: 4}  # by colour type
_COLOUR_KEY_BYTES = {0: 2, 2: 6}  # by colour type
_INFLATE_STEP = 2**14  # It inflates to 17 MB at most.


def decode_png(encoded: Encoded, options: DecodeOptions) -> Decoded:
    """Decode a PNG, or the default image of an animated one."""
    with open_encoded(encoded) as file:
        head = file.read(33)
    if head[12:16] == b"CgBI":
        raise unsupported("Apple's CgBI variant of PNG")
    if len(head) < 33 or head[12:16] != b"IHDR" or not _has_right_checksum(memoryview(head)[8:]):
        raise damaged("PNG", "the header is truncated or invalid")
    width, height, bits, colour_type = struct.unpack_from(">IIBB", head, 16)
    check_size(width, height)
    row_bytes = 1 + -(-width * bits * _CHANNELS.get(colour_type, 1) // 8)
    data = read_encoded(encoded)
    try:
        settings, pixels, is_intact = _essentials(data, colour_type)

        def check(image: Image.Image) -> None:
            # Pillow accepts a stream that ends early, and leaves the other rows zero.
            last_rows = np.asarray(image.crop((0, height - 2, width, height))).reshape(2, -1)
            if not is_intact or not last_rows.any(axis=1).all():
                _check_stream(pixels, height * row_bytes)

        bare = b"".join([data[:_SIGNATURE_BYTES], *settings, *pixels, _END])
        if is_intact and len(settings) == 1 and bits == 8 and colour_type in _TRUE_COLOUR:
            # This is a third faster. Pillow deals with any fault.
            with memory_for(width, height), suppress(imagecodecs.SpngError):
                return Decoded(from_array(imagecodecs.spng_decode(bare), options), width, height)
        return decode_with_pillow(bare, options, check)
    except (ValueError, zlib.error) as error:
        raise damaged("PNG", str(error), width, height) from error


def _essentials(data: bytes, colour_type: int) -> tuple[list[memoryview], list[memoryview], bool]:
    """Return the other chunks that are needed, the pixel chunks, and whether those are intact."""
    settings, pixels, has_end = [], [], False
    for kind, chunk in _chunks(data):
        has_end = kind == b"IEND"
        if kind == b"IDAT":
            pixels.append(_closed(chunk))
        elif _is_needed(kind, len(chunk) - 12, colour_type):
            if not _has_right_checksum(chunk):
                raise ValueError(f"the {kind.decode()} chunk is truncated or has a wrong checksum")
            settings.append(chunk)
        elif kind == b"eXIf" and _has_right_checksum(chunk):
            settings.append(chunk)
    if not pixels:
        raise ValueError(TRUNCATED)
    return settings, pixels, has_end and all(map(_has_right_checksum, pixels))


def _is_needed(kind: bytes, length: int, colour_type: int) -> bool:
    if colour_type == _PALETTE_COLOURS:
        return kind in (b"IHDR", b"PLTE", b"tRNS")
    return kind == b"IHDR" or (kind == b"tRNS" and length == _COLOUR_KEY_BYTES.get(colour_type))


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type, and the whole chunk. The last one may be truncated."""
    start = _SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, memoryview(data)[start : start + length + 12]
        if kind == b"IEND":
            return
        start += length + 12


def _has_right_checksum(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _closed(chunk: memoryview) -> memoryview:
    """Give a truncated chunk the length and checksum of what is left of it."""
    length = int.from_bytes(chunk[:4])
    if len(chunk) == length + 12:
        return chunk
    body = bytes(chunk[4 : 8 + length])
    return memoryview((len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))


def _check_stream(chunks: list[memoryview], pixel_bytes: int) -> None:
    """Raise an error unless the zlib stream in these chunks holds all the pixels."""
    stream = b"".join(chunk[8:-4] for chunk in chunks)
    inflater, inflated = zlib.decompressobj(), 0
    for start in range(0, len(stream), _INFLATE_STEP):
        inflated += len(inflater.decompress(stream[start : start + _INFLATE_STEP]))
        if inflater.eof or inflated > 2 * pixel_bytes:
            break
    # The stream's end has a checksum of its own, which must clear any chunk with a wrong one.
    if inflated < pixel_bytes or not (inflater.eof or all(map(_has_right_checksum, chunks))):
        raise ValueError("the pixel data is truncated or invalid")
