"""The stages that time whole tasks and jobs, with start-up left out."""

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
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
from gpu_blur.engine.gpu_workers import TASKS_PER_PROCESS, share_of
from gpu_blur.engine.score_task import ScoreTask
from gpu_blur.model.file import read_model_file
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard

_SHARD_IMAGES = {SMALL: 6144, FULL_HD: 780}
_JOB_IMAGES = {SMALL: (80_000, 480_000), FULL_HD: (10_000, 50_000), CAMERA: (2000, 8000)}


def _rates_in_process(
    tasks: list[ScoreTask], model: bytes, device: str, start_line: Any
) -> tuple[str, list[Counter[str]]]:
    """Repeat each task. Return where the model ran, and the images per second by decoder."""
    context = ScoringContext(model, device)
    at_once, rates = TASKS_PER_PROCESS if device == "cuda" else 1, []

    def repeat(task: ScoreTask) -> Counter[str]:
        counts, start = Counter[str](), time.perf_counter()
        while not counts or time.perf_counter() - start < sized(4, 0):
            counts += task(context).part.decoded_by
        seconds = time.perf_counter() - start
        return Counter({name: count / seconds for name, count in counts.items()})

    for task in tasks:
        task(context)
        start_line.wait()
        rates.append(sum(threaded_map(repeat, [task] * at_once, at_once), Counter()))
    return context.scorer().predictor.device, rates


def _cells(rate: float, by_decoder: Counter[str]) -> Row:
    total = by_decoder.total()
    shares = {name: measured(count / total, ".0%") for name, count in sorted(by_decoder.items())}
    return {"Images/s": measured(rate), **shares}


def _task(scratch: Path, size: str) -> ScoreTask:
    write_set(scratch / size, size, sized(_SHARD_IMAGES[size], 3))
    return ScoreTask(Shard(list(Listing([scratch / size])), "tar" if size == SMALL else None), 0.5)


def _warm_rates(tasks: dict[str, ScoreTask], model: bytes, device: str, processes: int) -> Figures:
    """Run the named tasks in several processes at once, and yield a row for each."""
    os.environ.update(WORKER_VARIABLES)
    os.environ[devices.PROCESSES_VARIABLE] = str(processes)
    os.environ[devices.THREADS_VARIABLE] = str(max(usable_cores() // processes, 1))
    spawn, where = multiprocessing.get_context("spawn"), f"{device}, {processes} processes"
    try:
        with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
            start_line = manager.Barrier(processes, timeout=sized(60, 600))
            arguments = list(tasks.values()), model, device, start_line
            runs = [pool.submit(_rates_in_process, *arguments) for _ in range(processes)]
            (ran_on, *_), found = zip(*(run.result() for run in runs), strict=True)
    except Exception as error:
        yield "failed", {"Note": f"{where}: {error!r}"}
        return
    for name, *rates in zip(tasks, *found, strict=True):
        total = sum(rates, Counter())
        yield f"{name}, {where}", {"The model ran on": ran_on, **_cells(total.total(), total)}


def steady(_: list[str]) -> Figures:
    """Time warm tasks with 1, 4 and 8 processes on the GPU, and with one per core on the CPU."""
    plans = [*(("cuda", count) for count in sized((1, 4, 8), (1, 2))), ("cpu", usable_cores())]
    with scratch_folder() as scratch:
        tasks = {size: _task(scratch, size) for size in _SHARD_IMAGES}
        for device, processes in plans:
            yield from _warm_rates(tasks, read_model_file(None).data, device, processes)


def models(photos: list[str]) -> Figures:
    """Time the default model, --quick and two CNNs on the GPU, from the same files."""
    processes, _ = share_of(1, usable_cores())
    with scratch_folder() as scratch:
        entries = list(islice(Listing(photos), sized(_SHARD_IMAGES[FULL_HD], 3))) if photos else []
        task = ScoreTask(Shard(entries), 0.5) if entries else _task(scratch, FULL_HD)
        ours = {"default": task, "--quick": replace(task, quick=True)}
        yield from _warm_rates(ours, read_model_file(None).data, "cuda", processes)
        try:
            from gpu_blur.training.baselines.cnn import untrained

            files = {name: untrained(name).to_bytes() for name in ("mobilenet", "identity-cnn")}
        except ImportError as error:
            yield "CNNs", {"Note": f"not run: {error}"}
            return
        for name, model in files.items():
            yield from _warm_rates({name: task}, model, "cuda", processes)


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
