"""`gpu-blur report`: one page that needs nothing else."""

import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import and_

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map, usable_cores
from gpu_blur.errors import StoreError, UsageError
from gpu_blur.results.marks import Marks, read_marks
from gpu_blur.results.schema import entries_of
from gpu_blur.results.stored import StoredResults
from gpu_blur.review import pictures
from gpu_blur.review.cards import Card, cards_of
from gpu_blur.review.overview import Overview
from gpu_blur.review.page_text import page_data, page_text, threshold_of
from gpu_blur.review.photo_rows import photo_tables
from gpu_blur.review.reading import Which, read_images
from gpu_blur.review.sample import Sample
from gpu_blur.sources.changes import is_version
from gpu_blur.sources.shard import Content
from gpu_blur.status import Rejected
from gpu_blur.storage import Entry, PathLike
from gpu_blur.storage.permissions import reachable_by

log = logging.getLogger(__name__)
_DRAWING_SECONDS = 3  # for what was read in time


def write_report(out: PathLike, page: PathLike, picture_seconds: float = 18) -> StoredResults:
    """Write the report on the results in `out` to the HTML file `page`."""
    results = StoredResults(out)
    target = storage.check_target(os.fspath(page), "html")
    if storage.is_inside(target, results.path) and not target.rpartition("/")[2].startswith("_"):
        raise UsageError(
            f"{page} would keep {results.path} from opening as a table; put it elsewhere"
        )
    overview, sample = Overview(threshold_of(results)), Sample(threshold_of(results))
    marks, marked, followers = read_marks(results.marks_path), [], []
    marked_paths = pa.array({path for path, _ in marks}, pa.string())
    for table in photo_tables(results):
        overview.add(table)
        sample.add(table)
        marked.append(table.filter(pc.is_in(table["path"], marked_paths)))
        followers.append(table["photo"].filter(table["is_follower"]))
    chosen = [] if sample.table is None else _with_entries(sample.table, overview)
    deadline = time.monotonic() + picture_seconds
    shown = _with_pictures(chosen, results.record.image_key if results.record else None, deadline)
    if missing := len(chosen) - len(shown):
        cause = "changed since scoring, or cannot be read"
        cause = "were not read within --picture-seconds" if time.monotonic() > deadline else cause
        log.warning(f"{missing:,} of the {len(chosen):,} pictures are left out: they {cause}")
    cards = _with_marks(shown, [own for t in marked for own in _with_entries(t, overview)], marks)
    more = Counter(photo for some in followers for photo in some.to_pylist())
    for card in cards:
        card["files"] = 1 + more[card["photo"]]
    data = page_data(results, overview) | {"cards": cards, "picturesMissing": missing}
    modes = (_mode_of(entry.path) for entry in {entry for entry, _ in chosen})
    with storage.atomic_write(target, mode=reduce(and_, modes, 0o666)) as file:
        file.write(page_text(data, is_served=False))
    return results


def _with_entries(table: pa.Table, overview: Overview) -> list[tuple[Entry, Card]]:
    return list(zip(entries_of(table), cards_of(table, overview), strict=True))


def _with_marks(shown: list[Card], others: list[tuple[Entry, Card]], marks: Marks) -> list[Card]:
    """Add the saved marks, on cards with no picture if need be, so that they count."""
    cards = {(card["path"], card["member"], card["occurrence"]): card for card in shown}
    for entry, card in others:
        key = card["path"], card["member"]
        if (mark := marks.get(key)) and is_version(mark.version, entry):
            cards.setdefault((*key, card["occurrence"]), card)["saved"] = mark.label
    return list(cards.values())


def _with_pictures(
    chosen: list[tuple[Entry, Card]], image_key: str | None, deadline: float
) -> list[Card]:
    by_file: dict[Entry, dict[Which, Card]] = defaultdict(dict)
    for entry, card in chosen:
        by_file[entry][card["member"], card["occurrence"]] = card

    def read(entry: Entry) -> list[tuple[Card, Content]]:
        found, own = [], by_file[entry]
        with suppress(UsageError, StoreError, FileNotFoundError):
            for which, content in read_images(
                entry, own, image_key, should_stop=lambda: time.monotonic() > deadline
            ):
                found.append((own[which], content))
        return found

    def contents() -> Iterator[tuple[Card, Content]]:
        is_remote = any(storage.is_remote(entry.path) for entry in by_file)
        for found in threaded_map(read, by_file, 16 if is_remote else 2):
            yield from found

    def draw(item: tuple[Card, Content]) -> Card | None:
        with suppress(Rejected):
            if time.monotonic() < deadline + _DRAWING_SECONDS:
                return item[0] | pictures.embedded(item[1], item[0])
        return None

    return list(filter(None, threaded_map(draw, contents(), usable_cores())))


def _mode_of(path: str) -> int:
    """The page shows the photos, so it is no more open than they are."""
    with suppress(OSError):
        return os.stat(path).st_mode & reachable_by(path) | 0o600
    return 0o666
