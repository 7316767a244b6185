"""Finds the blurred photos of an archive on a disk, each with all its files."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gpu_blur import storage
from gpu_blur.destinations.rows import Row
from gpu_blur.destinations.selection import Selection, container_entry
from gpu_blur.destinations.set_walk import SetWalk
from gpu_blur.destinations.writer import Report
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources import names
from gpu_blur.sources.catalog import Catalog
from gpu_blur.sources.changes import has_changed
from gpu_blur.sources.companions import is_raw, split_path

_MANAGED_LIBRARIES = (".photoslibrary", ".photolibrary", ".aplibrary", ".lrlibrary", ".cocatalog")
GONE = "changed or gone since scoring"


@dataclass
class Photo:
    """A blurred photo."""

    rows: list[Row] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # its files that have no row
    reason_to_stay: str | None = None

    @property
    def files(self) -> list[str]:
        """Return all its paths."""
        return sorted([*(row.entry.path for row in self.rows), *self.others])


def is_managed(path: str) -> bool:
    """Tell whether a path lies in a library that only its own program may change."""
    parts = f"{path}/{os.path.realpath(path)}".lower().split("/")
    return any(part.endswith(_MANAGED_LIBRARIES) for part in parts)


def blurred_photos(
    results: StoredResults, selection: Selection, root: str, left: Counter[str]
) -> list[Photo]:
    """Return the blurred photos that are local files. Count the other blurred images in `left`."""
    catalog, flagged = Catalog(), dict[int, Row]()
    for row in selection.rows(results):
        is_file = not container_entry(row) and not storage.is_remote(row.entry.path)
        if row.is_blurred and is_file:
            flagged[len(catalog)] = row
        elif (row.is_blurred or row.verdict.is_blurred) and not row.is_mask:
            left[
                "a file of the same name is sharp"
                if is_file
                else "in a container or a remote store"
            ] += 1
        if is_file:
            catalog.add(row.name)
    photos: dict[int, Photo] = defaultdict(Photo)
    photo_of = {}
    for number, row in flagged.items():
        files = catalog.photo_of_mask(row.name) or catalog.photo(row.name, number)
        photo_of[number] = photos[files[0]]
        photo_of[number].rows.append(row)
    folders = (split_path(row.name)[0] for row in flagged.values())
    unlisted = _add_other_files(SetWalk(folders, root, Report()), catalog, photo_of)
    scored = [os.path.realpath(path) for path in results.record.inputs] if results.record else []
    tops = [os.path.realpath(root), *scored]
    for photo in photos.values():
        photo.reason_to_stay = photo.reason_to_stay or _reason_to_stay(photo, tops, unlisted)
    return sorted(photos.values(), key=lambda photo: photo.rows[0].name)


def _add_other_files(walk: SetWalk, catalog: Catalog, photo_of: dict[int, Photo]) -> set[str]:
    """Give each photo its sidecars. Return the folders that could not be listed."""
    unscored, owned = Catalog(), []
    for path, _ in walk:
        folder, stem, _ = split_path(path)
        if stem.startswith(".") or catalog.named(path):
            continue
        owners = catalog.owners(path)
        if names.is_image_name(path) and not owners:
            unscored.add(path)
            for number in catalog.with_stem(folder, stem):
                if number in photo_of:
                    photo_of[number].reason_to_stay = "a file of the same name was not scored"
        elif owners and (photo := photo_of.get(owners[0])) and os.path.isfile(path):
            owned += [(path, photo)] * all(photo_of.get(n) is photo for n in owners)
    for path, photo in owned:
        if is_raw(path) or not unscored.owners(path):
            photo.others.append(path)
    return walk.unlisted


def _reason_to_stay(photo: Photo, tops: list[str], unlisted: set[str]) -> str | None:
    folders = {os.path.dirname(path) for path in photo.files}
    if is_managed(photo.rows[0].name):
        return "in a managed library"
    if any(has_changed(row.entry) for row in photo.rows):
        return GONE
    if not folders.isdisjoint(unlisted):
        return "its folder cannot be listed"
    for real in map(os.path.realpath, folders):
        if not any(storage.is_inside(real, top) for top in tops):
            return "outside the archive, behind a link"
    return None
