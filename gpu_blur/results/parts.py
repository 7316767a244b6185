"""A part is one shard's rows. Its name says which shard, and its footer holds a summary."""

import base64
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map
from gpu_blur.errors import UnfinishedRunError
from gpu_blur.results.schema import FINGERPRINT, SCHEMA, count_rows, count_sampled, with_all_columns
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.shard import Shard, digest
from gpu_blur.status import Status

PART_NAME = re.compile(r"part-[0-9a-f]{24}-\d+of\d+(-retry)?\.parquet")
_SUMMARY_KEY, _FINGERPRINTS_KEY, _CRC_KEY = b"gpu_blur", b"gpu_blur_files", b"gpu_blur_crc"
_CRC_MARK, _NO_CRC = b"crc32=", b"0" * 8
_CAUSES_KEPT = 5


class DamagedPartError(UnfinishedRunError):
    """A part's file is not as it was written."""


@dataclass(frozen=True)
class Part:
    """The summary in a part's footer."""

    key: str  # the shard's
    needs_retry: bool
    first: str  # the range of paths that it covers
    last: str
    container: str | None  # the content id, for a container's slice
    threshold: float
    counts: Counter[str]
    decoded_by: Counter[str]  # "device/decoder"
    # Parts of format 1 lack the rest.
    tags: str = ""  # see `tags_of`
    failures: Counter[str] = field(default_factory=Counter)  # the main causes of `failed` rows
    skipped: Counter[str] = field(default_factory=Counter)  # a container's members, by label
    named_files: str = ""  # a hash of the other files that a table's rows name, if there are any
    sampled: int = 0  # rows

    @property
    def name(self) -> str:
        """Return the name of the part's file."""
        return part_name(self.key, retry=self.needs_retry)

    @property
    def slice(self) -> tuple[int, int]:
        """Return which slice of how many it is."""
        number, _, count = self.key.partition("-")[2].partition("of")
        return int(number), int(count)


def part_name(key: str, *, retry: bool = False) -> str:
    """Return the file name for a shard's key. `retry` marks a part with rows to retry."""
    return f"part-{key}{'-retry' * retry}.parquet"


def tags_of(shard: Shard) -> str:
    """Hash the tags of a shard's files. They are not in its key, since they change too easily."""
    return digest([entry.tag for entry in shard.entries])


def describe_part(
    shard: Shard, table: pa.Table, threshold: float, decoded_by: Counter[str], skipped: Counter[str]
) -> Part:
    """Summarise a shard's rows."""
    counts, status = count_rows(table), pc.field("status")
    # Gone since it was listed, as when a mount is lost: its name and time may come back.
    was_listed = pc.field("size").is_valid() & pc.field("member").is_null()
    vanished = counts[Status.MISSING] and len(table.filter((status == "missing") & was_listed))
    causes = table.filter(status == "failed")["error"].to_pylist() if counts[Status.FAILED] else []
    paths = [entry.path for entry in shard.entries] or [""]
    return Part(
        key=shard.key,
        needs_retry=bool(causes or vanished),
        first=min(paths),
        last=max(paths),
        container=shard.content_id if shard.container else None,
        threshold=threshold,
        counts=counts,
        decoded_by=decoded_by,
        tags=tags_of(shard),
        failures=Counter(dict(Counter(causes).most_common(_CAUSES_KEPT))),
        skipped=skipped,
        sampled=count_sampled(table),
    )


def count_skipped(parts: Iterable[Part]) -> Counter[str]:
    """Count what a run skipped inside containers, and the containers that have no row."""
    skipped, empty_slices = Counter[str](), Counter[str]()
    for part in parts:
        skipped.update(part.skipped)
        if not part.counts and (container := container_for(part.first)):
            empty_slices[part.first] += 1
            if empty_slices[part.first] == part.slice[1]:
                skipped[container.label_if_empty(part.first)] += 1
    return skipped


def write_part(folder: str, part: Part, table: pa.Table, owner: str) -> None:
    """Write a part, which appears complete or not at all. `table` has FINGERPRINT."""
    fingerprints = table[FINGERPRINT.name].to_numpy()[: 1 if part.container else None]
    footer = {
        _SUMMARY_KEY: json.dumps(vars(part)),
        _FINGERPRINTS_KEY: base64.b64encode(fingerprints.astype("<u8").tobytes()),
        _CRC_KEY: _CRC_MARK + _NO_CRC,
    }
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, SCHEMA, compression="zstd") as writer:
        writer.write_table(table.select(SCHEMA.names))
        writer.add_key_value_metadata(footer)
    before, _, after = _split_at_crc(data := buffer.getvalue().to_pybytes())
    storage.write_file(f"{folder}/{part.name}", before + b"%08x" % zlib.crc32(data) + after, owner)


def read_rows(path: str) -> pa.Table:
    """Read a part's rows, in the current schema and with FINGERPRINT."""
    file, _ = _open(path)
    table = _rows(file, path)
    stored = base64.b64decode(file.metadata.metadata.get(_FINGERPRINTS_KEY, b""))
    fingerprints = np.resize(np.frombuffer(stored, "<u8"), len(table))
    return table.append_column(FINGERPRINT, pa.array(fingerprints, FINGERPRINT.type))


def part_names(folder: str) -> list[str]:
    """List the parts in a folder."""
    return sorted(filter(PART_NAME.fullmatch, storage.names_in(folder)))


def read_parts(folder: str, names: Iterable[str]) -> dict[str, Part | None]:
    """Check some parts and read their summaries. One that is damaged or gone gives None."""

    def read(name: str) -> tuple[str, Part | None]:
        try:
            part = _open(f"{folder}/{name}")[1]
        except (FileNotFoundError, DamagedPartError):
            return name, None
        return name, part if part.name == name else None

    if storage.is_remote(folder):
        return dict(threaded_map(read, names, storage.REMOTE_THREADS))
    return dict(map(read, names))


def _open(path: str) -> tuple[Any, Part]:
    data = storage.read_file(path)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        fields = json.loads(file.metadata.metadata[_SUMMARY_KEY])
        part = Part(**fields | {k: Counter(v) for k, v in fields.items() if isinstance(v, dict)})
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        pa.ArrowException,
    ) as error:
        raise _damaged(path) from error
    if part.tags or _CRC_KEY in file.metadata.metadata:
        before, stored, after = _split_at_crc(data)
        is_whole = stored == b"%08x" % zlib.crc32(before + _NO_CRC + after)
    else:  # Format 1 has no checksum.
        is_whole = count_rows(_rows(file, path)) == part.counts
    if not is_whole:
        raise _damaged(path)
    return file, part


def _split_at_crc(data: bytes) -> tuple[bytes, bytes, bytes]:
    """The checksum is that of the whole file, with zeros in its own place."""
    start = data.rfind(_CRC_MARK) + len(_CRC_MARK)
    return data[:start], data[start : start + len(_NO_CRC)], data[start + len(_NO_CRC) :]


def _rows(file: Any, path: str) -> pa.Table:
    try:
        table = file.read(use_threads=False).replace_schema_metadata()
        table.validate(full=True)
        return with_all_columns(table)
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise _damaged(path) from error


def _damaged(path: str) -> DamagedPartError:
    return DamagedPartError(f"{path} is damaged; run the same `gpu-blur score` again to replace it")
