"""`gpu-blur quarantine --undo`: moves photos back."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from gpu_blur import storage
from gpu_blur.destinations.quarantine import journal, moving
from gpu_blur.destinations.quarantine.journal import Group
from gpu_blur.destinations.quarantine.plan import lies_in
from gpu_blur.errors import UsageError
from gpu_blur.results.lease import Lease
from gpu_blur.sources.companions import split_path
from gpu_blur.sources.names import QUARANTINE_JOURNAL, is_image_name
from gpu_blur.status import describe
from gpu_blur.storage import PathLike


class Undone(NamedTuple):
    """The result of an undo."""

    files: int
    problems: list[str]


def undo_quarantine(folder: PathLike, photos: Iterable[PathLike] = ()) -> Undone:
    """Move everything in a quarantine back, or only `photos`, by their old or their new paths.

    `folder` may also be a photo or a subfolder in a quarantine.
    """
    given = storage.absolute(folder)
    above = (
        own for own in storage.with_parents(given) if os.path.isfile(f"{own}/{QUARANTINE_JOURNAL}")
    )
    top = next(above, given)
    chosen = [*map(storage.absolute, photos), *[given] * (top != given)]
    groups = journal.read(top)
    if chosen:
        groups = _chosen(groups, chosen, top)
    with Lease(top) as lease:
        before = sum(os.path.lexists(move.target) for group in groups for move in group.moves)
        moving.mend(top)
        waiting = [(group, own) for group in groups if (own := _still_away(group, top)).moves]
        for disk in {group.disk for group, _ in waiting}:
            disk.check()
        images_in = cache(_images_by_stem)
        obstacles = (
            (own.moves[0].origin, _obstacle(group, own, images_in)) for group, own in waiting
        )
        problems = {path: cause for path, cause in obstacles if cause}
        free = (own for _, own in waiting if own.moves[0].origin not in problems)
        problems |= moving.move_groups(top, free, back=True)
        lease.check()
    after = sum(os.path.lexists(move.target) for group in groups for move in group.moves)
    known = {move.target for group in groups for move in group.moves}
    if not chosen:
        strays = filter(is_image_name, set(journal.files_in(top)) - known)
        problems |= dict.fromkeys(sorted(strays), "the journal does not say where it came from")
    return Undone(before - after, [f"{path} ({cause})" for path, cause in problems.items()])


def _chosen(groups: list[Group], paths: list[str], folder: str) -> list[Group]:
    found, unused = [], set(paths)
    for group in groups:
        places = {
            own
            for move in group.moves
            for path in move[:2]
            for own in storage.with_parents(str(path))
        }
        if not places.isdisjoint(paths):
            found.append(group)
            unused -= places
    if unused:
        raise UsageError(f"{min(unused)} is not a photo of the quarantine {folder}")
    return found


def _still_away(group: Group, folder: str) -> Group:
    away = [
        own for own in group.moves if os.path.lexists(own.target) and lies_in(own.target, folder)
    ]
    return group._replace(moves=away)


def _obstacle(
    group: Group, away: Group, images_in: Callable[[str], dict[str, set[str]]]
) -> str | None:
    """An old sidecar must not come to lie beside a new photo of the same name."""
    try:
        if not all(map(moving.is_free, away.moves)):
            return "another file has taken its place"
        origins = {move.origin for move in group.moves}
        has_sidecar = not all(is_image_name(move.origin) for move in away.moves)
        for folder, stem, _ in map(split_path, origins if group.is_whole and has_sidecar else ()):
            if others := images_in(folder)[stem.lower()] - origins:
                return f"its sidecars would pass to {min(others)}"
    except OSError as error:
        return describe(error)
    return None


def _images_by_stem(folder: str) -> dict[str, set[str]]:
    found = defaultdict(set)
    for name in filter(is_image_name, storage.names_in(folder)):
        found[split_path(name)[1].lower()].add(folder + name)
    return found
