"""Lists the files near some images, and no others, since the input may be someone's home folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpu_blur import storage
from gpu_blur.destinations.destination_paths import as_local
from gpu_blur.destinations.writer import Report
from gpu_blur.errors import StoreError
from gpu_blur.sources import names
from gpu_blur.sources.companions import is_annotation_folder
from gpu_blur.status import describe


class SetWalk:
    """Looks in the images' folders, those above them up to `root`, and their annotation folders."""

    def __init__(self, folders: Iterable[str], root: str, report: Report) -> None:
        self._report = report
        self.empty_folders: list[str] = []
        self.unlisted: set[str] = set()
        self._folders = {
            folder
            for own in set(folders)
            for folder in storage.with_parents(own.rstrip("/"))
            if not folder.endswith(("/", ":")) and storage.is_inside(as_local(folder), root)
        }

    def __iter__(self) -> Iterator[tuple[str, bool]]:
        """Yield each file's path, and whether it lies in an annotation folder."""
        waiting = [(folder, False) for folder in sorted(self._folders, reverse=True)]
        while waiting:
            folder, is_annotations = waiting.pop()
            is_annotations |= is_annotation_folder(folder.rpartition("/")[2])
            for path in self._children(folder):
                if not path.endswith("/"):
                    yield path, is_annotations
                elif (path := path[:-1]) not in self._folders and self._enters(
                    path, is_annotations
                ):
                    waiting.append((path, True))

    def _enters(self, folder: str, is_in_annotations: bool) -> bool:
        name, is_local = folder.rpartition("/")[2], not storage.is_remote(folder)
        if is_local and any(os.path.exists(f"{folder}/{mark}") for mark in names.OWN_MARKS):
            return False
        if name.startswith(".") or names.is_system_folder(name):
            self._report.left_out["hidden"] += 1
            return False
        if is_annotation_folder(name) or (is_in_annotations and not os.path.islink(folder)):
            return True
        with suppress(OSError):
            if is_local and not os.listdir(folder):  # It may be a class, which has a number.
                self.empty_folders.append(folder)
                return False
        self._report.left_out["folders"] += 1
        return False

    def _children(self, folder: str) -> Iterator[str]:
        """Yield the paths in a folder. Those of folders end in a slash."""
        try:
            if folder.startswith(storage.WEB):
                return  # It cannot be listed.
            if storage.is_remote(folder):
                yield from (entry.path for entry in storage.store_for(folder).children(folder))
            else:
                with os.scandir(folder) as children:
                    yield from (own.path + "/" * _is_folder(own) for own in children)
        except FileNotFoundError:
            pass  # Its images are reported as gone.
        except (OSError, StoreError) as error:
            self.unlisted.add(folder)
            cause = error.cause if isinstance(error, StoreError) else describe(error)
            self._report.not_written.append(
                f"the other files in {folder} (it cannot be listed: {cause})"
            )


def _is_folder(child: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link that loops
        return child.is_dir()
    return False
