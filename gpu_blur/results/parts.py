"""A part is one shard's rows. Its name says which shard; its footer sums it up."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_blur.concurrency import threaded_map
from gpu_blur.results.schema import count_rows
from gpu_blur.sources import store, writing
from gpu_blur.sources.shard import Shard

PART_NAME = re.compile(r"part-[0-9a-f]{24}-\d+of\d+(-retry)?\.parquet")
_FOOTER_KEY = b"gpu_blur"


class Part(NamedTuple):
    key: str  # the shard's
    needs_retry: bool
    first: str  # the range of paths that it covers
    last: str
    container: str | None  # the content id, for a container's slice
    threshold: float
    counts: Counter[str]
    decoded_by: Counter[str]  # "device/decoder"

    @property
    def name(self) -> str:
        return part_name(self.key, retry=self.needs_retry)


def part_name(key: str, *, retry: bool = False) -> str:
    return f"part-{key}{'-retry' * retry}.parquet"


def key_of(shard: Shard) -> str:
    return f"{shard.content_id}-{shard.slice}of{shard.slices}"


def describe_part(
    shard: Shard, table: pa.Table, threshold: float, decoded_by: Counter[str]
) -> Part:
    counts = count_rows(table)
    # Gone since it was listed, as when a mount is lost: its name and time may well come back.
    vanished = counts["missing"] and any(
        row["status"] == "missing" and row["size"] is not None and row["member"] is None
        for row in table.select(["status", "size", "member"]).to_pylist()
    )
    paths = [entry.path for entry in shard.entries] or [""]
    container = shard.content_id if shard.container else None
    needs_retry = bool(counts["failed"] or vanished)
    return Part(
        key_of(shard), needs_retry, min(paths), max(paths), container, threshold, counts, decoded_by
    )


def write_part(folder: str, part: Part, table: pa.Table, owner: str) -> None:
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, table.schema.remove_metadata(), compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(part._asdict())})
    writing.write_file(f"{folder}/{part.name}", buffer.getvalue().to_pybytes(), owner)


def read_rows(path: str, columns: list[str] | None = None) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(store.read_file(path)))
    return file.read(columns, use_threads=False).replace_schema_metadata()


def part_names(folder: str) -> list[str]:
    return sorted(filter(PART_NAME.fullmatch, writing.names_in(folder)))


def read_parts(folder: str, names: Iterable[str]) -> dict[str, Part | None]:
    """None for a part that is damaged, or that another task of the job has just removed."""

    def read(name: str) -> tuple[str, Part | None]:
        try:
            with store.open_file(f"{folder}/{name}", sequential=False) as file:
                part = Part(**json.loads(pq.read_metadata(file).metadata[_FOOTER_KEY]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return name, None
        return name, part._replace(counts=Counter(part.counts), decoded_by=Counter(part.decoded_by))

    if store.is_remote(folder):
        return dict(threaded_map(read, names, store.REMOTE_THREADS))
    return dict(map(read, names))


class PartIndex:
    """Finds the parts that may hold rows for a range of paths."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._by_container = defaultdict(list)
        self._by_path = defaultdict(list)
        self._loose = []
        for part in sorted(parts, key=lambda part: part.first):
            if part.container:
                self._by_container[part.container].append(part)
                self._by_path[part.first].append(part)
            else:
                self._loose.append(part)
        self._firsts = [part.first for part in self._loose]
        self._reach = list(accumulate((part.last for part in self._loose), max))

    def overlapping(self, first: str, last: str) -> list[Part]:
        near = self._loose[bisect_left(self._reach, first) : bisect_right(self._firsts, last)]
        return [part for part in near if part.last >= first]

    def of_container(self, path: str) -> list[Part]:
        return self._by_path.get(path, [])

    def donors(self, shard: Shard) -> list[Part]:
        """Parts whose rows the shard may carry over, where the file is unchanged."""
        if not shard.container:
            paths = [entry.path for entry in shard.entries]
            return self.overlapping(min(paths), max(paths)) if paths else []
        own, sibling = key_of(shard), f"of{shard.slices}"
        same_bytes = self._by_container.get(shard.content_id, [])
        return [part for part in same_bytes if part.key == own or not part.key.endswith(sibling)]
