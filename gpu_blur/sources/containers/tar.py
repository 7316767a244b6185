"""Images in tars, WebDataset's among them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, repeat
from typing import Any

from gpu_blur.errors import StoreError
from gpu_blur.sources import names
from gpu_blur.sources.companions import can_be_sidecar, sample_key, split_sample_name
from gpu_blur.sources.containers.base import (
    Container,
    CreateCopy,
    DamagedError,
    Member,
    Members,
    Rank,
    Skipped,
    json_fields,
)
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.containers.tar_copy import copy_tar
from gpu_blur.sources.containers.tar_format import STRUCTURE, Damage, TarMember, TarReader, open_tar
from gpu_blur.sources.containers.tar_links import Links, open_with_links
from gpu_blur.sources.containers.tar_members import (
    TAR_ENDINGS,
    content_of,
    is_image,
    is_tar,
    open_inner_tar,
)
from gpu_blur.sources.containers.tar_samples import WORD_FIELD, ImageChoice
from gpu_blur.sources.containers.tar_search import find_in_tar
from gpu_blur.sources.shard import Shard, ShardSizes
from gpu_blur.status import Rejected, Status
from gpu_blur.storage import Entry

# A member, and whether it belongs to this slice.
_Assigned = Iterable[tuple[TarMember, bool]]


class TarContainer(Container):
    """A plain or compressed tar. Adjacent members that share a WebDataset key are one sample."""

    name = "tar"
    endings = TAR_ENDINGS
    least_remote_slice_bytes = 2**28  # Finding a slice means downloading what is before it.

    def members(self, shard: Shard) -> Members:
        """Yield the images of this slice. A tar inside the tar belongs to one slice."""
        (entry,) = shard.entries
        choice = ImageChoice(entry.path, shard.image_key, sees_start=shard.slice == 0)
        with open_with_links(entry, shard.offset or 0) as (reader, links):
            assigned: _Assigned
            if shard.slices == 1:
                assigned = zip(reader, repeat(True))
            else:
                assigned = (_in_turns if reader.compression else _by_offset)(reader, shard, choice)
            yield from _walk(assigned, reader, links, shard, choice)
        if reader.damage and _reports(reader.damage, shard, bool(reader.compression)):
            raise DamagedError(reader.damage.cause)

    def copy(self, entry: Entry, kept: MemberFilter, create: CreateCopy) -> list[str]:
        """Copy the kept samples' headers and data as they are, compressed as they were."""
        return copy_tar(entry, kept, create)

    def find(self, entry: Entry, name: str, rank: Rank) -> bytes | None:
        """Read one image of an uncompressed tar."""
        return find_in_tar(entry, name, rank)

    def records(self, entry: Entry, columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the fields of each JSON member."""
        with open_with_links(entry) as (reader, links):
            for member in reader:
                if member.name.lower().endswith(".json"):
                    yield member.name, json_fields(content_of(member, reader, links))

    def slice_count(self, entry: Entry, sizes: ShardSizes) -> int:
        """Say how many tasks share the tar: few, if each has to decompress all of it."""
        slices = super().slice_count(entry, sizes)
        return min(slices, sizes.stream_slices) if _is_compressed(entry.path) else slices

    def locate(self, shard: Shard, earlier: Shard | None) -> Shard:
        """Find the last member before a slice, so that no worker walks the tar from its top."""
        (entry,) = shard.entries
        if not shard.slice or _is_compressed(entry.path):
            return shard
        offset, start = (earlier and earlier.offset) or 0, _span(shard).start
        # Any earlier member is a valid start. The worker meets a lasting fault, and reports it.
        with suppress(StoreError, FileNotFoundError), open_tar(entry.path, offset) as reader:
            if reader.compression:  # misnamed
                return shard
            reader.skip_towards(start)
            for member in reader:
                if member.offset >= start:
                    break
                offset = member.offset
        return replace(shard, offset=offset)


def _is_compressed(path: str) -> bool:
    return names.extension(path) != "tar"


def _span(shard: Shard) -> range:
    """Return the offsets that belong to a slice of an uncompressed tar."""
    span = shard.share_of(shard.entries[0].size or 0)
    return range(span.start, 2**64) if shard.slice + 1 == shard.slices else span


def _unit(name: str, choice: ImageChoice) -> str:
    """Return a key for the adjacent members that stay in one slice.

    It is the sample's key, except that a series such as cat.1.jpg, cat.2.jpg can be split. Stored
    parts depend on this rule.
    """
    key, field = split_sample_name(name)
    is_in_series = "." in field and not choice.is_by_field and not WORD_FIELD.fullmatch(field)
    return name.rpartition(".")[0] if is_in_series and names.is_image_name(name) else key


def _by_offset(reader: TarReader, shard: Shard, choice: ImageChoice) -> _Assigned:
    """Give a slice the units that start in its span, and show it the member after them."""
    span, unit, start = _span(shard), None, 0
    for member in reader:
        if unit != (unit := _unit(member.name, choice)):
            start = member.offset
        yield member, start in span
        if start >= span.stop and not choice.needs_more:
            return


def _in_turns(reader: TarReader, shard: Shard, choice: ImageChoice) -> _Assigned:
    """Give the units to the slices in turn, since each slice has to decompress all of them."""
    unit, number = None, -1
    # The rows of a repeated name are told apart by their order, so they stay in one slice.
    owners: dict[int, int] = {}
    for member in reader:
        number += unit != (unit := _unit(member.name, choice))
        owner = number % shard.slices
        if is_image(member) or is_tar(member):
            owner = owners.setdefault(hash(member.name), owner)
        yield member, owner == shard.slice


def _reports(damage: Damage, shard: Shard, is_compressed: bool) -> bool:
    """Tell whether this slice reports the damage that it met. Only a tar's first is reported."""
    if is_compressed:
        return shard.slice + 1 == shard.slices
    if damage.offset not in _span(shard):
        return False
    if not shard.offset:
        return True
    with open_tar(shard.entries[0].path) as reader:
        next((member for member in reader if reader.damage or member.offset >= shard.offset), None)
    return reader.damage is None


def _walk(
    assigned: _Assigned,
    reader: TarReader,
    links: Links,
    shard: Shard,
    choice: ImageChoice,
    prefix: str = "",
    depth: int = 0,
) -> Iterator[Member | Skipped]:
    """Yield what the slice's members hold, sample by sample."""
    for key, sample in groupby(assigned, lambda pair: sample_key(pair[0].name)):
        fields, others = [], []
        has_sidecar = has_our_image = False
        for member, is_ours in sample:
            name = member.name
            if is_image(member):
                fields.append(field := name[len(key) + 1 :])
                has_our_image |= is_ours
                if is_ours and choice.takes(field):
                    yield prefix + name, partial(content_of, member, reader, links)
            elif is_tar(member):
                if is_ours:
                    yield from _inner_tar(member, reader, links, shard, prefix + name, depth + 1)
            elif member.kind not in STRUCTURE and not name.endswith("/"):
                has_sidecar |= name.rfind(".") == len(key)
                if is_ours:
                    others.append(name)
        if fields:
            choice.check(key, fields, has_sidecar=has_sidecar, is_ours=has_our_image)
        for name in others:
            if not fields or not can_be_sidecar(name):
                yield Skipped(names.skip_label(name))
    choice.finish()


def _inner_tar(
    member: TarMember, reader: TarReader, links: Links, shard: Shard, name: str, depth: int
) -> Iterator[Member | Skipped]:
    """Yield what a tar inside the tar holds. A fault of its own gets a row with its name."""
    try:
        target, inner = open_inner_tar(member, reader, links, depth)
    except Rejected as rejection:
        fault = rejection.with_traceback(None)
        yield name, lambda: fault
        return
    choice = ImageChoice(f"{name} in {shard.entries[0].path}", shard.image_key, sees_start=True)
    has_rows = False
    with links.inside(target) as inner_links:
        members = zip(inner, repeat(True))
        for found in _walk(members, inner, inner_links, shard, choice, f"{name}/", depth):
            has_rows |= not isinstance(found, Skipped)
            yield found
    if inner.damage:
        yield name, partial(Rejected, Status.UNREADABLE, f"damaged tar: {inner.damage.cause}")
    elif not has_rows:
        yield Skipped(TarContainer().label_if_empty(name))
