"""The stages that time whole tasks and jobs, with start-up left out."""

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gpu_blur
from bench.gpu_stages.inputs import (
    CAMERA,
    FULL_HD,
    SIZES,
    SMALL,
    WORKER_VARIABLES,
    Figures,
    sized,
    write_set,
)
from bench.tables import Row, measured
from gpu_blur.backends import devices
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.concurrency import threaded_map, usable_cores
from gpu_blur.engine.gpu_workers import TASKS_PER_PROCESS
from gpu_blur.engine.score_task import ScoreTask
from gpu_blur.model.file import read_model_file
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard

_SHARD_IMAGES = {SMALL: 6144, FULL_HD: 780}
_JOB_IMAGES = {SMALL: (80_000, 480_000), FULL_HD: (10_000, 50_000), CAMERA: (2000, 8000)}


def _rates_in_process(shards: list[Shard], device: str, start_line: Any) -> list[Counter[str]]:
    """Score each shard again and again, and return its images per second by decoder."""
    context = ScoringContext(read_model_file(None).data, device)
    tasks, rates = TASKS_PER_PROCESS if device == "cuda" else 1, []

    def repeat(task: ScoreTask) -> Counter[str]:
        counts, start = Counter[str](), time.perf_counter()
        while not counts or time.perf_counter() - start < sized(4, 0):
            counts += task(context).part.decoded_by
        seconds = time.perf_counter() - start
        return Counter({name: count / seconds for name, count in counts.items()})

    for shard in shards:
        (task := ScoreTask(shard, 0.5))(context)
        start_line.wait()
        rates.append(sum(threaded_map(repeat, [task] * tasks, tasks), Counter()))
    return rates


def _cells(rate: float, by_decoder: Counter[str]) -> Row:
    total = by_decoder.total()
    shares = {name: measured(count / total, ".0%") for name, count in sorted(by_decoder.items())}
    return {"Images/s": measured(rate), **shares}


def steady(_: list[str]) -> Figures:
    """Time warm tasks with 1, 4 and 8 processes on the GPU, and with one per core on the CPU."""
    spawn, cores = multiprocessing.get_context("spawn"), usable_cores()
    plans = [*(("cuda", count) for count in sized((1, 4, 8), (1, 2))), ("cpu", cores)]
    os.environ.update(WORKER_VARIABLES)
    with scratch_folder() as scratch, spawn.Manager() as manager:
        shards = []
        for size, count in _SHARD_IMAGES.items():
            write_set(scratch / size, size, sized(count, 3))
            shards.append(Shard(list(Listing([scratch / size])), "tar" if size == SMALL else None))
        for device, processes in plans:
            os.environ[devices.PROCESSES_VARIABLE] = str(processes)
            os.environ[devices.THREADS_VARIABLE] = str(max(cores // processes, 1))
            arguments = shards, device, manager.Barrier(processes, timeout=sized(60, 600))
            try:
                with ProcessPoolExecutor(processes, spawn) as pool:
                    runs = [pool.submit(_rates_in_process, *arguments) for _ in range(processes)]
                    found = [run.result() for run in runs]
            except Exception as error:
                yield "failed", {"Note": f"{device}, {processes} processes: {error!r}"}
                continue
            for size, *rates in zip(_SHARD_IMAGES, *found, strict=True):
                total = sum(rates, Counter())
                yield f"{size}, {device}, {processes} processes", _cells(total.total(), total)


def jobs(_: list[str]) -> Figures:
    """Time a small and a large job on the local cluster. The difference has no start-up in it."""
    for size in SIZES:
        few, many = counts = sized(_JOB_IMAGES[size], (2, 6))
        with scratch_folder() as scratch:
            for count in counts:
                write_set(scratch / str(count), size, count)
            for device in ("cuda", "cpu"):
                options = {"device": device, "isolate": True}
                small, large = (
                    gpu_blur.score(scratch / own, scratch / f"{device}-{own}", **options)
                    for own in map(str, counts)
                )
                cells = _cells((many - few) / (large.seconds - small.seconds), large.decoded_by)
                yield f"{size}, {device}", {"Seconds": measured(large.seconds, ".1f"), **cells}
                if large.images != many:
                    yield "failed", {"Note": f"{large.images} rows for {many} images"}
