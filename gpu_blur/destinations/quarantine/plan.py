"""`gpu-blur quarantine`: decides which photos move, and moves them."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.destinations.archive import GONE, Photo, blurred_photos, is_managed
from gpu_blur.destinations.destination_paths import common_root, path_under, refuse_if_gone
from gpu_blur.destinations.quarantine import journal, moving
from gpu_blur.destinations.quarantine.journal import Disk, Group, Move
from gpu_blur.destinations.selection import Selection
from gpu_blur.errors import StoreError, UsageError
from gpu_blur.results import moved
from gpu_blur.results.lease import Lease
from gpu_blur.results.schema import entries_of
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.names import QUARANTINE_JOURNAL
from gpu_blur.storage import PathLike
from gpu_blur.storage.permissions import make_top_folder
from gpu_blur.threshold import QUARANTINE_THRESHOLD

log = logging.getLogger(__name__)


@dataclass
class QuarantinePlan:
    """The moves of a quarantine."""

    folder: str
    threshold: float
    photos: list[list[Move]] = field(default_factory=list)  # each with all of its files
    scores: dict[str, str] = field(default_factory=dict)  # in words, by path
    left: Counter[str] = field(default_factory=Counter)  # blurred photos that stay, by reason
    problems: list[str] = field(default_factory=list)  # photos that could not be moved


def quarantine(
    out: PathLike,
    to: PathLike,
    *,
    threshold: float | None = None,
    marks: PathLike | None = None,
    max_blur_size: str | None = None,
    yes: bool = False,
    on_plan: Callable[[QuarantinePlan], None] = lambda _: None,
) -> QuarantinePlan:
    """Plan to move the blurred photos of the results in `out` to the folder `to`; `yes` does it."""
    results, folder = StoredResults(out), storage.absolute(to)
    threshold = _default_threshold(results) if threshold is None else threshold
    selection = Selection(threshold, marks=marks, max_blur_size=max_blur_size)
    selection.check(results)
    root = common_root(results)
    _check_folder(folder, results)
    known = moved.read(results.path) if results.is_folder else set()
    refuse_if_gone(
        results, lambda path: os.path.lexists(path_under(folder, root, path)) or path in known
    )
    with ExitStack() as stack:
        if yes:
            make_top_folder(folder, root)
            journal.append(folder, [])
            stack.enter_context(Lease(folder))
            if mended := moving.mend(folder):
                log.info(f"{mended:,} photos of an interrupted move were first put back")
        elif os.path.exists(f"{folder}/{moving.PENDING}"):
            log.warning("an earlier move was interrupted; --yes first mends it, and may move more")
        plan = _plan(results, selection, root, QuarantinePlan(folder, threshold))
        on_plan(plan)
        if yes:
            _apply(plan, results, root)
    return plan


def _default_threshold(results: StoredResults) -> float:
    """It is never under the run's own. An exported file shows that only by its verdicts."""
    if results.threshold is not None:
        return max(results.threshold, QUARANTINE_THRESHOLD)
    sharp = (table.filter(~pc.field("is_blurred"))["blur_score"] for table in results.tables())
    return max([QUARANTINE_THRESHOLD, *(pc.max(scores).as_py() or 0 for scores in sharp)])


def _check_folder(folder: str, results: StoredResults) -> None:
    if storage.is_remote(folder) or is_managed(folder) or storage.is_inside(folder, results.path):
        raise UsageError("the quarantine must be a local folder, outside OUT and any photo library")
    present = set(storage.names_in(folder)) - {"lost+found"}
    if present and QUARANTINE_JOURNAL not in present:
        raise UsageError(f"{folder} is not empty; choose a new folder, or an earlier quarantine")


def _plan(
    results: StoredResults, selection: Selection, root: str, plan: QuarantinePlan
) -> QuarantinePlan:
    photos = blurred_photos(results, selection, root, plan.left)
    for photo in photos:
        targets = [path_under(plan.folder, root, path) for path in photo.files]
        if photo.reason_to_stay == GONE and all(map(os.path.lexists, targets)):
            is_here = any(map(os.path.lexists, photo.files))
            photo.reason_to_stay = GONE if is_here else "in the quarantine already"
        elif any(os.path.lexists(own) or not lies_in(own, plan.folder) for own in targets):
            photo.reason_to_stay = photo.reason_to_stay or "its place in the quarantine is taken"
    _keep_link_targets(results, [photo for photo in photos if not photo.reason_to_stay])
    for photo in photos:
        if photo.reason_to_stay:
            plan.left[photo.reason_to_stay] += 1
            continue
        plan.photos.append(
            [Move(path, path_under(plan.folder, root, path)) for path in photo.files]
        )
        for row in photo.rows:
            if not row.is_mask and (row.is_marked or row.verdict.blur_score is not None):
                plan.scores[row.name] = "mark" if row.is_marked else f"{row.verdict.blur_score:.4f}"
    return plan


def _keep_link_targets(results: StoredResults, photos: list[Photo]) -> None:
    """A photo stays if moving it would break a link that stays."""
    paths = {row.name for photo in photos for row in photo.rows}
    sizes = {row.entry.size for photo in photos for row in photo.rows}
    entries = (entry for table in results.tables(only_files=True) for entry in entries_of(table))
    alike = (entry.path for entry in entries if entry.size in sizes and entry.path not in paths)
    if targets := set(map(os.path.realpath, filter(os.path.islink, alike))):
        for photo in photos:
            if not targets.isdisjoint(os.path.realpath(row.name) for row in photo.rows):
                photo.reason_to_stay = "a link to it stays"


def lies_in(path: str, folder: str) -> bool:
    """Tell whether a file's place is really in a folder, with no link that leads out."""
    return storage.is_inside(os.path.realpath(os.path.dirname(path)), os.path.realpath(folder))


def _apply(plan: QuarantinePlan, results: StoredResults, root: str) -> None:
    origins = {move.origin for photo in plan.photos for move in photo}
    disks: dict[int, Disk] = {}
    groups = []
    for photo in plan.photos:
        try:
            parent = os.path.dirname(photo[0].origin)
            if (device := os.stat(parent).st_dev) not in disks:
                disks[device] = Disk.of(parent, root, origins)
            timed = [own._replace(modified=os.lstat(own.origin).st_mtime_ns) for own in photo]
            groups.append(Group(timed, disks[device]))
        except FileNotFoundError:
            plan.problems.append(f"{photo[0].origin} (it is gone)")
    journal.append(plan.folder, groups)
    try:
        if results.is_folder and origins:
            moved.add(results.path, origins)
    except (OSError, StoreError):
        log.warning(f"{results.path} cannot be written, so the next `score` may need --prune")
    failed = moving.move_groups(plan.folder, groups, back=False)
    plan.problems += [f"{path} ({cause})" for path, cause in failed.items()]
