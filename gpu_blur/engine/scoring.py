"""Scoring one shard. This knows nothing of Dask."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.engine.context import Context
from gpu_blur.results.parts import Part, describe_part, read_rows, write_part
from gpu_blur.results.schema import make_table, with_threshold
from gpu_blur.sources.reading import read_shard
from gpu_blur.sources.shard import Content, Shard
from gpu_blur.sources.store import Entry, as_text
from gpu_blur.status import Status, Verdict

CRASHED = Verdict(
    Status.UNREADABLE, "it crashes or hangs the decoder, or needs more memory than a worker has"
)
CARRIED = "carried over"
Known = dict[tuple[str, str | None, int | None, int | None], Verdict | None]


class Receipt(NamedTuple):
    part: Part
    rows: pa.Table | None  # only where there is no folder to write them to


@dataclass(frozen=True)
class ScoreTask:
    shard: Shard
    threshold: float
    folder: str | None = None
    owner: str = ""
    donors: tuple[str, ...] = ()  # paths of parts whose rows may be carried over
    only: range | None = None  # other items are left unread, and marked CRASHED
    on_cpu: bool = False

    @property
    def cost(self) -> int:
        return self.shard.cost

    def __call__(self, context: Context) -> Receipt:
        known = _known_rows(self.donors)
        items: list[tuple[Entry, str | None]] = []
        settled: dict[int, Verdict] = {}
        positions = count()

        def wanted(entry: Entry, member: str | None) -> bool:
            position = next(positions)
            if known and (
                kept := known.get((as_text(entry.path), member, entry.size, entry.modified))
            ):
                settled[position] = kept
            elif self.only is not None and position not in self.only:
                settled[position] = entry.problem or CRASHED
            return position not in settled

        def contents() -> Iterator[Content]:
            for entry, member, content in read_shard(self.shard, wanted):
                items.append((entry, member))
                if content is not None:
                    yield content

        decoded_by: Counter[str] = Counter()
        fresh = iter(
            list(context.judge(on_cpu=self.on_cpu).score(contents(), self.threshold, decoded_by))
        )
        table = make_table(items, [settled.get(i) or next(fresh) for i in range(len(items))])
        if carried := sum(verdict is not CRASHED for verdict in settled.values()):
            decoded_by[CARRIED] = carried
        return self.deliver(with_threshold(table, self.threshold) if known else table, decoded_by)

    def deliver(self, table: pa.Table, decoded_by: Counter[str]) -> Receipt:
        part = describe_part(self.shard, table, self.threshold, decoded_by)
        if self.folder is None:
            return Receipt(part, table)
        write_part(self.folder, part, table, self.owner)
        return Receipt(part, None)


def _known_rows(donors: tuple[str, ...]) -> Known:
    known: Known = {}
    for path in donors:
        try:
            table = read_rows(path)
        except (FileNotFoundError, ValueError):
            continue
        table = table.filter(~pc.field("status").isin([Status.FAILED.value, Status.MISSING.value]))
        keys = [table[name].to_pylist() for name in ("path", "member", "size")]
        keys.append(table["modified"].cast(pa.int64()).to_pylist())
        verdicts = map(Verdict, *(table[name].to_pylist() for name in Verdict._fields))
        for key, verdict in zip(zip(*keys, strict=True), verdicts, strict=True):
            # A tar can hold two images of one name, and without a time nothing shows a change.
            is_clear = known.get(key, verdict) == verdict and key[3] is not None
            known[key] = verdict if is_clear else None
    return known
