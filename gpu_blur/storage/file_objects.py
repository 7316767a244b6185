"""Files open for reading, whose I/O faults cannot be mistaken for bad content."""

import errno
import io
import os
from collections.abc import Callable
from typing import IO, Any

from gpu_blur.errors import StoreError
from gpu_blur.status import describe

NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def local_fault(path: str, error: OSError) -> Exception:
    """Return the error to raise when a local file cannot be read."""
    if error.errno in NO_SUCH_FILE:
        return FileNotFoundError(error.errno, error.strerror, path)
    return StoreError(path, describe(error))


def open_without_waiting(path: str, flags: int) -> int:
    """Open a file descriptor. A named pipe would otherwise wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK)


class _RaisesOnClose(io.RawIOBase):
    """Raises its fault again on closing, in case the library that was reading has ignored it."""

    _fault: StoreError | None = None

    def close(self) -> None:
        fault, self._fault = self._fault, None
        super().close()
        if fault:
            raise fault


class LocalFile(_RaisesOnClose, io.FileIO):
    """An unbuffered local file that raises StoreError."""

    def readinto(self, buffer: Any) -> int | None:
        """Read into a buffer, and return the number of bytes."""
        try:
            return io.FileIO.readinto(self, buffer)
        except OSError as error:
            self._fault = StoreError(str(self.name), describe(error))
            raise self._fault from error

    def readall(self) -> bytes:
        """Read up to the end."""
        try:
            return io.FileIO.readall(self)
        except OSError as error:
            self._fault = StoreError(str(self.name), describe(error))
            raise self._fault from error


class RemoteFile(_RaisesOnClose):
    """An unbuffered remote file. `fetch(start, stop)` gives exactly those bytes.

    A server that cannot send a range makes `fetch` give a local copy of the whole file instead.
    """

    def __init__(self, path: str, size: int, fetch: Callable[[int, int], bytes | IO[bytes]]):
        self._path, self._size, self._fetch = path, size, fetch
        self._position = 0
        self.copy: IO[bytes] | None = None

    def readable(self) -> bool:
        """Return True."""
        return True

    def seekable(self) -> bool:
        """Return True."""
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to another position, as a local file does."""
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        """Read into a buffer, and return the number of bytes."""
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """Read up to the end."""
        return self._read(self._size)

    def close(self) -> None:
        """Delete the local copy, if there is one."""
        if self.copy:
            self.copy.close()
        super().close()

    def _read(self, size: int) -> bytes:
        start, stop = self._position, min(self._position + size, self._size)
        if self._fault:
            raise self._fault
        if start >= stop:
            return b""
        try:
            data = self.copy or self._fetch(start, stop)
        except (FileNotFoundError, StoreError) as error:
            cause = error.cause if isinstance(error, StoreError) else "it vanished while open"
            self._fault = StoreError(self._path, cause)
            raise self._fault from error
        if not isinstance(data, bytes):
            self.copy = data
            data = os.pread(data.fileno(), stop - start, start)
        self._position += len(data)
        return data
