"""Times the host's share of the GPU path, with no GPU. These are CPU figures.

The real CuPy runs on a device that computes nothing. nvImageCodec takes the files, and no more.
One Python process cannot score faster than its time under the GIL allows. py-spy samples that time.
"""

import os
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

from bench import runner
from bench.gpu_stages.inputs import FULL_HD, SIZES, SMALL, WORKER_VARIABLES, write_set
from bench.tables import NamedTables, Table, measured, repeated
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.engine.score_task import ScoreTask
from gpu_blur.model.file import read_model_file
from gpu_blur.scoring.context import ScoringContext, speed_up_imports
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard

# The label, the images in a shard, and the target in microseconds under the GIL.
_CASES = {SMALL: ("256 px in a tar", 6144, 25), FULL_HD: ("1080p files", 780, 40)}
_SAMPLES_PER_SECOND = 200


def _score_until_told(size: str, folder: str) -> None:
    """Say when warm, score again and again, and print the count so far after each task."""
    from tests.support.null_gpu.scoring import open_null_backend

    speed_up_imports()
    open_null_backend(*SIZES[size])
    context = ScoringContext(read_model_file(None).data, "cuda")
    shard = Shard(list(Listing([f"{folder}/in"])), "tar" if size == SMALL else None)
    task, images = ScoreTask(shard, 0.5, folder), 0
    while True:
        decoded_by = task(context).part.decoded_by
        assert not any("host" in name for name in decoded_by), decoded_by
        images += decoded_by.total()
        print(images, time.monotonic(), time.process_time(), flush=True)


def _measure_once(seconds: float) -> Table:
    rows: Table = []
    for size, (label, count, target) in _CASES.items():
        with scratch_folder() as scratch:
            write_set(scratch / "in", size, count)
            code = f"import bench.gpu_host as b; b._score_until_told({size!r}, {str(scratch)!r})"
            command, variables = [sys.executable, "-c", code], os.environ | WORKER_VARIABLES
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as child:
                child.stdout.readline(), child.stdout.readline()
                options = f"-r {_SAMPLES_PER_SECOND} -d {seconds:.0f} -f raw --gil --nonblocking"
                spy = [Path(sys.executable).with_name("py-spy"), "record", *options.split()]
                spy += ["-p", str(child.pid), "-o", scratch / "stacks"]
                summary = subprocess.run(spy, capture_output=True, text=True, check=True).stdout
                child.kill()
                first, *_, last = ([*map(float, line.split())] for line in child.stdout)
            images, wall, cpu = (after - before for before, after in zip(first, last, strict=True))
        # A stack that changed while it was read counts as an error. Its thread had the GIL.
        with_gil = sum(int(summary.split(word)[1].split()[0]) for word in ("Samples:", "Errors:"))
        share = with_gil / (_SAMPLES_PER_SECOND * round(seconds))
        rows.append(
            {
                "Input": label,
                "Under the GIL, µs an image": measured(1e6 * share * wall / images, ".1f"),
                "Target": target,
                "All CPU time, µs an image": measured(1e6 * cpu / images, ".1f"),
            }
        )
    return rows


def measure(options: Namespace) -> NamedTables:
    """Yield the one table."""
    yield "host", repeated(options.repeats, lambda: _measure_once(options.seconds))


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, kbd=False, repeats=3, seconds=10), measure)
