"""Decodes the common formats other than JPEG with Pillow."""

import contextlib
import errno
import io
import struct
from collections.abc import Callable
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image, ImageFile

from gpu_blur.decode.causes import TRUNCATED, damaged, unsupported
from gpu_blur.decode.depth import NARROW_SHARE
from gpu_blur.decode.formats import HEAD_BYTES, unsupported_name
from gpu_blur.decode.limits import check_size, memory_for
from gpu_blur.decode.metadata import without_metadata
from gpu_blur.decode.pixels import from_array
from gpu_blur.decode.types import (
    Array,
    Decoded,
    DecodeOptions,
    Encoded,
    check_file_size,
    displayed,
    open_encoded,
    read_encoded,
    valid_orientation,
)
from gpu_blur.status import Rejected, Status, describe, rejection_for_io

# An allow-list, because Pillow hands some formats (EPS) to outside programs.
_COMMON = ("PNG", "GIF", "BMP", "PPM", "JPEG")
_RARE = ("WEBP", "AVIF", "JPEG2000")
_DEEP_DECODERS = {"PNG": "png_decode", "JPEG2000": "jpeg2k_decode"}
_BAD_BYTES = (OSError, EOFError, SyntaxError, ValueError, RuntimeError, struct.error)
_ORIENTATION = 0x0112
# A deep image that stays under this in 8 bits keeps its detail in the bits that Pillow drops.
_DIM = 64
_SAMPLES = 256  # along each side


def open_image(file: IO[bytes], formats: tuple[str, ...]) -> Any:
    """Open like Image.open, without its pixel limit, which is global and lower than ours."""
    head = file.read(HEAD_BYTES)
    for name in formats:
        if name not in Image.OPEN:
            Image.preinit() if name in _COMMON else Image.init()
        if name in Image.OPEN:
            factory, accepts = Image.OPEN[name]
            if accepts and accepts(head[:16]) is True:
                file.seek(0)
                return factory(file, "")
    if known := unsupported_name(head):
        raise unsupported(known)
    raise Rejected(Status.UNREADABLE, "not an image in a known format")


def decode_with_pillow(
    data: Encoded, options: DecodeOptions, check: Callable[[Any], None] = lambda image: None
) -> Decoded:
    """Decode the first picture of any format in the allow-list. `check` sees the loaded image."""
    with open_encoded(data) as file:
        image = _open_despite_metadata(data, file)
        orientation = orientation_of(image)
        size = displayed(image.width, image.height, orientation)
        check_size(*size)
        check_file_size(data)
        with memory_for(*size):
            if image.format == "PPM" and image.mode == "RGB" and _ppm_is_deep(image):
                return Decoded(from_array(_deep_ppm_samples(image, file), options), *size)
            if image.format == "WEBP" and not image.is_animated:
                with contextlib.suppress(imagecodecs.WebpError):  # Pillow names the cause.
                    samples = imagecodecs.webp_decode(read_encoded(data))  # with no canvas to fill
                    return Decoded(from_array(samples, options), *size, orientation)
            is_deep = _drops_bits(image, file)
            load_whole(image)
            check(image)
            if is_deep and needs_low_bits(image):
                decode = getattr(imagecodecs, _DEEP_DECODERS[image.format])
                pixels = from_array(decode(read_encoded(data)), options)
            else:
                pixels = from_pillow(image, options)
        return Decoded(pixels, *size, orientation)


def _open_despite_metadata(data: Encoded, file: IO[bytes]) -> Any:
    try:
        return open_image(file, _COMMON + _RARE)
    except _BAD_BYTES as error:
        cause = describe(error)
    bare = without_metadata(read_encoded(data))
    with contextlib.suppress(*_BAD_BYTES):
        return open_image(io.BytesIO(bare), _COMMON + _RARE)
    if cause.startswith("Unsupported"):
        raise unsupported(cause.removeprefix("Unsupported "))
    raise damaged("image", cause)


class _EndRaising:
    """Pillow fills in missing data if any code in the process has set LOAD_TRUNCATED_IMAGES."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        # At the end of a file, Pillow 13.1 asks for no bytes.
        if not (data := self._file.read(size or 1)):
            raise OSError(TRUNCATED)
        if size:
            return data
        self._file.seek(-1, io.SEEK_CUR)
        return b""


def load_whole(image: Any) -> None:
    """Load the pixels, and reject the image if they are not all there."""
    if ImageFile.LOAD_TRUNCATED_IMAGES and getattr(image, "fp", None) and image.tile:
        image.fp = _EndRaising(image.fp)
    try:
        image.load()
    except _BAD_BYTES as error:
        # A caller's own image reads from the caller's file, whose errors are not StoreErrors.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise rejection_for_io(error) from error
        raise damaged(image.format, describe(error), *image.size) from error


def needs_low_bits(image: Image.Image) -> bool:
    """Tell whether a deep image is dim or narrow, so that its top 8 bits hold little of it."""
    few = np.asarray(image.resize((_SAMPLES, _SAMPLES), Image.Resampling.NEAREST).convert("L"))
    if not few.any():
        return True
    low = np.quantile(few[few > 0], 0.001)
    high = np.quantile(few, 0.999)
    return bool(high < _DIM or high - low < 255 * NARROW_SHARE)


def orientation_of(image: Image.Image) -> int:
    """Return the image's EXIF orientation."""
    if "exif" in image.info or image.format in ("JPEG", "MPO", "TIFF"):
        with contextlib.suppress(SyntaxError, ValueError, OSError, struct.error):  # broken EXIF
            return valid_orientation(image.getexif().get(_ORIENTATION))
    return 1


def from_pillow(image: Image.Image, options: DecodeOptions) -> Array:
    """Return the pixels to score, from a loaded image of any mode."""
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        if isinstance(key := image.info.get("transparency"), int):
            samples = np.dstack([samples, samples != key])
        return from_array(samples, options)
    if image.mode == "LAB":
        image = image.getchannel("L")
    if image.has_transparency_data:
        rgba = image if image.mode in ("RGBA", "LA") else image.convert("RGBA")
        if options.colour:
            return from_array(np.asarray(rgba), options)
        alpha = rgba.getchannel("A")
        if alpha.getextrema()[0] != 255:
            return from_array(np.asarray(Image.merge("LA", [rgba.convert("L"), alpha])), options)
        image = rgba
    mode = "RGB" if options.colour else "L"
    if image.mode == "HSV":
        image = image.convert("RGB")
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _ppm_is_deep(image: Any) -> bool:
    """Pillow reads these a sample at a time, and down to 8 bits."""
    return bool(image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255)


def _deep_ppm_samples(image: Any, file: IO[bytes]) -> Array:
    length = 6 * image.width * image.height
    file.seek(image.tile[0].offset)
    data = file.read(length)
    if len(data) < length:
        raise damaged("PPM", TRUNCATED, *image.size)
    return np.frombuffer(data, ">u2").reshape(image.height, image.width, 3)


def _drops_bits(image: Any, file: IO[bytes]) -> bool:
    if image.mode.startswith(("I", "F")):
        return False
    if image.format == "PNG":
        return ";16" in str(image.tile[0].args)
    if image.format == "JPEG2000":
        file.seek(0)
        _, _, size_segment = file.read(2**16).partition(b"\xff\x4f\xff\x51")
        return size_segment[38:39] > b"\x07"
    return False
