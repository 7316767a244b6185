"""Tables whose rows are records with named fields: Parquet and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from gpu_blur.errors import UsageError
from gpu_blur.sources.tables.table import (
    Rows,
    Table,
    find_path_column,
    is_asked_for,
    normalised,
    text_lines,
)
from gpu_blur.status import describe

_LEADING_RECORDS = 1000
Records = Iterator[tuple[int, dict[str, Any]]]


class _Row(list[str]):
    record: dict[str, Any]  # the values with their types


def read_parquet(path: str, file: IO[bytes], folder: str | None, column: str | None) -> Table:
    """Read the columns of a Parquet file that hold neither bytes nor structs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> UsageError:
        return UsageError(f"{path} is damaged or truncated: {describe(error)}")

    try:
        table = pq.ParquetFile(file)
    except (OSError, pa.ArrowException) as error:
        raise damaged(error) from error
    fields = [
        field.name
        for field in table.schema_arrow
        if not any(word in str(field.type) for word in ("binary", "struct", "map"))
    ]

    def records() -> Iterator[dict[str, Any]]:
        with file:
            try:
                for batch in table.iter_batches(4096, columns=fields, use_threads=False):
                    yield from batch.to_pylist()
            except (OSError, ValueError, pa.ArrowException) as error:
                raise damaged(error) from error

    return _table(path, fields, enumerate(records(), 1), folder, column)


def read_json_lines(path: str, file: IO[bytes], folder: str | None, column: str | None) -> Table:
    """Read one JSON object per line, as in the `metadata.jsonl` of an image folder."""

    def parsed() -> Records:
        for number, line in enumerate(text_lines(path, file), 1):
            if line.strip():
                try:
                    yield number, {**json.loads(line)}
                except (ValueError, TypeError, RecursionError) as error:
                    raise UsageError(f"{path}, line {number}: not a JSON object") from error

    records = parsed()
    leading = list(islice(records, _LEADING_RECORDS))
    fields = list({name: None for _, record in leading for name in record}) or ["path"]
    return _table(path, fields, chain(leading, records), folder, column)


def _table(
    name: str, fields: list[str], records: Records, folder: str | None, chosen: str | None
) -> Table:
    header = normalised(fields)
    column = find_path_column(name, header, chosen)
    if column is None and len(fields) != 1:
        raise UsageError(
            f"{name} has neither image bytes nor a column named path or file_name; "
            f"choose with --image-key among {', '.join(fields)}"
        )
    column = column or 0
    rows = _rows(records, fields, fields[column])
    return Table(name, header, rows, column, folder, is_asked_for(header[column], chosen))


def _rows(records: Records, fields: list[str], path_field: str) -> Rows:
    """A record with a list of paths gives one row for each."""
    for number, record in records:
        value = record.get(path_field)
        paths: Iterable[Any] = value or [None] if isinstance(value, list) else [value]
        for path in paths:
            cells = map({**record, path_field: path}.get, fields)
            row = _Row("" if cell is None else str(cell) for cell in cells)
            row.record = record
            yield number, row
