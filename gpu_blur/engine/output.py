"""Where a job's rows go: a stream, a folder that can be resumed, or one file by way of a folder."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from gpu_blur import storage
from gpu_blur.engine.planning import PlannedShard
from gpu_blur.engine.score_task import ShardResult
from gpu_blur.engine.shares import Share, remove_marks
from gpu_blur.errors import UsageError
from gpu_blur.results import export, parts
from gpu_blur.results.folder import ResultFolder
from gpu_blur.results.lease import Lease
from gpu_blur.results.parts import Part
from gpu_blur.results.pruning import prune_parts, remove_replaced_parts
from gpu_blur.results.record import RunRecord
from gpu_blur.results.relocation import refuse_moved_inputs
from gpu_blur.results.schema import SCHEMA
from gpu_blur.results.stored import StoredResults, staging_folder
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.names import RUN_RECORD
from gpu_blur.status import Status


@dataclass(frozen=True)
class Policy:
    """What the user allows to happen to stored results and failures."""

    overwrite: bool = False
    prune: bool = False
    accept_failures: bool = False


class Output(ABC):
    """Collects the parts of a run, and decides whether the run is finished."""

    folder: ResultFolder | None = None
    lease_path: str | None = None
    previous_run_crashed = False
    needs_prune = False
    needs_final_pass = False  # Every share of an array is done, and the run is not.

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._current: dict[str, Part] = {}  # by the shard's key

    @property
    def parts(self) -> Collection[Part]:
        """Return the parts that are known to belong to the run."""
        return self._current.values()

    @abstractmethod
    def expect(self, planned: PlannedShard) -> None:
        """Note a shard of the run, before its task starts."""

    def receive(self, result: ShardResult) -> None:
        """Note the result of a task."""
        self._current[result.part.key] = result.part

    def check(self, share_done: float | None) -> None:  # noqa: B027
        """Note the progress, and raise if the job must stop."""

    def finish(self) -> str | None:
        """End the run. Return why it is unfinished, if it is."""
        if self._policy.accept_failures or not any(part.needs_retry for part in self.parts):
            return None
        failed = sum(part.counts[Status.FAILED] for part in self.parts)
        cause = (
            f"{failed:,} of the rows are `failed`" if failed else "files vanished during the job"
        )
        return f"{cause}; fix the cause and retry, or pass --accept-failures to finish without them"


class StreamOutput(Output):
    """Stores nothing, and passes the rows to `on_rows` in listing order."""

    def __init__(self, policy: Policy, on_rows: Callable[[pa.Table], None]) -> None:
        super().__init__(policy)
        self._on_rows = on_rows
        self._order: deque[str] = deque()
        self._early: dict[str, pa.Table] = {}

    def expect(self, planned: PlannedShard) -> None:
        """Note a shard's place in the order."""
        if planned.task:
            self._order.append(planned.key)

    def receive(self, result: ShardResult) -> None:
        """Pass on the rows of every shard whose turn has come."""
        super().receive(result)
        self._early[result.part.key] = result.rows
        while self._order and self._order[0] in self._early:
            if len(table := self._early.pop(self._order.popleft())):
                self._on_rows(table.select(SCHEMA.names))


class FolderOutput(Output):
    """Checks that a result folder ends up with exactly the parts of this listing."""

    folder: ResultFolder

    def __init__(
        self, folder: ResultFolder, lease: Lease, listing: Listing, policy: Policy, share: Share
    ) -> None:
        super().__init__(policy)
        self.folder, self.previous_run_crashed = folder, lease.previous_run_crashed
        self._lease, self.lease_path, self._listing = lease, lease.path, listing
        self._share = share
        self._expected: dict[str, str] = {}  # the tags of each shard, by its key
        self._is_fully_listed = self._takes_sampled = True

    def expect(self, planned: PlannedShard) -> None:
        """Note that the folder needs a part for this shard."""
        self._expected[planned.key] = planned.tags
        self._is_fully_listed &= planned.is_fully_listed
        self._takes_sampled = planned.takes_sampled
        if not planned.is_done:
            self.folder.mark_unfinished()

    def check(self, share_done: float | None) -> None:
        """Publish the progress in the lease, and raise if the lease is lost."""
        self._lease.progress = share_done
        self._lease.check()

    def finish(self) -> str | None:
        """Remove stale parts and close the run record. Return why the run is unfinished, if so."""
        self._lease.check()
        folder, is_array = self.folder, self._share.tasks > 1
        if is_array and (own_problem := super().finish()):
            self._collect_parts()
            return own_problem
        is_last = is_array and self._share.mark_done(folder.path)
        stale = self._collect_parts()
        is_complete = len(self._current) == len(self._expected)
        if is_array and (stale or not is_complete or super().finish()):
            # This task's listing may be older than the others', so it must not prune by it.
            self.needs_final_pass = is_last or (is_complete and not super().finish())
            return None
        if not is_complete:
            return f"parts are missing from {folder.path}; can every worker write to it?"

        current = list(self.parts)
        if problem := super().finish():  # A file that could not be read is not gone.
            kept = remove_replaced_parts(folder, stale, current)
            if kept and not self._is_fully_listed:
                problem += f". Some inputs could not be listed, so {kept:,} old rows are kept"
        else:
            problem = prune_parts(
                folder, stale, current, self._listing, is_asked=self._policy.prune
            )
            self.needs_prune = bool(problem)
        if folder.is_changed or not problem:
            folder.close(current, problem)
        if not problem:
            remove_marks(folder.path)
        return problem

    def _collect_parts(self) -> list[Part]:
        """Find the part of each expected shard in the folder, and return all other parts."""
        names = parts.part_names(self.folder.path)
        ours = {part.name: part for part in self.parts}
        # Another task of an array may have replaced a part that was no longer valid.
        known = {
            name: part for name, part in self.folder.stored.items() if self._holds(part)
        } | ours
        present = {name: known[name] for name in names if name in known}
        present |= self.folder.read([name for name in names if name not in known])
        self._current = {}
        for part in sorted(present.values(), key=lambda p: (p.name not in ours, p.needs_retry)):
            if self._holds(part):
                self._current.setdefault(part.key, part)
        return [part for part in present.values() if self._current.get(part.key) is not part]

    def _holds(self, part: Part) -> bool:
        return self._expected.get(part.key) == part.tags and (
            self._takes_sampled or not part.sampled
        )


@contextmanager
def open_output(
    target: str | None,
    listing: Listing,
    record: RunRecord,
    policy: Policy,
    share: Share,
    on_rows: Callable[[pa.Table], None],
    slot: tuple[int, int] | None = None,
) -> Iterator[Output]:
    """Open OUT for a job. `slot` is its place in an array's leases, if that is not its share."""
    if target is None:
        yield StreamOutput(policy, on_rows)
        return
    is_file = export.file_format(target) is not None
    if share.tasks > 1 and (is_file or policy.overwrite):
        raise UsageError("--shard needs a folder as OUT, and no --overwrite: its tasks share it")
    folder = staging_folder(target) if is_file else target
    if is_file:
        is_resumed = storage.exists(f"{folder}/{RUN_RECORD}")
        export.check_replaceable(target, overwrite=policy.overwrite or is_resumed)
    _check_folder(folder, listing, overwrite=policy.overwrite)
    with Lease(folder, slot or share) as lease:
        if share.tasks > 1:
            share.mark_started(folder)
        opened = ResultFolder(folder, lease.owner, record, overwrite=policy.overwrite)
        if not policy.prune:
            refuse_moved_inputs(opened, listing)
        yield FolderOutput(opened, lease, listing, policy, share)
        if is_file:
            export.export_rows(StoredResults(folder).tables(), target)
    if is_file and record.finished:
        for name in [*parts.part_names(folder), RUN_RECORD]:
            storage.remove(f"{folder}/{name}")
        with suppress(OSError):
            os.rmdir(folder)


def _check_folder(folder: str, listing: Listing, *, overwrite: bool) -> None:
    real = folder if storage.is_remote(folder) else os.path.realpath(folder)
    for source in listing.folders:
        if storage.is_inside(
            source if storage.is_remote(source) else os.path.realpath(source), real
        ):
            raise UsageError(f"{source} is an input, so {folder} cannot take the results")
    if not storage.is_remote(folder) and os.path.exists(folder) and not os.path.isdir(folder):
        raise UsageError(
            f"{folder} is a file; OUT is a folder, or ends in .csv, .jsonl or .parquet"
        )
    names = storage.names_in(folder)
    if RUN_RECORD in names:
        return
    others = [name for name in names if not name.startswith(("_", ".")) and name != "lost+found"]
    if others and not overwrite:
        raise UsageError(
            f"{folder} holds other files, such as {storage.as_text(others[0])}, so it would "
            "not open as one table; choose an empty or a new folder"
        )
