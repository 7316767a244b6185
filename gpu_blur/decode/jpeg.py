"""Decodes JPEG with libjpeg-turbo. A file that gives a warning is checked, repaired and retried."""

import io
import re

import imagecodecs
import numpy as np
import simplejpeg

from gpu_blur.decode.causes import damaged, unsupported
from gpu_blur.decode.jpeg_header import JPEG_LS, JpegHeader, read_header
from gpu_blur.decode.jpeg_scans import find_scans
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.pillow import from_pillow, load_whole, open_image
from gpu_blur.decode.pixels import from_array, rgb_from_cmyk
from gpu_blur.decode.types import Array, Decoded, DecodeOptions, Encoded, LargeFile, read_encoded

_HEADER_BYTES = 4 * 2**20
_LINE_COUNT = re.compile(rb"\xff\xdc\x00\x04(..)", re.DOTALL)
_UNSUPPORTED_FRAMES = {
    **dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF], "hierarchical JPEG"),
    0xCB: "lossless JPEG with arithmetic coding",
    JPEG_LS: "JPEG-LS",
}


def decode_jpeg(encoded: Encoded, options: DecodeOptions) -> Decoded:
    """Decode a JPEG, at a reduced size where the options allow it."""
    if isinstance(encoded, LargeFile):
        with encoded.open() as file:
            if (early := read_header(file.read(_HEADER_BYTES))) and early.height:
                check_size(*early.size)
    data = read_encoded(encoded)
    header = read_header(data)
    if header and not header.height:
        data = _with_height_in_header(data, header)
        header = read_header(data)
    if header is None or not header.width or not header.height:
        raise damaged("JPEG", "the header is truncated or invalid")
    size = header.size
    check_size(*size)
    with memory_for(*size):
        try:
            pixels = _decode_checked(data, header, options)
        except (ValueError, SyntaxError, IndexError) as error:  # The last two are Pillow's.
            raise damaged("JPEG", str(error), *size) from error
    return Decoded(pixels, *size, header.orientation)


def _with_height_in_header(data: bytes, header: JpegHeader) -> bytes:
    """Some scanners write the height after the first scan, where libjpeg does not look."""
    found = _LINE_COUNT.search(data, header.scan_start)
    at = header.frame_start + 5
    return data[:at] + found[1] + data[at + 2 :] if found else data


def _decode_checked(data: bytes, header: JpegHeader, options: DecodeOptions) -> Array:
    if name := _UNSUPPORTED_FRAMES.get(header.frame):
        raise unsupported(name, *header.size)
    is_deep = header.bits != 8 or header.is_lossless  # Their decoder gives no warnings.
    if not is_deep:
        if header.is_progressive or header.scan_components < header.components:
            find_scans(data, header)  # libjpeg does not notice that whole scans are missing.
        try:
            return _decode(data, header, options)
        except ValueError:
            pass
    from gpu_blur.decode.jpeg_repair import repaired  # It compiles code that few files need.

    data = repaired(data, header)
    if is_deep:
        return _decode_deep(data, header, options)
    if header.components not in (1, 3, 4):
        raise unsupported(f"JPEG with {header.components} channels", *header.size)
    try:
        return _decode(data, header, options)
    except ValueError as error:
        if "subsampling level" not in str(error):
            raise
    return _decode_odd_subsampling(data, options)


def _decode(data: bytes, header: JpegHeader, options: DecodeOptions) -> Array:
    """Raise ValueError at libjpeg's first warning."""
    factor = 2 ** min(options.halvings(header.width, header.height), 3)
    is_cmyk = header.components == 4
    pixels = simplejpeg.decode_jpeg(
        data,
        "CMYK" if is_cmyk else "RGB" if options.colour else "GRAY",
        min_width=-(-header.width // factor) if factor > 1 else 0,
        min_height=-(-header.height // factor) if factor > 1 else 0,
        min_factor=factor,
        strict=True,
    )
    if is_cmyk:
        # JPEG stores ink inverted, following Photoshop.
        return from_array(rgb_from_cmyk(255 - pixels), options)
    return pixels if options.colour else pixels[:, :, 0]


def _decode_odd_subsampling(data: bytes, options: DecodeOptions) -> Array:
    """TurboJPEG's interface knows only the usual layouts; Pillow reaches the same library."""
    image = open_image(io.BytesIO(data), ("JPEG",))
    image.draft("RGB" if options.colour else "L", None)
    load_whole(image)
    return from_pillow(image, options)


def _decode_deep(data: bytes, header: JpegHeader, options: DecodeOptions) -> Array:
    try:
        samples = imagecodecs.jpeg8_decode(data)
    except imagecodecs.Jpeg8Error as error:
        raise ValueError(str(error)) from error
    return from_array(samples.astype(np.uint16) if header.bits > 8 else samples, options)
