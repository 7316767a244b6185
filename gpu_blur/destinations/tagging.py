"""`gpu-blur tag`: puts a keyword into the XMP sidecars of blurred photos, or takes it out."""

import base64
import gzip
import hashlib
import json
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.destinations import xmp
from gpu_blur.destinations.archive import Photo, blurred_photos
from gpu_blur.destinations.destination_paths import common_root, refuse_if_gone
from gpu_blur.destinations.quarantine.undo import Undone
from gpu_blur.destinations.selection import Selection
from gpu_blur.errors import StoreError
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources import names
from gpu_blur.sources.companions import is_raw
from gpu_blur.status import describe
from gpu_blur.storage import PathLike

_BATCH = 500
_EMBEDDED_WITHIN = 2**20  # bytes from the start of an image
_OWNER = "tag"
_FAULTS = (OSError, StoreError, xmp.XmpError)


class Sidecar(NamedTuple):
    """One sidecar to write."""

    path: str
    image: str
    score: str  # in words
    source: str | None  # for a new one: the file whose keywords it inherits


@dataclass
class TagPlan:
    """The sidecars that `tag` writes."""

    photos: int = 0
    sidecars: list[Sidecar] = field(default_factory=list)
    left: Counter[str] = field(default_factory=Counter)  # blurred photos with no change, by reason
    problems: list[str] = field(default_factory=list)


def tag(
    out: PathLike,
    *,
    threshold: float | None = None,
    marks: PathLike | None = None,
    max_blur_size: str | None = None,
    yes: bool = False,
    on_plan: Callable[[TagPlan], None] = lambda _: None,
) -> TagPlan:
    """Plan to give the blurred photos of the results in `out` the keyword; `yes` does it."""
    results, plan = StoredResults(out), TagPlan()
    selection = Selection(threshold, marks=marks, max_blur_size=max_blur_size)
    selection.check(results)
    refuse_if_gone(results)
    for photo in blurred_photos(results, selection, common_root(results), plan.left):
        if photo.reason_to_stay:
            plan.left[photo.reason_to_stay] += 1
            continue
        changes = [(own, _change(own, plan)) for own in _sidecars_of(photo)]
        needed = [own for own, change in changes if change and change[0]["lists"]]
        plan.sidecars += needed
        plan.photos += bool(needed)
        if not needed and all(change for _, change in changes):
            plan.left["tagged already"] += 1
    on_plan(plan)
    for some in batched(plan.sidecars if yes else (), _BATCH):
        _write(results, some, plan)
    return plan


def undo_tags(out: PathLike) -> Undone:
    """Undo every `tag` of the results in `out`. Later edits of a sidecar stay."""
    results, count, problems = StoredResults(out), 0, list[str]()
    folder, prefix = results.own_files("tags-").rsplit("/", 1)
    journals = sorted(
        (name for name in storage.names_in(folder) if name.startswith(prefix)), reverse=True
    )
    if journals:
        refuse_if_gone(results)
    for name in journals:
        earlier = len(problems)
        try:
            changes = json.loads(gzip.decompress(storage.read_file(f"{folder}/{name}")))
        except (ValueError, OSError, EOFError, zlib.error) as error:
            problems.append(f"those of {folder}/{name} (it is damaged: {describe(error)})")
            continue
        for change in changes:
            try:
                count += _reverse(change)
            except _FAULTS as error:
                problems.append(f"{change['path']} ({describe(error)})")
        if len(problems) == earlier:
            storage.remove(f"{folder}/{name}")
    return Undone(count, problems)


def _sidecars_of(photo: Photo) -> list[Sidecar]:
    """darktable and digiKam read a.CR2.xmp. Lightroom reads a.xmp, and only for RAW files."""
    rows = [row for row in photo.rows if not row.is_mask]
    scores = [row.verdict.blur_score for row in rows if row.verdict.blur_score is not None]
    score = "mark" if any(row.is_marked for row in rows) else f"{min(scores):.4f}"
    images = [row.name for row in rows] + list(filter(is_raw, photo.others))
    present = sorted((own for own in photo.others if names.extension(own) == "xmp"), key=len)
    sidecars = {path.lower(): Sidecar(path, images[0], score, None) for path in present}
    for image in images:
        has_own_xmp = not is_raw(image) or names.extension(image) == "dng"
        for path in [f"{image}.xmp", *[f"{os.path.splitext(image)[0]}.xmp"] * (not has_own_xmp)]:
            source = image if not present else present[0]
            sidecars.setdefault(path.lower(), Sidecar(path, image, score, source))
    return list(sidecars.values())


def _change(sidecar: Sidecar, plan: TagPlan) -> tuple[dict[str, Any], bytes] | None:
    """Return the journal's record and the new content, or note why there is none."""
    path = sidecar.path
    try:
        if os.path.islink(path) or (os.path.exists(path) and os.stat(path).st_nlink > 1):
            raise xmp.XmpError("it is a link, so other photos may share it")
        old = storage.read_file(path) if os.path.exists(path) else None
        if old is not None and not os.access(path, os.W_OK):
            raise xmp.XmpError("it is read-only")
        if old is None and (source := sidecar.source):
            with storage.open_file(source) as file:
                new, lists = xmp.with_keyword(xmp.new_sidecar(file.read(_EMBEDDED_WITHIN)))
            lists = lists or [""]  # It has inherited the keyword.
        else:
            new, lists = xmp.with_keyword(old or xmp.new_sidecar(b""))
    except _FAULTS as error:
        plan.problems.append(f"{path} ({describe(error)})")
        return None
    before = None if old is None else base64.b64encode(old).decode()
    return {"path": path, "before": before, "after": _digest(new), "lists": lists}, new


def _write(results: StoredResults, sidecars: list[Sidecar], plan: TagPlan) -> None:
    changes = [(own, change) for own in sidecars if (change := _change(own, plan))]
    # The old sidecars are in it, which may be as private as their photos.
    with storage.atomic_write(
        results.own_files(f"tags-{time.time_ns()}.json.gz"), mode=0o600
    ) as file:
        file.write(gzip.compress(json.dumps([record for _, (record, _) in changes]).encode()))
    for sidecar, (record, new) in changes:
        try:
            _replace(sidecar.path, new, sidecar.image if record["before"] is None else sidecar.path)
        except OSError as error:
            plan.problems.append(f"{sidecar.path} ({describe(error)})")


def _reverse(change: dict[str, Any]) -> bool:
    if not os.path.isfile(path := change["path"]):
        return False
    now = storage.read_file(path)
    if _digest(now) != change["after"]:
        new = xmp.without_keyword(now, change["lists"])
    elif change["before"] is None:
        os.remove(path)
        return True
    else:
        new = base64.b64decode(change["before"])
    if new != now:
        _replace(path, new, path)
    return new != now


def _replace(path: str, data: bytes, like: str) -> None:
    with storage.atomic_write(path, _OWNER, like=like) as file:
        file.write(data)
    if like != path:  # A photo may be read-only or executable, but its program must write this.
        with suppress(OSError):
            os.chmod(path, os.stat(path).st_mode & 0o666 | 0o200)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
