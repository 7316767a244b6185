"""Splits one core's time for a shard into its stages, and counts the bytes that it reads."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from bench import runner
from bench.photos import archive_files, camera_files, resaved
from bench.tables import Cell, NamedTables, Table, measured, repeated
from gpu_blur.backends import cpu
from gpu_blur.benchmark.decoding import decoding_seconds
from gpu_blur.benchmark.images import fill_folder
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.decode.bands import BandedJpeg
from gpu_blur.engine.score_task import BANDS, ScoreTask
from gpu_blur.model import read_model_file
from gpu_blur.model.base import Predictor
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard

KERNEL, MODEL = "The kernel", "Features and model"
STAGES = {
    "Decoding whole images": (cpu, "watched_decode"),
    "Decoding bands": (BandedJpeg, "band"),
    KERNEL: (cpu.CpuBackend, "patch_sums"),
    MODEL: (Predictor, "__call__"),
}


def stage_seconds(action: Callable[[], object]) -> Counter[str]:
    """Run `action`, and return the seconds of each stage, of the rest, and of all."""
    seconds = Counter(dict.fromkeys(STAGES, 0.0))

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments)
            seconds[stage] += time.perf_counter() - start
            return result

        return staticmethod(call) if stage == KERNEL else call

    with ExitStack() as stack:
        for stage, (owner, name) in STAGES.items():
            stack.enter_context(mock.patch.object(owner, name, timed(stage, getattr(owner, name))))
        start, _ = time.perf_counter(), action()
        total = time.perf_counter() - start
    seconds[MODEL] -= seconds[KERNEL]
    seconds["Reading, rows and the rest"] = total - seconds.total()
    seconds["All"] = total
    return seconds


def column(files: list[bytes], count: int, quick: bool) -> dict[str, Cell]:
    """Score `count` images as one task."""
    context, results = ScoringContext(read_model_file(None).data, "cpu", 1), []
    with scratch_folder() as scratch:
        paths = fill_folder(scratch, files, count)
        entries = list(Listing([scratch]))
        ScoreTask(Shard(entries[:50]), 0.5, quick=quick)(context)  # to warm up
        task, before = ScoreTask(Shard(entries), 0.5, quick=quick), psutil.Process().io_counters()
        seconds = stage_seconds(lambda: results.append(task(context)))
        read = psutil.Process().io_counters().read_chars - before.read_chars
        floor = decoding_seconds(paths, 1)
    cells = {name: measured(1e6 * own / count) for name, own in seconds.items()}
    return cells | {
        "For comparison: decoding alone": measured(1e6 * floor / count),
        "Speed over decoding alone": measured(floor / seconds["All"], ".2f"),
        "Bytes read": measured(read / sum(entry.size for entry in entries), ".0%"),
        "Images sampled": measured(results[0].part.decoded_by.get(BANDS, 0) / count, ".0%"),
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
        columns = {name: column(*case) for name, case in cases.items()}
        return [
            {"µs per image": row, **{name: own[row] for name, own in columns.items()}}
            for row in columns["256 px"]
        ]

    yield "stages", repeated(options.repeats, once)


if __name__ == "__main__":
    parser = runner.make_parser(__doc__, repeats=3)
    parser.add_argument("phone", type=Path, help="a folder of sharp phone photos")
    runner.run(parser, measure)
