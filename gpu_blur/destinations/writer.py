"""The interface between the driver and one kind of destination."""

import posixpath
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

from gpu_blur import storage
from gpu_blur.destinations.destination_paths import path_under
from gpu_blur.destinations.rows import ContainerRows, Row
from gpu_blur.storage.permissions import make_folder_like


@dataclass
class Report:
    """What was written, and what the user should know about it."""

    counts: Counter[str] = field(default_factory=Counter)  # of images; see `selection.counted`
    copied: int = 0  # other files
    rewritten: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # other files, by extension
    notes: list[str] = field(default_factory=list)
    not_written: list[str] = field(default_factory=list)

    def add(self, other: "Report") -> None:
        """Add a task's report to this one."""
        for name, value in vars(other).items():
            vars(self)[name] += value


@dataclass(frozen=True)
class Destination:
    """The folder that is written to. Files keep their paths below `root`."""

    folder: str
    root: str
    owner: str
    is_resumed: bool  # An earlier job may have written some of it.

    def path_for(self, source: str) -> str:
        """Return where an input file goes."""
        return path_under(self.folder, self.root, source)

    def has(self, source: str) -> bool:
        """Tell whether an earlier job has written the output for an input file."""
        return self.is_resumed and storage.is_file(self.path_for(source))

    def make_parent(self, source: str) -> str:
        """Make the folders for an input file's output, like the input's own. Return its path."""
        target = self.path_for(source)
        if storage.is_remote(target) or storage.is_remote(source):
            storage.make_parent(target)
        else:
            make_folder_like(posixpath.dirname(target), posixpath.dirname(source))
        return target

    def create(self, source: str, *, is_copy: bool = False) -> AbstractContextManager[IO[bytes]]:
        """Open an input file's output, with its permissions. It appears complete or not at all."""
        # One sync for each of millions of small copies would take far longer than the copying.
        return storage.atomic_write(
            self.make_parent(source),
            self.owner,
            durable=not is_copy,
            like=source,
            with_times=is_copy,
        )


class Writer(ABC):
    """Writes one kind of destination. It is pickled, and its methods run on the workers.

    The driver calls them only for unchanged inputs whose output does not exist yet. So write the
    output for the input itself last: it marks that input as done.
    """

    copies_data_set = False  # It takes the images' sidecars and the set's other files too.
    adds_scores = False  # It keeps every image.

    @property
    @abstractmethod
    def settings(self) -> object:
        """Return plain values that tell this writer's output from any other's."""

    def check(self, path: str) -> None:  # noqa: B027
        """Raise UsageError if the writer cannot work with this file or destination."""

    @abstractmethod
    def write_file(self, row: Row, destination: Destination) -> None:
        """Write the output for one loose file that the selection keeps."""

    @abstractmethod
    def write_container(
        self, rows: ContainerRows, destination: Destination, *, keeps_imageless: bool
    ) -> Report:
        """Write the output for a container from all its rows."""

    def write_other(self, path: str, destination: Destination) -> None:
        """Write a file that is no image, if the writer `copies_data_set`."""
        raise NotImplementedError
