"""Copies a Parquet or Arrow file without its dropped rows and images."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.decode.limits import MAX_MEMBER_BYTES
from gpu_blur.errors import StoreError
from gpu_blur.sources.containers.base import CreateCopy, DamagedError
from gpu_blur.sources.containers.image_fields import ImageField, Position, is_list_type, value_of
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.containers.table_images import cells_of, find_file, member_name
from gpu_blur.sources.containers.table_reader import TableReader
from gpu_blur.status import Status

_GROUP_BYTES = 64 * 2**20
_REMOVED = object()

# Per row of a batch: whether to keep it, or a batch of one row to write in its place.
Decide = Callable[[Any, range], Sequence[Any]]
# The columns to add to a batch, as Arrow arrays by name.
Add = Callable[[Any, range], dict[str, Any]]


def copy_rows(reader: TableReader, decide: Decide, add: Add, create: CreateCopy) -> list[str]:
    """Write a copy of a table with the rows that `decide` keeps, and return what was lost."""
    import pyarrow as pa

    lost = []

    def kept_batches() -> Iterator[Any]:
        for rows, batch in reader:
            if isinstance(batch, DamagedError):
                lost.append(f"rows {rows.start} to {rows.stop - 1} ({batch})")
                continue
            batch = with_columns(batch, add(batch, rows))
            if pieces := list(_pieces(batch, decide(batch, rows))):
                yield pa.concat_batches(pieces)

    reader.select(None)
    schema = reader.table.schema
    for name, values in add(None, range(0)).items():
        index, field = schema.get_field_index(name), pa.field(name, values.type)
        schema = schema.append(field) if index < 0 else schema.set(index, field)
    with create(reader.path) as out, reader, reader.table.writer(out, schema) as writer:
        for group in batched(kept_batches(), 2**20, lambda batch: batch.nbytes, _GROUP_BYTES):
            writer.write_table(pa.Table.from_batches(group))
    return lost + ([f"a part ({reader.table.damage})"] if reader.table.damage else [])


def with_columns(table: Any, columns: dict[str, Any]) -> Any:
    """Return an Arrow table or batch with more columns. They replace any of the same name."""
    for name, values in columns.items():
        index = table.schema.get_field_index(name)
        table = (
            table.append_column(name, values)
            if index < 0
            else table.set_column(index, name, values)
        )
    return table


def _pieces(batch: Any, decisions: Sequence[Any]) -> Iterator[Any]:
    """Yield slices, since Arrow's `filter` does not work for every type."""
    start = 0
    for is_kept, run in groupby(decisions, lambda decision: decision is True):
        own = list(run)
        yield from [batch.slice(start, len(own))] if is_kept else filter(None, own)
        start += len(own)


class RowFilter:
    """Keeps the rows that have a kept image, and takes the dropped images out of them."""

    def __init__(self, reader: TableReader, fields: list[ImageField], kept: MemberFilter) -> None:
        self._path, self._fields, self._kept = reader.path, fields, kept
        self._names_fields = len(fields) > 1
        # The names in the results show which fields --image-key chose.
        self._scored = [field for field in fields if field.name in kept.fields] or fields
        # Another list may hold a caption or a box for each image, so positions must not change.
        self._keeps_positions = sum(_count_lists(each.type) for each in reader.table.schema) > 1

    def __call__(self, batch: Any, rows: range) -> list[Any]:
        """Decide on each row of a batch."""
        return [self._decide(batch, index, row) for index, row in enumerate(rows)]

    def added_columns(self, batch: Any, rows: range) -> dict[str, Any]:
        """Return the columns to add. A row that can hold several images gets lists."""
        as_lists = len(self._scored) > 1 or any(field.is_list for field in self._scored)
        if not self._kept.adds_scores:
            return {}
        named = self._kept.catalog.named
        images = [
            named(str(row))
            or [n for *_, name in self._images(batch, index, row) for n in named(name)]
            for index, row in enumerate(rows)
        ]
        return self._kept.added_columns(images, as_lists=as_lists)

    def _images(
        self, batch: Any, index: int, row: int
    ) -> Iterator[tuple[ImageField, Position, str]]:
        for field in self._scored:
            for position, _ in cells_of(batch, index, field):
                yield (
                    field,
                    position,
                    member_name(row, field if self._names_fields else None, position),
                )

    def _decide(self, batch: Any, index: int, row: int) -> Any:
        kept, changes = self._kept, dict[ImageField, dict[Position, Any]]()
        if kept.catalog.named(str(row)):
            if not kept.keeps(str(row)):
                return False
        else:
            decisions = []
            for field, position, name in self._images(batch, index, row):
                if not (has_row := bool(kept.catalog.named(name))):
                    kept.unscored.append(name)
                decisions.append(has_row and kept.keeps(name))
                if not decisions[-1]:
                    changes.setdefault(field, {})[position] = _REMOVED
            if not (any(decisions) if decisions else kept.keeps_imageless):
                return False
        for field in self._fields:
            for position, cell in cells_of(batch, index, field):
                if position not in changes.get(field, ()) and (image := self._embedded(cell)):
                    changes.setdefault(field, {})[position] = image
        return self._changed(batch.slice(index, 1), changes) if changes else True

    def _embedded(self, cell: Any) -> dict[str, Any] | None:
        """Return a cell with its file's bytes if it has only a relative path, which would break."""
        if cell is None or not cell.type.num_fields or cell["bytes"].is_valid:
            return None
        path = value_of(cell)
        if not isinstance(path, str) or path.startswith("/") or storage.is_remote(path):
            return None
        entry = find_file(path, self._path)
        if entry.problem:
            if entry.problem.status is Status.FAILED:
                raise StoreError(entry.path, str(entry.problem.error))
            return None
        image: dict[str, Any] = cell.as_py()
        if str(cell["bytes"].type) == "null" or (entry.size or 0) > MAX_MEMBER_BYTES:
            return image | {"path": storage.as_text(entry.path)}  # The bytes do not fit.
        return image | {"bytes": storage.read_file(entry.path)}

    def _changed(self, row: Any, changes: dict[ImageField, dict[Position, Any]]) -> Any:
        import pyarrow as pa

        for field, own in changes.items():
            column = row.schema.field(field.column)
            value = self._edit(row.column(column.name)[0].as_py(), column, field.steps[1:], own, ())
            number = row.schema.get_field_index(column.name)
            row = row.set_column(number, column, pa.array([value], column.type))
        return row

    def _edit(
        self,
        value: Any,
        field: Any,
        steps: Sequence[str | None],
        changes: dict[Position, Any],
        at: Position,
    ) -> Any:
        """Return a Python value of an Arrow field, with the changes to the images below it."""
        if not steps:
            value = changes.get(at, value)
            return _empty(field) if value is _REMOVED else value
        if value is None:
            return None
        step, rest = steps[0], steps[1:]
        if step is not None:
            return value | {step: self._edit(value[step], field.type[step], rest, changes, at)}
        may_shrink = not self._keeps_positions and not hasattr(field.type, "list_size")
        return [
            self._edit(item, field.type.value_field, rest, changes, (*at, index))
            for index, item in enumerate(value)
            if not (may_shrink and changes.get((*at, index)) is _REMOVED)
        ]


def _empty(field: Any) -> Any:
    """Return the value of a removed image: null, or no bytes where the schema forbids null."""
    if field.nullable:
        return None
    return {child.name: _empty(child) for child in field.type} if field.type.num_fields else b""


def _count_lists(kind: Any) -> int:
    children = (kind.field(number).type for number in range(kind.num_fields))
    return is_list_type(kind) + sum(map(_count_lists, children))
