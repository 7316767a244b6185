"""Copies a tar without its dropped samples."""

import io
import tarfile
import zlib
from contextlib import nullcontext
from itertools import groupby
from posixpath import dirname, join, normpath
from typing import IO

from gpu_blur import storage
from gpu_blur.sources.companions import sample_key
from gpu_blur.sources.containers.base import CreateCopy
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.containers.parquet import ParquetContainer
from gpu_blur.sources.containers.streams import Stream, copy_stream
from gpu_blur.sources.containers.tar_format import (
    BLOCK,
    FILE,
    HARD_LINK,
    LINKS,
    SPARSE,
    STRUCTURE,
    SYMBOLIC_LINK,
    TarMember,
    TarReader,
)
from gpu_blur.sources.containers.tar_links import Links, open_with_links, temporary_file
from gpu_blur.sources.containers.tar_members import content_of, holder_of, is_tar, open_inner_tar
from gpu_blur.status import Rejected
from gpu_blur.storage import Entry

_RECORD_BYTES = 20 * BLOCK
_NAME_SLOTS = 2**22


def copy_tar(entry: Entry, kept: MemberFilter, create: CreateCopy) -> list[str]:
    """Write the copy of a tar and of its table of metadata, and return what was lost."""
    lost = _copy_metadata(entry.path, kept, create)
    # The tar is closed first, so that a fault in reading it discards the copy.
    with create(entry.path) as file, open_with_links(entry) as (reader, links):
        return lost + _Copier(reader, links, kept).write(file)


class _Copier:
    """Copies one tar, which may lie inside another."""

    def __init__(
        self, reader: TarReader, links: Links, kept: MemberFilter, prefix: str = "", depth: int = 0
    ) -> None:
        self._reader, self._links, self._kept = reader, links, kept
        self._prefix, self._depth = prefix, depth
        self._lost: list[str] = []
        # By a hash of the name, so that memory is fixed. A clash only turns a link into a file.
        self._is_written = bytearray(b"\1") * _NAME_SLOTS

    def write(self, file: IO[bytes]) -> list[str]:
        """Write the copy, and return what was lost."""
        reader, written = self._reader, 0
        with reader.compression.writer(file) if reader.compression else nullcontext(file) as sink:
            for _, members in groupby(reader, lambda member: sample_key(member.name)):
                # A sample is held back until it is known to be complete.
                with temporary_file() as sample:
                    try:
                        for member in members:
                            self._write_member(member, sample)
                    except EOFError:
                        self._lost.append(f"{self._prefix}{member.name} (the tar ends inside it)")
                        break
                    written += sample.tell()
                    sample.seek(0)
                    copy_stream(sample, sink)
            sink.write(bytes(2 * BLOCK + -(written + 2 * BLOCK) % _RECORD_BYTES))
        if reader.damage:
            self._lost.append(f"{self._prefix or 'a part'} (damaged tar: {reader.damage.cause})")
        return self._lost

    def _write_member(self, member: TarMember, out: IO[bytes]) -> None:
        name, start = self._prefix + member.name, out.tell()
        try:
            if is_tar(member) and self._write_inner_tar(member, out):
                pass
            elif member.kind in STRUCTURE:
                _write(member.headers, self._reader.data_of(member), member.size, out)
            elif self._kept.keeps(name):
                self._write_kept(member, out)
                for added, data in self._kept.added_after(name):
                    headers = _file_headers(member, len(data), added.removeprefix(self._prefix))
                    _write(headers, io.BytesIO(data), len(data), out)
        except Rejected as rejection:
            self._lost.append(f"{name} ({rejection})")
        self._is_written[_slot(member.name)] &= out.tell() > start

    def _write_kept(self, member: TarMember, out: IO[bytes]) -> None:
        data = self._reader.data_of(member)
        if member.kind in LINKS and not self._can_stay_link(member):
            self._write_as_file(member, out)
        elif member.kind not in LINKS + SPARSE and (
            edit := self._kept.editor(self._prefix + member.name)
        ):
            with temporary_file() as old, temporary_file() as new:
                copy_stream(data, old)
                if old.tell() == member.size and edit(old, new):
                    size = new.tell()
                    new.seek(0)
                    _write(_file_headers(member, size), new, size, out)
                else:
                    old.seek(0)
                    _write(member.headers, old, member.size, out)
        else:
            _write(member.headers, data, member.size, out)

    def _write_inner_tar(self, member: TarMember, out: IO[bytes]) -> bool:
        """Write a filtered copy of a tar inside this one. Return False if it cannot be opened."""
        prefix, depth = f"{self._prefix}{member.name}/", self._depth + 1
        try:
            target, inner = open_inner_tar(member, self._reader, self._links, depth)
        except Rejected:
            return False
        with self._links.inside(target) as links, temporary_file() as copy:
            self._lost += _Copier(inner, links, self._kept, prefix, depth).write(copy)
            size = copy.tell()
            copy.seek(0)
            _write(_file_headers(member, size), copy, size, out)
        return True

    def _can_stay_link(self, link: TarMember) -> bool:
        """Tell whether a link leads to the same in the copy."""
        if link.kind == HARD_LINK:
            return bool(self._is_written[_slot(link.link)])
        if not (target := self._links.target_of(link)):
            return True
        named = normpath(join(dirname(link.name), link.link))
        return named == normpath(target.name) and self._kept.keeps_every(self._prefix + target.name)

    def _write_as_file(self, link: TarMember, out: IO[bytes]) -> None:
        """Write a link's target in the link's place."""
        target = holder_of(link, self._links)
        data, size = self._links.data_of(target), target.size
        if target.kind == SPARSE:
            if isinstance(content := content_of(link, self._reader, self._links), Rejected):
                raise content
            data, size = io.BytesIO(content), len(content)
        _write(_file_headers(link, size), data, size, out)


def _slot(name: str) -> int:
    return zlib.crc32(normpath(name).encode()) % _NAME_SLOTS


def _write(headers: bytes, data: Stream, size: int, out: IO[bytes]) -> None:
    """Write one member. Raise EOFError if its data is truncated."""
    end = out.tell() + len(headers) + size
    out.write(headers)
    copy_stream(data, out)
    if out.tell() < end:
        raise EOFError
    out.write(bytes(-size % BLOCK))


def _file_headers(member: TarMember, size: int, name: str | None = None) -> bytes:
    """Return headers for an ordinary file with a member's owner, time and by default name."""
    try:
        info = tarfile.TarInfo.frombuf(member.header, "utf-8", "surrogateescape")
    except tarfile.HeaderError:  # It checks fields that the reader has no use for.
        info = tarfile.TarInfo()
    if member.kind == SYMBOLIC_LINK:
        info.mode = 0o644  # A link's own mode lets everyone write.
    info.name = name or member.raw_name.decode(errors="surrogateescape")
    info.type, info.size, info.linkname = FILE, size, ""
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def companion_table(path: str) -> str | None:
    """Return img2dataset's 00000.parquet, which describes 00000.tar's samples, if there is one."""
    table = path[: path.lower().rfind(".t")] + ".parquet"
    # A signed web address gives no right to look beside it.
    is_there = (
        path == storage.without_query(path) and ParquetContainer().holds_images(table) is False
    )
    return table if is_there else None


def _copy_metadata(path: str, kept: MemberFilter, create: CreateCopy) -> list[str]:
    if not (table := companion_table(path)):
        return []
    lost = ParquetContainer().copy_by_key(table, kept, create)
    return [f"its metadata, {table}: {problem}" for problem in lost]
