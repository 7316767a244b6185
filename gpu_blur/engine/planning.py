"""Turns a listing into tasks. This runs on a thread of its own, and shares no mutable state."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_blur.engine.resources import Resources
from gpu_blur.engine.score_task import ScoreTask
from gpu_blur.results.parts import Part, part_name, tags_of
from gpu_blur.results.reuse import PartIndex
from gpu_blur.sources.changes import shows_changes
from gpu_blur.sources.containers import CONTAINERS
from gpu_blur.sources.shard import Shard, ShardSizes
from gpu_blur.sources.sharding import choose_shard_sizes
from gpu_blur.status import Status
from gpu_blur.storage import Entry

_CPU_SHARD_BYTES = 256 * 2**20
_GPU_SHARD_BYTES = 2**30
# What is assumed where the workers cannot be counted beforehand.
_CLUSTER_WORKERS = 32
_WORKERS_PER_ARRAY_TASK = 4


class PlannedShard(NamedTuple):
    """One shard of the run, and the task for it if this job has to score it."""

    key: str
    tags: str
    is_done: bool  # It has a part that still holds.
    is_fully_listed: bool
    takes_sampled: bool
    task: ScoreTask | None

    @property
    def cost(self) -> int:
        """Estimate the work, in bytes of JPEG."""
        return self.task.cost if self.task else 0


def plan_sizes(
    listing: Iterable[Entry],
    resources: Resources,
    array_size: int,
    slowness: int,
    stored: list[int] | None,
) -> tuple[ShardSizes, Iterator[Entry]]:
    """Choose the shard sizes, and return them with the listing. `stored` is an earlier run's."""
    if array_size > 1:  # Every task of an array must choose the same sizes.
        workers = array_size * _WORKERS_PER_ARRAY_TASK
    elif resources.is_local:
        workers = resources.cores
    else:
        workers = resources.workers or _CLUSTER_WORKERS
    most_bytes = (_GPU_SHARD_BYTES if resources.device == "cuda" else _CPU_SHARD_BYTES) // slowness
    sizes, entries = choose_shard_sizes(listing, workers, most_bytes)
    if array_size > 1:  # Their listings may differ a little.
        shard_bytes, slice_bytes = (2 ** (size.bit_length() - 1) for size in sizes[:2])
        sizes = ShardSizes(shard_bytes, slice_bytes, sizes.stream_slices)
    # A folder that began as a small trial gets larger shards once; its rows are reused.
    if stored and ShardSizes(*stored).shard_bytes * 16 > sizes.shard_bytes:
        sizes = ShardSizes(*stored)
    return sizes, entries


def plan_tasks(
    shards: Iterator[Shard],
    template: ScoreTask,
    stored: dict[str, Part],
    is_ours: Callable[[Shard], bool],
) -> Iterator[PlannedShard]:
    """Make a task from `template` for each shard that is ours and has no valid part yet."""
    index, located = PartIndex(stored.values()), None
    for shard in _at_least_one(shards):
        task, tags, part = None, tags_of(shard), stored.get(part_name(shard.key))
        is_current = bool(part and part.tags == tags and not part.named_files)
        is_current &= template.quick or not (part and part.sampled)
        is_done = is_current and all(map(shows_changes, shard.entries))
        if not is_done and is_ours(shard):
            if shard.container:
                earlier = located if located and located.entries == shard.entries else None
                shard = located = CONTAINERS[shard.container].locate(shard, earlier)
            parts = index.reusable_parts(shard)
            reusable = {f"{template.folder}/{part.name}": part.named_files for part in parts}
            task = replace(template, shard=shard, reusable_parts=reusable)
        problems = (entry.problem.status for entry in shard.entries if entry.problem)
        yield PlannedShard(
            shard.key, tags, is_done, Status.FAILED not in problems, template.quick, task
        )


def _at_least_one(shards: Iterator[Shard]) -> Iterator[Shard]:
    """An empty part gives an empty result its columns."""
    yield next(shards, Shard([]))
    yield from shards
