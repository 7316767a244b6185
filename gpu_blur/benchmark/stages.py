"""Where one core's time goes, stage by stage, through the job's own functions."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.concurrency import batched
from gpu_blur.decode import Decoded
from gpu_blur.decode.held import decode_any
from gpu_blur.engine.scoring import ScoreTask
from gpu_blur.features.multiscale import pool_cells
from gpu_blur.model import load_model
from gpu_blur.results.schema import make_table
from gpu_blur.sources import files
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard
from gpu_blur.status import Status, Verdict

STAGES = ("list", "read", "decode", "sums", "pooling", "predict", "write")


class _Stopwatch(Counter[str]):
    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[stage] += time.perf_counter() - start  # type: ignore[assignment]


def stage_seconds(folder: Path, scratch: Path) -> dict[str, float]:
    """For each image."""
    watch, model = _Stopwatch(), load_model(None)
    backend = CpuBackend()
    predictor = model.predictor(backend)
    backend.patch_sums = watch("sums")(backend.patch_sums)
    with watch("list"):
        entries = list(Listing([folder]))
    verdicts = []
    for batch in batched(entries, 32, lambda entry: entry.size or 0, 12 * 2**20):
        with watch("read"):
            contents = [files.content_of(entry) for entry in batch]
        with watch("decode"):
            images = [decode_any(content, model.request) for content in contents]
        with watch("sums and cells"):
            views = model.extractor.extract(
                backend, [i.pixels for i in images if isinstance(i, Decoded)]
            )
        with watch("quantiles"):
            pool_cells(views.rows, np)
        with watch("quantiles and models"):
            scores, _ = predictor.on_views(views)
        verdicts += [
            Verdict(Status.OK, None, score, score > 0.5, 1, 1) for score in scores.tolist()
        ]
    with watch("write"):
        table = make_table([(entry, None) for entry in entries], verdicts)
        ScoreTask(Shard(entries), 0.5, str(scratch)).deliver(table, Counter())
    watch["pooling"] = watch["sums and cells"] - watch["sums"] + watch["quantiles"]
    watch["predict"] = max(watch["quantiles and models"] - watch["quantiles"], 0)
    return {stage: watch[stage] / len(entries) for stage in STAGES}
