"""Where a job's rows go: a stream, a folder that can be resumed, or one file by way of a folder."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from gpu_blur import __version__
from gpu_blur.concurrency import threaded_map
from gpu_blur.engine.scoring import Receipt
from gpu_blur.errors import UsageError
from gpu_blur.results import export, parts, pruning
from gpu_blur.results.lease import Lease
from gpu_blur.results.parts import Part, PartIndex
from gpu_blur.results.record import Record, load_record
from gpu_blur.results.schema import count_rows, total_rows, with_threshold
from gpu_blur.results.stored import StoredResults, staging_folder
from gpu_blur.sources import store, writing
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.names import RUN_RECORD
from gpu_blur.sources.shard import Shard
from gpu_blur.status import Status

_MOST_LOST_UNASKED = 0.1


@dataclass(frozen=True)
class Policy:
    """What may be done to results that are already in the folder."""

    overwrite: bool = False
    prune: bool = False
    accept_failures: bool = False


class Output:
    """Keeps nothing, and hands rows on in listing order."""

    folder: str | None = None
    owner = ""
    follows_a_death = False

    def __init__(self, record: Record, policy: Policy, on_rows: Callable[[pa.Table], None]) -> None:
        self.record, self._policy, self._on_rows = record, policy, on_rows
        self._current: dict[str, Part] = {}
        self._order: deque[str] = deque()
        self._early: dict[str, pa.Table] = {}

    def expect(self, shard: Shard, *, is_ours: bool) -> bool:
        """Whether this job has to score it."""
        if is_ours:
            self._order.append(parts.key_of(shard))
        return is_ours

    def donors(self, shard: Shard) -> tuple[str, ...]:
        return ()

    def begin(self) -> None:
        """Called before anything is changed."""

    def check(self, share_done: float | None) -> None:
        """Raises if the job must stop."""

    def receive(self, receipt: Receipt) -> None:
        self._current[receipt.part.key] = receipt.part
        if receipt.rows is not None:
            self._early[receipt.part.key] = receipt.rows
            while self._order and self._order[0] in self._early:
                if len(table := self._early.pop(self._order.popleft())):
                    self._on_rows(table)

    def tally(self) -> Counter[str]:
        return sum((part.counts for part in self._current.values()), Counter())

    def settle(self) -> str | None:
        """Why the run is unfinished, if it is."""
        failed = self.tally()[Status.FAILED]
        if not failed or self._policy.accept_failures:
            return None
        return (
            f"{failed:,} of the rows `failed`, for causes that another try may mend "
            "(--accept-failures finishes the run without them)"
        )


class FolderOutput(Output):
    folder: str

    def __init__(self, lease: Lease, listing: Listing, record: Record, policy: Policy) -> None:
        super().__init__(record, policy, lambda _: None)
        self.folder, self.owner, self.follows_a_death = (
            lease.folder,
            lease.owner,
            lease.follows_a_death,
        )
        self._lease, self._listing = lease, listing
        self._expected: set[str] = set()
        self._is_listing_whole = True
        self._has_begun = False
        self._saved_plan: list[int] | None = None
        record.written_by = f"gpu_blur {__version__}"
        self._adopt()
        self._found = self._read(parts.part_names(self.folder))
        self._apply_threshold()
        self._index = PartIndex(self._found.values())

    def _adopt(self) -> None:
        if self._policy.overwrite:
            # Parts first: the new record must never stand over another model's rows.
            self._remove(parts.part_names(self.folder))
            self.begin()
        elif previous := load_record(self.folder):
            if previous.model != self.record.model:
                raise UsageError(
                    f"{self.folder} was scored with another model; "
                    "pass --overwrite to replace its results, or choose another folder"
                )
            self.record.plan, self.record.inputs = previous.plan, previous.inputs
        else:
            self.begin()

    def _read(self, names: list[str]) -> dict[str, Part]:
        found = parts.read_parts(self.folder, names)
        if damaged := [name for name, part in found.items() if part is None]:
            self.begin()
            self._remove(damaged)
        return {name: part for name, part in found.items() if part}

    def _remove(self, names: list[str]) -> None:
        list(threaded_map(writing.remove, [f"{self.folder}/{name}" for name in names], 8))

    def _apply_threshold(self) -> None:
        threshold = self.record.threshold

        def rewrite(part: Part) -> Part:
            table = with_threshold(parts.read_rows(f"{self.folder}/{part.name}"), threshold)
            part = part._replace(threshold=threshold, counts=count_rows(table))
            parts.write_part(self.folder, part, table, self.owner)
            return part

        if outdated := [part for part in self._found.values() if part.threshold != threshold]:
            self.begin()
            self._found |= {part.name: part for part in threaded_map(rewrite, outdated, 8)}

    def expect(self, shard: Shard, *, is_ours: bool) -> bool:
        key = parts.key_of(shard)
        self._expected.add(key)
        self._is_listing_whole &= not any(
            entry.problem.status is Status.FAILED for entry in shard.entries if entry.problem
        )
        if done := self._found.get(parts.part_name(key)):
            self._current[key] = done
        return is_ours and not done

    def donors(self, shard: Shard) -> tuple[str, ...]:
        return tuple(f"{self.folder}/{part.name}" for part in self._index.donors(shard))

    def begin(self) -> None:
        # The plan is made after the first call, and a resume needs it.
        if not self._has_begun or self._saved_plan != self.record.plan:
            self._has_begun, self._saved_plan = True, self.record.plan
            self.record.save(self.folder, self.owner)

    def check(self, share_done: float | None) -> None:
        self._lease.progress = share_done
        self._lease.check()

    def settle(self) -> str | None:
        self._lease.check()
        names = parts.part_names(self.folder)
        ours = {part.name: part for part in self._current.values()}
        present = {name: ours.get(name) or self._found.get(name) for name in names}
        present |= self._read([name for name, part in present.items() if part is None])
        for key in self._expected:  # Other tasks of an array have written some.
            part = present.get(parts.part_name(key)) or present.get(
                parts.part_name(key, retry=True)
            )
            if part:
                self._current[key] = part
            elif self._lease.task[1] == 1:
                return f"parts are missing from {self.folder}; can every worker write to it?"
        if len(self._current) < len(self._expected):
            return None  # The last task to end settles the folder.

        kept = {part.name for part in self._current.values()}
        refusal = self._prune([part for name, part in present.items() if part and name not in kept])
        if refusal and not self._has_begun:
            return refusal
        problem = refusal or super().settle()
        if not problem and any(part.needs_retry for part in self._current.values()):
            vanished = "some files vanished while the job ran"
            problem = None if self._policy.accept_failures else vanished
        self.record.finished = problem is None
        self.record.counts, self.record.part_count = dict(self.tally()), len(kept)
        self.record.decoded_by = dict(
            sum((p.decoded_by for p in self._current.values()), Counter())
        )
        self.record.save(self.folder, self.owner)
        return problem

    def _prune(self, stale: list[Part]) -> str | None:
        """Removes stale parts, or says why some must stay."""
        lost = pruning.losses(self.folder, stale, PartIndex(self._current.values()))
        gone, listing = sum(lost.values()), self._listing
        fruitful = [x for x in listing.folders + listing.lists if x not in listing.empty_inputs]
        silent = [
            source
            for source in self.record.inputs
            if source in listing.empty_inputs
            or not any(store.is_inside(source, folder) for folder in fruitful)
        ]
        tally = self.tally()
        stored = gone + total_rows(tally) - tally[Status.MISSING] - tally[Status.FAILED]
        stored = min(stored, sum(total_rows(part.counts) for part in self._found.values()))
        refusal = None
        if gone and not (self._is_listing_whole or self._policy.accept_failures):
            refusal = f"some inputs could not be listed, so {gone:,} old rows are kept for now"
        elif gone and not self._policy.prune and (silent or gone > _MOST_LOST_UNASKED * stored):
            cause = f"{silent[0]} lists nothing now, and " if silent else ""
            refusal = (
                f"{cause}{gone:,} of the {stored:,} stored rows would go. They are kept, in case "
                "a mount is lost; if the images are really gone, pass --prune"
            )
        if removable := [name for name, count in lost.items() if not refusal or not count]:
            if not refusal:
                self.begin()
            if self._has_begun:
                self._remove(removable)
        if not refusal:
            self.record.inputs = fruitful
        return refusal


@contextmanager
def open_output(
    target: str | None,
    listing: Listing,
    record: Record,
    policy: Policy,
    task: tuple[int, int],
    on_rows: Callable[[pa.Table], None],
) -> Iterator[Output]:
    if target is None:
        yield Output(record, policy, on_rows)
        return
    is_file = export.file_format(target) is not None
    if task[1] > 1 and (is_file or policy.overwrite):
        raise UsageError("--shard needs a folder as OUT, and no --overwrite: its tasks share it")
    folder = staging_folder(target) if is_file else target
    if is_file:
        is_resumed = store.exists(f"{folder}/{RUN_RECORD}")
        export.check_replaceable(target, overwrite=policy.overwrite or is_resumed)
    _check_folder(folder, listing, overwrite=policy.overwrite)
    with Lease(folder, task) as lease:
        output = FolderOutput(lease, listing, record, policy)
        yield output
        if is_file:
            export.export_rows(StoredResults(folder).tables(), target)
    if is_file and record.finished:
        for name in [*parts.part_names(folder), RUN_RECORD]:
            writing.remove(f"{folder}/{name}")
        with suppress(OSError):
            os.rmdir(folder)


def _check_folder(folder: str, listing: Listing, *, overwrite: bool) -> None:
    real = folder if store.is_remote(folder) else os.path.realpath(folder)
    for source in listing.folders:
        if store.is_inside(source if store.is_remote(source) else os.path.realpath(source), real):
            raise UsageError(f"{source} is an input, so {folder} cannot take the results")
    if not store.is_remote(folder) and os.path.exists(folder) and not os.path.isdir(folder):
        raise UsageError(
            f"{folder} is a file; OUT is a folder, or ends in .csv, .jsonl or .parquet"
        )
    names = writing.names_in(folder)
    if RUN_RECORD in names:
        return
    others = [name for name in names if not name.startswith(("_", ".")) and name != "lost+found"]
    if others and not overwrite:
        raise UsageError(
            f"{folder} holds other files, such as {store.as_text(others[0])}, so it would not open "
            "as one table; choose an empty or a new folder"
        )
