"""One pass over the rows for all that the report shows: histograms, and which pictures."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

STEPS = 100  # of the slider
PICTURES = 240
_BORDERLINE = 48
_BANDS = 12
_MOST_FOLDERS = 2000
_EDGES = np.arange(STEPS + 1) / STEPS


class Overview:
    """Bin i holds the scores above (i - 1) / STEPS and up to i / STEPS, so its sums are exact."""

    def __init__(self, tables: Iterable[pa.Table], threshold: float) -> None:
        self.folders: dict[str, NDArray[np.int64]] = defaultdict(
            lambda: np.zeros(STEPS + 1, np.int64)
        )
        self._depth, self._threshold = 1000, threshold
        self._rng = np.random.default_rng(0)
        self._candidates: pa.Table | None = None
        for table in tables:
            judged = table.filter(pc.field("blur_score").is_valid())
            if len(judged):
                self._add(judged)

    @property
    def histogram(self) -> NDArray[np.int64]:
        return sum(self.folders.values(), np.zeros(STEPS + 1, np.int64))

    def pictures(self) -> list[dict[str, Any]]:
        """The borderline ones first."""
        rows = self._candidates.to_pylist() if self._candidates else []
        return sorted(rows, key=lambda row: abs(row["blur_score"] - self._threshold))

    def _add(self, table: pa.Table) -> None:
        is_member = table["member"].is_valid()
        parents = pc.replace_substring_regex(table["path"], r"/[^/]*\z", "")
        folders = pc.if_else(is_member, table["path"], parents).combine_chunks().dictionary_encode()
        names, codes = folders.dictionary.to_pylist(), folders.indices.to_numpy()
        bins = np.searchsorted(_EDGES, table["blur_score"].to_numpy())
        counts = np.zeros((len(names), STEPS + 1), np.int64)
        np.add.at(counts, (codes, bins), 1)
        self._count(zip(names, counts, strict=True))

        # Opening a container costs far more than reading a picture, so few are drawn from.
        own_luck = self._rng.random(len(table))
        shared_luck = np.array([zlib.crc32(name.encode()) / 2**32 for name in names])[codes]
        luck = np.where(is_member.to_numpy(), shared_luck + own_luck * 1e-6, own_luck)
        fresh = table.append_column("luck", pa.array(luck))
        self._candidates = self._drawn(pa.concat_tables(filter(None, [self._candidates, fresh])))

    def _count(self, histograms: Iterable[tuple[str, NDArray[np.int64]]]) -> None:
        for name, counts in histograms:
            self.folders["/".join(name.split("/")[: self._depth])] += counts
        while len(self.folders) > _MOST_FOLDERS * 5 and self._depth > 1:
            self._depth = max(name.count("/") for name in self.folders)
            deeper = list(self.folders.items())
            self.folders.clear()
            self._count(deeper)

    def _drawn(self, table: pa.Table) -> pa.Table:
        """Some from near the threshold, then from each band of scores in turn."""
        if len(table) <= PICTURES:
            return table
        scores, luck = table["blur_score"].to_numpy(), table["luck"].to_numpy()
        band = np.minimum((scores * _BANDS).astype(int), _BANDS - 1)
        order = np.lexsort([luck, band])
        turn = np.empty(len(table))
        turn[order] = np.arange(len(table)) - np.searchsorted(band[order], band[order])
        nearness = np.abs(scores - self._threshold) // 0.03
        turn[np.lexsort([luck, nearness])[:_BORDERLINE]] = -1
        return table.take(np.argsort(turn, kind="stable")[:PICTURES])

    def largest_folders(self) -> list[tuple[str, NDArray[np.int64]]]:
        return sorted(self.folders.items(), key=lambda item: -item[1].sum())[:_MOST_FOLDERS]
