"""Reads loose files."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map
from gpu_blur.decode import LargeFile
from gpu_blur.errors import StoreError
from gpu_blur.sources.shard import Content, Item, ItemKey, Wanted
from gpu_blur.status import Rejected, Status, rejection_for_io
from gpu_blur.storage import Entry

T = TypeVar("T")
R = TypeVar("R")

_READ_WHOLE_BYTES = 32 * 2**20
_READ_AHEAD_BYTES = 128 * 2**20
# Threads cost more than they gain on files in the page cache, so they start once reads have
# spent this long waiting.
_PATIENCE_SECONDS = 0.05
_BRIEF_WAIT_SECONDS = 0.0003  # for each read: waiting for the GIL looks the same


def read_files(entries: list[Entry], wanted: Wanted, *, lazily: bool = False) -> Iterator[Any]:
    """Yield an item per file, in order. `lazily` leaves the Entry in place of its content."""
    keys = (ItemKey(entry, None, position) for position, entry in enumerate(entries))
    if lazily:
        return ((key, key.entry if wanted(key) else None) for key in keys)

    def load(key: ItemKey) -> Item:
        return key, content_of(key.entry) if wanted(key) else None

    return map_reads(load, keys, lambda key: storage.is_remote(key.entry.path), largest_of(entries))


def largest_of(entries: list[Entry]) -> int:
    """Return the most bytes that are read from one of the files at a time."""
    return min(max((entry.size or 1 for entry in entries), default=1), _READ_WHOLE_BYTES)


def map_reads(
    read: Callable[[T], R],
    items: Iterator[T],
    is_remote: Callable[[T], bool],
    largest: int,
    cores: int = 1,
) -> Iterator[R]:
    """Map in order. It uses threads for remote or slow files, and for long work on many cores."""
    waited, took = 0.0, math.inf
    for count, item in enumerate(items):
        is_slow = waited > _PATIENCE_SECONDS + count * _BRIEF_WAIT_SECONDS
        if is_slow or is_remote(item) or (cores > 1 and count and took > _BRIEF_WAIT_SECONDS):
            ahead = min(_READ_AHEAD_BYTES // largest, 2 * storage.REMOTE_THREADS)
            threads = min(ahead, storage.REMOTE_THREADS)
            yield from threaded_map(read, chain([item], items), threads, ahead)
            return
        is_timed = took > _BRIEF_WAIT_SECONDS  # The thread's clock costs a system call.
        start, working = time.monotonic(), is_timed and time.thread_time()
        result = read(item)
        took = time.monotonic() - start
        waited += took - (time.thread_time() - working) if is_timed else 0
        yield result


def is_read_whole(entry: Entry) -> bool:
    """Tell whether a file is small enough to be read before its decoder sees it."""
    return (entry.size or 0) <= _READ_WHOLE_BYTES


def content_of(entry: Entry) -> Content:
    """Read a file, or say why it cannot be read. A large file is opened later, by its decoder."""
    if entry.problem:
        return Rejected(entry.problem.status, entry.problem.error or "")
    path = entry.path
    if not is_read_whole(entry):
        local = None if storage.is_remote(path) else path
        return LargeFile(partial(storage.open_file, path, size=entry.size), entry.size or 0, local)
    try:
        data = storage.read_file(path)
    except (OSError, StoreError) as error:
        return rejection_for_io(error)
    if entry.size and len(data) != entry.size:
        return Rejected(Status.FAILED, "the file changed after it was listed")
    return data
