"""One row an image."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.sources.store import Entry, as_text
from gpu_blur.status import Verdict

SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "member": pa.string(),
        "status": pa.string(),
        "error": pa.string(),
        "blur_score": pa.float64(),
        "is_blurred": pa.bool_(),
        "width": pa.int32(),
        "height": pa.int32(),
        "size": pa.int64(),
        "modified": pa.timestamp("us", "UTC"),
    }
)
BLURRED = "blurred"  # counted beside the statuses, as a part of `ok`


def make_table(items: Sequence[tuple[Entry, str | None]], verdicts: Sequence[Verdict]) -> pa.Table:
    if not items:
        return SCHEMA.empty_table()
    entries, members = zip(*items, strict=True)
    paths, sizes, times, _ = zip(*entries, strict=True)
    columns = [list(map(as_text, paths)), members, *zip(*verdicts, strict=True), sizes, times]
    return pa.table(list(map(pa.array, columns, SCHEMA.types)), schema=SCHEMA)


def with_threshold(table: pa.Table, threshold: float) -> pa.Table:
    column = SCHEMA.get_field_index("is_blurred")
    return table.set_column(column, "is_blurred", pc.greater(table["blur_score"], threshold))


def count_rows(table: pa.Table) -> Counter[str]:
    counts = Counter(table["status"].to_pylist())
    counts[BLURRED] = table["is_blurred"].to_pylist().count(True)
    return +counts


def total_rows(counts: Counter[str]) -> int:
    return counts.total() - counts[BLURRED]
