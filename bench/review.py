"""Times `gpu-blur review` in Chromium, on a million rows of 12 Mpixel photos.

The first pictures must be there within 2 s, narrowing must take under 0.5 s and the next photo
0.1 s, and the server must stay under 1 GB.
"""

import os
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from bench import runner
from bench.photos import camera_files, resaved
from bench.tables import NamedTables, Table, measured, repeated
from bench.timing import GPU_BLUR, peak_mb
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.results.schema import SCHEMA
from tests.support.browsers import SCREENS, launch, reviewing

PER_FOLDER = 1000
LOOKING_SECONDS = 0.4  # at each photo
# Each gives the seconds since `action` began, once its condition has been drawn.
UNTIL = """async (action, condition) => {
    const start = action ? performance.now() : 0;
    await action?.();
    do await new Promise(requestAnimationFrame); while (!condition());
    await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""
PICTURES_SHOWN = """() => gallery.cards.length && [...document.querySelectorAll(".card img")].every(
    (own) => own.getBoundingClientRect().top > innerHeight || (own.complete && own.naturalWidth))"""
NARROWINGS = [
    {"verdict": "sharp"},
    {"sort": "-size"},
    {"kind": "motion"},
    {"name": "img_07"},
    {"sort": "-score", "verdict": ""},
]


def write_rows(folder: Path, photos: list[bytes], count: int) -> Path:
    """Write rows with made-up scores. Their folders are links to one, which has real photos."""
    (real := folder / "real").mkdir()
    names = [f"IMG_{number:04}.JPG" for number in range(PER_FOLDER)]
    for number, name in enumerate(names):
        if number < len(photos):
            (real / name).write_bytes(photos[number])
        else:
            os.link(real / names[number % len(photos)], real / name)
    folders = [folder / f"holiday-photos-{number:05}" for number in range(count // PER_FOLDER)]
    for own in folders:
        own.symlink_to(real)
    rng, count = np.random.default_rng(0), len(folders) * PER_FOLDER
    scores = rng.beta(0.2, 1.2, count).round(6)
    columns = {
        "path": [f"{own}/{name}" for own in folders for name in names],
        "status": ["ok"] * count,
        "blur_score": scores,
        "is_blurred": scores > 0.5,
        "width": [4000] * count,
        "height": [3000] * count,
        "size": [(real / name).stat().st_size for name in names] * len(folders),
        "blur_size": 1 + 9 * scores,
        "blur_kind": rng.choice(["motion", "defocus"], count),
    }
    table = pa.table({name: columns.get(name, [None] * count) for name in SCHEMA.names}, SCHEMA)
    pq.write_table(table, folder / "rows.parquet")
    return folder / "rows.parquet"


def once(out: Path) -> Table:
    """Start a server and a browser, and time each step."""
    started = time.perf_counter()
    with reviewing(out, command=GPU_BLUR) as (address, server), sync_playwright() as driver:
        seconds = {"Start of the server": time.perf_counter() - started}
        page = launch(driver, "chromium").new_page(viewport=SCREENS["laptop"])

        def until(action: str, condition: str) -> float:
            return page.evaluate(f"({UNTIL})({action}, {condition})")

        page.goto(address)
        seconds["First screen of pictures"] = until("null", PICTURES_SHOWN)
        times = []
        for changes in NARROWINGS:
            page.wait_for_load_state("networkidle")
            times.append(until(f"() => narrow({changes})", "() => gallery.cards.length"))
            until("null", PICTURES_SHOWN)
        seconds["Narrowing or sorting, the slowest of 5"] = max(times)
        seconds["One mark"] = until("() => change({ids: [0], label: 'sharp'})", "() => true")
        page.locator(".card").first.click()
        is_shown = "() => !byId('frame').hidden && byId('frame').dataset.id == viewer.card.id"
        until("null", is_shown)
        times = []
        for _ in range(20):
            time.sleep(LOOKING_SECONDS)
            times.append(until("() => stepViewer(1)", is_shown))
        seconds[f"Next photo after {LOOKING_SECONDS} s, median of 20"] = median(times)
        seconds["The slowest of those"] = max(times)
        times = [until("() => stepViewer(1)", is_shown) for _ in range(20)]
        seconds["Next photo with no pause, median of 20"] = median(times)
        table = [
            {"Step": f"{name}, s", "Cost": measured(own, ".2f")} for name, own in seconds.items()
        ]
        return [*table, {"Step": "Server's peak, MB", "Cost": measured(peak_mb(server.pid))}]


def measure(options: Namespace) -> NamedTables:
    """Yield the table `steps`."""
    with scratch_folder() as scratch:
        photos = resaved(camera_files(options.kbd)[:8], 4000, quality=95)
        out = write_rows(scratch, photos, round(10**6 * options.scale))
        yield "steps", repeated(options.repeats, lambda: once(out))


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, repeats=3, scale=True), measure)
