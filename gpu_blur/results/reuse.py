"""Finds the results of earlier runs that still hold, so that no image is decoded twice."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

import pyarrow as pa

from gpu_blur.columns import to_verdicts
from gpu_blur.results.parts import DamagedPartError, Part, read_rows
from gpu_blur.results.schema import entries_of
from gpu_blur.sources.changes import is_unchanged, shows_changes
from gpu_blur.sources.shard import ItemKey, Shard
from gpu_blur.status import Status, Verdict
from gpu_blur.storage import Entry

# These rows say nothing about an image's content.
NO_RESULT = (Status.MISSING, Status.FAILED)
# Format 1 gave these to some good images: after an outage, or for formats that are now read.
_DOUBTFUL_IN_FORMAT_1 = (Status.UNREADABLE, Status.BLANK)
_Verdicts = dict[str | None, Verdict | None]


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
        """Return the parts of loose files whose range of paths meets this one."""
        near = self._loose[bisect_left(self._reach, first) : bisect_right(self._firsts, last)]
        return [part for part in near if part.last >= first]

    def of_container(self, path: str) -> list[Part]:
        """Return the parts of a container, in any version of it."""
        return self._by_path.get(path, [])

    def reusable_parts(self, shard: Shard) -> list[Part]:
        """Return the parts that may have rows for the unchanged files of a shard."""
        if not shard.container:
            paths = [entry.path for entry in shard.entries]
            return self.overlapping(min(paths), max(paths)) if paths else []
        own, sibling = shard.key, f"of{shard.slices}"
        same_bytes = self._by_container.get(shard.content_id, [])
        return [part for part in same_bytes if part.key == own or not part.key.endswith(sibling)]


class StoredVerdicts:
    """Looks up an image's verdict in some parts. It holds only if the file is unchanged."""

    def __init__(self, part_paths: Iterable[str], *, takes_sampled: bool = True) -> None:
        self._takes_sampled = takes_sampled
        # By each version of a file that was scored, and then by member.
        self._versions: dict[str, dict[Entry, _Verdicts]] = defaultdict(dict)
        self._matches: dict[str, tuple[int, _Verdicts]] = {}
        for path in part_paths:
            with suppress(FileNotFoundError, DamagedPartError):
                self._add(read_rows(path))

    def get(self, key: ItemKey) -> Verdict | None:
        """Return the stored verdict, or None if the image has to be scored."""
        return self._match(key.entry)[1].get(key.member) if self._versions else None

    def checksum(self, entry: Entry) -> int:
        """Return the stored checksum of an unchanged file, or 0."""
        return self._match(entry)[0]

    def _add(self, table: pa.Table) -> None:
        verdicts = to_verdicts(table.select(Verdict._fields).to_pydict())
        rows = zip(entries_of(table), table["member"].to_pylist(), verdicts, strict=True)
        for entry, member, verdict in rows:
            is_doubtful = not entry.checksum and (
                verdict.status in _DOUBTFUL_IN_FORMAT_1 or not shows_changes(entry)
            )
            is_doubtful |= verdict.is_sampled and not self._takes_sampled
            if verdict.status not in NO_RESULT and not is_doubtful:
                known = self._versions[entry.path].setdefault(entry, {})
                verdict = verdict._replace(is_blurred=None)
                # A tar can hold two images of one name.
                known[member] = verdict if known.get(member, verdict) == verdict else None

    def _match(self, now: Entry) -> tuple[int, _Verdicts]:
        if now.path not in self._matches:
            checksum, merged = 0, _Verdicts()
            for scored, verdicts in self._versions.get(now.path, {}).items():
                if is_unchanged(scored, now):
                    checksum = checksum or scored.checksum
                    for member, verdict in verdicts.items():
                        merged[member] = verdict if merged.get(member, verdict) == verdict else None
            self._matches[now.path] = checksum, merged
        return self._matches[now.path]
