"""Chooses the images that a report shows, in one pass over the rows."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PICTURES = 240
_FLAGGED, _BORDERLINE = 210, 15
_BANDS = 12


class Sample:
    """Flagged images get their places first, then the nearest to them, then all other scores."""

    def __init__(self, threshold: float) -> None:
        self._threshold, self._rng = threshold, np.random.default_rng(0)
        self.table: pa.Table | None = None  # in the order in which they should be read

    def add(self, table: pa.Table) -> None:
        """Consider some rows from `photo_tables`."""
        if not len(table := table.filter(pc.field("blur_score").is_valid())):
            return
        # Opening a container costs far more than reading a picture, so few are drawn from.
        rank = self._rng.random(len(table))
        if table["member"][0].is_valid:
            rank = zlib.crc32(table["path"][0].as_py().encode()) / 2**32 + rank * 1e-6
        table = pa.concat_tables(
            filter(None, [self.table, table.append_column("rank", pa.array(rank))])
        )
        scores, rank = table["photo_score"].to_numpy(), table["rank"].to_numpy()
        # The bands take turns, so that a rare range of scores is not crowded out.
        band = np.minimum((scores * _BANDS).astype(int), _BANDS - 1) * 2 + (
            scores > self._threshold
        )
        order = np.lexsort([rank, band])
        turn = np.empty(len(table))
        turn[order] = np.arange(len(table)) - np.searchsorted(band[order], band[order])
        by_turn = np.lexsort([rank, turn])
        flagged = by_turn[scores[by_turn] > self._threshold][:_FLAGGED]
        highest = np.lexsort([rank, -scores // 0.03])
        borderline = highest[scores[highest] <= self._threshold][:_BORDERLINE]
        others = by_turn[np.argsort(scores[by_turn] > self._threshold, kind="stable")][:PICTURES]
        chosen = dict.fromkeys(np.concatenate([flagged, borderline, others]).tolist())
        self.table = table.take(list(chosen)[:PICTURES])
