"""Times each stage of scoring on one core, with the functions that a job uses."""

from collections import Counter
from pathlib import Path

import numpy as np

from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.benchmark.measurement import Stopwatch
from gpu_blur.columns import KEY, to_columns
from gpu_blur.concurrency import batched
from gpu_blur.decode import Decoded
from gpu_blur.decode.inputs import decode_any
from gpu_blur.engine.score_task import ScoreTask
from gpu_blur.model import read_model_file
from gpu_blur.model.trees import TreeModel
from gpu_blur.results.schema import make_table
from gpu_blur.sources import files
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import ItemKey, Shard
from gpu_blur.status import Status, Verdict

STAGES = ("list", "read", "decode", "sums", "pooling", "predict", "write")


def stage_seconds(folder: Path, scratch: Path) -> dict[str, float]:
    """Time each of STAGES on the images of a folder, in seconds per image."""
    watch, backend = Stopwatch(), CpuBackend()
    model = TreeModel.from_file(read_model_file(None))
    spec, predictor = model.extractor, model.predictor(backend)
    backend.patch_sums = watch("sums")(backend.patch_sums)
    with watch("list"):
        entries = list(Listing([folder]))
    batches = []
    for batch in batched(entries, 32, lambda entry: entry.size or 0, 12 * 2**20):
        with watch("read"):
            contents = [files.content_of(entry) for entry in batch]
        with watch("decode"):
            images = [decode_any(content, spec.decode_options) for content in contents]
        with watch("sums and cells"):
            features = spec.extract(backend, [i.pixels for i in images if isinstance(i, Decoded)])
        with watch("quantiles"):
            spec.tree_inputs(features.rows, np)
        with watch("quantiles and models"):
            scores = predictor.on_features(features)["blur_score"].tolist()
        verdicts = [Verdict(Status.OK, blur_score=score, width=1, height=1) for score in scores]
        batches.append({KEY: list(map(ItemKey, batch)), **to_columns(verdicts)})
    with watch("write"):
        ScoreTask(Shard(entries), 0.5, str(scratch)).deliver(make_table(batches), Counter())
    watch["pooling"] = watch["sums and cells"] - watch["sums"] + watch["quantiles"]
    watch["predict"] = max(watch["quantiles and models"] - watch["quantiles"], 0)
    return {stage: watch[stage] / len(entries) for stage in STAGES}
