"""Indexes with one record per sample: JSON Lines, and Parquet without images."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_blur.destinations.indexes.base import Decide, Index, Names, UnknownFormatError
from gpu_blur.destinations.scores import as_arrays, for_text
from gpu_blur.sources.companions import split_path
from gpu_blur.sources.containers.table_copy import with_columns
from gpu_blur.sources.names import is_image_name


def is_metadata(path: str) -> bool:
    """Tell whether a name is that of the table in a Hugging Face image folder."""
    return split_path(path)[1] == "metadata"


def fields_with_images(fields: Iterable[str]) -> list[str]:
    """Choose among the fields that hold names of images: Hugging Face's own, if there are any."""
    return [name for name in fields if name.endswith(("file_name", "file_names"))] or list(fields)


def _names(record: Any) -> Names:
    found: Names = {}
    for name, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict):
            found |= {f"{name}\0{inner}": texts for inner, texts in _names(value).items()}
            continue
        texts = value if isinstance(value, list) else [value]
        if texts and all(isinstance(text, str) and is_image_name(text) for text in texts):
            found[name] = texts
    return {name: found[name] for name in fields_with_images(found)}


def _decided(record: Any, decide: Decide) -> tuple[Any, dict[str, Any]]:
    """Return the record to write, which is the same object if unchanged, and its new columns."""
    is_kept, added, changed = decide(_names(record))
    for path, texts in changed.items() if is_kept else ():
        lists = [value for value in record.values() if isinstance(value, list)]
        if len(texts) < len(_names(record)[path]) and len(lists) > 1:
            return None, added  # Another list may have an item for each image.
        record = _with_value(record, path.split("\0"), texts)
    return record if is_kept else None, added


def _with_value(record: dict[str, Any], path: list[str], texts: list[str]) -> dict[str, Any]:
    old = record[path[0]]
    new = (
        _with_value(old, path[1:], texts)
        if path[1:]
        else texts
        if isinstance(old, list)
        else texts[0]
    )
    return record | {path[0]: new}


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise UnknownFormatError from error


class _RecordIndex(Index):
    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path, file)
        self.lies_with_images = is_metadata(path)

    def entries(self) -> Iterator[Names]:
        """Yield the names in each record."""
        for record in self._records():
            if isinstance(record, dict) and {"path", "member", "blur_score"} <= record.keys():
                return  # our own rows
            yield _names(record)

    def _records(self) -> Iterator[Any]:
        raise NotImplementedError


class JsonLinesIndex(_RecordIndex):
    """One JSON object per line, as in `metadata.jsonl`."""

    def _records(self) -> Iterator[Any]:
        self.file.seek(0)
        return map(_parsed, self.file)

    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the kept lines."""
        self.file.seek(0)
        for line in self.file:
            record, added = _decided(old := _parsed(line), decide)
            if record and added and isinstance(record, dict):
                record = record | for_text(added)
            if record is not None:
                out.write(line if record is old else json.dumps(record).encode() + b"\n")


class ParquetIndex(_RecordIndex):
    """A table of names and labels, as in `metadata.parquet`."""

    def _records(self) -> Iterator[Any]:
        try:
            for batch in pq.ParquetFile(self.file).iter_batches(4096, use_threads=False):
                yield from batch.to_pylist()
        except (OSError, ValueError, pa.ArrowException) as error:
            raise UnknownFormatError from error

    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the kept rows."""
        file, adds = pq.ParquetFile(self.file), bool(decide({}).added)
        schema = with_columns(file.schema_arrow.empty_table(), as_arrays([]) if adds else {}).schema
        with pq.ParquetWriter(out, schema) as writer:
            for batch in file.iter_batches(use_threads=False):
                pieces, scores = [batch.slice(0, 0)], []
                for number, old in enumerate(batch.to_pylist()):
                    record, added = _decided(old, decide)
                    if record is old:
                        pieces.append(batch.slice(number, 1))
                    elif record:
                        pieces.append(pa.RecordBatch.from_pylist([record], batch.schema))
                    scores += [added] * (record is not None)
                writer.write(
                    with_columns(pa.concat_batches(pieces), as_arrays(scores) if adds else {})
                )
