"""Images in Arrow files: the streams that Hugging Face's `save_to_disk` writes, and IPC files."""

import posixpath
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from gpu_blur.sources.containers.base import Members
from gpu_blur.sources.containers.table import TableContainer
from gpu_blur.sources.containers.table_reader import TableFile
from gpu_blur.sources.shard import Shard, ShardSizes
from gpu_blur.storage import Entry

_FILE_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff\xff\xff\xff"
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_BLOCK = struct.Struct("<qi4xq")  # in a file's footer; its first field is a message's offset


class _Message(NamedTuple):
    kind: int
    rows: int
    start: int
    stop: int


class ArrowFile(TableFile):
    """Finds the record batches from their headers, which Arrow cannot do without reading them."""

    is_read_sequentially = False
    group_name = "Arrow record batch"

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow as pa

        self._is_stream = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC
        size = file.seek(0, 2)
        messages: list[_Message] = []
        if self._is_stream:
            try:
                while message := _message_at(file, messages[-1].stop if messages else 0, size):
                    messages.append(message)
            except (ValueError, struct.error) as error:
                if not messages:
                    raise
                self.damage = str(error)
            self._schema_message = _bytes_of(file, messages[0]) if messages else b""
            self.schema = pa.ipc.open_stream(self._schema_message).schema
        else:
            self.schema = pa.ipc.open_file(file).schema
            messages = [m for at in _batch_offsets(file) if (m := _message_at(file, at, size))]
        self._dictionaries = [each for each in messages if each.kind == _DICTIONARY_BATCH]
        self._batches = [each for each in messages if each.kind == _RECORD_BATCH]
        self.group_rows = [batch.rows for batch in self._batches]

    def batches(self, file: IO[bytes], group: int, columns: list[str] | None) -> Iterator[Any]:
        """Yield one record batch, which is read whole."""
        import pyarrow as pa

        own = self._batches[group]
        if not self._is_stream:
            batch = pa.ipc.open_file(file).get_batch(group)
        elif not self._dictionaries:
            batch = pa.ipc.read_record_batch(pa.py_buffer(_bytes_of(file, own)), self.schema)
        else:
            needed = [each for each in self._dictionaries if each.start < own.start] + [own]
            stream = b"".join([self._schema_message, *(_bytes_of(file, each) for each in needed)])
            batch = pa.ipc.open_stream(stream).read_next_batch()
        batch = batch if columns is None else batch.select(columns)
        batch.validate(full=True)  # Arrow trusts offsets, and a wrong one would crash it.
        yield batch

    def writer(self, out: IO[bytes], schema: Any) -> Any:
        """Return a writer of a stream or a file as this is."""
        import pyarrow as pa

        return (pa.ipc.new_stream if self._is_stream else pa.ipc.new_file)(out, schema)


def _bytes_of(file: IO[bytes], message: _Message) -> bytes:
    file.seek(message.start)
    return file.read(message.stop - message.start)


def _message_at(file: IO[bytes], start: int, size: int) -> _Message | None:
    """Read the header of an IPC message. Return None at the end of the stream."""
    file.seek(start)
    if not (prefix := file.read(4)):
        return None
    prefix = file.read(4) if prefix == _CONTINUATION else prefix  # Old files lack the marker.
    if (length := int.from_bytes(prefix, "little")) == 0 and len(prefix) == 4:
        return None
    if len(prefix) < 4 or file.tell() + length > size:
        raise ValueError("it is truncated, or is not an Arrow file")
    data = file.read(length)
    root = _target(data, 0)
    kind, stop = _number(data, root, 1, "<B"), file.tell() + _number(data, root, 3, "<Q")
    if stop > size:
        raise ValueError("it is truncated")
    if not 0 < kind <= _RECORD_BATCH:
        raise ValueError(f"there is no valid message at byte {start}")
    is_batch = kind == _RECORD_BATCH
    rows = _number(data, _target(data, _field(data, root, 2)), 0, "<Q") if is_batch else 0
    if rows > 2**31:
        raise ValueError(f"there is no valid message at byte {start}")
    return _Message(kind, rows, start, stop)


def _batch_offsets(file: IO[bytes]) -> list[int]:
    """Read where an IPC file's record batches start from its footer."""
    end = file.seek(-4 - len(_FILE_MAGIC), 2)
    length = int.from_bytes(file.read(4), "little")
    file.seek(end - length)
    data = file.read(length)
    if not (field := _field(data, _target(data, 0), 3)):
        return []
    vector = _target(data, field)
    (count,) = struct.unpack_from("<I", data, vector)
    return [block[0] for block in _BLOCK.iter_unpack(data[vector + 4 :][: count * _BLOCK.size])]


def _target(data: bytes, position: int) -> int:
    """Follow an offset in a FlatBuffer."""
    return position + int(struct.unpack_from("<I", data, position)[0])


def _field(data: bytes, table: int, index: int) -> int:
    """Return the position of a field of a FlatBuffer's table, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    if 4 + 2 * index >= struct.unpack_from("<H", data, layout)[0]:
        return 0
    offset: int = struct.unpack_from("<H", data, layout + 4 + 2 * index)[0]
    return offset and table + offset


def _number(data: bytes, table: int, index: int, form: str) -> int:
    position = _field(data, table, index)
    return position and int(struct.unpack_from(form, data, position)[0])


class ArrowContainer(TableContainer):
    """An Arrow file. Those that `datasets` caches beside it repeat its rows, and are skipped."""

    name = "arrow"
    endings = (".arrow",)
    file_format = ArrowFile

    def members(self, shard: Shard) -> Members:
        """Yield the images in this slice's share of the rows."""
        if not _is_cache(shard.entries[0].path):
            yield from super().members(shard)

    def label_if_empty(self, path: str) -> str:
        """Return the label under which the file is counted if it has no row."""
        return "cache-*.arrow" if _is_cache(path) else super().label_if_empty(path)

    def slice_count(self, entry: Entry, sizes: ShardSizes) -> int:
        """Say how many tasks share the file."""
        return 1 if _is_cache(entry.path) else super().slice_count(entry, sizes)


def _is_cache(path: str) -> bool:
    return posixpath.basename(path).startswith("cache-")
