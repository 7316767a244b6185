"""Moves blurred photos out of an archive, and back. Nothing is deleted or written over."""

import errno
import json
import os
import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from gpu_blur.decode.formats import RAW_EXTENSIONS
from gpu_blur.errors import UsageError
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.places import common_root, place_under
from gpu_blur.review.selection import Row, Selection, has_changed
from gpu_blur.sources import names, store, writing
from gpu_blur.sources.listing import Input
from gpu_blur.status import DEFAULT_THRESHOLD, QUARANTINE_THRESHOLD, describe

_COMPANIONS = RAW_EXTENSIONS | {"xmp", "aae", "mov", "mp4", "pp3", "dop", "thm"}
_MANAGED_LIBRARIES = (".photoslibrary", ".photolibrary", ".aplibrary", ".lrlibrary", ".cocatalog")

Move = tuple[str, str]


@dataclass
class Plan:
    folder: str
    photos: list[list[Move]] = field(default_factory=list)  # each with all of its files
    left: Counter[str] = field(default_factory=Counter)  # blurred photos that stay, by reason


def _photo(path: str) -> tuple[str, str]:
    """IMG_1.JPG, IMG_1.CR2, IMG_1.CR2.xmp and img_1.mov are one photo."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(name.lower())[0]
    if not names.is_scorable_name(name) and names.is_scorable_name(stem):
        stem = os.path.splitext(stem)[0]
    return folder, stem


def _is_managed(path: str) -> bool:
    parts = f"{path}/{os.path.realpath(path)}".lower().split("/")
    return any(part.endswith(_MANAGED_LIBRARIES) for part in parts)


def plan_quarantine(
    out: Input, to: Input, threshold: float = QUARANTINE_THRESHOLD, marks: str | None = None
) -> Plan:
    results, plan = StoredResults(out), Plan(store.absolute(to))
    results.require_finished()
    if store.is_remote(plan.folder) or _is_managed(plan.folder):
        raise UsageError("the quarantine must be a local folder, outside any photo library")
    if (present := writing.names_in(plan.folder)) and names.QUARANTINE_JOURNAL not in present:
        raise UsageError(
            f"{plan.folder} is not empty; choose a new folder, or an earlier quarantine"
        )
    selection, root = Selection(threshold, marks=marks), common_root(results)
    flagged: dict[tuple[str, str], list[Row]] = {}
    for row in selection.rows(results):
        if row.is_blurred and (row.member is not None or store.is_remote(row.entry.path)):
            plan.left["in a container or a remote store"] += 1
        elif row.is_blurred:
            flagged[_photo(row.entry.path)] = []
    for row in selection.rows(results, quietly=True):
        if not names.container_kind(row.entry.path):
            flagged.get(_photo(row.entry.path), []).append(row)

    companions = lru_cache(maxsize=4)(_companions_in)
    for (folder, stem), rows in sorted(flagged.items()):
        files = sorted({row.entry.path for row in rows} | companions(folder).get(stem, set()))
        moves = [(path, place_under(plan.folder, root, path)) for path in files]
        if reason := _reason_to_stay(rows, moves, plan.folder):
            plan.left[reason] += 1
        else:
            plan.photos.append(moves)
    return plan


def _companions_in(folder: str) -> dict[str, set[str]]:
    found = defaultdict(set)
    for name in writing.names_in(folder):
        if names.extension(name) in _COMPANIONS and os.path.isfile(
            path := os.path.join(folder, name)
        ):
            found[_photo(path)[1]].add(path)
    return found


def _reason_to_stay(rows: list[Row], moves: list[Move], folder: str) -> str | None:
    def is_sharp(row: Row) -> bool:
        return row.is_blurred is False and (row.is_marked or (row.score or 0) <= DEFAULT_THRESHOLD)

    if _is_managed(rows[0].entry.path):
        return "in a managed library"
    if any(has_changed(row.entry) for row in rows):
        return "changed or gone since scoring"
    if any(map(is_sharp, rows)) and not any(row.is_marked and row.is_blurred for row in rows):
        return "a file of the same name is sharp"
    if any(os.path.lexists(target) or not _lies_in(target, folder) for _, target in moves):
        return "its place in the quarantine is taken"
    return None


def _lies_in(path: str, folder: str) -> bool:
    return store.is_inside(os.path.realpath(os.path.dirname(path)), os.path.realpath(folder))


def carry_out(plan: Plan) -> list[str]:
    """What could not be moved. A photo that cannot move whole is put back."""
    os.makedirs(plan.folder, exist_ok=True)
    # All of it is written down first, so that a move cut short can be undone too.
    with open(f"{plan.folder}/{names.QUARANTINE_JOURNAL}", "a") as journal:
        journal.write("\n")  # ends a line that a crash may have left open
        for source, target in (move for photo in plan.photos for move in photo):
            journal.write(
                json.dumps({"from": source, "to": os.path.relpath(target, plan.folder)}) + "\n"
            )
        journal.flush()
        os.fsync(journal.fileno())
    problems = []
    for photo in plan.photos:
        moved = []
        try:
            for source, target in photo:
                _move(source, target)
                moved.append((source, target))
        except BaseException as error:
            for source, target in moved:
                _move(target, source)
            if not isinstance(error, OSError):
                raise
            problems.append(f"{photo[0][0]} ({describe(error)})")
    return problems


def undo(quarantine: Input) -> tuple[int, list[str]]:
    """How many files went back, and which could not."""
    folder = store.absolute(quarantine)
    origins = {}
    try:
        with open(f"{folder}/{names.QUARANTINE_JOURNAL}") as journal:
            for line in journal:
                with suppress(ValueError):
                    move = json.loads(line)
                    origins[os.path.join(folder, move["to"])] = move["from"]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(f"{folder} is not a quarantine") from error
    count, problems = 0, []
    for path, origin in origins.items():
        if os.path.lexists(path) and _lies_in(path, folder):
            try:
                _move(path, origin)
                count += 1
            except OSError as error:
                problems.append(f"{origin} ({describe(error)})")
    return count, problems


def _move(source: str, target: str) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "another file has taken its place")
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.rename(source, target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    if os.path.islink(source):
        os.symlink(os.readlink(source), target)
    else:
        # To another disk: the original goes only once its copy is safely there.
        with open(source, "rb") as file, writing.atomic_write(target) as copy:
            shutil.copyfileobj(file, copy)
        with suppress(OSError):  # Not every disk keeps permissions.
            shutil.copystat(source, target)
    try:
        os.remove(source)
    except OSError:
        os.remove(target)
        raise
