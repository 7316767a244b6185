"""The writers of `filter` and `annotate`: the data set, in the form that it came in."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from gpu_blur import storage
from gpu_blur.destinations.members import SetFilter
from gpu_blur.destinations.rows import ContainerRows, Row
from gpu_blur.destinations.writer import Destination, Report, Writer
from gpu_blur.errors import UsageError
from gpu_blur.sources.containers import container_for

_LINKS: dict[str, Callable[[str, str], None]] = {"hard": os.link, "symbolic": os.symlink}


class _EmptyShardError(Exception):
    """Discards a copy."""


@dataclass(frozen=True)
class CopyWriter(Writer):
    """Copies or links loose files, and copies containers without their dropped members."""

    link: str | None = None
    adds_scores: bool = False
    copies_data_set = True

    @property
    def settings(self) -> object:
        """Return the kind of link, and whether scores are added."""
        return ("annotate", self.link) if self.adds_scores else self.link

    def check(self, path: str) -> None:
        """Refuse an unknown kind of link, and a link to or from a remote path."""
        if self.link is not None and (self.link not in _LINKS or storage.is_remote(path)):
            raise UsageError(f"--link is {' or '.join(_LINKS)}, and needs local files and folders")

    def write_file(self, row: Row, destination: Destination) -> None:
        """Copy or link an image."""
        self.write_other(row.entry.path, destination, row.entry.size)

    def write_other(self, path: str, destination: Destination, size: int | None = None) -> None:
        """Copy or link any file."""
        if self.link:
            target = destination.make_parent(path)
            with suppress(FileExistsError):
                _LINKS[self.link](os.path.realpath(path), target)
            return
        with (
            storage.open_file(path, size=size) as file,
            destination.create(path, is_copy=True) as out,
        ):
            shutil.copyfileobj(file, out, 2**20)

    def write_container(
        self, rows: ContainerRows, destination: Destination, *, keeps_imageless: bool
    ) -> Report:
        """Copy a container with only its kept images, and what belongs to them."""
        path = rows.entry.path
        container = container_for(path)
        assert container
        kept = SetFilter(
            rows, container, keeps_imageless=keeps_imageless, adds_scores=self.adds_scores
        )

        @contextmanager
        def create(source: str) -> Iterator[IO[bytes]]:
            with destination.create(source) as file:
                yield file
                # `datasets` takes the features from a split's first tar. Later empty ones stay,
                # so that a range such as {000..099} has no gaps.
                if source == path and rows.leads_series and not kept.kept_members:
                    raise _EmptyShardError
            kept.report.rewritten += [source] * (source != path)

        try:
            lost = container.copy(rows.entry, kept, create)
        except _EmptyShardError:
            return Report(notes=[f"{path} has no sample left, and is not written"])
        lost += [f"{name} (it has no row in the results)" for name in kept.unscored]
        kept.report.not_written += [f"{path} :: {problem}" for problem in lost]
        return kept.report
