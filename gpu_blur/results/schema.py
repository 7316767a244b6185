"""The columns of the results: one row per image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import get_type_hints

import numpy as np
import pyarrow as pa

from gpu_blur.columns import KEY, Columns
from gpu_blur.sources.shard import ItemKey
from gpu_blur.status import Verdict
from gpu_blur.storage import Entry, as_text, from_text
from gpu_blur.threshold import apply_threshold

# Every release has these, in this order. Fields that `Verdict` has gained follow them.
FIRST_COLUMNS = tuple(
    "path member status error blur_score is_blurred width height size modified".split()
)
_TYPES = {
    "path": pa.string(),
    "member": pa.string(),
    "size": pa.int64(),
    "modified": pa.timestamp("us", "UTC"),
    **{
        name: pa.type_for_alias(hint.__metadata__[0])
        for name, hint in get_type_hints(Verdict, include_extras=True).items()
    },
}
SCHEMA = pa.schema({name: _TYPES[name] for name in [*FIRST_COLUMNS, *Verdict._fields]})
# A file's tag and checksum. Users never see this column: a part keeps it in its footer.
FINGERPRINT = pa.field("fingerprint", pa.uint64())
BLURRED = "blurred"  # counted beside the statuses, as a part of `ok`


def make_table(batches: Sequence[Columns]) -> pa.Table:
    """Build a shard's rows with FINGERPRINT, in order of position. KEY holds each `ItemKey`."""
    columns = {
        name: list(chain.from_iterable(batch[name] for batch in batches))
        for name in (KEY, *Verdict._fields)
    }
    keys: list[ItemKey] = columns.pop(KEY)
    entries, members, positions = zip(*keys, strict=True) if keys else ((), (), ())
    # The members of a container all have one entry.
    is_one_file = bool(keys) and entries.count(entries[0]) == len(entries)
    of_files = _file_columns(entries[:1] if is_one_file else entries)
    columns |= {name: own * len(keys) if is_one_file else own for name, own in of_files.items()}
    table = pa.table({**columns, "member": members}, schema=SCHEMA.append(FINGERPRINT))
    return table.take(np.argsort(np.array(positions, np.int64), kind="stable"))


def entries_of(table: pa.Table) -> Iterator[Entry]:
    """Yield each row's file, as it was when it was scored."""
    times = table["modified"].cast(pa.int64())
    has_fingerprints = FINGERPRINT.name in table.column_names
    fingerprints = table[FINGERPRINT.name].to_pylist() if has_fingerprints else [0] * len(table)
    columns = [column.to_pylist() for column in (table["path"], table["size"], times)]
    for (path, size, modified, fingerprint), same in groupby(
        zip(*columns, fingerprints, strict=True)
    ):
        entry = Entry(from_text(path), size, modified, None, *divmod(fingerprint, 2**32))
        for _ in same:
            yield entry


def with_entries(table: pa.Table, entries: Sequence[Entry]) -> pa.Table:
    """Return the table with another file for each row."""
    for name, values in _file_columns(entries).items():
        if (index := table.schema.get_field_index(name)) >= 0:
            table = table.set_column(index, name, pa.array(values, table.schema.types[index]))
    return table


def _file_columns(entries: Sequence[Entry]) -> Columns:
    return {
        "path": [as_text(entry.path) for entry in entries],
        "size": [entry.size for entry in entries],
        "modified": [entry.modified for entry in entries],
        FINGERPRINT.name: [entry.tag << 32 | entry.checksum for entry in entries],
    }


def with_all_columns(table: pa.Table) -> pa.Table:
    """Return a table in SCHEMA, with defaults for the columns that its release did not have."""
    if table.schema == SCHEMA:
        return table
    for field in list(SCHEMA)[len(FIRST_COLUMNS) :]:
        if field.name not in table.column_names:
            table = table.append_column(
                field,
                pa.repeat(pa.scalar(Verdict._field_defaults[field.name], field.type), len(table)),
            )
    return table.select(SCHEMA.names).cast(SCHEMA)


def with_threshold(table: pa.Table, threshold: float) -> pa.Table:
    """Return the table with `is_blurred` set from its scores."""
    scores, are_sampled = (table[name].to_pylist() for name in ("blur_score", "is_sampled"))
    is_blurred = pa.array(apply_threshold(scores, threshold, are_sampled), pa.bool_())
    return table.set_column(SCHEMA.get_field_index("is_blurred"), "is_blurred", is_blurred)


def count_rows(table: pa.Table) -> Counter[str]:
    """Count the rows by status, and the blurred ones under BLURRED."""
    counts = Counter(table["status"].to_pylist())
    counts[BLURRED] = table["is_blurred"].to_pylist().count(True)
    return +counts


def count_sampled(table: pa.Table) -> int:
    """Count the rows that were judged from bands."""
    return int(table["is_sampled"].to_pylist().count(True))


def total_rows(counts: Counter[str]) -> int:
    """Return the number of rows behind the result of `count_rows`."""
    return counts.total() - counts[BLURRED]
