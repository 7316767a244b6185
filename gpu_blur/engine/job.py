"""The batch job: list the inputs, score the shards that have no part yet, and finish the run."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from gpu_blur import storage
from gpu_blur.engine.isolation import score_surviving_crashes
from gpu_blur.engine.output import Output, Policy, open_output
from gpu_blur.engine.planning import PlannedShard, plan_sizes, plan_tasks
from gpu_blur.engine.pool import Pool
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.score_task import REUSED, ScoreTask, ShardResult
from gpu_blur.engine.shares import Share
from gpu_blur.engine.spool import Spool
from gpu_blur.engine.summary import Progress, Summary
from gpu_blur.engine.timeouts import run_watched
from gpu_blur.engine.visibility import SharedFiles
from gpu_blur.errors import UnfinishedRunError
from gpu_blur.model import ModelFile, read_model_file
from gpu_blur.model.gate import can_sample
from gpu_blur.results.folder import ResultFolder
from gpu_blur.results.lease import BusyError
from gpu_blur.results.parts import count_skipped
from gpu_blur.results.record import RunRecord
from gpu_blur.results.schema import total_rows
from gpu_blur.results.stored import staging_folder
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard, ShardSizes
from gpu_blur.sources.sharding import split_into_shards
from gpu_blur.storage import PathLike

_FINAL_PASS_TRIES = 5
_FIXED_SIZES = ShardSizes(2**26, 2**26, 4)


def score(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    threshold: float | None = None,
    quick: bool = False,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    overwrite: bool = False,
    image_key: str | None = None,
    shard: tuple[int, int] | None = None,
    prune: bool = False,
    accept_failures: bool = False,
    isolate: bool = False,
    worker_timeout: float = Resources.worker_timeout,
    decode_timeout: float = Resources.decode_timeout,
    on_progress: Callable[[Progress], None] = lambda _: None,
    on_rows: Callable[[pa.Table], None] | None = None,
    resume_command: str = "call gpu_blur.score again with the same arguments",
) -> Summary:
    """Score every image in `inputs`. The options are those of `gpu-blur score`.

    With no `out`, rows go to `on_rows` in listing order, or else into the summary's `table()`.
    Raises UnfinishedRunError, with the summary as its `summary`, if rows have `failed` or old rows
    need `prune`.
    """
    started = time.monotonic()
    share = Share(*shard or ())
    share.check()
    storage.forget_stores()
    resources = Resources(
        device, workers, scheduler, client, isolate, worker_timeout, decode_timeout
    )
    model_file = read_model_file(model)
    threshold = model_file.threshold(threshold)
    summary = Summary(None if out is None else storage.absolute(out))
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    own_files = [summary.out, staging_folder(summary.out)] if summary.out else []
    job = _Job(
        Listing(given, own_files, image_key),
        model_file,
        RunRecord(model_file.checksum, threshold, image_key, device, command=resume_command),
        resources,
        Policy(overwrite, prune, accept_failures),
        summary,
        on_progress,
        on_rows or summary.rows.append,
        quick and can_sample(model_file, threshold),
    )
    if job.run(share).needs_final_pass:
        job.run_final_pass(share.tasks)
    summary.seconds = time.monotonic() - started
    if summary.unfinished:
        raise UnfinishedRunError(summary.unfinished, summary)
    return summary


def _shared_files(output: Output) -> SharedFiles:
    def discard(result: ShardResult) -> None:
        if output.folder:
            storage.remove(f"{output.folder.path}/{result.part.name}")

    return SharedFiles(
        inputs_of=lambda task: task.shard.entries,
        has_gaps=lambda result: result.part.needs_retry,
        marker=output.lease_path,
        discard=discard,
    )


@dataclass(frozen=True)
class _Job:
    listing: Listing
    model: ModelFile
    settings: RunRecord
    resources: Resources
    policy: Policy
    summary: Summary
    on_progress: Callable[[Progress], None]
    on_rows: Callable[[pa.Table], None]
    quick: bool

    def run(self, share: Share, slot: tuple[int, int] | None = None) -> Output:
        """Score one share, and fill in the summary."""
        summary, record = self.summary, replace(self.settings)
        with open_output(
            summary.out, self.listing, record, self.policy, share, self.on_rows, slot
        ) as output:
            # The driver of a job that crashed may have died while it decoded a file.
            is_isolated = self.resources.isolate or output.previous_run_crashed
            resources = replace(self.resources, isolate=is_isolated)
            plan = run_watched(lambda: self._plan(output.folder, share), resources.stall_timeout)
            with (
                closing(Spool(plan, resources.stall_timeout)) as spool,
                Pool(resources, self.model.data, _shared_files(output)) as pool,
            ):
                self._score(spool, pool, output)
            summary.unfinished, summary.needs_prune = output.finish(), output.needs_prune
        summary.tally = sum((part.counts for part in output.parts), Counter())
        summary.sampled = sum(part.sampled for part in output.parts)
        summary.failures = sum((part.failures for part in output.parts), Counter())
        summary.skipped = self.listing.skipped + count_skipped(output.parts)
        return output

    def run_final_pass(self, array_size: int) -> None:
        """Score what an array's shares have left. If another task is doing so, leave it to that."""
        for _ in range(_FINAL_PASS_TRIES):
            try:
                self.run(Share(), slot=(array_size, array_size))
                return
            except BusyError:  # Two that start at the same moment both give way.
                time.sleep(random.random())

    def _plan(self, folder: ResultFolder | None, share: Share) -> Iterator[PlannedShard]:
        template = ScoreTask(Shard([]), self.settings.threshold, quick=self.quick)
        key = self.settings.image_key
        if not folder and share.tasks > 1:
            # No task can check the others' rows, so nothing may depend on the rest of the listing.
            shards = split_into_shards(share.own_files(self.listing), _FIXED_SIZES, key)
            return plan_tasks(shards, template, {}, lambda s: not s.container or share.owns(s))
        stored_sizes = folder.record.plan if folder else None
        sizes, entries = plan_sizes(
            self.listing, self.resources, share.tasks, self.model.slowness, stored_sizes
        )
        if folder:
            folder.set_plan(list(sizes))
            template = replace(template, folder=folder.path, owner=folder.owner)
        shards = split_into_shards(entries, sizes, key)
        return plan_tasks(shards, template, folder.stored if folder else {}, share.owns)

    def _score(self, spool: Spool[PlannedShard], pool: Pool, output: Output) -> None:
        summary, spent = self.summary, 0

        def tick() -> None:
            share_done = spent / spool.total_cost if spool.total_cost else None
            output.check(share_done)
            self.on_progress(Progress(summary.scored_now, share_done))

        def tasks() -> Iterator[ScoreTask]:
            for planned in spool:
                output.expect(planned)
                if planned.task:
                    yield planned.task

        run = partial(score_surviving_crashes, pool)
        for task, result in pool.map_unordered(tasks(), run, tick, self.model.slowness):
            output.receive(result)
            spent += task.cost
            decoded_by = result.part.decoded_by.copy()
            summary.scored_now += total_rows(result.part.counts) - decoded_by.pop(REUSED, 0)
            summary.decoded_by += decoded_by
