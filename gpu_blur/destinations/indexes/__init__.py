"""Files that list images. Each format has one class, and one entry in _FORMATS."""

import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from typing import IO

from gpu_blur import storage
from gpu_blur.decode.formats import IMAGE_EXTENSIONS
from gpu_blur.destinations.indexes.base import Decision, ImageSet, Index, Names, UnknownFormatError
from gpu_blur.destinations.indexes.coco import CocoIndex
from gpu_blur.destinations.indexes.records import JsonLinesIndex, ParquetIndex
from gpu_blur.destinations.indexes.resolver import Resolver, best_resolvers
from gpu_blur.destinations.indexes.text import CsvIndex, ListIndex
from gpu_blur.sources import names

_FORMATS: dict[str, type[Index]] = {
    "json": CocoIndex,
    "jsonl": JsonLinesIndex,
    "parquet": ParquetIndex,
    **dict.fromkeys(("csv", "tsv"), CsvIndex),
    **dict.fromkeys(("txt", "lst", "list"), ListIndex),
}
_MAY_NAME_IMAGES = frozenset([*_FORMATS, *"xml yaml yml ndjson odgt idx pkl pickle mat".split()])
_SAMPLED_NAMES = 2000
_SCANNED_BYTES = 256 * 2**20
_IMAGE_NAME = re.compile(
    rb"\.(?:%b)(?![A-Za-z0-9])" % "|".join([*IMAGE_EXTENSIONS, "tar"]).encode(), re.IGNORECASE
)


class AmbiguousIndexError(Exception):
    """An index fits several folders, whose images have different fates."""


def may_be_index(path: str) -> bool:
    """Tell whether a name is that of a file that may list images."""
    return names.extension(path) in _MAY_NAME_IMAGES


class Rewriter:
    """Writes an index for the copy. `counts` then has the entries that were kept and dropped."""

    def __init__(self, index: Index, resolvers: dict[str, Resolver], images: ImageSet) -> None:
        self.index, self._resolvers, self._images = index, resolvers, images
        self.counts: Counter[str] = Counter()

    def write(self, out: IO[bytes]) -> None:
        """Write the index without the entries whose images are not in the copy."""
        self.index.write(out, self._decide)

    def notes(self) -> list[str]:
        """Say what a user may not expect of the index that was written."""
        causes = {
            "unknown": "because they name no image that was scored",
            "partly": "although only some of their images are dropped",
        }
        return [
            f"{self.index.path}: {self.counts[name]:,} entries are left out {cause}"
            for name, cause in causes.items()
            if self.counts[name]
        ]

    def _decide(self, entry: Names) -> Decision:
        images, changed, every = self._images, Names(), list[int]()
        is_kept = is_known = True
        for field, texts in entry.items():
            if not (resolver := self._resolvers.get(field)):
                continue
            kept = []
            for text in texts:
                found = resolver.find(text, images.catalog)
                every += found
                if any(images.is_kept[n] for n in found):
                    is_absolute = text.startswith("/") and not resolver.skipped
                    kept.append(images.moved(text) if is_absolute else text)
                elif not found and storage.is_remote(text):
                    kept.append(text)
                else:
                    is_known &= bool(found)
            is_kept &= bool(kept)
            changed |= {field: kept} if kept and kept != texts else {}
        if entry:
            self.counts["kept" if is_kept else "dropped"] += 1
            self.counts["unknown"] += not is_kept and not is_known
            self.counts["partly"] += not is_kept and any(images.is_kept[n] for n in every)
        return Decision(is_kept, images.scores.worst(every) if images.scores else {}, changed)


def open_index(path: str, file: IO[bytes], images: ImageSet) -> Rewriter | None:
    """Open a file as an index of these images, if it is one. Raise AmbiguousIndexError."""
    if kind := _FORMATS.get(names.extension(path)):
        with suppress(UnknownFormatError):
            file.seek(0)
            index, resolvers = kind(path, file), {}
            for field, sample in _sampled_names(index).items():
                if found := best_resolvers(index, sample, images.catalog):
                    _refuse_if_ambiguous(found, sample, images)
                    resolvers[field] = found[0]
            return Rewriter(index, resolvers, images) if resolvers else None
    return None


def mentioned_names(file: IO[bytes]) -> set[str]:
    """Return the names of images and tars, without their folders, that any file holds."""
    file.seek(0)
    found, chunk = set(), b""
    while file.tell() < _SCANNED_BYTES and (data := file.read(2**22)):
        chunk = chunk[-300:] + data
        for match in _IMAGE_NAME.finditer(chunk):
            before = chunk[max(match.start() - 255, 0) : match.end()]
            name = re.split(rb"""[\x00-\x1f"'<>/\\,;=:|\[]""", before)[-1].decode(errors="replace")
            found |= {name, name.rpartition(" ")[2]}
    return found


def unknown_index_note(path: str, dropped: set[str], *, is_copied: bool) -> str:
    """Point out a file that names images, and that cannot be rewritten."""
    what = f"{len(dropped):,} dropped files, such as {min(dropped)}" if dropped else "kept images"
    return (
        f"{path} names {what}, in a form that gpu-blur does not know. "
        f"It is {'copied unchanged' if is_copied else 'not copied'}"
    )


def _sampled_names(index: Index) -> dict[str, list[str]]:
    samples, seen, rng = defaultdict(list), Counter[str](), random.Random(0)
    for entry in index.entries():
        for field, texts in entry.items():
            for text in texts:
                seen[field] += 1
                if seen[field] <= _SAMPLED_NAMES:
                    samples[field].append(text)
                elif (place := rng.randrange(seen[field])) < _SAMPLED_NAMES:
                    samples[field][place] = text
    return samples


def _refuse_if_ambiguous(found: list[Resolver], sample: list[str], images: ImageSet) -> None:
    def fates(resolver: Resolver) -> list[object]:
        numbers = (resolver.find(name, images.catalog) for name in sample)
        return [own if images.scores else any(images.is_kept[n] for n in own) for own in numbers]

    for other in found[1:]:
        if fates(other) != fates(found[0]):
            raise AmbiguousIndexError(f"its names fit both {found[0].base} and {other.base}")
