"""The stage that compares the GPU's answers with the CPU's, for one decoder at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from bench.gpu_stages.inputs import FULL_HD, SMALL, Figures, files_of
from bench.tables import measured
from gpu_blur.backends.decode_jobs import DecodeJobs
from gpu_blur.backends.decode_scheduler import HOST, DecodeScheduler
from gpu_blur.columns import DECODER, to_verdicts
from gpu_blur.concurrency import usable_cores
from gpu_blur.decode.inputs import Source
from gpu_blur.decode.types import Array
from gpu_blur.model import load_model, read_model_file
from gpu_blur.scoring.backend_selection import open_backend
from gpu_blur.scoring.batch_scorer import BatchScorer
from gpu_blur.scoring.self_check import damaged_files
from gpu_blur.sources.files import content_of
from gpu_blur.sources.listing import Listing
from gpu_blur.status import Verdict
from gpu_blur.threshold import apply_threshold

_OTHER_VERDICTS = 0.005  # the share that is allowed


@contextmanager
def only_decoder(scheduler: DecodeScheduler, name: str) -> Iterator[None]:
    """Give one decoder every file that it may have, and the host the rest."""

    def assign(jobs: DecodeJobs) -> dict[str, Array]:
        is_own = jobs.is_checked & (name != HOST)
        shares = dict.fromkeys(scheduler.rates, np.zeros(0, int))
        return shares | {name: np.flatnonzero(is_own), HOST: np.flatnonzero(~is_own)}

    with patch.object(scheduler, "assign", assign):
        yield


def verdicts_and_decoders(
    scorer: BatchScorer, images: Iterable[Source], threshold: float
) -> tuple[list[Verdict], Counter[str]]:
    """Return each image's verdict, and the number of images that each decoder gave."""
    verdicts, counts = [], Counter[str]()
    for batch in scorer.score(enumerate(images)):
        batch["is_blurred"] = apply_threshold(batch["blur_score"], threshold)
        verdicts += to_verdicts(batch)
        counts.update(filter(None, batch[DECODER]))
    return verdicts, counts


def agreement(photos: list[str]) -> Figures:
    """Compare statuses and verdicts, on good and on damaged files."""
    good = files_of(SMALL) + files_of(FULL_HD)
    bad = [b"junk", *(own for data in good for own in damaged_files(data))]
    sets = {"generated": good, "bad files": bad}
    if photos and (real := list(map(content_of, Listing(photos)))):
        sets["real photos"] = real
    model, threshold = load_model(None), read_model_file(None).threshold(None)
    gpu, cpu = (
        BatchScorer(model, open_backend(device, usable_cores()).backend)
        for device in ("cuda", "cpu")
    )
    for title, images in sets.items():
        expected, _ = verdicts_and_decoders(cpu, images, threshold)
        for name in gpu.backend.scheduler.rates:
            with only_decoder(gpu.backend.scheduler, name):
                found, counts = verdicts_and_decoders(gpu, images, threshold)
            pairs, own = list(zip(found, expected, strict=True)), counts[f"cuda/{name}"]
            statuses = sum(a.status != b.status for a, b in pairs)
            verdicts = sum(a.is_blurred != b.is_blurred for a, b in pairs)
            gap = max(abs((a.blur_score or 0) - (b.blur_score or 0)) for a, b in pairs)
            cells = {"Images": len(pairs), "Decoded by it": own}
            cells |= {"Other status": statuses, "Other verdict": verdicts}
            yield f"{title}, {name}", cells | {"Largest score gap": measured(gap, ".6f")}
            # Files that fell back to the host say nothing about this decoder.
            if statuses or verdicts > _OTHER_VERDICTS * own:
                yield "failed", {"Note": f"{name} and the CPU differ on {title}"}
            elif images is good and own < len(good):
                yield "failed", {"Note": f"{name} decoded only {own} of {len(good)} whole files"}
