"""Selects the rows to keep. Every destination uses this."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from gpu_blur import storage
from gpu_blur.columns import to_verdicts
from gpu_blur.destinations.photos import BROKEN, Photos, with_states
from gpu_blur.destinations.rows import ContainerRows, Row
from gpu_blur.errors import UsageError
from gpu_blur.results.schema import entries_of, with_threshold
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.changes import is_version
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.label_tables import Label, table_labels
from gpu_blur.sources.tables import read_table
from gpu_blur.status import Verdict
from gpu_blur.storage import Entry, PathLike
from gpu_blur.threshold import LEAST_SAMPLED_THRESHOLD, check_threshold

log = logging.getLogger(__name__)

_SCORE_STEPS = 10**6  # scores have six decimals
_BATCH = 8192


@dataclass(frozen=True)
class Selection:
    """The options that say which images count as blurred, and which are kept."""

    threshold: float | None = None  # by default, the run's
    worst_percent: float | None = None
    marks: PathLike | None = None
    blurred: bool = False  # keep the blurred ones instead
    drop_unjudged: bool = False
    max_blur_size: str | None = None  # pixels, or a share of the short side that ends in %
    keep_unreadable: bool = False  # and missing

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_threshold(self.threshold)
            if self.worst_percent is not None:
                raise UsageError("choose one of --threshold and --worst")
        if self.worst_percent is not None and not 0 <= self.worst_percent <= 100:
            raise UsageError("--worst is a percentage, from 0 to 100")
        self.size_limit()

    def size_limit(self) -> tuple[float, bool] | None:
        """Return the limit on `blur_size`, if any, and whether it is a percentage."""
        if self.max_blur_size is None:
            return None
        if not (match := re.fullmatch(r"(\d*\.?\d+) *(px|%)?", self.max_blur_size)):
            raise UsageError(
                "--max-blur-size is a number of pixels, or a percentage such as 0.15%, "
                f"not {self.max_blur_size!r}"
            )
        return float(match[1]), match[2] == "%"

    def check(self, results: StoredResults) -> None:
        """Raise unless the run is finished, and has all that this selection needs."""
        results.require_finished()
        has_own_limit = (self.threshold, self.worst_percent, self.max_blur_size) != (None,) * 3
        if has_own_limit and (sampled := results.count_sampled()):
            threshold, _ = self._cut(results)
            if self.max_blur_size or (threshold or 0) < LEAST_SAMPLED_THRESHOLD:
                raise UsageError(
                    f"{sampled:,} images were judged from bands, which is not enough for so "
                    "strict a limit; run `gpu-blur score` again without --quick to score them whole"
                )
        if self.max_blur_size is not None and any(
            table["blur_size"].null_count > table["blur_score"].null_count
            for table in results.tables()
        ):
            raise UsageError(
                f"--max-blur-size needs blur_size, which the model of {results.path} does not "
                "give; score again with the default model, or with a newly trained multiscale one"
            )

    def read_marks(self, results: StoredResults) -> dict[tuple[str, str | None], Label]:
        """Return the mark of each (path, member). By default, those that `review` saved."""
        path = storage.absolute(self.marks) if self.marks else results.marks_path
        return dict(table_labels(read_table(path))) if self.marks or storage.is_file(path) else {}

    def rows(self, results: StoredResults, *, quietly: bool = False) -> Iterator[Row]:
        """Yield every row of the results. Unless `quietly`, warn of marks that match no row."""
        marks, cut = self.read_marks(results), self._cut(results)
        if marks and not self.marks and not quietly:
            log.info(f"Using the {len(marks):,} marks that `gpu-blur review` saved.")
        used: set[tuple[str, str | None]] = set()

        def judged(only_files: bool) -> Iterator[Row]:
            return self._judged(results, marks, used, *cut, only_files=only_files)

        yield from self._settled(judged)
        if len(used) < len(marks) and not quietly:
            log.warning(
                f"{len(marks) - len(used):,} of the {len(marks):,} marks name no image "
                "of this run, or an earlier file of that name"
            )

    def _judged(
        self,
        results: StoredResults,
        marks: dict[tuple[str, str | None], Label],
        used: set[tuple[str, str | None]],
        threshold: float | None,
        ties: int,
        *,
        only_files: bool,
    ) -> Iterator[Row]:
        """Yield each row with its own verdict. `only_files` may leave out a container's rows."""
        limit = self.size_limit()
        for table in _batches(results, only_files=only_files and not ties):
            if threshold is not None:
                table = with_threshold(table, threshold)
            verdicts = to_verdicts(table.select(Verdict._fields).to_pydict())
            members = table["member"].to_pylist()
            for entry, member, verdict in zip(entries_of(table), members, verdicts, strict=True):
                path = entry.path
                if ties and verdict.blur_score == threshold:
                    verdict, ties = verdict._replace(is_blurred=True), ties - 1
                if limit and _is_over(verdict, *limit):
                    verdict = verdict._replace(is_blurred=True)
                mark = marks.get((path, member))
                if is_marked := bool(mark and is_version(mark.version, entry)):
                    verdict = verdict._replace(is_blurred=marks[path, member].is_blurred)
                    used.add((path, member))
                yield Row(entry, member, verdict, is_marked)

    def _settled(self, judged: Callable[[bool], Iterable[Row]]) -> Iterator[Row]:
        """Decide on each row together with the other files of its photo."""
        files, number = (
            Photos(with_states(row for row in judged(True) if not container_entry(row))),
            0,
        )
        for entry, own in groupby(judged(False), container_entry):
            container = entry and container_for(entry.path)
            if not entry or not container:
                for row in own:
                    yield self._decided(row, *files.verdict_for(row, number))
                    number += 1
            elif container.has_file_names:
                rows = ContainerRows(entry, own)
                members = Photos(with_states(rows), has_samples=True)
                for index, row in enumerate(rows):
                    yield self._decided(row, *members.verdict_for(row, index))
            else:
                for row in own:
                    is_broken = row.verdict.status in BROKEN and not row.is_marked
                    yield self._decided(row, row.verdict.is_blurred, is_broken, False)

    def _decided(self, row: Row, is_blurred: bool | None, is_broken: bool, is_mask: bool) -> Row:
        if is_broken and not self.keep_unreadable:
            is_kept = False
        elif is_blurred is None:
            is_kept = not (self.drop_unjudged or self.blurred)
        else:
            is_kept = is_blurred == self.blurred
        return Row(*row[:4], is_kept, is_blurred, is_mask)

    def _cut(self, results: StoredResults) -> tuple[float | None, int]:
        """The threshold, and how many rows with exactly that score are among the worst too."""
        if self.worst_percent is None:
            return self.threshold, 0
        counts = np.zeros(_SCORE_STEPS + 1, np.int64)
        for row in Selection().rows(results, quietly=True):
            if row.verdict.blur_score is not None and not row.is_mask:
                counts[round(row.verdict.blur_score * _SCORE_STEPS)] += 1
        wanted = round(int(counts.sum()) * self.worst_percent / 100)
        above = counts.sum() - counts.cumsum()
        step = int(np.argmax(above <= wanted))
        return step / _SCORE_STEPS, wanted - int(above[step])


def container_entry(row: Row) -> Entry | None:
    """Return the container that a row is a member or a fault of, if any."""
    return row.entry if row.member is not None or container_for(row.entry.path) else None


def _batches(results: StoredResults, *, only_files: bool) -> Iterator[pa.Table]:
    for table in results.tables(only_files=only_files):
        yield from (table.slice(start, _BATCH) for start in range(0, len(table), _BATCH))


def _is_over(verdict: Verdict, limit: float, is_percentage: bool) -> bool:
    if verdict.blur_size is None:
        return False
    unit = min(verdict.width or 0, verdict.height or 0) / 100 if is_percentage else 1
    return verdict.blur_size > limit * unit


def counted(rows: Iterator[Row], counts: Counter[str]) -> Iterator[Row]:
    """Pass the rows on, and count them as kept, dropped or masks.

    Some are also counted as broken (and dropped), unjudged, or paired: overruled by another file.
    """
    for row in rows:
        own = row.verdict.is_blurred
        counts["masks" if row.is_mask else "kept" if row.is_kept else "dropped"] += 1
        if row.is_mask:
            pass
        elif own is None:
            is_broken = row.verdict.status in BROKEN and not row.is_kept
            if is_broken or row.is_blurred is None:
                counts["broken" if is_broken else "unjudged"] += 1
        elif own != row.is_blurred:
            counts["paired"] += 1
        yield row


def list_entry(row: Row, *, null: bool) -> str:
    """Format a row for `--list`: its path, or a URI if that has line breaks, and its member."""
    path, member = row.entry.path, "" if row.member is None else f"\t{row.member}"
    if null:
        return f"{path}{member}\0"
    if not storage.is_remote(path) and any(character in path for character in "\n\r\t"):
        path = storage.file_uri(path)
    return path + member.replace("\n", "\\n").replace("\r", "\\r") + "\n"
