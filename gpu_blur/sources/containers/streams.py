"""Streams of bytes for archives: a part of a file, and compression."""

import bz2
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, Any, NamedTuple, Protocol

from gpu_blur.sources.containers.base import DamagedError, parsing

# `zstd --long=31` needs a window of 2 GiB, which the decoder refuses by default.
_ZSTD_WINDOW_LOG = 31
_CHUNK_BYTES = 2**16
_COPY_BYTES = 8 * 2**20


class Stream(Protocol):
    """Bytes to read. Some streams can seek only forwards."""

    def read(self, size: int, /) -> bytes:
        """Return `size` bytes, or fewer at the end."""

    def seek(self, position: int, /) -> object:
        """Move to a position, which may lie past the end."""


class Compression(NamedTuple):
    """One way to compress a whole file. Neither function's result closes the file."""

    magic: re.Pattern[bytes]
    reader: Callable[[Any], Any]
    writer: Callable[[IO[bytes]], Any]


_COMPRESSIONS = (
    Compression(
        re.compile(rb"\x1f\x8b"),
        lambda file: gzip.GzipFile("", "rb", fileobj=file),
        lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    ),
    Compression(re.compile(rb"BZh"), bz2.BZ2File, partial(bz2.BZ2File, mode="wb")),
    Compression(re.compile(rb"\xfd7zXZ"), lzma.LZMAFile, partial(lzma.LZMAFile, mode="wb")),
    Compression(
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with the second
        lambda file: _zstd().ZstdFile(file, options=_zstd_options()),
        lambda file: _zstd().ZstdFile(file, "wb"),
    ),
)


def compression_of(head: bytes) -> Compression | None:
    """Return the compression that a file's first bytes show, if any."""
    return next((each for each in _COMPRESSIONS if each.magic.match(head)), None)


def zstd_decoder() -> Any:
    """Return a decompressor for one zstd frame."""
    return _zstd().ZstdDecompressor(options=_zstd_options())


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _zstd_options() -> dict[int, int]:
    return {_zstd().DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}


def copy_stream(source: Stream, target: IO[bytes]) -> None:
    """Copy the rest of a stream."""
    while data := source.read(_COPY_BYTES):
        target.write(data)


class Window:
    """Reads `size` bytes of another stream, from `start` on, as if they were a file."""

    def __init__(self, stream: Stream, start: int, size: int) -> None:
        self._stream, self._start, self._size = stream, start, size
        self._position = 0

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end."""
        if (size := min(size, self._size - self._position)) <= 0:
            return b""
        self._stream.seek(self._start + self._position)
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        """Move to a position."""
        self._position = position


class Decompressed:
    """Reads a compressed stream forwards. Damage ends it early, and `damage` then says why.

    It decompresses in chunks of one size, so where it ends does not depend on what was skipped.
    """

    def __init__(self, compression: Compression, head: bytes, rest: Stream) -> None:
        self.damage: str | None = None
        self._file = compression.reader(_Joined(head, rest))
        self._chunk = io.BytesIO()
        self._start = self._stop = 0  # of the chunk

    def read(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end."""
        data = self._chunk.read(size)
        if len(data) == size:
            return data
        whole = io.BytesIO()
        whole.write(data)
        while whole.tell() < size and self._next_chunk():
            whole.write(self._chunk.read(size - whole.tell()))
        return whole.getvalue()

    def seek(self, position: int) -> None:
        """Move forwards to a position."""
        while position > self._stop and self._next_chunk():
            pass
        self._chunk.seek(position - self._start)

    def _next_chunk(self) -> bool:
        chunk = self._chunk = io.BytesIO()
        try:
            with parsing():
                while not self.damage and chunk.tell() < _CHUNK_BYTES:
                    if not chunk.write(self._file.read1(_CHUNK_BYTES)):
                        break
        except DamagedError as error:
            if "Allocation error" in str(error):  # zstd's words for it
                raise MemoryError from error
            self.damage = "it is truncated" if isinstance(error.__cause__, EOFError) else str(error)
        self._start, self._stop = self._stop, self._stop + chunk.tell()
        chunk.seek(0)
        return self._stop > self._start


class _Joined:
    """Puts the bytes that were already read back in front of a stream."""

    def __init__(self, head: bytes, rest: Stream) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int) -> bytes:
        return self._head.read(size) or self._rest.read(size)
