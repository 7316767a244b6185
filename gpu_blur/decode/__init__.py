"""Decodes files to 8-bit luma (or RGB, for people and CNNs). Content decides the format."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpu_blur.decode.formats import HEAD_BYTES, Family, family_of
from gpu_blur.decode.heif import decode_heif
from gpu_blur.decode.jpeg import decode_jpeg
from gpu_blur.decode.jpeg_xl import decode_jpeg_xl
from gpu_blur.decode.pillow import decode_with_pillow
from gpu_blur.decode.png import decode_png
from gpu_blur.decode.raw import decode_raw
from gpu_blur.decode.types import Decoded, DecodeOptions, Encoded, LargeFile
from gpu_blur.errors import MissingExtraError, StoreError
from gpu_blur.status import Rejected, Status, describe, rejection_for_io

__all__ = ["DecodeOptions", "Decoded", "Encoded", "LargeFile", "decode", "rejecting"]


def decode(data: Encoded, options: DecodeOptions) -> Decoded:
    """Decode one file. Raise Rejected, and nothing else, if it cannot be scored."""
    with rejecting():
        if isinstance(data, LargeFile):
            with data.open() as file:
                head = file.read(HEAD_BYTES)
        else:
            head = data[:HEAD_BYTES]
        if not head:
            raise Rejected(Status.UNREADABLE, "the file is empty")
        return _DECODERS[family_of(head)](data, options).oriented(options)


@contextmanager
def rejecting() -> Iterator[None]:
    """Turn any error into Rejected: `unreadable` for bad bytes, `failed` if a retry may fix it."""
    try:
        yield
    except Rejected:
        raise
    except MissingExtraError as error:
        raise Rejected(Status.FAILED, str(error)) from error
    except ImportError as error:
        raise Rejected(Status.FAILED, f"a decoder does not load: {describe(error)}") from error
    except MemoryError as error:
        raise Rejected(Status.FAILED, "not enough memory to decode it") from error
    except (StoreError, FileNotFoundError) as error:
        raise rejection_for_io(error) from error
    except Exception as error:
        raise Rejected(Status.UNREADABLE, describe(error)) from error


def _decode_tiff(data: Encoded, options: DecodeOptions) -> Decoded:
    from gpu_blur.decode.tiff import decode_tiff  # tifffile is slow to import

    return decode_tiff(data, options)


_DECODERS = {
    Family.JPEG: decode_jpeg,
    Family.TIFF: _decode_tiff,
    Family.PNG: decode_png,
    Family.HEIF: decode_heif,
    Family.JPEG_XL: decode_jpeg_xl,
    Family.RAW: decode_raw,
    Family.OTHER: decode_with_pillow,
}
