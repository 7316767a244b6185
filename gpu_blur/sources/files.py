"""Reading loose files."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain

from gpu_blur.concurrency import threaded_map
from gpu_blur.decode import LargeFile
from gpu_blur.sources import store
from gpu_blur.sources.shard import Content, Item, Shard, Wanted
from gpu_blur.sources.store import Entry
from gpu_blur.status import Rejected, Status, rejection_for_io

_READ_WHOLE_BYTES = 32 * 2**20
_READ_AHEAD_BYTES = 128 * 2**20
# Threads cost more than they gain on files in the page cache, so they start once reads have
# spent this long waiting.
_PATIENCE_SECONDS = 0.05
_BRIEF_WAIT_SECONDS = 0.0003  # for each read: waiting for the GIL looks the same


def read(shard: Shard, wanted: Wanted) -> Iterator[Item]:
    def load(request: tuple[Entry, bool]) -> Item:
        entry, is_wanted = request
        return entry, None, content_of(entry) if is_wanted else None

    requests = ((entry, wanted(entry, None)) for entry in shard.entries)
    waited = 0.0
    for count, request in enumerate(requests):
        is_slow = waited > _PATIENCE_SECONDS + count * _BRIEF_WAIT_SECONDS
        if is_slow or store.is_remote(request[0].path):
            largest = max(min(entry.size or 1, _READ_WHOLE_BYTES) for entry in shard.entries)
            ahead = min(_READ_AHEAD_BYTES // largest, 2 * store.REMOTE_THREADS)
            rest = chain([request], requests)
            yield from threaded_map(load, rest, min(ahead, store.REMOTE_THREADS), ahead)
            return
        start, working = time.monotonic(), time.thread_time()
        item = load(request)
        waited += time.monotonic() - start - (time.thread_time() - working)
        yield item


def content_of(entry: Entry) -> Content:
    if entry.problem:
        return Rejected(entry.problem.status, entry.problem.error or "")
    path = entry.path
    if (entry.size or 0) > _READ_WHOLE_BYTES:
        local = None if store.is_remote(path) else path
        return LargeFile(partial(store.open_file, path), entry.size or 0, local)
    try:
        data = store.read_file(path)
    except Exception as error:
        return rejection_for_io(error)
    if entry.size and len(data) != entry.size:
        return Rejected(Status.FAILED, "the file changed after it was listed")
    return data
