"""Keeps the results of images that have moved, or are mounted at another place."""

import shlex
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map
from gpu_blur.errors import UnfinishedRunError, UsageError
from gpu_blur.results import parts
from gpu_blur.results.export import export_rows
from gpu_blur.results.folder import ResultFolder
from gpu_blur.results.lease import Lease
from gpu_blur.results.marks import move_marks
from gpu_blur.results.parts import Part
from gpu_blur.results.schema import count_rows, entries_of, with_entries
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.changes import has_checksum, is_unchanged
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.shard import Shard
from gpu_blur.storage import Entry, PathLike

_FILES_TRIED = 20
_INPUTS_TRIED = 8


class Relocation(NamedTuple):
    """The result of `relocate`, in numbers of rows."""

    moved: int
    not_found: int  # of those, the rows whose file is absent or different at the new place


def relocate(out: PathLike, old: PathLike, new: PathLike) -> Relocation:
    """Change the paths in the results `out` from under `old` to under `new`. Nothing is decoded.

    If it is interrupted, call it again.
    """
    results, move = StoredResults(out), _Move(storage.absolute(old), storage.absolute(new))
    if move.old == move.new:
        raise UsageError("OLD and NEW are the same")
    files = (entry for table in results.tables() for entry in dict.fromkeys(entries_of(table)))
    some = list(islice(filter(move.applies_to, files), 50 * _FILES_TRIED))
    if not some:
        raise UsageError(f"no path in {results.path} lies in {move.old}")
    if not any(
        storage.is_file(move.path_of(entry.path))
        for entry in some[:: len(some) // _FILES_TRIED + 1]
    ):
        raise UsageError(
            f"the images are not in {move.new}: there is no {move.path_of(some[0].path)}"
        )
    move_marks(
        results.marks_path,
        lambda path: move.path_of(path) if move.applies_to(Entry(path)) else path,
    )
    if results.is_folder:
        with Lease(results.path) as lease:
            _relocate_folder(StoredResults(results.path), move, lease.owner)
    else:
        export_rows(map(move.rows, results.tables()), results.path)
    return Relocation(move.counts["moved"], move.counts["not found"])


def refuse_moved_inputs(folder: ResultFolder, listing: Listing) -> None:
    """Stop a job whose new input is an old one under another name, before it is scored again."""
    before, now = set(folder.record.inputs), set(listing.folders)
    dropped = (path for path in folder.record.inputs if now.isdisjoint(storage.with_parents(path)))
    added = [path for path in listing.folders if before.isdisjoint(storage.with_parents(path))]
    for old in islice(dropped, _INPUTS_TRIED if added else 0):
        inside = (p for p in folder.stored.values() if storage.is_inside(p.first, old))
        part = next((p for p in inside if p.counts), None)
        files = entries_of(parts.read_rows(f"{folder.path}/{part.name}")) if part else ()
        some = [e for e in dict.fromkeys(files) if e.size and storage.is_inside(e.path, old)]
        some = some[:_FILES_TRIED]
        for new in added[:_INPUTS_TRIED]:
            if 2 * sum(_Move(old, new).find(entry)[1] for entry in some) > len(some):
                command = shlex.join(["gpu-blur", "relocate", folder.path, old, new])
                raise UnfinishedRunError(
                    f"{new} seems to be {old} under a new name. To keep its scores, first run: "
                    f"{command} (or pass --prune, to score it again and drop the old rows)"
                )


class _Move:
    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new
        self.counts: Counter[str] = Counter()

    def path_of(self, path: str) -> str:
        if not storage.is_inside(path, self.old):
            return path
        return self.new.rstrip("/") + path[len(self.old.rstrip("/")) :] or "/"

    def applies_to(self, entry: Entry) -> bool:
        if not storage.is_inside(entry.path, self.old):
            return False
        # Where one folder lies in the other, an interrupted call may have moved this row already.
        may_be_moved = storage.is_inside(entry.path, self.new) and storage.is_file(entry.path)
        return not may_be_moved or storage.is_file(self.path_of(entry.path))

    def find(self, scored: Entry) -> tuple[Entry, bool]:
        """Return a file's entry at the new place, and whether that is the same file."""
        moved = scored._replace(path=self.path_of(scored.path))
        now = storage.entry_of(moved.path)
        if now.problem or now.size != scored.size:
            return moved, scored.size is None
        if scored.checksum and now.modified != scored.modified:  # Copying may reset the time.
            is_same = has_checksum(now, scored.checksum)
        else:
            is_same = is_unchanged(moved, now)
        return (now._replace(checksum=scored.checksum) if is_same else moved), is_same

    def rows(self, table: pa.Table) -> pa.Table:
        entries = list(entries_of(table))
        own = list(filter(self.applies_to, dict.fromkeys(entries)))
        threads = storage.REMOTE_THREADS if storage.is_remote(self.new) else 0
        each = threaded_map(self.find, own, threads) if threads else map(self.find, own)
        found = dict(zip(own, each, strict=True))
        self.counts["moved"] += sum(entry in found for entry in entries)
        self.counts["not found"] += sum(not found[e][1] for e in entries if e in found)
        return with_entries(table, [found[e][0] if e in found else e for e in entries])


def _relocate_folder(results: StoredResults, move: _Move, owner: str) -> None:
    """Each step leaves a row for every image, so a finished run stays finished."""
    folder, record, was_finished = results.path, results.record, not results.unfinished
    assert record
    # Where the new place has rows already, as after an interrupted call, those rows stay.
    owners = {
        path: _version(part)
        for part in results.parts()
        if part.first <= move.new + "0" and part.last >= move.new  # "0" follows "/"
        for path in parts.read_rows(f"{folder}/{part.name}")["path"].to_pylist()
        if not storage.is_inside(path, move.old)
    }
    for part in results.parts():
        table = parts.read_rows(f"{folder}/{part.name}")
        if (moved := move.rows(table))["path"].equals(table["path"]):
            continue
        renamed = _renamed(part, moved, record.image_key)
        pairs = zip(table["path"].to_pylist(), moved["path"].to_pylist(), strict=True)
        is_sibling = part.container and owners.get(moved["path"][0].as_py()) == _version(renamed)
        moved = moved.filter([bool(is_sibling) or a == b or b not in owners for a, b in pairs])
        if len(moved):
            renamed = _renamed(part, moved, record.image_key)
            parts.write_part(folder, renamed, moved, owner)
        if not len(moved) or renamed.name != part.name:
            storage.remove(f"{folder}/{part.name}")
    if was_finished:
        record.part_count = len(parts.part_names(folder))
    record.inputs = list(dict.fromkeys(map(move.path_of, record.inputs)))
    record.command = record.command.replace(
        f" {shlex.quote(move.old)} ", f" {shlex.quote(move.new)} "
    )
    record.save(folder, owner)


def _version(part: Part) -> tuple[str | None, int]:
    """The slices of one container have this in common."""
    return part.container, part.slice[1]


def _renamed(part: Part, table: pa.Table, image_key: str | None) -> Part:
    """Return the summary that scoring the table's files would have given the part."""
    entries = list(dict.fromkeys(entries_of(table)))
    shard = Shard(entries[:1], None, *part.slice, image_key) if part.container else Shard(entries)
    paths = [entry.path for entry in entries]
    return replace(
        part,
        key=shard.key,
        first=min(paths),
        last=max(paths),
        container=part.container and shard.content_id,
        counts=count_rows(table),
        tags=part.tags and parts.tags_of(shard),
    )
