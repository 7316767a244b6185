"""Images in zips."""

import copy
import io
import threading
import zipfile
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import IO, Any

from gpu_blur import storage
from gpu_blur.decode.limits import MAX_MEMBER_BYTES, too_many_bytes
from gpu_blur.sources import names
from gpu_blur.sources.companions import can_be_sidecar, sample_key
from gpu_blur.sources.containers import zip_format
from gpu_blur.sources.containers.base import (
    Container,
    CreateCopy,
    DamagedError,
    Members,
    Rank,
    Skipped,
    json_fields,
)
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.shard import Shard
from gpu_blur.status import Rejected, Status
from gpu_blur.storage import Entry

_NO_DIRECTORY = "it is truncated or has no directory"
_directory_lock = threading.Lock()


class ZipContainer(Container):
    """A zip. Its members can be read in any order."""

    name = "zip"
    endings = (".zip",)

    def members(self, shard: Shard) -> Members:
        """Yield the images whose headers lie in this slice's share of the bytes."""
        (entry,) = shard.entries
        members, is_whole = _directory(entry)
        size = entry.size or 1
        span = shard.share_of(size)
        with storage.open_file(entry.path, size=entry.size) as file:
            for member in members:
                offset = min(max(member.header_offset, 0), size - 1)
                if offset in span and names.is_image_name(member.filename):
                    yield member.filename, partial(_content, file, member)
        if shard.slice == 0:
            yield from _skipped([member.filename for member in members])
            if not is_whole:
                raise DamagedError(_NO_DIRECTORY)

    def copy(self, entry: Entry, kept: MemberFilter, create: CreateCopy) -> list[str]:
        """Copy the kept members, and all folders."""
        members, is_whole = _directory(entry)
        lost = [] if is_whole else [f"a part (damaged zip: {_NO_DIRECTORY})"]
        with (
            create(entry.path) as out,
            storage.open_file(entry.path, size=entry.size) as file,
            zipfile.ZipFile(out, "w") as target,
        ):
            for member in members:
                if member.filename.endswith("/") or kept.keeps(member.filename):
                    content = _content(file, member)
                    if not isinstance(content, bytes):
                        lost.append(f"{member.filename} ({content})")
                        continue
                    edit, edited = kept.editor(member.filename), io.BytesIO()
                    if edit and edit(io.BytesIO(content), edited):
                        content = edited.getvalue()
                    target.writestr(_for_copy(member), content)
            for name, content in kept.added_at_end():
                target.writestr(name, content, zipfile.ZIP_DEFLATED)
        return lost

    def find(self, entry: Entry, name: str, rank: Rank) -> bytes | Rejected | None:
        """Read one image by the directory."""
        with _directory_lock:  # Many threads ask at once, and a large directory takes a second.
            member = _by_name(entry).get(name)
        with storage.open_file(entry.path, sequential=False, size=entry.size) as file:
            return _content(file, member) if member else None

    def records(self, entry: Entry, columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the fields of each JSON member."""
        with storage.open_file(entry.path, size=entry.size) as file:
            for member in _directory(entry)[0]:
                if member.filename.lower().endswith(".json"):
                    yield member.filename, json_fields(_content(file, member))


class _LegacyInfo(zipfile.ZipInfo):
    """Writes its name's bytes back as they were, where `zipfile` would change them to UTF-8."""

    __slots__ = ()

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:  # noqa: N802
        return self.filename.encode("cp437"), self.flag_bits


def _for_copy(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    member = copy.copy(member)
    if zip_format.has_legacy_name(member):
        member.__class__ = _LegacyInfo
    if member.compress_type in (zip_format.DEFLATE64, zip_format.ZSTD):  # Few programs read these.
        member.compress_type = zipfile.ZIP_DEFLATED
    return member


@lru_cache(maxsize=1)  # for the next slice; an error is not cached
def _directory(entry: Entry) -> tuple[list[zipfile.ZipInfo], bool]:
    with storage.open_file(entry.path, size=entry.size) as file:
        return zip_format.read_directory(file)


@lru_cache(maxsize=8)
def _by_name(entry: Entry) -> dict[str, zipfile.ZipInfo]:
    return {member.filename: member for member in reversed(_directory(entry)[0])}


def _skipped(members: list[str]) -> Members:
    others = [name for name in members if not name.endswith("/") and not names.is_image_name(name)]
    keys = {sample_key(name) for name in members if names.is_image_name(name)} if others else ()
    for name in others:
        if sample_key(name) not in keys or not can_be_sidecar(name):
            yield Skipped(names.skip_label(name))


def _content(file: IO[bytes], member: zipfile.ZipInfo) -> bytes | Rejected:
    if member.file_size > MAX_MEMBER_BYTES:
        return too_many_bytes(member.file_size, MAX_MEMBER_BYTES)
    if member.flag_bits & zip_format.ENCRYPTED:
        return Rejected(Status.UNREADABLE, "the zip member is encrypted")
    try:
        return zip_format.unpacked(file, member)
    except DamagedError as error:
        return Rejected(Status.UNREADABLE, f"damaged zip member: {error}")
