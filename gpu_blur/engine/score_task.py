"""Scores one shard. This knows nothing of Dask."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from gpu_blur.columns import DECODER, KEY, to_columns
from gpu_blur.results.parts import Part, describe_part, write_part
from gpu_blur.results.reuse import NO_RESULT, StoredVerdicts
from gpu_blur.results.schema import make_table, with_threshold
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.changes import checksum_of_bytes, read_checksum
from gpu_blur.sources.containers.base import NamedFile
from gpu_blur.sources.files import largest_of
from gpu_blur.sources.reading import read_shard
from gpu_blur.sources.shard import Content, ItemKey, Shard, digest
from gpu_blur.status import Rejected, Sampled, Status, Verdict
from gpu_blur.storage import Entry

CRASHED = Verdict(
    Status.UNREADABLE, "it crashes or hangs the decoder, or needs more memory than a worker has"
)
BANDS = "cpu/bands"
REUSED = "carried over"  # counted beside the decoders


class ShardResult(NamedTuple):
    """What a task sends back to the driver."""

    part: Part
    rows: pa.Table | None  # only where there is no folder to write them to


@dataclass(frozen=True)
class ScoreTask:
    """Reads and scores a shard, and writes its part."""

    shard: Shard
    threshold: float
    folder: str | None = None
    owner: str = ""
    # The parts that may have rows for this shard: path -> `Part.named_files`.
    reusable_parts: dict[str, str] = field(default_factory=dict)
    only: range | None = None  # Items at other positions are left unread, and marked CRASHED.
    on_cpu: bool = False
    quick: bool = False

    @property
    def cost(self) -> int:
        """Estimate the work, in bytes of JPEG."""
        return self.shard.cost

    def __call__(self, context: ScoringContext) -> ShardResult:
        # Reading the files that a table names is the only way to see if they have changed.
        named_before = self._read_named_files() if any(self.reusable_parts.values()) else ""
        stored = StoredVerdicts(
            (path for path, named in self.reusable_parts.items() if named in ("", named_before)),
            takes_sampled=self.quick,
        )
        scorer = context.scorer(on_cpu=self.on_cpu)
        named_files: list[NamedFile] = []
        unread: dict[ItemKey, Verdict] = {}
        checksums, skipped = _Checksums(stored), Counter[str]()

        def wanted(key: ItemKey) -> bool:
            return not stored.get(key) and (self.only is None or key.position in self.only)

        def contents() -> Iterator[tuple[ItemKey, Content]]:
            items = read_shard(self.shard, wanted, skipped, named_files, lazily=self.quick)
            if self.quick:
                largest = largest_of(self.shard.entries)
                items = context.sampler().sift(items, largest, scorer.backend.threads)
            for key, content in items:
                if content is None:
                    verdict = stored.get(key) or key.entry.problem or CRASHED
                    # A file that was left out on purpose may be one whose read hangs.
                    is_left_out = verdict is CRASHED and key.member is None
                    unread[key if is_left_out else checksums.added_to(key, None)] = verdict
                else:
                    yield checksums.added_to(key, content), content

        batches = list(scorer.score(contents()))
        decoded_by = Counter(name for batch in batches for name in batch[DECODER] if name)
        decoded_by[BANDS] = sum(batch["is_sampled"].count(True) for batch in batches)
        decoded_by[REUSED] = sum(verdict is not CRASHED for verdict in unread.values())
        batches.append({KEY: list(unread), **to_columns(list(unread.values()))})
        named = named_before or (digest(named_files) if named_files else "")
        return self.deliver(make_table(batches), +decoded_by, skipped, named)

    def _read_named_files(self) -> str:
        named_files: list[NamedFile] = []
        if self.only is None:  # A piece must not touch the files that it leaves out.
            deque(read_shard(self.shard, named_files=named_files), maxlen=0)
        return digest(named_files)

    def deliver(
        self,
        table: pa.Table,
        decoded_by: Counter[str],
        skipped: Counter[str] | None = None,
        named_files: str = "",
    ) -> ShardResult:
        """Apply the threshold to the shard's rows, and write them or hand them back."""
        table = with_threshold(table, self.threshold)
        part = describe_part(self.shard, table, self.threshold, decoded_by, skipped or Counter())
        part = replace(part, named_files=named_files)
        if self.folder is None:
            return ShardResult(part, table)
        write_part(self.folder, part, table, self.owner)
        return ShardResult(part, None)


class _Checksums:
    """Finds each file's checksum with the least reading: from its bytes, or from an earlier run."""

    def __init__(self, stored: StoredVerdicts) -> None:
        self._stored = stored
        self._read: dict[str, Entry] = {}

    def added_to(self, key: ItemKey, content: Content | None) -> ItemKey:
        entry, member, position = key
        if member is None and isinstance(content, bytes):
            checksum = checksum_of_bytes(content)
        elif member is None and isinstance(content, Sampled):
            checksum = content.checksum
        elif (
            member is None and isinstance(content, Rejected) and content.verdict.status in NO_RESULT
        ):
            return key
        else:
            if entry.path not in self._read:
                checksum = self._stored.checksum(entry) or read_checksum(entry)
                self._read[entry.path] = Entry(*entry[:-1], checksum)
            return ItemKey(self._read[entry.path], member, position)
        return ItemKey(Entry(*entry[:-1], checksum), member, position)
