"""Opens results for reading: a result folder, or one exported file."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map
from gpu_blur.errors import UnfinishedRunError, UsageError
from gpu_blur.results.export import file_format
from gpu_blur.results.parts import DamagedPartError, Part, part_names, read_parts, read_rows
from gpu_blur.results.record import load_record
from gpu_blur.results.schema import SCHEMA, count_rows, count_sampled, total_rows, with_all_columns
from gpu_blur.sources.tables import FORMULA
from gpu_blur.status import Status, describe


def staging_folder(file: str) -> str:
    """Return the folder that holds the parts of a one-file OUT until its run is finished."""
    folder, _, name = file.rpartition("/")
    return f"{folder}/_{name}.parts"


class StoredResults:
    """Reads the results in OUT, which is a result folder or one exported file."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.path = storage.absolute(out)
        self._format = None if storage.is_folder(self.path) else file_format(self.path)
        if self._format and not storage.exists(self.path):
            self.path, self._format = staging_folder(self.path), None
        self.record = load_record(staging_folder(self.path) if self._format else self.path)
        if self.record is None and not self._format:
            raise UsageError(f"{os.fsdecode(out)} holds no gpu_blur results")
        self._names = [] if self._format else part_names(self.path)
        self._parts: list[Part] | None = None

    @property
    def is_folder(self) -> bool:
        """Tell a result folder from an exported file."""
        return self._format is None

    @property
    def threshold(self) -> float | None:
        """Return the run's threshold. An exported file does not store it, and gives None."""
        return self.record.threshold if self.record else None

    @property
    def unfinished(self) -> str | None:
        """Say why the run is unfinished and how to resume it, or return None."""
        record = self.record
        if not record or (
            record.finished and (self._format or record.part_count == len(self._names))
        ):
            return None
        state = "has lost or gained parts" if record.finished else "is unfinished"
        cause = f" ({record.problem})" if record.problem else ""
        return f"the run in {self.path} {state}{cause}; to finish it: {record.command}"

    def own_files(self, name: str) -> str:
        """Return the path for a file of ours: in the result folder, or beside an exported file."""
        folder, _, own = self.path.rpartition("/")
        return (
            f"{self.path}/_gpu_blur_{name}"
            if self.is_folder
            else f"{folder}/_gpu_blur_{own}.{name}"
        )

    @property
    def marks_path(self) -> str:
        """Return where `review` saves its marks by default."""
        return self.own_files("marks.csv")

    def require_finished(self) -> None:
        """Raise UnfinishedRunError unless the run is finished."""
        if self.unfinished:
            raise UnfinishedRunError(self.unfinished)

    def parts(self) -> list[Part]:
        """Return the parts' summaries, in listing order."""
        if self._parts is None:
            parts = read_parts(self.path, self._names)
            for name, part in parts.items():
                if part is None and self.record and not self.unfinished:
                    raise DamagedPartError(
                        f"{self.path}/{name} is damaged; to replace it: {self.record.command}"
                    )
            self._parts = sorted(
                filter(None, parts.values()), key=lambda part: (part.first, part.slice)
            )
        return self._parts

    def tally(self) -> Counter[str]:
        """Count the rows by status, and the blurred ones."""
        each = map(count_rows, self.tables()) if self._format else (p.counts for p in self.parts())
        return sum(each, Counter())

    def count_sampled(self) -> int:
        """Count the rows that were judged from bands."""
        if self._format:
            return sum(map(count_sampled, self.tables()))
        return sum(part.sampled for part in self.parts())

    def tables(
        self, *, only_with_failures: bool = False, only_files: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the rows, a part or batch at a time. The options may skip parts with no such row.

        A folder's tables have the FINGERPRINT column too.
        """
        if not self._format:
            paths = [
                f"{self.path}/{part.name}"
                for part in self.parts()
                if not only_with_failures or total_rows(part.counts) > part.counts[Status.OK]
                if not (only_files and part.container)
            ]
            yield from threaded_map(read_rows, paths, 8 if storage.is_remote(self.path) else 1)
            return
        try:
            with storage.open_file(self.path) as file:
                for batch in _batches(file, self._format):
                    table = with_all_columns(pa.table(batch))
                    yield _unguarded(table) if self._format == "csv" else table
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise UsageError(
                f"{self.path} is damaged, or is not gpu_blur's results: {describe(error)}"
            ) from error

    def table(self) -> pa.Table:
        """Return all rows as one table."""
        return pa.concat_tables(
            [SCHEMA.empty_table(), *(t.select(SCHEMA.names) for t in self.tables())]
        )


def _batches(file: Any, kind: str) -> Iterator[pa.RecordBatch]:
    from pyarrow import csv, json, parquet

    if kind == "parquet":
        yield from parquet.ParquetFile(file, pre_buffer=False).iter_batches(8192, use_threads=False)
    elif kind == "jsonl":
        known = json.ParseOptions(explicit_schema=SCHEMA, unexpected_field_behavior="ignore")
        yield from json.open_json(file, parse_options=known)
    else:
        header = file.peek(2**12).partition(b"\n")[0].strip().replace(b'"', b"").split(b",")
        types = csv.ConvertOptions(
            column_types=SCHEMA,
            null_values=[""],
            strings_can_be_null=True,
            include_columns=[name for name in SCHEMA.names if name.encode() in header],
        )
        quoting = csv.ParseOptions(newlines_in_values=True)
        yield from csv.open_csv(file, parse_options=quoting, convert_options=types)


def _unguarded(table: pa.Table) -> pa.Table:
    members = pc.replace_substring_regex(table["member"], f"^'({FORMULA})", r"\1")
    return table.set_column(SCHEMA.get_field_index("member"), "member", members)
