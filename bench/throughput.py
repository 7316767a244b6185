"""The whole command beside its peers and the decoding floor, on the same files and cores."""

import json
import math
import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from bench.common import (
    camera_files,
    parser,
    resaved,
    scored,
    scratch_folder,
    show,
    timed,
    with_range,
)
from gpu_blur.benchmark.floor import floor_seconds
from gpu_blur.benchmark.images import fill_folder
from gpu_blur.concurrency import usable_cores

OURS, ONE_WORKER, FLOOR = "gpu-blur score", "gpu-blur score, one worker", "decoding alone"
PEERS = {
    "usual": "OpenCV, the usual recipe",
    "tuned": "OpenCV, tuned",
    "cleanvision": "CleanVision",
    "mobilenet": "MobileNetV2, 224 px",
    "blur_effect": "scikit-image blur_effect",
    "paper_by_library": "lbp-grid from library calls",
}
# So slow that one run shows it.
ONCE = ("blur_effect", "paper_by_library")


def compare(
    files: list[bytes], names: list[str], seconds: float, rounds: int
) -> dict[str, list[float]]:
    """Images a second. Each tool gets as many copies as keep it busy for `seconds`."""
    rates: dict[str, list[float]] = {name: [] for name in names}
    notes, counts = {}, {}
    with scratch_folder() as scratch:

        def run(name: str, count: int) -> float:
            paths = fill_folder(scratch / "in", files, count)
            if name == FLOOR:
                took = floor_seconds(paths, usable_cores())
            elif name in PEERS:
                took = timed(
                    sys.executable, "-m", "bench.peers", name, scratch / "in", scratch / "peer.json"
                ).seconds
            else:
                result = scored(
                    scratch / "in", scratch / "out", *["--workers=1"] * (name == ONE_WORKER)
                )
                took, notes[name] = result.seconds, f"{result.worker_mb:.0f}"
                shutil.rmtree(scratch / "out")
            shutil.rmtree(scratch / "in")
            return took

        shortest = dict.fromkeys(names, math.inf)
        for number in range(rounds):
            for name in [name for name in names if not number or name not in ONCE]:
                count = counts.get(name) or first_count(name, run, files, seconds)
                while (took := run(name, count)) < seconds:  # Too short a run does not count.
                    count = len(files) * math.ceil(
                        count * (seconds * 1.06 / took) ** 1.1 / len(files)
                    )
                counts[name], shortest[name] = count, min(shortest[name], took)
                rates[name].append(count / took)
    rows = [
        [
            "Tool",
            "Images",
            "Shortest run, s",
            "Images/s",
            "gpu-blur's speed over it",
            "Worker's peak, MB",
        ]
    ]
    for name, own in rates.items():
        ratios = [ours / theirs for ours, theirs in zip(rates[OURS], own, strict=False)]
        rows.append(
            [
                PEERS.get(name, name),
                f"{counts[name]:,}",
                f"{shortest[name]:.0f}",
                with_range(own, ",.1f"),
                with_range(ratios, ".2f"),
                notes.get(name, ""),
            ]
        )
    show(rows)
    return rates


def first_count(
    name: str, run: Callable[[str, int], float], files: list[bytes], seconds: float
) -> int:
    """From two short runs, which tell the start-up from the rate."""
    few = len(files)
    copies_for_seconds = 3e8 / sum(len(data) + 50_000 for data in files)
    more = few * (2 if name in ONCE else math.ceil(copies_for_seconds))
    start, longer = run(name, few), run(name, more)
    each = max((longer - start) / (more - few), longer / more / 4)
    return few * max(math.ceil((seconds * 1.1 - start) / each / few) + 1, 1)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seconds", type=float, default=30)
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--json", type=Path, help="keep the rates, for bench.headline")
    given = arguments.parse_args()
    files = camera_files(given.kbd)
    print("Camera JPEGs")
    rates = compare(files, [OURS, FLOOR, ONE_WORKER, *PEERS], given.seconds, given.rounds)
    if given.json:
        given.json.write_text(
            json.dumps({name: statistics.median(own) for name, own in rates.items()})
        )
    print("500 px JPEGs")
    compare(resaved(files, 500), [OURS, FLOOR, "usual"], given.seconds, given.rounds)


if __name__ == "__main__":
    main()
