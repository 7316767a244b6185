"""The batch job: list, cut, score what has no part yet, and settle the folder."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gpu_blur.engine.isolation import score_surviving_crashes
from gpu_blur.engine.output import Output, Policy, open_output
from gpu_blur.engine.pool import Pool, Resources
from gpu_blur.engine.scoring import CARRIED, ScoreTask
from gpu_blur.engine.spool import Spool
from gpu_blur.engine.summary import Progress, Summary
from gpu_blur.errors import UnfinishedRunError, UsageError
from gpu_blur.model import ModelFile, read_model_file
from gpu_blur.results.record import Record
from gpu_blur.results.schema import total_rows
from gpu_blur.results.stored import staging_folder
from gpu_blur.sources import store
from gpu_blur.sources.cutting import Plan, cut, make_plan
from gpu_blur.sources.listing import Input, Listing
from gpu_blur.sources.shard import Shard
from gpu_blur.sources.tar import SliceFinder
from gpu_blur.status import DEFAULT_THRESHOLD, check_threshold

_CPU_SHARD_BYTES = 256 * 2**20
_GPU_SHARD_BYTES = 2 * 2**30
# What the plan assumes where the workers cannot be counted beforehand.
_CLUSTER_WORKERS = 32
_WORKERS_PER_ARRAY_TASK = 4


def score(
    inputs: Input | Iterable[Input],
    out: Input | None = None,
    *,
    model: Input | None = None,
    threshold: float = DEFAULT_THRESHOLD,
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
    check_threshold(threshold)
    task = shard or (0, 1)
    if not 0 <= task[0] < task[1]:
        raise UsageError(f"--shard I/N counts from 0 to N-1, so {task[0]}/{task[1]} is not one")
    resources = Resources(
        device, workers, scheduler, client, isolate, worker_timeout, decode_timeout
    )
    model_file = read_model_file(model)
    target = None if out is None else store.absolute(out)
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    listing = Listing(given, [target, staging_folder(target)] if target else [])
    record = Record(model_file.checksum, threshold, image_key, device, command=resume_command)
    summary = Summary(target)
    policy = Policy(overwrite, prune, accept_failures)
    with open_output(
        target, listing, record, policy, task, on_rows or summary.rows.append
    ) as output:
        if (
            output.follows_a_death
        ):  # The last driver may have died of a file that it decoded itself.
            resources = replace(resources, isolate=True)
        tasks = _tasks(listing, output, resources, task, model_file)
        with closing(Spool(tasks)) as spool, Pool(resources, model_file.data) as pool:
            _run(spool, pool, output, summary, on_progress, model_file)
        summary.unfinished = output.settle()
        summary.tally = output.tally()
    summary.skipped, summary.seconds = listing.skipped, time.monotonic() - started
    if summary.unfinished:
        raise UnfinishedRunError(summary.unfinished, summary)
    return summary


def _tasks(
    listing: Listing, output: Output, resources: Resources, task: tuple[int, int], model: ModelFile
) -> Iterator[ScoreTask]:
    """Only those that have no part yet."""
    if task[1] > 1:  # Every task of an array must arrive at the same plan.
        workers = task[1] * _WORKERS_PER_ARRAY_TASK
    elif resources.is_local:
        workers = resources.local_gpus or resources.cores
    else:
        workers = resources.workers or _CLUSTER_WORKERS
    has_gpus = resources.device == "cuda" or (task[1] == 1 and resources.local_gpus)
    most_bytes = (_GPU_SHARD_BYTES if has_gpus else _CPU_SHARD_BYTES) // model.slowness
    plan, entries = make_plan(listing, workers, most_bytes)
    stored = Plan(*output.record.plan) if output.record.plan else None
    # A folder begun as a small trial gets larger shards once; its rows are carried over.
    if stored and stored.shard_bytes * 16 > plan.shard_bytes:
        plan = stored
    output.record.plan = list(plan)

    finder, record = SliceFinder(), output.record
    for number, shard in enumerate(_at_least_one(cut(entries, plan, record.image_key))):
        if output.expect(shard, is_ours=number % task[1] == task[0]):
            yield ScoreTask(
                finder.located(shard),
                record.threshold,
                output.folder,
                output.owner,
                output.donors(shard),
            )


def _at_least_one(shards: Iterator[Shard]) -> Iterator[Shard]:
    """An empty part gives an empty result its columns."""
    yield next(shards, Shard([]))
    yield from shards


def _run(
    spool: Spool[ScoreTask],
    pool: Pool,
    output: Output,
    summary: Summary,
    on_progress: Callable[[Progress], None],
    model: ModelFile,
) -> None:
    spent = 0

    def tick() -> None:
        share = spent / spool.total_cost if spool.total_cost else None
        output.check(share)
        on_progress(Progress(summary.scored_now, share))

    def announced(tasks: Iterable[ScoreTask]) -> Iterator[ScoreTask]:
        for task in tasks:
            output.begin()
            yield task

    run = partial(score_surviving_crashes, pool)
    for task, receipt in pool.map_unordered(announced(spool), run, tick, model.slowness):
        output.receive(receipt)
        spent += task.cost
        fresh = receipt.part.decoded_by.copy()
        summary.scored_now += total_rows(receipt.part.counts) - fresh.pop(CARRIED, 0)
        summary.decoded_by += fresh
