"""One image, as the page knows it."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gpu_blur.results.schema import entries_of
from gpu_blur.review.overview import Overview
from gpu_blur.sources.changes import version_of

_COLUMNS = "path member status error blur_score blur_size blur_kind width height photo occurrence"
Card = dict[str, Any]


def cards_of(table: pa.Table, overview: Overview) -> Iterator[Card]:
    """Yield a card for each row from `photo_tables`."""
    rows = table.select([*_COLUMNS.split(), "is_sampled", "folder"]).to_pylist()
    for row, entry, own in zip(rows, entries_of(table), overview.bins(table).tolist(), strict=True):
        yield row | {
            "bin": own,
            "version": version_of(entry),
            "folder": overview.counted_under(row["folder"]),
        }
