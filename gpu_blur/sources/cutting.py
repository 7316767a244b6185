"""Cuts a listing into shards, at places that its names decide, so that a rerun cuts alike."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from gpu_blur.sources import names, store, tar
from gpu_blur.sources.reading import read_shard
from gpu_blur.sources.shard import ALL_IMAGES, IMAGE_OVERHEAD, Item, Shard, Wanted
from gpu_blur.sources.store import Entry

_LOOKAHEAD = 20_000
_LEAST_SHARD_BYTES = 4 * 2**20
_SHARDS_PER_WORKER = 24
_CONTAINERS_PER_WORKER = 8
_WHOLE_CONTAINER_BYTES = 2 * 2**30
_MAX_LANES = _MANY_WORKERS = 16


class Plan(NamedTuple):
    """Kept in the run record. Any plan gives the same rows; the same plan gives the same parts."""

    shard_bytes: int
    slice_bytes: int
    lanes: int  # how many workers share a compressed tar, each inflating all of it


def make_plan(
    entries: Iterable[Entry], workers: int, most_bytes: int
) -> tuple[Plan, Iterator[Entry]]:
    """Sizes shards by the start of the listing, which is handed back whole."""
    entries = iter(entries)
    start = list(islice(entries, _LOOKAHEAD))
    share = (
        sum((entry.size or 0) + IMAGE_OVERHEAD for entry in start) // workers // _SHARDS_PER_WORKER
    )
    shard_bytes = min(max(share, _LEAST_SHARD_BYTES), most_bytes)
    if len(start) == _LOOKAHEAD:
        # The job may be of any size. Many workers need long tasks, or the scheduler falls behind.
        shard_bytes = max(shard_bytes, most_bytes // (1 if workers >= _MANY_WORKERS else 4))
    containers = sum(names.container_kind(entry.path) is not None for entry in start)
    if containers >= _CONTAINERS_PER_WORKER * workers:
        plan = Plan(shard_bytes, _WHOLE_CONTAINER_BYTES, 1)
    else:
        plan = Plan(shard_bytes, shard_bytes, min(workers, _MAX_LANES))
    return plan, chain(start, entries)


def cut(entries: Iterable[Entry], plan: Plan, image_key: str | None) -> Iterator[Shard]:
    least = plan.shard_bytes // 2
    loose: list[Entry] = []
    cost = 0
    for entry in entries:
        if not entry.problem and (kind := names.container_kind(entry.path)):
            slices = _slice_count(entry, kind, plan)
            yield from (Shard([entry], kind, i, slices, image_key) for i in range(slices))
            continue
        loose.append(entry)
        own = (entry.size or 0) + IMAGE_OVERHEAD
        cost += own
        if cost >= least and (cost >= 4 * least or _luck(entry.path) * least < own):
            yield Shard(loose)
            loose, cost = [], 0
    if loose:
        yield Shard(loose)


def every_item(
    entries: Iterable[Entry], wanted: Wanted, image_key: str | None = None
) -> Iterator[Item]:
    """All that the entries hold, read in this process."""
    for shard in cut(entries, Plan(2**30, 2**62, 1), image_key or ALL_IMAGES):
        yield from read_shard(shard, wanted)


def _luck(path: str) -> float:
    """Uniform in [0, 1). The multiplication scatters the CRCs of names that count upwards."""
    return (zlib.crc32(path.encode(errors="surrogatepass")) * 0x9E3779B1 & 0xFFFFFFFF) / 2**32


def _slice_count(entry: Entry, kind: str, plan: Plan) -> int:
    slice_bytes = plan.slice_bytes
    if store.is_remote(entry.path):  # Finding a slice costs requests, and in a tar a download.
        slice_bytes = max(slice_bytes, 2**28 if kind == "tar" else 2**25)
    slices = max(-(-(entry.size or 0) // slice_bytes), 1)
    return min(slices, plan.lanes) if kind == "tar" and tar.is_compressed(entry.path) else slices
