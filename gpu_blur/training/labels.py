"""Which images are sharp and which blurred: from a table, or from the nearest folder's name."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.sources.changes import is_version, read_checksum
from gpu_blur.sources.companions import is_annotation_folder
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.label_tables import (
    ACCEPTED_LABELS,
    Label,
    is_table,
    kind_from_name,
    label_from_name,
    table_labels,
)
from gpu_blur.sources.listing import Listing
from gpu_blur.sources.reading import read_entries
from gpu_blur.sources.tables import read_table
from gpu_blur.storage import Entry, PathLike

log = logging.getLogger(__name__)


@dataclass
class Labels:
    """Labels for the images of DATA arguments: tables, folders, and containers with folders."""

    entries: list[Entry] = field(default_factory=list)
    # By path, then by member.
    from_tables: dict[str, dict[str | None, Label]] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)  # the folders that the user named
    # An ordered set of the paths that get their label from a folder's name.
    from_folders: dict[str, None] = field(default_factory=dict)

    def subset(self, entries: list[Entry]) -> "Labels":
        """Return only what a worker needs to label these entries."""
        paths = [entry.path for entry in entries]
        return Labels(
            [],
            {path: self.from_tables[path] for path in paths if path in self.from_tables},
            [root for root in self.roots if any(storage.is_inside(path, root) for path in paths)],
            dict.fromkeys(path for path in paths if path in self.from_folders),
        )

    def label_for(self, path: str, member: str | None) -> Label | None:
        """Return an image's label, or None for a member that is a mask or that no table lists."""
        if label := self.from_tables.get(path, {}).get(member):
            return label
        if path not in self.from_folders or (member and _is_mask_column(path, member)):
            return None
        full = f"{path}/{member}" if member else path
        folder = full.rpartition("/")[0]
        # Folders above the one that the user named say nothing about labels.
        top = max(
            (root for root in self.roots if storage.is_inside(path, root)), key=len, default=""
        )
        top = top or path.rpartition("/")[0]
        while storage.is_inside(folder, top) and folder:
            above, _, name = folder.rpartition("/")
            if (is_blurred := label_from_name(name)) is not None:
                return Label(is_blurred, folder, kind=kind_from_name(name) if is_blurred else None)
            folder = above
        raise UsageError(
            f"no folder of {storage.as_text(full)} says whether it is sharp or blurred: "
            f"{ACCEPTED_LABELS}. Rename the folder, or give a table with the columns path and label"
        )


def _is_mask_column(path: str, member: str) -> bool:
    """A table with several image columns names a member by its row and its column."""
    container, parts = container_for(path), member.split("/")
    is_in_table = container is not None and not container.has_file_names
    return is_in_table and len(parts) > 1 and is_annotation_folder(parts[1])


def read_labels(data: Iterable[PathLike]) -> Labels:
    """Read the label tables and list the folders that the DATA arguments name."""
    labels, others = Labels(), []
    for given in data:
        path = storage.absolute(given)
        if not is_table(path):
            others.append(path)
            continue
        for (image, member), label in table_labels(read_table(path)):
            first = labels.from_tables.setdefault(image, {}).setdefault(member, label)
            if first.is_blurred != label.is_blurred:
                name = f"{member} in {image}" if member else image
                raise UsageError(f"{path} labels {name} both sharp and blurred")
    entries = {path: storage.entry_of(path) for path in labels.from_tables}
    _drop_stale_marks(labels.from_tables, entries)
    if others:
        listing = Listing(others)
        walked = {entry.path: entry for entry in listing}
        labels.roots = listing.folders + list(map(_folder_of_glob, listing.patterns))
        labels.from_folders = dict.fromkeys(walked)
        entries |= walked
    labels.entries = sorted(entries.values(), key=lambda entry: entry.path)
    for entry in labels.entries:
        if not container_for(entry.path):
            labels.label_for(entry.path, None)  # A wrong name stops the job before any work.
    if not labels.entries:
        raise UsageError("the data holds no labelled image")
    return labels


def _drop_stale_marks(marks: dict[str, dict[str | None, Label]], entries: dict[str, Entry]) -> None:
    """A mark does not pass to another file of the same name."""
    stale = 0
    for path, entry in list(entries.items()):
        if entry.problem or all(is_version(own.version, entry) for own in marks[path].values()):
            continue
        entry, before = entry._replace(checksum=read_checksum(entry)), len(marks[path])
        marks[path] = {
            key: own for key, own in marks[path].items() if is_version(own.version, entry)
        }
        stale += before - len(marks[path])
        if not marks[path]:
            del marks[path], entries[path]
    if stale:
        log.warning(f"skipped {stale:,} marks, whose files have changed since they were marked")


def _folder_of_glob(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def image_labels(labels: Labels) -> list[Label]:
    """Return the label of each image. For a container, this reads all its headers."""
    found = (
        labels.label_for(entry.path, member)
        for (entry, member, _), _ in read_entries(labels.entries, lambda _: False)
        if member or not container_for(entry.path)
    )
    return [label for label in found if label]


def log_label_counts(labels: Iterable[Label]) -> None:
    """Log how many images each folder or table value labels, and as which class."""
    counts = Counter((label.is_blurred, label.origin) for label in labels)
    for (is_blurred, origin), count in sorted(counts.items()):
        log.info(f"{'blurred' if is_blurred else 'sharp':8}{count:8,}  {storage.as_text(origin)}")
