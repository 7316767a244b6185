"""Decodes TIFF: Pillow reads plain pages, and tifffile the others."""

import copy
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image

from gpu_blur.decode.causes import damaged, unsupported
from gpu_blur.decode.dng import decode_dng
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.pillow import from_pillow, load_whole, needs_low_bits, open_image
from gpu_blur.decode.pixels import from_array, rgb_from_cmyk
from gpu_blur.decode.raw import decode_raw
from gpu_blur.decode.tiff_pages import (
    ORIENTATION_TAG,
    PARSE_ERRORS,
    check_whole,
    compression_name,
    leading_pages,
    main_page,
    pyramid_level,
)
from gpu_blur.decode.types import (
    Array,
    Decoded,
    DecodeOptions,
    Encoded,
    displayed,
    open_encoded,
    valid_orientation,
)
from gpu_blur.status import Rejected, describe

_PHOTOMETRIC = tifffile.PHOTOMETRIC
_SENSOR_DATA = (_PHOTOMETRIC.CFA, _PHOTOMETRIC.LINEAR_RAW)
_RAW_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)  # Sony to Pentax
_PILLOW_COMPRESSIONS = (1, 3, 4, 5, 7, 8, 32773, 32946)
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_MAKE_TAG, _MODEL_TAG = 271, 272


def decode_tiff(data: Encoded, options: DecodeOptions) -> Decoded:
    """Decode the main page of a TIFF, or the RAW file that it turns out to be."""
    with open_encoded(data) as file:
        try:
            with tifffile.TiffFile(file, name="image") as tiff:
                pages = leading_pages(tiff)
                return _decode_as_raw(data, pages, options) or _decode_pages(file, pages, options)
        except FileNotFoundError:
            raise
        except PARSE_ERRORS as error:
            raise damaged("TIFF", describe(error)) from error


def _decode_as_raw(data: Encoded, pages: list[Any], options: DecodeOptions) -> Decoded | None:
    """Decode a RAW file that is a TIFF behind a thumbnail. Return None for other TIFFs."""
    sensor = [
        p for p in pages if p.photometric in _SENSOR_DATA or p.compression in _RAW_COMPRESSIONS
    ]
    first = pages[0]
    if first.is_dng and sensor:
        return decode_dng(data, main_page(sensor), options)
    if not sensor and not (first.is_dng and main_page(pages).is_reduced):
        return None
    camera = " ".join(str(first.tags.valueof(tag, "")) for tag in (_MAKE_TAG, _MODEL_TAG))
    return decode_raw(data, options, f"RAW from {camera.strip()[:60] or 'an unnamed camera'}")


def _decode_pages(file: IO[bytes], pages: list[Any], options: DecodeOptions) -> Decoded:
    main = main_page(pages)
    orientation = valid_orientation(main.tags.valueof(ORIENTATION_TAG))
    size = displayed(main.imagewidth, main.imagelength, orientation)
    page = pyramid_level(pages, options)
    pixel_bytes = page.samplesperpixel * page.imagedepth * -(-int(np.max(page.bitspersample)) // 8)
    check_size(*displayed(page.imagewidth, page.imagelength, orientation), max(pixel_bytes, 1))
    check_whole(page, "TIFF", *size)
    with memory_for(page.imagewidth, page.imagelength):
        if _is_plain(page):
            pixels = _with_pillow(file, page, options)
            if pixels is not None:
                return Decoded(pixels, *size)  # Pillow rotates a TIFF as it loads it.
        return Decoded(_with_tifffile(page, options), *size, orientation)


def _is_planar(page: Any) -> bool:
    return bool(page.planarconfig == tifffile.PLANARCONFIG.SEPARATE and page.samplesperpixel > 1)


def _is_plain(page: Any) -> bool:
    """Tell whether Pillow reads this page in full."""
    if page.is_subifd or page.sampleformat != tifffile.SAMPLEFORMAT.UINT:
        return False
    if page.compression == 1 and (_is_planar(page) or page.photometric == _PHOTOMETRIC.YCBCR):
        return False
    is_odd_ycbcr = page.is_subsampled or page.compression in _JPEG_COMPRESSIONS
    if _is_planar(page) and page.photometric == _PHOTOMETRIC.YCBCR and is_odd_ycbcr:
        return False
    grey_or_rgb = page.photometric in (_PHOTOMETRIC.MINISBLACK, _PHOTOMETRIC.RGB)
    needs_codec = page.compression == tifffile.COMPRESSION.LZW and grey_or_rgb
    if page.bitspersample == 16:
        return needs_codec and not _is_planar(page)
    return page.bitspersample in (1, 2, 4, 8)


def _with_pillow(file: IO[bytes], page: Any, options: DecodeOptions) -> Array | None:
    """Return None where tifffile should try instead."""
    if Image.MAX_IMAGE_PIXELS and page.imagewidth * page.imagelength > Image.MAX_IMAGE_PIXELS:
        return None
    file.seek(0)
    try:
        image = open_image(file, ("TIFF",))
        image.seek(page.index)
        load_whole(image)
    except Rejected:
        if page.compression not in _PILLOW_COMPRESSIONS:
            return None
        # libtiff reads a local file by itself, and reports a failing disk as damage.
        for _ in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts):
            pass
        raise
    except (SyntaxError, OSError, ValueError, KeyError):  # a layout that Pillow does not know
        return None
    dropped_bits = page.bitspersample > 8 and page.samplesperpixel > 1
    return None if dropped_bits and needs_low_bits(image) else from_pillow(image, options)


def _with_tifffile(page: Any, options: DecodeOptions) -> Array:
    is_ycbcr = page.photometric == _PHOTOMETRIC.YCBCR
    if is_ycbcr and (_is_planar(page) or page.compression not in _JPEG_COMPRESSIONS):
        return from_array(_luma_of_ycbcr(page), options)
    samples = _samples(page)
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED
    if page.photometric == _PHOTOMETRIC.PALETTE:
        return from_array(page.colormap.T[samples[:, :, 0]], options)
    if samples.dtype == np.uint8 and page.bitspersample in range(1, 8):
        samples = np.linspace(0, 255, 2**page.bitspersample).round().astype(np.uint8)[samples]
    if page.photometric == _PHOTOMETRIC.SEPARATED and samples.shape[2] >= 4:
        samples = rgb_from_cmyk(samples)
    elif page.photometric == _PHOTOMETRIC.RGB or is_ycbcr:  # JPEG gives RGB.
        samples = samples[:, :, : 3 + has_alpha]
    elif page.photometric == _PHOTOMETRIC.MINISWHITE:
        return 255 - from_array(samples[:, :, : 1 + has_alpha], options)
    elif page.photometric == _PHOTOMETRIC.MINISBLACK and not has_alpha and samples.shape[2] > 1:
        samples = samples.mean(axis=2, dtype=np.float32)  # bands, any of which may be empty
    else:
        samples = samples[:, :, : 1 + (has_alpha and samples.shape[2] == 2)]
    return from_array(samples, options)


def _luma_of_ycbcr(page: Any) -> Array:
    """Read the Y samples. tifffile refuses a subsampled page, so it is shown a grey one."""
    height, width = page.imagelength, page.imagewidth
    if _is_planar(page):
        return _samples(_as_grey(page, page.samplesperpixel, lambda *size: size))
    across, down = page.subsampling or (2, 2)
    if across * down == 1 or page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS:
        return _samples(page)[:, :, :1]
    unit = across * down + 2  # a block of Y samples, then one Cb and one Cr
    grey = _as_grey(page, 1, lambda rows, columns: (-(-rows // down), -(-columns // across) * unit))
    blocks = _samples(grey).reshape(grey.imagelength, -1, unit)[:, :, :-2]
    rows = blocks.reshape(len(blocks), -1, down, across).swapaxes(1, 2)
    return rows.reshape(len(blocks) * down, -1)[:height, :width]


def _as_grey(page: Any, planes: int, resized: Callable[[int, int], tuple[int, ...]]) -> Any:
    """Describe the first of the page's planes as a grey page, with its sizes changed."""
    grey, count = copy.copy(page), len(page.dataoffsets) // planes
    grey.photometric, grey.planarconfig = _PHOTOMETRIC.MINISBLACK, tifffile.PLANARCONFIG.CONTIG
    grey.samplesperpixel, grey.subsampling, grey.extrasamples, grey.axes = 1, None, (), "YX"
    grey.imagelength, grey.imagewidth = grey.shape = resized(page.imagelength, page.imagewidth)
    grey.tilelength, grey.tilewidth = resized(page.tilelength, page.tilewidth)
    grey.rowsperstrip = resized(page.rowsperstrip, 0)[0]
    grey.shaped = (1, 1, *grey.shape, 1)
    grey.dataoffsets, grey.databytecounts = page.dataoffsets[:count], page.databytecounts[:count]
    for cached in ("chunks", "chunked", "size", "nbytes", "is_contiguous", "hash", "decode"):
        vars(grey).pop(cached, None)
    return grey


def _samples(page: Any) -> Array:
    """Return the page as (H, W, C)."""
    if page.dtype is None or page.dtype.kind == "c":
        kind = getattr(page.sampleformat, "name", page.sampleformat)
        raise unsupported(f"TIFF with {page.bitspersample}-bit {kind} samples")
    try:
        samples = page.asarray(maxworkers=1, squeeze=False)
    except (ValueError, ImportError, NotImplementedError) as error:
        is_known = page.compression == 1 or page.compression in tifffile.TIFF.DECOMPRESSORS
        # The wheels of imagecodecs have no Jetraw, so a retry cannot help.
        if not is_known or page.compression == tifffile.COMPRESSION.JETRAW:
            raise unsupported(f"TIFF with compression {compression_name(page)}") from error
        if isinstance(error, NotImplementedError) or "not supported" in str(error):
            raise unsupported(f"TIFF ({describe(error)})") from error
        raise
    planes, _, height, width, channels = samples.shape
    return np.moveaxis(samples[:, 0], 0, 2).reshape(height, width, planes * channels)
