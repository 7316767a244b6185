"""Which rows are kept."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_blur.engine.pool import log
from gpu_blur.errors import UsageError
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources import store
from gpu_blur.sources.store import Entry
from gpu_blur.sources.tables import read_table
from gpu_blur.status import check_threshold
from gpu_blur.training.labels import table_labels

_SCORE_STEPS = 10**6  # scores have six decimals


class Row(NamedTuple):
    entry: Entry  # as it was when scored
    member: str | None
    score: float | None
    is_blurred: bool | None  # None where it could not be judged
    is_marked: bool


@dataclass(frozen=True)
class Selection:
    threshold: float | None = None  # by default, the run's
    worst_percent: float | None = None
    marks: str | None = None
    blurred: bool = False  # keep the blurred ones instead
    drop_unjudged: bool = False

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_threshold(self.threshold)
            if self.worst_percent is not None:
                raise UsageError("choose one of --threshold and --worst")
        if self.worst_percent is not None and not 0 <= self.worst_percent <= 100:
            raise UsageError("--worst is a percentage, from 0 to 100")

    def keeps(self, row: Row) -> bool:
        if row.is_blurred is None:
            return not (self.drop_unjudged or self.blurred)
        return row.is_blurred == self.blurred

    def read_marks(self) -> dict[tuple[str, str | None], bool]:
        labels = table_labels(read_table(store.absolute(self.marks))) if self.marks else ()
        return {key: label.is_blurred for key, label in labels}

    def rows(self, results: StoredResults, *, quietly: bool = False) -> Iterator[Row]:
        marks, used = self.read_marks(), set()
        threshold, ties = self._cut(results)
        for table in results.tables():
            columns = [
                table[name].to_pylist()
                for name in ("path", "member", "blur_score", "is_blurred", "size")
            ]
            columns.append(table["modified"].cast(pa.int64()).to_pylist())
            for text, member, score, is_blurred, size, modified in zip(*columns, strict=True):
                path = store.from_text(text)
                if threshold is not None and score is not None:
                    is_tied = ties > 0 and score == threshold
                    is_blurred, ties = score > threshold or is_tied, ties - is_tied
                if is_marked := (path, member) in marks:
                    is_blurred = marks[path, member]
                    used.add((path, member))
                yield Row(Entry(path, size, modified), member, score, is_blurred, is_marked)
        if len(used) < len(marks) and not quietly:
            log.warning(
                f"{len(marks) - len(used):,} of the {len(marks):,} marks name no image of this run"
            )

    def _cut(self, results: StoredResults) -> tuple[float | None, int]:
        """The threshold, and how many rows that score just that are among the worst too."""
        if self.worst_percent is None:
            return self.threshold, 0
        counts = np.zeros(_SCORE_STEPS + 1, np.int64)
        for table in results.tables():
            scores = table["blur_score"].drop_null().to_numpy()
            np.add.at(counts, np.rint(scores * _SCORE_STEPS).astype(int), 1)
        wanted = round(int(counts.sum()) * self.worst_percent / 100)
        above = counts.sum() - counts.cumsum()
        step = int(np.argmax(above <= wanted))
        return step / _SCORE_STEPS, wanted - int(above[step])


def tally(rows: Iterator[Row], selection: Selection, counts: Counter[str]) -> Iterator[Row]:
    for row in rows:
        counts["kept" if selection.keeps(row) else "dropped"] += 1
        counts["unjudged"] += row.is_blurred is None
        yield row


def has_changed(entry: Entry) -> bool:
    return store.entry_of(entry.path) != entry


def list_entry(row: Row, *, null: bool) -> str:
    """A member follows its container after a tab. A path that would break its line is a URI."""
    path, member = row.entry.path, "" if row.member is None else f"\t{row.member}"
    if null:
        return f"{path}{member}\0"
    if not store.is_remote(path) and any(character in path for character in "\n\r\t"):
        path = store.file_uri(path)
    return path + member.replace("\n", "\\n").replace("\r", "\\r") + "\n"
