"""Moves the files of a photo together, in a way that survives being killed at any step."""

import errno
import filecmp
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.destinations.quarantine import journal
from gpu_blur.destinations.quarantine.journal import Group, Move
from gpu_blur.sources.names import QUARANTINE_JOURNAL
from gpu_blur.status import describe
from gpu_blur.storage.permissions import make_folder_like

PENDING = "_gpu_blur_pending.jsonl"  # the photos that are being moved
_OWNER = "quarantine"
_BATCH = 256
_ROUNDING_NS = 2 * 10**9  # as on FAT


def move_groups(folder: str, groups: Iterable[Group], *, back: bool) -> dict[str, str]:
    """Move photos in or back. Return why some could not be moved, by their first file."""
    problems = {}
    for some in batched(groups, _BATCH):
        with storage.atomic_write(
            f"{folder}/{PENDING}", like=f"{folder}/{QUARANTINE_JOURNAL}"
        ) as file:
            file.write(journal.lines_for(some, folder))
        _sync(folder)
        for group in some:
            try:
                _move_together(group, back)
            except OSError as error:
                if isinstance(error.__cause__, OSError):  # It is split, so PENDING must stay.
                    raise
                problems[group.moves[0].origin] = describe(error)
        storage.remove(f"{folder}/{PENDING}")
    return problems


def mend(folder: str) -> int:
    """Put each photo that an interruption has split back in the archive. Return how many."""
    if not os.path.exists(f"{folder}/{PENDING}"):
        return 0
    groups, mended = journal.read(folder, PENDING), 0
    for disk in {group.disk for group in groups}:
        disk.check()
    for parent in {os.path.dirname(path) for g in groups for move in g.moves for path in move[:2]}:
        for name in storage.names_in(parent):
            if name.startswith(f"{storage.TEMPORARY_PREFIX}{_OWNER}-"):
                storage.remove(f"{parent}/{name}")
    for group in groups:
        away = [move for move in group.moves if os.path.lexists(move.target)]
        home = [move for move in group.moves if os.path.lexists(move.origin)]
        if away and home and all(map(is_free, away)):
            for move in away:
                _move_back(move)
            mended += 1
    storage.remove(f"{folder}/{PENDING}")
    return mended


def is_free(move: Move) -> bool:
    """Tell whether a file's place in the archive is empty, or holds an exact copy of it."""
    if not os.path.lexists(move.origin):
        return True
    links = [
        os.readlink(path) if os.path.islink(path) else None for path in (move.origin, move.target)
    ]
    if any(links):
        return links[0] == links[1]
    is_one_place = os.path.realpath(move.origin) == os.path.realpath(move.target)
    filecmp.clear_cache()
    return not is_one_place and filecmp.cmp(move.origin, move.target, shallow=False)


def _move_together(group: Group, back: bool) -> None:
    steps: tuple[Callable[[Move], None], ...] = (_move_in, _move_back)
    do, reverse = steps[::-1] if back else steps
    done = []
    try:
        for move in group.moves:
            do(move)
            done.append(move)
    except OSError as error:
        try:
            for move in done:
                reverse(move)
        except OSError as second:
            raise second from error
        raise


def _move_in(move: Move) -> None:
    _move(move.origin, move.target)


def _move_back(move: Move) -> None:
    if os.path.lexists(move.origin) and is_free(move):
        os.remove(move.target)  # An interrupted move had made its copy.
    else:
        _move(move.target, move.origin)
    if move.modified and not os.path.islink(move.origin):
        now = os.stat(move.origin)
        if 0 < abs(now.st_mtime_ns - move.modified) <= _ROUNDING_NS:
            with suppress(OSError):
                os.utime(move.origin, ns=(now.st_atime_ns, move.modified))


def _move(source: str, target: str) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "another file has taken its place")
    make_folder_like(os.path.dirname(target), os.path.dirname(source))
    try:
        os.rename(source, target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    # To another disk: the original goes only once its copy is safely there.
    if os.path.islink(source):
        os.symlink(os.readlink(source), target)
    else:
        with (
            open(source, "rb") as file,
            storage.atomic_write(target, _OWNER, like=source, with_times=True) as copy,
        ):
            shutil.copyfileobj(file, copy, 2**20)
    _sync(os.path.dirname(target))
    try:
        os.remove(source)
    except OSError:
        os.remove(target)
        raise


def _sync(folder: str) -> None:
    with suppress(OSError):  # Not every file system can.
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
