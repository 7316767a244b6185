"""Writes rows as one CSV, JSON Lines or Parquet stream."""

import json
from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.errors import UsageError
from gpu_blur.results.kept_columns import as_text
from gpu_blur.results.schema import SCHEMA
from gpu_blur.sources import names
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.label_tables import as_cell
from gpu_blur.sources.tables import FORMULA
from gpu_blur.storage import PathLike

FILE_FORMATS = ("csv", "jsonl", "parquet")
_ROW_GROUP = 250_000


def file_format(path: str) -> str | None:
    """Return the export format that a name asks for, if any."""
    return ending if (ending := names.extension(path)) in FILE_FORMATS else None


def check_replaceable(path: str, *, overwrite: bool) -> None:
    """Raise UsageError if writing to `path` would destroy something that it should not."""
    if not storage.exists(path):
        return
    if storage.is_folder(path):
        raise UsageError(f"{path} is a folder, but its ending asks for one file")
    if not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite to replace it")
    if (container := container_for(path)) and container.holds_images(path):
        raise UsageError(f"{path} holds images, and is never overwritten")


def new_csv_path(out: PathLike, inputs: Iterable[PathLike], *, overwrite: bool) -> str:
    """Return the absolute path of a CSV file to write, unless it is an input or is in the way."""
    path = storage.absolute(out)
    if file_format(path) != "csv" or path in map(storage.absolute, inputs):
        raise UsageError(f"{path} must end in .csv, and not be an input")
    check_replaceable(path, overwrite=overwrite)
    return path


def export_rows(tables: Iterable[pa.Table], path: str, schema: pa.Schema = SCHEMA) -> None:
    """Write the rows to one file, in the format that its name asks for."""
    kind = check_ending(path)
    writers: dict[str, Any] = {"csv": write_csv, "jsonl": _write_jsonl, "parquet": _write_parquet}
    storage.make_parent(path)
    with storage.atomic_write(path) as file:
        writers[kind]((table.select(schema.names) for table in tables), file, schema)


def check_ending(path: str) -> str:
    """Return the export format that a name asks for, or raise UsageError."""
    if (kind := file_format(path)) is None:
        raise UsageError(f"{path} must end in .csv, .jsonl or .parquet")
    return kind


def _with_text_times(table: pa.Table) -> pa.Table:
    # With no zone, Arrow needs no time-zone database.
    times = table["modified"].cast(pa.timestamp("us")).cast(pa.string())
    iso = pc.binary_join_element_wise(pc.replace_substring(times, " ", "T"), "Z", "")
    return table.set_column(SCHEMA.get_field_index("modified"), "modified", iso)


def write_csv(
    tables: Iterable[pa.Table], file: IO[bytes], schema: pa.Schema = SCHEMA, *, header: bool = True
) -> None:
    """Write rows as CSV, in which a spreadsheet will run no cell as a formula."""
    from pyarrow import csv

    own = schema.names[len(SCHEMA) :]
    quoted = ['"' + str(as_cell(name)).replace('"', '""') + '"' for name in own]
    file.write((",".join(SCHEMA.names + quoted) + "\n").encode() * header)
    for table in filter(len, tables):
        for name in ("member", "error", *own):  # A path starts with a slash or a scheme.
            column = table[name]
            if column.type.num_fields or pa.types.is_binary(column.type):
                column = pa.array(map(as_text, column.to_pylist()), pa.string())
            if pa.types.is_string(column.type):
                column = pc.replace_substring_regex(column, f"^({FORMULA})", r"'\1")
            table = table.set_column(schema.get_field_index(name), name, column)
        text = pa.BufferOutputStream()
        csv.write_csv(_with_text_times(table), text, csv.WriteOptions(include_header=False))
        file.write(text.getvalue().to_pybytes())
    file.flush()


def _write_jsonl(tables: Iterable[pa.Table], file: IO[bytes], _: pa.Schema) -> None:
    encode = json.JSONEncoder(default=as_text).encode
    for table in tables:
        rows = _with_text_times(table).to_pylist()
        file.write("".join(encode(row) + "\n" for row in rows).encode())


def _write_parquet(tables: Iterable[pa.Table], file: IO[bytes], schema: pa.Schema) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in batched(tables, _ROW_GROUP, len, _ROW_GROUP):
            writer.write_table(pa.concat_tables(group))
