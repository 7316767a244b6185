"""Rows as one CSV, JSON Lines or Parquet stream."""

import json
from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.concurrency import batched
from gpu_blur.errors import UsageError
from gpu_blur.results.schema import SCHEMA
from gpu_blur.sources import names, store, writing
from gpu_blur.sources.parquet import holds_images
from gpu_blur.sources.tables import FORMULA

FILE_FORMATS = ("csv", "jsonl", "parquet")
_ROW_GROUP = 250_000


def file_format(path: str) -> str | None:
    return ending if (ending := names.extension(path)) in FILE_FORMATS else None


def write_rows(tables: Iterable[pa.Table], file: IO[bytes], kind: str) -> None:
    writers: dict[str, Any] = {"csv": write_csv, "jsonl": _write_jsonl, "parquet": _write_parquet}
    writers[kind](tables, file)


def check_replaceable(path: str, *, overwrite: bool) -> None:
    if not store.exists(path):
        return
    if store.is_folder(path):
        raise UsageError(f"{path} is a folder, but its ending asks for one file")
    if not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite to replace it")
    if names.container_kind(path) and holds_images(path):
        raise UsageError(f"{path} holds images, and is never written over")


def export_rows(tables: Iterable[pa.Table], path: str) -> None:
    kind = file_format(path)
    if kind is None:
        raise UsageError(f"{path} must end in .csv, .jsonl or .parquet")
    writing.make_parent(path)
    with writing.atomic_write(path) as file:
        write_rows(tables, file, kind)


def _with_text_times(table: pa.Table) -> pa.Table:
    # With no zone, Arrow needs no time-zone database.
    times = table["modified"].cast(pa.timestamp("us")).cast(pa.string())
    iso = pc.binary_join_element_wise(pc.replace_substring(times, " ", "T"), "Z", "")
    return table.set_column(SCHEMA.get_field_index("modified"), "modified", iso)


def write_csv(tables: Iterable[pa.Table], file: IO[bytes], *, header: bool = True) -> None:
    from pyarrow import csv

    file.write((",".join(SCHEMA.names) + "\n").encode() * header)
    for table in filter(len, tables):
        for name in ("member", "error"):  # A path starts with a slash or a scheme.
            guarded = pc.replace_substring_regex(table[name], f"^({FORMULA})", r"'\1")
            table = table.set_column(SCHEMA.get_field_index(name), name, guarded)
        text = pa.BufferOutputStream()
        csv.write_csv(_with_text_times(table), text, csv.WriteOptions(include_header=False))
        file.write(text.getvalue().to_pybytes())
    file.flush()


def _write_jsonl(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    for table in tables:
        rows = _with_text_times(table).to_pylist()
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def _write_parquet(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        for group in batched(tables, _ROW_GROUP, len, _ROW_GROUP):
            writer.write_table(pa.concat_tables(group))
