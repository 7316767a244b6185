"""Features of labelled images and their variants, made by the scoring engine and cached."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from gpu_blur.backends import Backend
from gpu_blur.decode import Decoded, Request
from gpu_blur.decode.held import decode_any
from gpu_blur.engine.context import Context
from gpu_blur.engine.judge import BLANK_CAUSE
from gpu_blur.engine.pool import Pool, Resources, log
from gpu_blur.engine.summary import Progress
from gpu_blur.errors import UsageError
from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.features.recipe import Extractor, Views
from gpu_blur.results.parts import key_of
from gpu_blur.sources import names, store, writing
from gpu_blur.sources.cutting import Plan, cut, every_item
from gpu_blur.sources.reading import read_shard
from gpu_blur.sources.shard import ALL_IMAGES, Content, Shard, digest
from gpu_blur.status import Rejected, Status, Verdict
from gpu_blur.training.examples import Examples, Photo
from gpu_blur.training.labels import Label, Labels
from gpu_blur.training.synthesis.variants import make_variants

_PROBLEMS_NAMED = 5
_SHARD_BYTES = 64 * 2**20
_BYTES_PER_VARIANT = 2**20  # a JPEG that takes as long to score as a variant takes to make
_BLURRED_PHOTO_SHARE = 0.5  # of a sharp photo's variants, which are of both classes


@dataclass(frozen=True)
class MeasureTask:
    shard: Shard
    labels: Labels
    extractor: Extractor
    variants: int  # for each sharp photo
    seed: int

    @property
    def cost(self) -> int:
        return self.shard.cost + self.variants * _BYTES_PER_VARIANT * len(self.shard.entries)

    def __call__(self, context: Context) -> bytes:
        """NumPy arrays with no pickle, as the cache keeps them."""
        backend = context.backend()
        photos: list[tuple[str, str, str]] = []
        examples: list[tuple[int, bool, bool]] = []

        def sources() -> Iterator[Any]:
            items = read_shard(
                self.shard, lambda entry, member: self._is_wanted(entry.path, member)
            )
            for entry, member, content in items:
                if content is None:
                    continue
                hashed = (
                    hashlib.sha256(content).hexdigest()
                    if isinstance(content, bytes)
                    else digest(entry)
                )
                photos.append((entry.path, member or "", hashed))
                label = (
                    None if isinstance(content, Rejected) else self.labels.of(entry.path, member)
                )
                examples.append((len(photos) - 1, bool(label and label.is_blurred), True))
                yield content
                for pixels, is_blurred in self._variants(content, label, hashed) if label else ():
                    examples.append((len(photos) - 1, is_blurred, False))
                    yield pixels

        results = list(
            backend.process(
                sources(), self.extractor.request, lambda images: self._views(backend, images)
            )
        )
        problems = [""] * len(photos)
        kept = []
        for example, result in zip(examples, results, strict=True):
            if isinstance(result, Views) and not result.is_blank.all():
                kept.append((example, result))
            elif example[2]:
                verdict = (
                    result.verdict
                    if isinstance(result, Rejected)
                    else Verdict(Status.BLANK, BLANK_CAUSE)
                )
                problems[example[0]] = f"{verdict.status}: {verdict.error}"
        arrays = {"photos": np.array(photos, str), "problems": np.array(problems, str)}
        if kept:
            arrays["examples"] = np.array([example for example, _ in kept], np.int64)
            arrays |= {
                name: np.concatenate([views[i] for _, views in kept])
                for i, name in enumerate(Views._fields)
            }
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()

    def _is_wanted(self, path: str, member: str | None) -> bool:
        is_container_fault = self.shard.container and member is None
        return bool(is_container_fault or self.labels.of(path, member))

    def _variants(self, content: Content, label: Label, hashed: str) -> Iterator[tuple[Any, bool]]:
        photo = decode_any(content, Request(2 * HALVE_FROM)) if self.variants else None
        if isinstance(photo, Decoded):
            count = round(self.variants * (_BLURRED_PHOTO_SHARE if label.is_blurred else 1))
            rng = np.random.default_rng([self.seed, int(hashed, 16)])
            yield from make_variants(photo.pixels, label.is_blurred, count, rng)

    def _views(self, backend: Backend, images: list[Decoded]) -> list[Views]:
        views = self.extractor.extract(backend, [image.pixels for image in images])
        rows, is_blank = backend.to_host(views.rows), backend.to_host(views.is_blank)
        if rows.ndim == 3:  # Logarithms for each cell: many, and of no great precision.
            rows = rows.astype(np.float16)
        cuts = np.cumsum(views.counts)[:-1]
        pieces = [np.split(array, cuts) for array in (rows, is_blank, views.weights)]
        return list(map(Views, *pieces, views.counts[:, None]))


def default_cache() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GPU_BLUR_CACHE") or caches / "gpu_blur")


@cache
def _code_version() -> str:
    """Cached features are good for as long as the code that made them is unchanged."""
    package = Path(str(files("gpu_blur")))
    folders = ("decode", "features", "training/synthesis", "baselines")
    sources = sorted(path for folder in folders for path in (package / folder).glob("*.py"))
    return digest([path.read_bytes() for path in [*sources, Path(__file__)]])


def labels_found(labels: Labels) -> list[Label]:
    """One for each image, which for containers takes a pass over their headers."""
    found = (
        labels.of(entry.path, member)
        for entry, member, _ in every_item(labels.entries, lambda *_: False)
        if member or not names.container_kind(entry.path)
    )
    return [label for label in found if label]


def measure(
    labels: Labels,
    extractor: Extractor,
    resources: Resources,
    *,
    variants: int = 0,
    seed: int = 0,
    cache_folder: Path | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Examples:
    """`variants` is for each sharp photo. Images that cannot be judged are named and left out."""
    shard_bytes = max(_SHARD_BYTES // (1 + variants // 4), 2**19)
    tasks = [
        MeasureTask(shard, labels.within(shard.entries), extractor, variants, seed)
        for shard in cut(labels.entries, Plan(shard_bytes, 4 * shard_bytes, 1), ALL_IMAGES)
    ]

    def cache_path(task: MeasureTask) -> Path | None:
        key = digest(_code_version(), key_of(task.shard), task.labels, extractor, variants, seed)
        return cache_folder / f"{key}.npz" if cache_folder else None

    results = {id(task): _cached(cache_path(task)) for task in tasks}
    missing = [task for task in tasks if results[id(task)] is None]
    images = 0
    with Pool(resources) as pool:
        for done, (task, data) in enumerate(pool.map_unordered(missing, pool.run_retrying), 1):
            arrays = results[id(task)] = dict(np.load(io.BytesIO(data)))
            may_mend = any(
                problem.startswith(("failed", "missing")) for problem in arrays["problems"]
            )
            if (path := cache_path(task)) and not may_mend:
                _keep(path, data)
            images += len(arrays["photos"])
            on_progress(Progress(images, done / len(missing)))
    return _joined([results.pop(id(task)) or {} for task in tasks], labels)


def _cached(path: Path | None) -> dict[str, Any] | None:
    try:
        with np.load(path or "") as arrays:
            return dict(arrays)
    except Exception:  # absent or damaged: it is made again
        return None


def _keep(path: Path, data: bytes) -> None:
    try:
        writing.make_folder(str(path.parent))
        writing.write_file(str(path.absolute()), data)
    except OSError as error:
        log.debug("features are not cached: %s", error)


def _joined(shards: list[dict[str, Any]], labels: Labels) -> Examples:
    photos: list[Photo] = []
    tables, left_out = [], Counter[str]()
    for arrays in shards:
        numbers = []
        for (path, member, content), problem in zip(
            arrays["photos"].tolist(), arrays["problems"], strict=True
        ):
            label = None if problem else labels.of(path, member or None)
            numbers.append(len(photos) if label else -1)
            if label:
                photos.append(Photo(path, member or None, label, content))
                continue
            left_out[problem.partition(":")[0]] += 1
            if left_out.total() <= _PROBLEMS_NAMED:
                log.warning(
                    "left out %s %s(%s)", store.as_text(path), member and f"{member} ", problem
                )
        if "examples" in arrays:
            arrays["examples"][:, 0] = np.array(numbers)[arrays["examples"][:, 0]]
            tables.append(arrays)
    if left_out:
        log.warning(
            "left out in all: %s", ", ".join(f"{n:,} {status}" for status, n in left_out.items())
        )
    if not photos:
        raise UsageError("none of the labelled images could be read")
    joined = {
        name: np.concatenate([arrays.pop(name) for arrays in tables])
        for name in ("examples", *Views._fields)
    }
    photo_of, is_blurred, is_real = joined.pop("examples").T
    examples = Examples(photos, photo_of, is_blurred == 1, is_real == 1, Views(**joined))
    return examples if (photo_of >= 0).all() else examples.only(photo_of >= 0)
