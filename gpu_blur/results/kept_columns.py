"""Adds the user's own columns to exported rows."""

import json
import logging
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from gpu_blur.errors import UsageError
from gpu_blur.results.schema import SCHEMA, entries_of
from gpu_blur.sources.own_columns import OwnColumns

log = logging.getLogger(__name__)
_TYPE_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)


def with_own_columns(
    tables: Iterable[pa.Table], columns: list[str], own: OwnColumns
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema and the rows. The rows wait on disk until each column's type is known."""
    spool, count = TemporaryFile(), 0  # noqa: SIM115
    types: dict[str, Any] = dict.fromkeys(columns, pa.null())  # None if only text fits all values
    found, rows = Counter[str](), 0
    for table in tables:
        records = list(map(own.of, entries_of(table), table["member"].to_pylist()))
        values = {name: [record.get(name) for record in records] for name in columns}
        types = {name: _widened(types[name], values[name]) for name in columns}
        found.update(name for record in records for name in record)
        pickle.dump((table.select(SCHEMA.names), values), spool)
        count, rows = count + 1, rows + len(table)
    for name in columns:
        if rows and not found[name] and name not in own.seen:
            others = f"; it has {', '.join(list(own.seen)[:40])}" if own.seen else ""
            raise UsageError(f"the input has no column {name}{others}")
        if found[name] < rows:
            log.warning(f"{rows - found[name]:,} of the {rows:,} rows have no {name}")
    fields = [
        pa.field(
            f"input_{name}" if name in SCHEMA.names else name,
            pa.string() if types[name] is None else types[name],
        )
        for name in columns
    ]

    def read() -> Iterator[pa.Table]:
        with spool:
            spool.seek(0)
            for table, values in (pickle.load(spool) for _ in range(count)):
                for name, field in zip(columns, fields, strict=True):
                    cells = (
                        list(map(as_text, values[name])) if types[name] is None else values[name]
                    )
                    table = table.append_column(field, pa.array(cells, field.type))
                yield table

    return pa.schema([*SCHEMA, *fields]), read()


def as_text(value: object) -> str | None:
    """Return any value as text: bytes in hexadecimal, and lists and objects as JSON."""
    if value is None or isinstance(value, bytes):
        return value if value is None else value.hex()
    text = json.dumps(value, default=as_text) if isinstance(value, list | dict) else str(value)
    return text.encode(errors="backslashreplace").decode()


def _widened(known: Any, values: list[Any]) -> Any:
    if known is None:
        return None
    try:
        schemas = [pa.schema({"": kind}) for kind in (known, pa.array(values).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except _TYPE_ERRORS:
        return None
