"""Counts the scores of each folder, so that the page can show any threshold at once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_MOST_FOLDERS = 2000
# The first bins. Bin SCORED + i has the scores up to the threshold i, and above the one before it.
BROKEN, UNJUDGED, SCORED = range(3)


class Overview:
    """Histograms of the photos' scores. `thresholds` are those that the slider stops at."""

    def __init__(self, threshold: float) -> None:
        self.thresholds = sorted({*(step / 100 for step in range(101)), 0.995, 0.999, threshold})
        self._size = SCORED + len(self.thresholds)
        self._folders: dict[str, NDArray[np.int64]] = defaultdict(
            lambda: np.zeros(self._size, np.int64)
        )
        self._depth = 1000

    def bins(self, table: pa.Table) -> NDArray[np.int64]:
        """Return the bin of each row from `photo_tables`."""
        scores = table["photo_score"].to_numpy()
        bins = np.where(
            np.isnan(scores), UNJUDGED, SCORED + np.searchsorted(self.thresholds, scores)
        )
        return np.where(table["is_broken"].to_numpy(), BROKEN, bins)

    def add(self, table: pa.Table) -> None:
        """Count some rows."""
        folders = table["folder"].combine_chunks().dictionary_encode()
        counts = np.zeros((len(folders.dictionary), self._size), np.int64)
        np.add.at(counts, (folders.indices.to_numpy(), self.bins(table)), 1)
        self._count(zip(folders.dictionary.to_pylist(), counts, strict=True))

    def counted_under(self, folder: str) -> str:
        """Return the name that a folder is counted under: a parent's, if there are too many."""
        return "/".join(folder.split("/")[: self._depth])

    def as_data(self) -> dict[str, Any]:
        """Return what the page needs."""
        largest = sorted(self._folders.items(), key=lambda item: -item[1].sum())[:_MOST_FOLDERS]
        return {
            "thresholds": self.thresholds,
            "histogram": sum(self._folders.values(), np.zeros(self._size, np.int64)).tolist(),
            "folders": [[name, counts.tolist()] for name, counts in largest],
            "folderCount": len(self._folders),
        }

    def _count(self, histograms: Iterable[tuple[str, NDArray[np.int64]]]) -> None:
        for name, counts in histograms:
            self._folders[self.counted_under(name)] += counts
        while len(self._folders) > _MOST_FOLDERS * 5 and self._depth > 1:
            self._depth = max(name.count("/") for name in self._folders)
            deeper = list(self._folders.items())
            self._folders.clear()
            self._count(deeper)
