"""Reads local paths and remote URIs through one set of calls. Local ones skip fsspec, for speed.

Whatever stops a read is raised as StoreError. FileNotFoundError means that the store itself said
that there is no such file.
"""

import io
import os
import stat
from contextlib import AbstractContextManager
from typing import IO, Any, cast

from gpu_blur.errors import GpuBlurError
from gpu_blur.status import Status, Verdict, rejection_for_io
from gpu_blur.storage.entry import Entry
from gpu_blur.storage.file_objects import LocalFile, local_fault, open_without_waiting
from gpu_blur.storage.paths import as_text, is_remote
from gpu_blur.storage.remote import store_for

REMOTE_THREADS = 32
_SEQUENTIAL_BYTES, _RANDOM_BYTES = 8 * 2**20, 2**16  # of one request
_LOCAL_BYTES = 2**17
_NOT_A_FILE = Verdict(Status.UNREADABLE, "not a regular file")


def open_file(path: str, *, sequential: bool = True, size: int | None = None) -> IO[bytes]:
    """Open a file. If a read fails, closing the file raises that StoreError again."""
    if is_remote(path):
        return store_for(path).open(path, _SEQUENTIAL_BYTES if sequential else _RANDOM_BYTES, size)
    try:
        file = LocalFile(path, opener=open_without_waiting)
        return io.BufferedReader(file, _LOCAL_BYTES if sequential else io.DEFAULT_BUFFER_SIZE)
    except OSError as error:
        raise local_fault(path, error) from error


class Ranges(AbstractContextManager["Ranges"]):
    """Reads exactly the bytes that are asked for, with one request each."""

    def __init__(self, path: str, size: int) -> None:
        self._file: Any = cast(
            io.BufferedReader, open_file(path, sequential=False, size=size)
        ).detach()

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, start: int, count: int) -> bytes:
        """Return some bytes, or fewer at the end of the file."""
        self._file.seek(start)
        return self._file.read(count) or b""

    @property
    def is_downloaded(self) -> bool:
        """Tell whether a server has sent the whole file, since it cannot send a range."""
        return getattr(self._file, "copy", None) is not None


def read_file(path: str) -> bytes:
    """Return all bytes of a file."""
    if is_remote(path):
        return store_for(path).read(path)
    try:
        with open(path, "rb", buffering=0, opener=open_without_waiting) as file:
            return file.readall() or b""
    except OSError as error:
        raise local_fault(path, error) from error


def exists(path: str) -> bool:
    """Tell whether anything has this name: a file, a folder, or a broken link."""
    return _remote_entry(path) is not None if is_remote(path) else os.path.lexists(path)


def is_file(path: str) -> bool:
    """Tell whether a file exists. On S3 this is quicker than `exists`."""
    return store_for(path).is_file(path) if is_remote(path) else os.path.isfile(path)


def is_folder(path: str) -> bool:
    """Tell whether a folder exists, or a prefix with objects below it."""
    if is_remote(path):
        return bool((entry := _remote_entry(path)) and entry.is_folder)
    return os.path.isdir(path)


def names_in(folder: str) -> list[str]:
    """List the names in a folder. A folder that does not exist has none."""
    try:
        if not is_remote(folder):
            return os.listdir(folder)
        entries = store_for(folder).children(folder)
        return [entry.path.rstrip("/").rpartition("/")[2] for entry in entries]
    except FileNotFoundError:
        return []


def entry_of(path: str) -> Entry:
    """Describe a file. If that fails, the entry's `problem` says why."""
    try:
        if is_remote(path):
            entry = store_for(path).stat(path)
            return Entry(path, problem=_NOT_A_FILE) if entry.is_folder else entry
        info = os.stat(path)
    except ValueError as error:  # a NUL in a listed name
        return Entry(path, problem=Verdict(Status.MISSING, str(error)))
    except (OSError, GpuBlurError) as error:
        if isinstance(error, FileNotFoundError) and as_text(path) != path:
            cause = "no such file; if a list or table names it, save that as UTF-8"
            return Entry(path, problem=Verdict(Status.MISSING, cause))
        return Entry(path, problem=rejection_for_io(error).verdict)
    if not stat.S_ISREG(info.st_mode):
        return Entry(path, problem=_NOT_A_FILE)
    return Entry(path, info.st_size, info.st_mtime_ns // 1000, None, info.st_ino & 0xFFFFFFFF)


def _remote_entry(path: str) -> Entry | None:
    try:
        return store_for(path).stat(path)
    except FileNotFoundError:
        return None
