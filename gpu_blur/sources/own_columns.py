"""Finds the user's own values for an image, such as its id or URL."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.sources.changes import has_changed
from gpu_blur.sources.companions import sample_key
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.containers.base import json_fields
from gpu_blur.sources.containers.parquet import ParquetContainer, key_column
from gpu_blur.sources.containers.tar_copy import companion_table
from gpu_blur.sources.tables import read_table
from gpu_blur.sources.tables.table import normalised
from gpu_blur.storage import Entry

Record = dict[str, Any]
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_LEVELS_UP = 4
_KEYS = ("key", "__key__")


class OwnColumns:
    """Looks in a table's row or a sample's JSON, then in companion files and manifests."""

    def __init__(self, columns: list[str], manifests: list[str], path_column: str | None) -> None:
        self._columns = columns
        self.seen: dict[str, None] = {}  # the names of all columns that it met
        self._listed: dict[str, Record] = {}
        for path in reversed(manifests):
            self._listed |= self._read_table(path, path_column)
        self._of_container = lru_cache(1)(self._read_container)
        self._of_folder = lru_cache(16)(self._read_metadata)

    def of(self, entry: Entry, member: str | None) -> Record:
        """Return the values that are found for an image. It is fastest in the order of the rows."""
        values: Record = {}
        for record in self._records(entry, member):
            values = {name: value for name, value in record.items() if value is not None} | values
            if len(values) == len(self._columns):
                break
        return values

    def _records(self, entry: Entry, member: str | None) -> Iterator[Record]:
        path = entry.path
        if member is not None:
            own, by_key = self._of_container(entry)
            key = sample_key(member)
            stem = member.rpartition(".")[0]
            names = (member.partition("/")[0], f"{member}.json", f"{stem}.json", f"{key}.json")
            yield from (own[name] for name in names if name in own)
            bare = key.rpartition("/")[2]
            keys = (key, bare, int(bare) if bare.isdecimal() and len(bare) < 20 else bare)
            yield from (by_key[each] for each in keys if each in by_key)
            if stem:
                yield self._chosen(dict.fromkeys(_KEYS, key))
        yield self._listed.get(path, {})
        if member is None and not path.startswith(storage.WEB):
            for folder in islice(storage.with_parents(path.rpartition("/")[0]), _LEVELS_UP):
                yield self._of_folder(folder).get(path, {})
            for sidecar in (f"{path.rpartition('.')[0]}.json", f"{path}.json"):
                if storage.is_file(sidecar):
                    yield self._chosen(json_fields(storage.read_file(sidecar)))

    def _chosen(self, record: Record) -> Record:
        self.seen |= dict.fromkeys(record)
        return {name: record[name] for name in self._columns if name in record}

    def _read_container(self, entry: Entry) -> tuple[dict[str, Record], dict[object, Record]]:
        container = container_for(entry.path)
        if not container or has_changed(entry):
            raise UsageError(
                f"{entry.path} has changed or gone since it was scored; score again first"
            )
        own = {
            name: self._chosen(record) for name, record in container.records(entry, self._columns)
        }
        by_key = {}
        if container.name == "tar" and (table := companion_table(entry.path)):
            columns = [*self._columns, *_KEYS, "uid"]
            for _, record in ParquetContainer().records(Entry(table), list(dict.fromkeys(columns))):
                by_key[record.get(key_column(list(record)) or "")] = self._chosen(record)
        return own, by_key

    def _read_metadata(self, folder: str) -> dict[str, Record]:
        for path in (
            () if folder.endswith(("/", ":")) else (f"{folder}/{name}" for name in _METADATA)
        ):
            with suppress(UsageError):  # It is absent, or about something else.
                if storage.is_file(path):
                    return self._read_table(path, None)
        return {}

    def _read_table(self, path: str, path_column: str | None) -> dict[str, Record]:
        table, found = read_table(path, only_paths=True, column=path_column), {}
        wanted = dict(zip(normalised(self._columns), self._columns, strict=True))
        for _, row in table.rows:
            record = getattr(row, "record", None) or {
                wanted.get(name, name): text
                for name, text in zip(table.header, row, strict=False)
                if text
            }
            if listed := table.path_in(row):
                found[listed] = self._chosen(record)
        return found
