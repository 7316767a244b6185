"""Walks a folder or prefix, in the sorted order of its full paths."""

import os
from collections import Counter
from collections.abc import Iterator

from gpu_blur import storage
from gpu_blur.errors import StoreError
from gpu_blur.external_sort import ExternalSort
from gpu_blur.sources import names
from gpu_blur.sources.containers import is_scorable_name
from gpu_blur.sources.patterns import Pattern
from gpu_blur.status import Status, Verdict, describe
from gpu_blur.storage import Entry

# A file, or the walk of a subfolder that comes next.
_Steps = Iterator["Entry | _Steps"]


class Walker:
    """Yields the images and containers below `root`, and counts the other files in `skipped`.

    `claimed` has the real paths of the folders that some walk starts from. No walk enters those.
    """

    def __init__(
        self, root: str, skipped: Counter[str], claimed: set[str], pattern: Pattern | None = None
    ) -> None:
        self._root, self._pattern = root.rstrip("/"), pattern
        self._skipped, self._claimed = skipped, claimed

    def __iter__(self) -> Iterator[Entry]:
        root = self._root
        if storage.is_remote(root):
            stack = [self._remote(root, 0)]
        else:
            stack = [self._local(root, os.path.realpath(root or "/"))]
        while stack:  # Recursion would limit the depth.
            for step in stack[-1]:
                if not isinstance(step, Entry):
                    stack.append(step)
                    break
                yield step
            else:
                stack.pop()

    def _takes(self, path: str, name: str) -> bool:
        if self._pattern and not self._pattern.matches(self._relative(path)):
            return False
        if is_scorable_name(name):
            return True
        self._skipped[names.skip_label(name)] += 1
        return False

    def _enters(self, path: str, name: str) -> bool:
        if names.is_system_folder(name):
            self._skipped[f"{name} folder"] += 1
            return False
        return not self._pattern or self._pattern.may_enter(self._relative(path))

    def _relative(self, path: str) -> str:
        return path[len(self._root) + 1 :]

    def _local(self, folder: str, real: str) -> _Steps:
        try:
            with os.scandir(folder + "/") as listing:
                children = ExternalSort(map(_sort_name, listing))
        except OSError as error:
            yield _unlistable(folder, describe(error))
            return
        for name in children:
            path = f"{folder}/{name}"
            if not name.endswith("/"):
                if self._takes(path, name):
                    yield storage.entry_of(path)
            elif self._enters(path := path[:-1], name[:-1]) and (
                target := self._claim(path, os.path.join(real, name[:-1]))
            ):
                yield self._local(path, target)

    def _claim(self, path: str, real: str) -> str | None:
        """Return a subfolder's real path, unless it is listed under another name or is our own."""
        if mark := next((m for m in names.OWN_MARKS if os.path.exists(f"{path}/{m}")), None):
            if mark == names.DESTINATION_MARKER and real not in self._claimed:
                self._skipped["folder that filter or annotate wrote"] += 1
            return None
        if not os.path.islink(path):
            return None if real in self._claimed else real
        target = os.path.realpath(path)
        if storage.is_inside(real, target):
            return None
        if not self._claimed.isdisjoint(storage.with_parents(target)):
            return None
        self._claimed.add(target)
        return target

    def _remote(self, folder: str, depth: int) -> _Steps:
        store = storage.store_for(folder)
        prefix = self._pattern.prefix_at(depth) if self._pattern else None
        try:
            if prefix is None and store.lists_whole_trees:
                yield from self._files_of_tree(store.descendants(folder))
                return
            for entry in store.children(folder, prefix or ""):
                path = entry.path.removesuffix("/")
                name = path.rpartition("/")[2]
                if entry.is_folder:
                    if self._enters(path, name):
                        yield self._remote(path, depth + 1)
                elif self._takes(path, name):
                    yield storage.entry_of(path) if entry.size is None else entry  # a link
        except StoreError as error:
            yield _unlistable(folder, error.cause)
        except FileNotFoundError:
            yield _unlistable(folder, "it has vanished")

    def _files_of_tree(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        for entry in entries:
            if names.is_system_file(relative := self._relative(entry.path)):
                self._skipped[names.skip_label(relative)] += 1
            elif self._takes(entry.path, relative.rpartition("/")[2]):
                yield entry


def _sort_name(child: os.DirEntry[str]) -> str:
    """A folder sorts where the paths inside it do."""
    try:
        return child.name + "/" if child.is_dir() else child.name
    except OSError:  # a link that loops, or leads somewhere forbidden
        return child.name


def _unlistable(folder: str, cause: str) -> Entry:
    problem = Verdict(Status.FAILED, f"the folder cannot be listed: {cause}")
    return Entry(folder + "/", problem=problem)
