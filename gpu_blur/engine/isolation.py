"""Finds the file that kills workers, by splitting its shard, so that it costs no other row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from gpu_blur.engine.pool import Crash, Pool
from gpu_blur.engine.scoring import Receipt, ScoreTask
from gpu_blur.results.schema import make_table
from gpu_blur.status import Status, Verdict

_PIECES = 16
# A worker is usually lost for reasons of its own, and takes innocent tasks with it.
_TRIES_ALONE = 3


def score_surviving_crashes(pool: Pool, task: ScoreTask) -> Receipt:
    for _ in range(2):
        try:
            return pool.run(task)
        except Crash:
            pass
    # Whatever a GPU makes of a file, the CPU has the last word.
    probe = replace(task, folder=None, on_cpu=True)
    unread = _run_alone(pool, replace(probe, only=range(0)))
    if unread is None:
        if not task.shard.container:
            raise Crash("workers keep dying, even with no image to decode")
        verdict = Verdict(Status.FAILED, "workers keep dying on this container")
        return task.deliver(make_table([(task.shard.entries[0], None)], [verdict]), Counter())
    decoded_by: Counter[str] = Counter()

    def pieces(span: range) -> Iterator[pa.Table]:
        step = max(-(-len(span) // _PIECES), 1)
        for start in range(span.start, span.stop, step):
            piece = range(start, min(start + step, span.stop))
            receipt = _run_alone(pool, replace(probe, only=piece), _TRIES_ALONE if step == 1 else 1)
            if receipt is None and step > 1:
                yield from pieces(piece)
                continue
            decoded_by.update(
                {k: n for k, n in receipt.part.decoded_by.items() if "/" in k} if receipt else {}
            )
            yield (receipt or unread).rows.slice(start, len(piece))  # type: ignore[union-attr]

    rows: pa.Table = unread.rows
    return task.deliver(pa.concat_tables([rows[:0], *pieces(range(len(rows)))]), decoded_by)


def _run_alone(pool: Pool, task: ScoreTask, tries: int = _TRIES_ALONE) -> Receipt | None:
    for attempt in range(tries):
        try:
            return pool.run(task, alone=attempt > 0)
        except Crash:
            pass
    return None
