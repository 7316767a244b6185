"""Times the whole command beside other tools and decoding alone, on the same files and cores."""

import math
import sys
from argparse import Namespace

from bench import runner
from bench.peers import TITLES
from bench.photos import archive_files, camera_files, resaved
from bench.tables import NamedTables, Table, measured
from bench.timing import Run, timed, timed_score
from gpu_blur.benchmark.decoding import decoding_seconds
from gpu_blur.benchmark.images import fill_folder
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.concurrency import usable_cores

OURS, ONE_WORKER, DECODING = "gpu-blur score", "gpu-blur score, one worker", "decoding alone"
QUICK = "gpu-blur score --quick"
OPTIONS = {OURS: [], ONE_WORKER: ["--workers=1"], QUICK: ["--quick"]}
RUN_ONCE = ("blur_effect", "paper_by_library")  # so slow that their spread does not matter
MARGIN = 1.08  # Aim a little over the minimum length, so that few runs must be repeated.


def run_tool(name: str, files: list[bytes], copies: int) -> Run:
    """Time one tool on a folder with this many copies of each file."""
    with scratch_folder() as scratch:
        folder, out = scratch / "in", scratch / "out"
        paths = fill_folder(folder, files, copies * len(files))
        if name == DECODING:
            return Run(decoding_seconds(paths, usable_cores()), 0, 0, "")
        if name in TITLES:
            return timed(sys.executable, "-m", "bench.peers", name, folder, out)
        return timed_score(folder, out, *OPTIONS[name])


def estimate_copies(name: str, files: list[bytes], seconds: float) -> int:
    """Estimate how many copies take `seconds`. Two short runs separate start-up from rate."""
    about_a_second = math.ceil(3e8 / sum(len(data) + 50_000 for data in files))
    more = 2 if name in RUN_ONCE else max(about_a_second, 2)
    short, long = (run_tool(name, files, copies).seconds for copies in (1, more))
    per_copy = max((long - short) / (more - 1), long / more / 4)
    return max(math.ceil((seconds * MARGIN - short) / per_copy) + 1, 1)


def compare(files: list[bytes], names: list[str], options: Namespace) -> Table:
    """Time the tools in interleaved rounds. A run shorter than --seconds is repeated, longer."""
    copies = {name: estimate_copies(name, files, options.seconds) for name in names}
    runs: dict[str, list[tuple[int, Run]]] = {name: [] for name in names}
    for number in range(options.repeats):
        for name in names:
            while len(runs[name]) <= (0 if name in RUN_ONCE else number):
                run = run_tool(name, files, copies[name])
                if run.seconds >= options.seconds:
                    runs[name].append((copies[name] * len(files), run))
                if not 1 <= run.seconds / options.seconds <= 1.25:
                    factor = options.seconds * MARGIN / run.seconds
                    # Start-up does not grow with the images, so more than proportional are needed.
                    copies[name] = math.ceil(copies[name] * max(factor, factor**1.1))

    rates = {name: [images / run.seconds for images, run in runs[name]] for name in names}
    rows = []
    for name in names:
        row = {
            "Tool": TITLES.get(name, name),
            "Images": measured([images for images, _ in runs[name]]),
            "Shortest run, s": round(min(run.seconds for _, run in runs[name])),
            "Images/s": measured(rates[name], ",.1f"),
        }
        for own, title in {OURS: "gpu-blur's speed over it", QUICK: "With --quick"}.items():
            if own in names:
                ratios = [a / b for a, b in zip(rates[own], rates[name], strict=False)]
                row[title] = measured(ratios, ".2f")
        if name in OPTIONS:
            row["Worker's peak, MB"] = measured([run.worker_mb for _, run in runs[name]])
        rows.append(row)
    return rows


def measure(options: Namespace) -> NamedTables:
    """Yield the tables `archive`, `camera`, `500-px` and `256-px`."""
    files, archive = camera_files(options.kbd), archive_files(options.kbd, options.phone)
    fast = [name for name in TITLES if name not in RUN_ONCE]
    yield "archive", compare(archive, [QUICK, DECODING, OURS, *fast], options)
    yield "camera", compare(files, [OURS, DECODING, ONE_WORKER, *TITLES], options)
    for side in (500, 256):
        yield f"{side}-px", compare(resaved(files, side), [OURS, DECODING, "usual"], options)


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, phone=True, repeats=3, seconds=30), measure)
