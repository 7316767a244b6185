"""Times every interface on small and large images, JPEG and PNG."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpu_blur
from bench import runner
from bench.photos import camera_files, resaved
from bench.tables import Cell, NamedTables, Table, from_columns, measured, repeated
from bench.timing import GPU_BLUR, seconds_of, timed, timed_score
from gpu_blur.benchmark.decoding import decoding_seconds
from gpu_blur.benchmark.images import fill_folder
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.concurrency import usable_cores
from gpu_blur.decode import DecodeOptions, decode

LONG_SIDES = {"256 px": 256, "500 px": 500, "3 Mpixel": 2048, "16 Mpixel": 4608}


def later_commands(scratch: Path) -> dict[str, list[object]]:
    """Return each command's words, less the result folder. The last one moves the images."""
    return {
        "export": ["export", "-o", scratch / "rows.csv"],
        "filter, keeping all": ["filter", "--to", scratch / "clean", "--threshold=1"],
        "annotate": ["annotate", "--to", scratch / "annotated"],
        "tag, all": ["tag", "--threshold=0", "--yes"],
        "quarantine, all": ["quarantine", "--to", scratch / "moved", "--threshold=0", "--yes"],
    }


def column(files: list[bytes], kind: str, seconds: float) -> dict[str, Cell]:
    """Time each interface on about `seconds` of work, in milliseconds per image."""
    scorer, quick = (gpu_blur.Scorer(device="cpu", quick=quick) for quick in (False, True))
    scorer(files), quick(files)  # to warm up
    count = len(files) * max(round(seconds / seconds_of(lambda: scorer(files), 0.1)), 1)
    array = decode(files[0], DecodeOptions(colour=True)).pixels
    arrays = np.stack([array] * max(min(2**27 // array.size, 256), 2))

    def per_image(action: Callable[[], object], images: int) -> float:
        return seconds_of(action, 0.2) / images

    with scratch_folder() as scratch:
        folder, out = scratch / "in", scratch / "out"
        paths = fill_folder(folder, files, count, kind.lower())
        some = paths[: count // 3 + 1]
        times = {
            "decoding alone, all cores": decoding_seconds(paths, usable_cores()) / count,
            "gpu-blur score --quick": timed_score(folder, out, "--quick").seconds / count,
            "gpu-blur score": timed_score(folder, out).seconds / count,
            "gpu_blur.score": per_image(lambda: gpu_blur.score(folder, device="cpu"), count),
            "Scorer, a batch of paths": per_image(lambda: scorer(some), len(some)),
            "Scorer(quick=True), the same": per_image(lambda: quick(some), len(some)),
            "Scorer, one file's bytes": per_image(lambda: list(map(scorer, files)), len(files)),
            "Scorer, one RGB array": per_image(lambda: scorer(array), 1),
            "Scorer, a batch of RGB arrays": per_image(lambda: scorer(arrays), len(arrays)),
        }
        if kind == "JPEG":  # before the images are moved
            report = timed(*GPU_BLUR, "report", out, "-o", scratch / "report.html")
        for name, (command, *words) in later_commands(scratch).items():
            times[f"gpu-blur {name}"] = timed(*GPU_BLUR, command, out, *words).seconds / count
        cells = {"images in a run": measured(count)}
        for name, time in times.items():
            cells[name] = measured(1000 * time, ".0f" if time >= 0.1 else ".2f")
        if kind == "JPEG":
            cells["gpu-blur report, total seconds"] = measured(report.seconds, ".2f")
            fill_folder(sharp := scratch / "sharp", files, 8)
            train = timed(
                *GPU_BLUR, "train", sharp, "-o", scratch / "model", "--variants=200", "--cache=none"
            )
            cells["gpu-blur train, 200 variants, total seconds"] = measured(train.seconds, ".2f")
    return cells


def by_size(camera: list[bytes], kind: str, options: Namespace) -> Table:
    """Return a row per interface and a column per image size."""
    files = {
        size: resaved(camera, side, kind, compress_level=3) for size, side in LONG_SIDES.items()
    }

    def once() -> Table:
        columns = {size: column(files[size], kind, options.seconds) for size in files}
        return from_columns(f"{kind}, ms per image", columns)

    return repeated(options.repeats, once)


def start_up(photo: bytes) -> Table:
    """Time the shortest commands, five times each."""
    with scratch_folder() as scratch:
        (path := scratch / "one.jpg").write_bytes(photo)
        commands = {"gpu-blur --help": ["--help"], "gpu-blur score, one photo": ["score", path]}
        return repeated(
            5,
            lambda: [
                {"Command": name, "Seconds": measured(timed(*GPU_BLUR, *words).seconds, ".2f")}
                for name, words in commands.items()
            ],
        )


def measure(options: Namespace) -> NamedTables:
    """Yield the tables `start-up`, `jpeg` and `png`."""
    camera = camera_files(options.kbd)[1:5]
    yield "start-up", start_up(camera[0])
    for kind in ("JPEG", "PNG"):
        yield kind.lower(), by_size(camera, kind, options)


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, repeats=1, seconds=2.5), measure)
