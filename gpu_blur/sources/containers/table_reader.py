"""Reads the rows of a Parquet or Arrow file, so that damage costs as few of them as it can."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate
from typing import IO, Any, Self

from gpu_blur import storage
from gpu_blur.sources.containers.base import DamagedError, parsing


class TableFile(ABC):
    """One format's view of an open file. Its rows lie in groups, each read from its top."""

    is_read_sequentially = True
    group_name: str  # for messages
    schema: Any
    group_rows: list[int]
    damage: str | None = None  # why rows after the last group may be lost

    @abstractmethod
    def __init__(self, file: IO[bytes]) -> None:
        """Read the schema and the sizes of the groups."""

    @abstractmethod
    def batches(self, file: IO[bytes], group: int, columns: list[str] | None) -> Iterator[Any]:
        """Yield a group's record batches, the same ones every time. None means all columns."""

    @abstractmethod
    def writer(self, out: IO[bytes], schema: Any) -> Any:
        """Return an Arrow writer for a file like this one."""


class TableReader:
    """Reads record batches by row number. It is fastest when the numbers rise."""

    def __init__(self, path: str, kind: type[TableFile]) -> None:
        self.path, self._kind = path, kind
        self._open = ExitStack()
        self._file: IO[bytes] | None = None
        self._columns: list[str] | None = None
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = None
        self._held = range(-1, -1)  # the rows of the batch
        self._damaged: dict[int, tuple[int, str]] = {}  # by group: the first lost row, and why
        with ExitStack() as on_error:
            on_error.enter_context(self)
            file = self._opened()
            with parsing():
                self.table = kind(file)
            on_error.pop_all()
        self._starts = [0, *accumulate(max(rows, 0) for rows in self.table.group_rows)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._starts[-1]

    def close(self) -> None:
        """Close the file, and raise StoreError if any read of it has failed."""
        self._file, self._batches, self._batch, self._held = None, iter(()), None, range(-1, -1)
        self._open.close()

    def select(self, columns: list[str] | None) -> None:
        """Read only these columns from now on."""
        self._columns, self._held, self._damaged = columns, range(-1, -1), {}

    def batch_at(self, row: int) -> tuple[Any, int]:
        """Return the batch that holds a row, and the row's index in it. Raise DamagedError."""
        if row not in self._held:
            group = bisect_right(self._starts, row) - 1
            if group not in self._damaged or row < self._damaged[group][0]:
                self._advance(row, group)
            if row not in self._held:
                raise DamagedError(f"damaged {self.table.group_name}: {self._damaged[group][1]}")
        return self._batch, row - self._held.start

    def __iter__(self) -> Iterator[tuple[range, Any]]:
        """Yield each batch with its rows. Lost rows come with a DamagedError in its place."""
        row = 0
        while row < len(self):
            try:
                batch, stop = self.batch_at(row)[0], self._held.stop
            except DamagedError as error:
                batch, stop = error, self._starts[bisect_right(self._starts, row)]
            yield range(row, stop), batch
            row = stop

    def _opened(self) -> IO[bytes]:
        # Arrow's own local files are not used, since their I/O errors look like damage.
        if self._file is None:
            file = storage.open_file(self.path, sequential=self._kind.is_read_sequentially)
            self._file = self._open.enter_context(file)
        return self._file

    def _advance(self, row: int, group: int) -> None:
        start, stop = self._starts[group : group + 2]
        if not start < self._held.stop <= row:
            self._batches = self.table.batches(self._opened(), group, self._columns)
            self._held = range(start, start)
        try:
            while row >= self._held.stop:
                with parsing():
                    self._batch = None  # frees its memory first
                    self._batch = next(self._batches, None)
                    if self._batch is None or self._held.stop + len(self._batch) > stop:
                        raise ValueError("it does not have the stated number of rows")
                self._held = range(self._held.stop, self._held.stop + len(self._batch))
        except DamagedError as error:
            first_lost = self._held.stop
            self.close()  # Arrow may have turned a StoreError into this error.
            self._damaged[group] = first_lost, str(error)
