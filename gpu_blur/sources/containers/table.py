"""What Parquet and Arrow files share as containers: images in the rows of a table."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from gpu_blur.errors import UsageError
from gpu_blur.sources.containers.base import (
    Container,
    CreateCopy,
    DamagedError,
    Members,
    NamedFile,
    Skipped,
)
from gpu_blur.sources.containers.image_fields import ImageField, value_of
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.containers.table_copy import RowFilter, copy_rows
from gpu_blur.sources.containers.table_images import (
    cells_of,
    content_of,
    image_fields,
    member_name,
)
from gpu_blur.sources.containers.table_reader import TableFile, TableReader
from gpu_blur.sources.shard import ALL_IMAGES, Content, Shard
from gpu_blur.status import Rejected, Status
from gpu_blur.storage import Entry

# A group can only be read from its top, so a process keeps its place for its next slice.
_paused: deque["_Cursor"] = deque()


class TableContainer(Container):
    """A table with images in its rows. A member's name starts with its row number."""

    file_format: type[TableFile]
    has_file_names = False

    def members(self, shard: Shard) -> Members:
        """Yield the images in this slice's share of the rows."""
        try:
            cursor = _resumed(shard) or _Cursor(shard, self.file_format)
        except DamagedError:
            if shard.slice:
                return  # The first slice reports it.
            raise
        with ExitStack() as stack:
            stack.enter_context(cursor.reader)
            for row in shard.share_of(len(cursor.reader)) if cursor.fields else ():
                yield from cursor.members(row)
                while cursor.named_files:
                    yield cursor.named_files.popleft()
            if shard.slice + 1 < shard.slices:
                stack.pop_all()
                _paused.append(cursor)
        if shard.slice == 0 and (damage := cursor.reader.table.damage):
            raise DamagedError(damage)

    def copy(self, entry: Entry, kept: MemberFilter, create: CreateCopy) -> list[str]:
        """Copy the kept rows and images, with every column and the schema's metadata."""
        with TableReader(entry.path, self.file_format) as reader:
            rows = RowFilter(reader, image_fields(reader), kept)
            return copy_rows(reader, rows, rows.added_columns, create)

    def records(self, entry: Entry, columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each row's values in those of `columns` that the table has."""
        with suppress(DamagedError), TableReader(entry.path, self.file_format) as reader:
            present = reader.table.schema.names
            yield "", dict.fromkeys(present)  # so that a message can name the columns
            reader.select(wanted := [name for name in columns if name in present])
            for rows, batch in reader if wanted else ():
                if not isinstance(batch, DamagedError):
                    yield from zip(map(str, rows), batch.to_pylist(), strict=True)


def _resumed(shard: Shard) -> "_Cursor | None":
    with suppress(IndexError):
        cursor = _paused.popleft()
        if cursor.source == (shard.entries, shard.image_key):
            return cursor
        cursor.reader.close()
    return None


class _Cursor:
    """Reads the chosen images of one file."""

    def __init__(self, shard: Shard, file_format: type[TableFile]) -> None:
        self.source = shard.entries, shard.image_key
        self.reader = TableReader(shard.entries[0].path, file_format)
        with ExitStack() as on_error:
            on_error.enter_context(self.reader)
            present = image_fields(self.reader)
            self.fields = _chosen_fields(shard, present)
            on_error.pop_all()
        self.reader.select(list(dict.fromkeys(field.column for field in self.fields)))
        self._is_one_per_row = len(self.fields) == 1 and not self.fields[0].is_list
        self._names_fields = len(present) > 1
        self._batch: Any = None
        self._bytes: Any = None  # of that batch's images
        may_fetch = shard.image_key not in (None, ALL_IMAGES)
        self.named_files: deque[NamedFile] = deque()
        self._content = partial(
            content_of, table=self.reader.path, on_file=self.named_files.append, may_fetch=may_fetch
        )

    def members(self, row: int) -> Members:
        """Yield the images of one row."""
        if self._is_one_per_row:  # Its name is known without reading it.
            yield str(row), partial(self._only_image, row)
            return
        try:
            batch, index = self.reader.batch_at(row)
        except DamagedError as error:
            yield str(row), partial(Rejected, Status.UNREADABLE, str(error))
            return
        found = [
            (member_name(row, field if self._names_fields else None, position), cell)
            for field in self.fields
            for position, cell in cells_of(batch, index, field)
        ]
        for name, cell in found:
            yield name, partial(self._image_in, cell)
        if not found:
            yield Skipped("row with no image")

    def _image_in(self, cell: object) -> Content:
        return self._content(value_of(cell))

    def _only_image(self, row: int) -> Content:
        try:
            batch, index = self.reader.batch_at(row)
        except DamagedError as error:
            return Rejected(Status.UNREADABLE, str(error))
        if batch is not self._batch:
            self._batch, self._bytes = batch, self.fields[0].bytes_in(batch)
        if (data := self._bytes[index].as_py()) is not None:
            return self._content(data)
        ((_, cell),) = cells_of(batch, index, self.fields[0])
        return self._image_in(cell)


def _chosen_fields(shard: Shard, fields: list[ImageField]) -> list[ImageField]:
    key = shard.image_key
    if not fields or key == ALL_IMAGES or (key is None and len(fields) == 1):
        return fields
    if chosen := [field for field in fields if key in (field.name, field.column)]:
        return chosen
    problem = f"no image column {key}" if key else "several images per row"
    raise UsageError(
        f"{shard.entries[0].path} has {problem}; choose with --image-key among "
        f"{', '.join(field.name for field in fields)}, or '{ALL_IMAGES}' for all"
    )
