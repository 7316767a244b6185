"""The journal in a quarantine: one line for each file that was to be moved into it."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.sources.companions import sidecar_stems, split_path
from gpu_blur.sources.names import QUARANTINE_JOURNAL

_WITNESSES = 8


class Disk(NamedTuple):
    """Shows later whether a part of the archive is there, and not only its bare mount point."""

    folder: str
    inode: int = 0
    mount: str = ""
    names: tuple[str, ...] = ()  # some that stay in the folder

    @classmethod
    def of(cls, folder: str, root: str, moving: set[str]) -> "Disk":
        """Describe the disk that a folder of the archive at `root` lies on."""
        mount = next(filter(os.path.ismount, storage.with_parents(os.path.realpath(folder))))
        top = mount if storage.is_inside(mount, os.path.realpath(root)) else root
        staying = (n for n in sorted(os.listdir(top)) if n[0] != "." and f"{top}/{n}" not in moving)
        return cls(top, os.stat(top).st_ino, mount, tuple(staying)[:_WITNESSES])

    def check(self) -> None:
        """Raise UsageError if it is not mounted."""
        present = set(storage.names_in(self.folder))
        is_same = (
            os.path.isdir(self.folder)
            and os.stat(self.folder).st_ino == self.inode
            and os.path.ismount(self.mount)
        )
        if not (is_same or (present & set(self.names) if self.names else present)):
            sign = f"has no {self.names[0]}" if self.names else "is absent or empty"
            remedy = "that name" if self.names else "any name"
            raise UsageError(
                f"the archive seems not to be mounted: {self.folder} {sign}. Mount it; "
                f"or if this is the right place, make a folder of {remedy} in it"
            )


class Move(NamedTuple):
    """One file's two places."""

    origin: str
    target: str
    modified: int | None = None  # in nanoseconds, since another disk may round it


class Group(NamedTuple):
    """The files of one photo, which move together."""

    moves: list[Move]
    disk: Disk
    is_whole: bool = True  # Format 1 could leave a namesake behind.


def lines_for(groups: Iterable[Group], folder: str) -> bytes:
    """Return the journal's lines for some photos."""
    lines = (
        {
            "from": move.origin,
            "to": move.target[len(folder) + 1 :],
            "photo": group.moves[0].origin,
            "modified": move.modified,
            "disk": group.disk,
        }
        for group in groups
        for move in group.moves
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def append(folder: str, groups: Iterable[Group]) -> None:
    """Add photos to the journal, before they move."""
    with open(f"{folder}/{QUARANTINE_JOURNAL}", "ab", opener=_open_private) as journal:
        journal.write(b"\n" + lines_for(groups, folder))  # A crash may have left a line open.
        journal.flush()
        os.fsync(journal.fileno())


def read(folder: str, name: str = QUARANTINE_JOURNAL) -> list[Group]:
    """Return the photos of a journal. A file whose line is damaged is found by its place."""
    try:
        lines = storage.read_file(f"{folder}/{name}").split(b"\n")
    except FileNotFoundError as error:
        raise UsageError(f"{folder} is not a quarantine") from error
    parsed = [_parsed(line, folder) for line in lines if line.strip()]
    latest = {own[0].target: own for own in parsed if own}
    roots = {_root_of(move, folder) for move, *_ in latest.values()}
    if not all(parsed) and len(roots) == 1:
        known = {_photo_key(move.origin): rest for move, *rest in latest.values()}
        for path in set(files_in(folder)) - latest.keys():
            move = Move(min(roots) + path[len(folder) :], path)
            photo, disk = known.get(_photo_key(move.origin), (None, Disk(min(roots))))
            latest[path] = move, photo, disk  # type: ignore[assignment]
    photos = defaultdict(list)
    for move, photo, disk in latest.values():
        photos[photo or _photo_key(move.origin)].append((move, photo, disk))
    return [
        Group([move for move, *_ in own], own[0][2], bool(own[0][1])) for own in photos.values()
    ]


def files_in(folder: str) -> list[str]:
    """List the user's files in a quarantine."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return [path for path in paths if not os.path.basename(path).startswith("_gpu_blur")]


def _parsed(line: bytes, folder: str) -> tuple[Move, str | None, Disk] | None:
    try:
        fields: Any = json.loads(line)
        move = Move(
            fields["from"], os.path.normpath(f"{folder}/" + fields["to"]), fields.get("modified")
        )
        if (
            not move.origin.startswith("/")
            or not storage.is_inside(move.target, folder)
            or "\0" in move.origin + move.target
        ):
            return None
        disk = Disk(*fields["disk"]) if "disk" in fields else Disk(_root_of(move, folder))
        return move, fields.get("photo"), disk._replace(names=tuple(disk.names))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _root_of(move: Move, folder: str) -> str:
    return move.origin.removesuffix(move.target[len(folder) :])


def _photo_key(path: str) -> str:
    """Format 1 does not say which files are one photo."""
    folder, stem, extension = split_path(path)
    return folder + min(sidecar_stems(stem, extension), key=len).lower()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)  # It names files in folders that may be private.
