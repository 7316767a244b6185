"""All rows of a run in memory, to be narrowed, sorted and marked."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.results.marks import Mark, Marks, read_marks, write_marks
from gpu_blur.results.schema import entries_of
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.cards import Card, cards_of
from gpu_blur.review.overview import BROKEN, SCORED, Overview
from gpu_blur.review.page_text import threshold_of
from gpu_blur.review.photo_rows import photo_tables
from gpu_blur.sources.changes import is_version, version_of
from gpu_blur.sources.containers.base import Rank
from gpu_blur.sources.containers.tar_members import TAR_ENDINGS
from gpu_blur.storage import Entry

# In this order, so that the largest mark of a photo's files decides.
LABELS = (None, "blurred", "sharp")
_REPEATED_TEXT = ("status", "error", "blur_kind", "folder")
Numbers = NDArray[np.int32]


class Query(NamedTuple):
    """What the gallery shows. Empty text means any."""

    threshold: float
    verdict: str = ""  # blurred, sharp, unjudged, marked or unmarked
    status: str = ""
    kind: str = ""
    folder: str = ""
    name: str = ""
    sort: str = "borderline"  # or score or size, perhaps after a minus; or name


class Collection:
    """Images are known by their row number. Use it from one thread, except for `locate`."""

    def __init__(self, results: StoredResults, marks_path: str) -> None:
        self.overview, self._marks_path = Overview(threshold_of(results)), marks_path
        tables, hashes = [], [np.empty(0, np.int64)]
        for table in photo_tables(results):
            self.overview.add(table)
            keys = zip(table["path"].to_pylist(), table["member"].to_pylist(), strict=True)
            hashes.append(np.fromiter(map(hash, keys), np.int64, len(table)))
            for name in _REPEATED_TEXT:
                table = table.set_column(
                    table.schema.get_field_index(name), name, table[name].dictionary_encode()
                )
            tables.append(table)
        if not tables:
            raise UsageError(f"{results.path} has no rows yet")
        # Taking rows from many chunks would join them every time.
        self._table = pa.concat_tables(tables).unify_dictionaries().combine_chunks()
        del tables, table
        pa.default_memory_pool().release_unused()
        self._hashes, self._bins = (
            np.concatenate(hashes),
            self.overview.bins(self._table).astype(np.int16),
        )
        self._scores, self._photos = (
            self._table[own].to_numpy() for own in ("photo_score", "photo")
        )
        self._orders: dict[tuple[str, float], Numbers] = {}
        self._own_marks = np.zeros(len(self), np.int8)  # indexes of LABELS
        self._marks: Marks = {}
        self._marks_file: Entry | None = None
        self.refresh_marks()
        self.rank_in = lru_cache(64)(self._rank_in)

    def __len__(self) -> int:
        return len(self._table)

    def select(self, query: Query) -> Numbers:
        """Return the rows that a query shows, in its order."""
        is_shown = self._has_verdict(query)
        for column, text in {"status": query.status, "blur_kind": query.kind}.items():
            if text:
                is_shown &= self._where(column, lambda values, text=text: pc.equal(values, text))
        if folder := query.folder.rstrip("/"):
            is_shown &= self._where(
                "folder",
                lambda own: pc.or_(pc.equal(own, folder), pc.starts_with(own, f"{folder}/")),
            )
        if query.name:
            found = (
                pc.match_substring(self._table[own], query.name, ignore_case=True)
                for own in ("path", "member")
            )
            is_shown &= pc.or_kleene(*found).fill_null(False).to_numpy()
        order = self._order(query.sort, query.threshold)
        return order[is_shown[order]]

    def cards(self, numbers: Sequence[int] | Numbers) -> list[Card]:
        """Return the cards of some rows."""
        cards = cards_of(self._table.take(pa.array(numbers, pa.int32())), self.overview)
        return [
            card | {"id": int(n)} | self.marks_of(n) for n, card in zip(numbers, cards, strict=True)
        ]

    def marks_of(self, number: int) -> dict[str, str | None]:
        """Return an image's own mark, and that of its photo."""
        return {
            "mark": LABELS[self._own_marks[number]],
            "photoMark": LABELS[self._photo_marks[number]],
        }

    def locate(self, number: int) -> tuple[Entry, Card]:
        """Return an image's file and card."""
        row = self._table.slice(number, 1)
        return next(entries_of(row)), next(cards_of(row, self.overview))

    def mark(
        self, changes: Sequence[tuple[Numbers, str | None]]
    ) -> list[tuple[Numbers, str | None]]:
        """Give some rows a label or none, and save the file. Return the changes that undo it."""
        self.refresh_marks()
        marks, own = dict(self._marks), self._own_marks.copy()
        for numbers, label in changes:
            rows = self._table.take(numbers)
            keys = zip(rows["path"].to_pylist(), rows["member"].to_pylist(), strict=True)
            for key, entry in zip(keys, entries_of(rows), strict=True):
                marks.pop(key, None)
                if label:
                    marks[key] = Mark(label == "blurred", version_of(entry))
            own[np.isin(self._hashes, self._hashes[numbers])] = LABELS.index(label)
        write_marks(self._marks_path, marks)  # If this fails, nothing has changed.
        changed, before = np.flatnonzero(own != self._own_marks).astype(np.int32), self._own_marks
        self._marks, self._marks_file = marks, storage.entry_of(self._marks_path)
        self._set_marks(own)
        return [(changed[before[changed] == code], label) for code, label in enumerate(LABELS)]

    def marked_counts(self) -> dict[str, Any]:
        """Return how the marks move images between the overview's bins, and how many there are."""
        rows = np.flatnonzero(self._photo_marks)
        folders = self._table["folder"].chunk(0)
        keys = np.stack(
            [folders.indices.to_numpy()[rows], self._bins[rows], self._photo_marks[rows]], 1
        )
        moves = [
            [
                self.overview.counted_under(folders.dictionary[folder].as_py()),
                own,
                LABELS[code],
                count,
            ]
            for (folder, own, code), count in Counter(map(tuple, keys.tolist())).items()
        ]
        return {"moves": moves, "marks": int(np.count_nonzero(self._own_marks))}

    def refresh_marks(self) -> None:
        """Read the marks file again if another program has changed it."""
        if (file := storage.entry_of(self._marks_path)) == self._marks_file:
            return
        self._marks, self._marks_file = read_marks(self._marks_path), file
        own = np.zeros(len(self), np.int8)
        numbers = np.flatnonzero(
            np.isin(self._hashes, np.fromiter(map(hash, self._marks), np.int64))
        )
        rows = self._table.take(numbers)
        keys = zip(rows["path"].to_pylist(), rows["member"].to_pylist(), strict=True)
        for number, key, entry in zip(numbers, keys, entries_of(rows), strict=True):
            if (mark := self._marks.get(key)) and is_version(mark.version, entry):
                own[number] = LABELS.index(mark.label)
        self._set_marks(own)

    def _set_marks(self, own: NDArray[np.int8]) -> None:
        by_photo, rows = np.zeros(self._photos.max() + 1, np.int8), np.flatnonzero(own)
        np.maximum.at(by_photo, self._photos[rows], own[rows])
        self._own_marks = own
        self._photo_marks = by_photo[self._photos] * ((self._bins != BROKEN) | (own > 0))

    def _has_verdict(self, query: Query) -> NDArray[np.bool_]:
        marks, is_scored = self._photo_marks, self._bins >= SCORED
        is_blurred = np.where(
            marks, marks == LABELS.index("blurred"), is_scored & (self._scores > query.threshold)
        )
        is_judged = is_scored | (marks > 0)
        choices = {
            "blurred": is_blurred,
            "sharp": is_judged & ~is_blurred,
            "unjudged": ~is_judged,
            "marked": marks > 0,
            "unmarked": marks == 0,
        }
        return np.asarray(choices.get(query.verdict, np.ones(len(self), bool)))

    def _where(self, column: str, test: Callable[..., Any]) -> NDArray[np.bool_]:
        values = self._table[column].chunk(0)
        return np.asarray(test(values.dictionary).take(values.indices).fill_null(False))

    def _order(self, sort: str, threshold: float) -> Numbers:
        key = sort, threshold if sort == "borderline" else 0
        if key not in self._orders:
            values = self._table["blur_size" if sort.endswith("size") else "blur_score"].to_numpy()
            values = (
                abs(values - threshold)
                if sort == "borderline"
                else -values
                if sort[:1] == "-"
                else values
            )
            # One sort of integers is several times faster than a stable argsort.
            steps = np.nan_to_num(
                np.rint(values * 1e6 / (1000 if sort.endswith("size") else 1)), nan=2**30
            )
            packed = steps.astype(np.int64) * (sort != "name") << 32 | np.arange(len(self))
            self._orders = dict(list(self._orders.items())[-5:])
            self._orders[key] = (np.sort(packed) & 0xFFFFFFFF).astype(np.int32)
        return self._orders[key]

    def _rank_in(self, path: str) -> Rank:
        """Names that repeat, and tars in a tar, would mislead a search by order."""
        members = self._table["member"].filter(
            self._where("folder", lambda own: pc.equal(own, path))
        )
        ranks = {name: rank for rank, name in enumerate(members.to_pylist())}
        is_nested = any(
            pc.any(pc.match_substring(members, f"{own}/")).as_py() for own in TAR_ENDINGS
        )
        return (ranks if len(ranks) == len(members) and not is_nested else {}).get
