"""Counts the verdicts that --quick changes, on photos and on their blurred and overlaid variants.

Give it photos that the gate was not trained on.
"""

import io
import zlib
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import gpu_blur
from bench import changes, runner
from bench.tables import NamedTables, measured
from gpu_blur.concurrency import usable_cores
from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.sources.listing import Listing

AS_THEY_ARE = "As they are"


def _subtitled(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return changes.scaled(changes.subtitled(image, rng), 1.5)


def _captioned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The worst case: crisp text where the bands are."""
    image, font = (
        image.copy(),
        ImageFont.load_default(int(min(image.size) * rng.uniform(0.03, 0.1))),
    )
    place = image.width / 2, image.height * rng.uniform(0.35, 0.65)
    ImageDraw.Draw(image).text(place, "Summer at the harbour, 2024", 250, font, anchor="mm")
    return image


def _watermarked(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return changes.watermarked(ImageOps.fit(image, (1280, 1280)), rng)


OVERLAYS = {
    "Dust": partial(changes.dusty, specks=100, hairs=8),
    "Subtitles and bars": _subtitled,
    "A caption in the middle": _captioned,
    "A repeated watermark": _watermarked,
    "Between black bars": partial(changes.upright_video, on_copy=False),
    "Coarse grain": changes.grainy,
}


def variants(data: bytes, seed: int) -> Iterator[tuple[str, bytes]]:
    """Yield a photo and, if it is large enough to be sampled, ten variants."""
    yield AS_THEY_ARE, data
    image = Image.open(io.BytesIO(data))
    if min(image.size) < HALVE_FROM + 100:
        return
    rng = np.random.default_rng([zlib.crc32(data), seed])
    image = image.convert("L")
    image = image.reduce(2) if min(image.size) > 2.4 * HALVE_FROM else image

    def saved(own: Image.Image) -> bytes:
        return changes.saved(own.convert("RGB"), int(rng.integers(85, 97)))

    blurred = [changes.with_known_blur(image, rng)[0] for _ in range(3)]
    for own in blurred:
        yield "Blurred by 1.5 to 12 px", saved(own)
    yield "A double image", saved(changes.doubled(image, rng))
    for name, overlay in OVERLAYS.items():
        yield name, saved(overlay([image, *blurred][rng.integers(4)], rng))


@cache
def _scorers() -> list[gpu_blur.Scorer]:
    return [gpu_blur.Scorer(device="cpu", threads=1, quick=quick) for quick in (False, True)]


def _counts(path: str, seed: int) -> list[tuple[str, Counter[str]]]:
    data = Path(path).read_bytes()
    if data[:2] != b"\xff\xd8":
        return []
    names, files = zip(*variants(data, seed), strict=True)
    return [
        (
            name,
            Counter(
                images=1,
                flagged=bool(full.is_blurred),
                sampled=quick.is_sampled,
                changed=(full.status, full.is_blurred) != (quick.status, quick.is_blurred),
            ),
        )
        for name, full, quick in zip(names, *(own(files) for own in _scorers()), strict=True)
        if min(full.width or 0, full.height or 0) >= HALVE_FROM
    ]


def measure(options: Namespace) -> NamedTables:
    """Yield the one table. It counts only JPEGs that are large enough to be sampled."""
    paths, totals = [entry.path for entry in Listing(options.photos)], defaultdict(Counter)
    with ProcessPoolExecutor(usable_cores()) as pool:
        for found in pool.map(partial(_counts, seed=options.seed), paths, chunksize=4):
            for name, counts in found:
                totals[name].update(counts)
    totals["All"] = sum(totals.values(), Counter())
    yield (
        "verdicts",
        [
            {
                "Large JPEGs": name,
                "Images": own["images"],
                "Flagged by the full run": own["flagged"],
                "Share of the others that are sampled": measured(
                    (own["sampled"] - own["changed"]) / max(own["images"] - own["flagged"], 1),
                    ".0%",
                ),
                "Verdicts that differ": own["changed"],
            }
            for name, own in totals.items()
        ],
    )


if __name__ == "__main__":
    parser = runner.make_parser(__doc__, kbd=False)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0, help="of the variants")
    runner.run(parser, measure)
