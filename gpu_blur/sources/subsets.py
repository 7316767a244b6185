"""Copies a container with only some of its images, and everything that belongs to those."""

import copy
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from gpu_blur.concurrency import batched
from gpu_blur.sources import parquet, store
from gpu_blur.sources import zip as zip_source
from gpu_blur.sources.store import Entry
from gpu_blur.sources.tar import split_name
from gpu_blur.sources.tar_format import BLOCK, Member, TarReader, open_tar

_COPY_BYTES = 8 * 2**20
_HELD_BYTES = 64 * 2**20
_TAR_RECORD = 20 * BLOCK


class Choice:
    """An image follows its own verdict, and any other member its sample's."""

    def __init__(self, verdicts: Iterable[tuple[str, bool]], *, keeps_imageless: bool) -> None:
        self._verdicts: dict[str, deque[bool]] = {}  # A tar can hold one name twice.
        self._keeps_imageless = keeps_imageless
        self.samples: dict[str, bool] = {}
        self.lost: list[str] = []  # kept members that could not be copied
        for name, is_kept in verdicts:
            self._verdicts.setdefault(name, deque()).append(is_kept)
            key = split_name(name)[0]
            self.samples[key] = is_kept or self.samples.get(key, False)

    def keeps(self, name: str) -> bool:
        if own := self._verdicts.get(name):
            return own.popleft()
        return self.samples.get(split_name(name)[0], self._keeps_imageless)


def copy_tar(entry: Entry, choice: Choice, out: IO[bytes]) -> None:
    """Headers and data are copied as they are, and compressed as they were."""
    with open_tar(entry.path) as reader:
        unclosed = _Unclosed(out)
        with reader.compression(unclosed, "wb") if reader.compression else nullcontext(out) as sink:
            written, dropped = 0, set()
            for _, members in groupby(_until_cut(reader), lambda m: split_name(m.name)[0]):
                # A sample is held back until it is known to be whole.
                with SpooledTemporaryFile(_HELD_BYTES) as sample:
                    try:
                        for member in members:
                            is_dangling = member.kind == b"1" and member.link in dropped
                            if member.kind in b"5g" or (
                                choice.keeps(member.name) and not is_dangling
                            ):
                                for block in _blocks(reader, member):
                                    sample.write(block)
                            else:
                                dropped.add(member.name)
                    except EOFError:
                        choice.lost.append(f"{member.name} (the tar ends inside it)")
                        break
                    written += sample.tell()
                    sample.seek(0)
                    shutil.copyfileobj(sample, sink, _COPY_BYTES)
            sink.write(bytes(2 * BLOCK + -(written + 2 * BLOCK) % _TAR_RECORD))


def _blocks(reader: TarReader, member: Member) -> Iterator[bytes]:
    yield member.headers
    padded = member.size + -member.size % BLOCK
    for start in range(0, padded, _COPY_BYTES):
        yield reader.data(min(_COPY_BYTES, padded - start))


def _until_cut(reader: TarReader) -> Iterator[Member]:
    with suppress(EOFError):
        yield from reader


class _Unclosed:
    """Arrow's compressor closes the file that it writes to, which is not its to close."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.write, self.flush = file.write, lambda: None

    def close(self) -> None:
        pass


def copy_zip(entry: Entry, choice: Choice, out: IO[bytes]) -> None:
    with store.open_file(entry.path) as file, zipfile.ZipFile(out, "w") as target:
        for member in zip_source.directory(entry)[0]:
            if member.is_dir() or choice.keeps(member.filename):
                content = zip_source.content(file, member)
                if isinstance(content, bytes):
                    target.writestr(copy.copy(member), content)
                else:
                    choice.lost.append(f"{member.filename} ({content})")


def copy_parquet(entry: Entry, choice: Choice, out: IO[bytes]) -> None:
    def mask(batch: Any, first: int) -> list[bool]:
        return [choice.keeps(str(row)) for row in range(first, first + len(batch))]

    copy_rows(entry.path, mask, out)


def copy_rows(path: str, mask: Callable[[Any, int], list[bool]], out: IO[bytes]) -> None:
    """`mask` gets each record batch and the number of its first row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def kept(file: Any) -> Iterator[Any]:
        first = 0
        for batch in parquet.batches(file):
            if len(chosen := batch.filter(pa.array(mask(batch, first), pa.bool_()))):
                yield chosen
            first += len(batch)

    with parquet.open_parquet(path) as file, pq.ParquetWriter(out, file.schema_arrow) as writer:
        for group in batched(kept(file), 2**20, lambda batch: batch.nbytes, _HELD_BYTES):
            writer.write_table(pa.Table.from_batches(group))


COPIERS = {"tar": copy_tar, "zip": copy_zip, "parquet": copy_parquet}
