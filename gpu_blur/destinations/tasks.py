"""The tasks that run a writer on the workers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from gpu_blur import storage
from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.destinations.rows import ContainerRows, Row
from gpu_blur.destinations.selection import container_entry
from gpu_blur.destinations.writer import Destination, Report, Writer
from gpu_blur.errors import StoreError, UsageError
from gpu_blur.sources.changes import has_changed
from gpu_blur.sources.containers.base import DamagedError
from gpu_blur.sources.containers.tar_members import TAR_ENDINGS
from gpu_blur.sources.shard import IMAGE_OVERHEAD
from gpu_blur.status import Status
from gpu_blur.storage import Entry

_TASK_FILES, _TASK_BYTES = 2000, 128 * 2**20
_SPEED = 10  # Copying handles about this many times more bytes per second than scoring.
_REMOTE_THREADS = 16


@dataclass(frozen=True)
class FilesTask:
    """Writes some loose files: images by their rows, and others by their entries."""

    files: list[Row] | list[Entry]
    writer: Writer
    destination: Destination

    @property
    def entries(self) -> list[Entry]:
        """Return the files that the task reads."""
        return [own.entry if isinstance(own, Row) else own for own in self.files]

    @property
    def images(self) -> int:
        """Count the images that it writes."""
        return len(self.files) * isinstance(self.files[0], Row)

    @property
    def cost(self) -> int:
        """Estimate the work, in bytes of JPEG to score."""
        return sum((entry.size or 0) // _SPEED + IMAGE_OVERHEAD for entry in self.entries)

    def __call__(self, _context: object) -> Report:
        """Return what could not be written."""
        is_remote = any(map(storage.is_remote, (self.entries[0].path, self.destination.folder)))
        files: list[Row | Entry] = [*self.files]
        each = (
            threaded_map(self._write, files, _REMOTE_THREADS)
            if is_remote
            else map(self._write, files)
        )
        report = Report(not_written=list(filter(None, each)))
        if isinstance(self.files[0], Row):
            report.counts["not written"] = len(report.not_written)
        else:
            report.copied = len(self.files) - len(report.not_written)
        return report

    def _write(self, file: Row | Entry) -> str | None:
        path = file.entry.path if isinstance(file, Row) else file.path
        try:
            if self.destination.has(path):
                pass
            elif not isinstance(file, Row):
                self.writer.write_other(path, self.destination)
            elif has_changed(file.entry):
                return f"{path} (changed or gone since it was scored)"
            else:
                self.writer.write_file(file, self.destination)
        except FileNotFoundError as error:
            if error.filename != path:
                raise
            return f"{path} (it is gone)"
        except StoreError as error:
            # A store that fails only now is down, and the job stops so that it can be resumed.
            had_failed = isinstance(file, Row) and file.verdict.status == Status.FAILED
            if error.path != path or (storage.is_remote(path) and not had_failed):
                raise
            return f"{path} ({error.cause})"
        return None


@dataclass(frozen=True)
class ContainerTask:
    """Writes one container."""

    rows: ContainerRows
    writer: Writer
    destination: Destination
    keeps_imageless: bool

    @property
    def entries(self) -> list[Entry]:
        """Return the files that the task reads."""
        return [self.rows.entry]

    @property
    def images(self) -> int:
        """Count the images that it writes."""
        return self.rows.kept

    @property
    def cost(self) -> int:
        """Estimate the work, in bytes of JPEG to score."""
        return (self.rows.entry.size or 0) // _SPEED

    def __call__(self, _context: object) -> Report:
        """Return what was rewritten, and what could not be written."""
        entry = self.rows.entry
        if self.destination.has(entry.path):
            return Report()
        refuse_if_changed(entry)
        try:
            return self.writer.write_container(
                self.rows, self.destination, keeps_imageless=self.keeps_imageless
            )
        except DamagedError as error:
            return Report(not_written=[f"{entry.path} (damaged: {error})"])
        except StoreError as error:
            if error.path != entry.path or not isinstance(error.__cause__, PermissionError):
                raise
            return Report(not_written=[f"{entry.path} ({error.cause})"])


def refuse_if_changed(entry: Entry) -> None:
    """Raise UsageError if a container is not as it was when it was scored."""
    if has_changed(entry):
        raise UsageError(f"{entry.path} has changed or gone since it was scored; score again first")


def make_tasks(
    rows: Iterable[Row], writer: Writer, destination: Destination, *, keeps_imageless: bool
) -> Iterator[FilesTask | ContainerTask]:
    """Group the rows into one task per container, and tasks of many loose files."""
    seen, begun = set(), set()
    present = (row for row in rows if row.entry.size is not None)
    for entry, own in groupby(present, container_entry):
        if not entry:
            kept = (row for row in own if row.is_kept)
            for some in batched(kept, _TASK_FILES, lambda row: row.entry.size or 0, _TASK_BYTES):
                writer.check(some[-1].entry.path)
                yield FilesTask(some, writer, destination)
        elif entry in seen:
            raise UsageError(f"the rows of {entry.path} are not together; sort them by path")
        else:
            seen.add(entry)
            members = ContainerRows(entry, own)
            folder, _, name = entry.path.rpartition("/")
            if (series := (folder, re.sub(r"\d", "", name))) not in begun:
                members.leads_series = name.lower().endswith(TAR_ENDINGS)
                begun |= {series} if members.kept else set()
            yield ContainerTask(members, writer, destination, keeps_imageless)


def other_file_tasks(
    entries: Iterable[Entry], writer: Writer, destination: Destination
) -> Iterator[FilesTask]:
    """Group files that are no images into tasks."""
    for some in batched(entries, _TASK_FILES, lambda entry: entry.size or 0, _TASK_BYTES):
        yield FilesTask(some, writer, destination)
