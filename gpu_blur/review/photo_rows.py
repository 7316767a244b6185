"""The rows as a person reviews them: without masks, and with what `filter` goes by."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.destinations.photos import BROKEN, IS_BROKEN, Photos
from gpu_blur.results.schema import FINGERPRINT
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.containers import container_for

_BATCH = 2**16


def photo_tables(results: StoredResults) -> Iterator[pa.Table]:
    """Yield the rows with six more columns.

    `folder` is a file's folder or a member's container. `photo` is a number that the files of one
    photo share, and `photo_score` their lowest score. `is_broken` says that `filter` leaves the
    file out, and `is_follower` that it is one more file of a photo that has a first.
    `occurrence` counts the earlier members of the same name.
    """
    files = _Tree(table for path, table in _runs(results.tables(only_files=True)) if not path)
    numbered = len(files.scores)
    for path, runs in groupby(_runs(results.tables()), itemgetter(0)):
        tables: Iterable[pa.Table] = (table for _, table in runs)
        tree = files
        if path:
            container = container_for(path)
            tables = list(tables)
            tree = _Tree(tables, numbered, bool(container and container.has_file_names))
            numbered += len(tree.scores)
        yield from map(tree.with_photos, tables)


def _runs(tables: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    """Yield runs of rows, with their container's path or with no text for loose files."""
    for table in filter(len, tables):
        if FINGERPRINT.name not in table.column_names:
            table = table.append_column(
                FINGERPRINT, pa.repeat(pa.scalar(0, FINGERPRINT.type), len(table))
            )
        paths = pc.if_else(table["member"].is_valid(), table["path"], "").combine_chunks()
        runs = pc.run_end_encode(paths)
        ends = runs.run_ends.to_pylist()
        for path, start, stop in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False):
            for first in range(start, stop, _BATCH):
                yield path, table.slice(first, min(_BATCH, stop - first))


class _Tree:
    """The loose files, or the members of one container."""

    def __init__(self, tables: Iterable[pa.Table], first: int = 0, has_names: bool = True) -> None:
        scores = [np.empty(0)]

        def images() -> Iterator[tuple[str, int]]:
            for table in tables:
                scores.append(table["blur_score"].to_numpy())
                if has_names:
                    yield from zip(
                        _names(table), (_is_broken(table) * IS_BROKEN).tolist(), strict=True
                    )

        self._photos, self._has_names = Photos(images()), has_names
        self.scores, self._first, self._passed = np.concatenate(scores), first, 0

    def with_photos(self, table: pa.Table) -> pa.Table:
        numbers = np.arange(self._passed, self._passed + len(table))
        self._passed += len(table)
        photo, score, is_broken = numbers.copy(), self.scores[numbers], _is_broken(table)
        occurrence, is_shown = np.zeros(len(table), np.int32), np.ones(len(table), bool)
        is_follower = np.zeros(len(table), bool)
        names = _names(table) if self._has_names else ()
        for row, (name, number) in enumerate(zip(names, numbers.tolist(), strict=False)):
            place = self._photos.place_of(name, number)
            if place.files != [number]:
                photo[row], score[row] = place.files[0], np.fmin.reduce(self.scores[place.files])
                is_broken[row], is_shown[row] = place.is_broken, not place.is_mask
                judged = [n for n in place.files if not np.isnan(self.scores[n])]
                is_follower[row] = not place.is_broken and [number] != (judged or place.files)[:1]
            elif self._photos.has_groups:
                occurrence[row] = self._photos.catalog.named(name).index(number)
        parents = pc.replace_substring_regex(table["path"], r"/[^/]*\z", "")
        columns = {
            "folder": pc.if_else(table["member"].is_valid(), table["path"], parents),
            "photo": photo + self._first,
            "photo_score": score,
            "is_broken": is_broken,
            "is_follower": is_follower,
            "occurrence": occurrence,
        }
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values) if name != "folder" else values)
        return table if is_shown.all() else table.filter(is_shown)


def _names(table: pa.Table) -> list[str]:
    return list(pc.coalesce(table["member"], table["path"]).to_pylist())


def _is_broken(table: pa.Table) -> "np.ndarray":
    return np.array(pc.is_in(table["status"], pa.array(BROKEN, pa.string())))
