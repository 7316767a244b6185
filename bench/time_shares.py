"""Splits one core's time for a shard into its stages, and counts the bytes that it reads."""

from argparse import Namespace
from contextlib import ExitStack
from unittest import mock

import psutil

from bench import runner
from bench.photos import archive_files, camera_files, resaved
from bench.tables import Cell, NamedTables, Table, from_columns, measured, repeated
from gpu_blur.backends import cpu
from gpu_blur.benchmark.decoding import decoding_seconds
from gpu_blur.benchmark.images import fill_folder
from gpu_blur.benchmark.measurement import Stopwatch, scratch_folder
from gpu_blur.decode.bands import BandedJpeg
from gpu_blur.engine.score_task import BANDS, ScoreTask, ShardResult
from gpu_blur.model import read_model_file
from gpu_blur.model.base import Predictor
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard

KERNEL, MODEL, REST = "The kernel", "Features and model", "Reading, rows and the rest"
STAGES = {
    "Decoding whole images": (cpu, "watched_decode"),
    "Decoding bands": (BandedJpeg, "band"),
    KERNEL: (cpu.CpuBackend, "patch_sums"),
    MODEL: (Predictor, "__call__"),
}


def timed_task(task: ScoreTask, context: ScoringContext) -> tuple[ShardResult, Stopwatch]:
    """Return a task's result, and the seconds of each stage, of the rest, and of all."""
    seconds = Stopwatch(dict.fromkeys([*STAGES, REST], 0))
    with ExitStack() as stack:
        for stage, (owner, name) in STAGES.items():
            timed = seconds(stage)(getattr(owner, name))
            timed = staticmethod(timed) if stage == KERNEL else timed
            stack.enter_context(mock.patch.object(owner, name, timed))
        with seconds("All"):
            result = task(context)
    seconds[MODEL] -= seconds[KERNEL]
    seconds[REST] = seconds["All"] - sum(seconds[stage] for stage in STAGES)
    return result, seconds


def column(files: list[bytes], count: int, quick: bool) -> dict[str, Cell]:
    """Score `count` images as one task."""
    context = ScoringContext(read_model_file(None).data, "cpu", 1)
    with scratch_folder() as scratch:
        paths = fill_folder(scratch, files, count)
        entries = list(Listing([scratch]))
        ScoreTask(Shard(entries[:50]), 0.5, quick=quick)(context)  # to warm up
        task, before = ScoreTask(Shard(entries), 0.5, quick=quick), psutil.Process().io_counters()
        result, seconds = timed_task(task, context)
        read = psutil.Process().io_counters().read_chars - before.read_chars
        floor = decoding_seconds(paths, 1)
    cells = {name: measured(1e6 * own / count) for name, own in seconds.items()}
    return cells | {
        "For comparison: decoding alone": measured(1e6 * floor / count),
        "Speed over decoding alone": measured(floor / seconds["All"], ".2f"),
        "Bytes read": measured(read / sum(entry.size for entry in entries), ".0%"),
        "Images sampled": measured(result.part.decoded_by.get(BANDS, 0) / count, ".0%"),
    }


def measure(options: Namespace) -> NamedTables:
    """Yield the table `stages`."""
    camera, archive = camera_files(options.kbd), archive_files(options.kbd, options.phone)
    cases = {
        "The archive, --quick": (archive, 2 * len(archive), True),
        "Camera JPEGs": (camera, 10 * len(camera), False),
        "500 px": (resaved(camera, 500), 4000, False),
        "256 px": (resaved(camera, 256), 8000, False),
    }

    def once() -> Table:
        return from_columns("µs per image", {name: column(*case) for name, case in cases.items()})

    yield "stages", repeated(options.repeats, once)


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, phone=True, repeats=3), measure)
