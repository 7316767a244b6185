"""Writes a destination from a run's results, with any writer, and resumes when run again."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.concurrency import threaded_map
from gpu_blur.destinations.data_set import DataSet
from gpu_blur.destinations.destination_paths import common_root, path_under, refuse_if_gone
from gpu_blur.destinations.rows import Row
from gpu_blur.destinations.selection import Selection, counted
from gpu_blur.destinations.tasks import make_tasks, other_file_tasks, refuse_if_changed
from gpu_blur.destinations.writer import Destination, Report, Writer
from gpu_blur.engine.pool import Pool
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.summary import Progress
from gpu_blur.engine.timeouts import run_watched
from gpu_blur.engine.visibility import SharedFiles
from gpu_blur.errors import UsageError
from gpu_blur.results.lease import Lease
from gpu_blur.results.schema import BLURRED, entries_of, total_rows
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.names import DESTINATION_MARKER
from gpu_blur.sources.shard import Verbatim, digest
from gpu_blur.storage import Entry, PathLike
from gpu_blur.storage.permissions import make_top_folder


def write_destination(
    out: PathLike,
    to: PathLike,
    writer: Writer,
    selection: Selection | None = None,
    *,
    resources: Resources | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Report:
    """Write the images that `selection` keeps of the results in `out` to the folder `to`."""
    results, folder, selection = StoredResults(out), storage.absolute(to), selection or Selection()
    selection.check(results)
    writer.check(folder)
    _check_place(folder, results)
    refuse_if_gone(results)
    list(threaded_map(refuse_if_changed, _containers(results), storage.REMOTE_THREADS))
    root = common_root(results)
    is_resumed = _claim(folder, root, results, selection, writer)

    def rows(*, quietly: bool = True) -> Iterator[Row]:
        selected = selection.rows(results, quietly=quietly)
        return (row._replace(is_kept=True) for row in selected) if writer.adds_scores else selected

    report, done, keeps_imageless = Report(), 0, not selection.blurred
    total = max(total_rows(results.tally()), 1)
    resources = replace(resources or Resources(), device="cpu")
    with Lease(folder) as lease:
        if lease.previous_run_crashed:
            _remove_temporary_files(folder)
        destination = Destination(folder, root, lease.owner, is_resumed)
        data_set = DataSet(
            rows,
            destination,
            report,
            keeps_imageless=keeps_imageless,
            adds_scores=writer.adds_scores,
        )
        watched = data_set.watch(counted(rows(quietly=False), report.counts))
        tasks = chain(
            make_tasks(watched, writer, destination, keeps_imageless=keeps_imageless),
            other_file_tasks(
                data_set.other_files() if writer.copies_data_set else (), writer, destination
            ),
        )
        shared = SharedFiles(
            inputs_of=lambda task: task.entries,
            has_gaps=lambda result: bool(result.not_written),
            marker=lease.path,
        )
        try:
            with Pool(resources, shared=shared) as pool:
                for task, result in pool.map_unordered(tasks, pool.run_retrying, lease.check):
                    report.add(result)
                    done += task.images
                    on_progress(Progress(done, min((done + report.counts["dropped"]) / total, 1)))
            if writer.copies_data_set:
                data_set.finish()
        except BaseException:
            run_watched(lambda: _remove_temporary_files(folder), resources.stall_timeout)
            raise
    return report


def _check_place(folder: str, results: StoredResults) -> None:
    if storage.is_inside(folder, results.path):
        raise UsageError(f"{folder} lies in the results; choose another place")
    # A walk on a disk sees our marker and turns back, but a store lists all keys below a prefix.
    for scored in results.record.inputs if results.record and storage.is_remote(folder) else ():
        if storage.is_inside(folder, scored) and not storage.is_file(
            f"{folder}/{DESTINATION_MARKER}"
        ):
            raise UsageError(
                f"{folder} lies in the input {scored}, so its copies would be scored next time; "
                "choose another place"
            )


def _containers(results: StoredResults) -> Iterator[Entry]:
    for table in results.tables():
        members = table.filter(pc.field("member").is_valid())
        firsts = pc.index_in(members["path"].unique(), members["path"].combine_chunks())
        yield from entries_of(members.take(firsts))


def _identity(results: StoredResults, selection: Selection, writer: Writer) -> str:
    """Half-written destinations hold this hash, so the text that is hashed must not change."""
    if results.is_folder:
        version: object = [part.name for part in results.parts()]
    else:
        path, size, modified, *_ = storage.entry_of(results.path)
        version = Verbatim(f"Entry({path=}, {size=}, {modified=}, problem=None)")
    settings = Verbatim(
        f"Selection(threshold={selection.threshold}, worst_percent={selection.worst_percent}, "
        f"marks=None, blurred={selection.blurred}, drop_unjudged={selection.drop_unjudged})"
    )
    limit = [selection.size_limit()] if selection.max_blur_size else []
    marks = {key: mark.is_blurred for key, mark in selection.read_marks(results).items()}
    return digest(version, results.threshold, settings, marks, writer.settings, *limit)


def _claim(
    folder: str, root: str, results: StoredResults, selection: Selection, writer: Writer
) -> bool:
    """Make sure that every file in the folder is ours. Tell whether its files can be kept."""
    first_line = _identity(results, selection, writer)
    # The parts' names say which files were scored, but not how.
    scores = (
        results.record and results.record.model,
        [part.counts[BLURRED] for part in results.parts()],
    )
    identity = f"{first_line}\n{digest(scores, selection.keep_unreadable)}"
    marker = f"{folder}/{DESTINATION_MARKER}"
    present = [name for name in storage.names_in(folder) if name != "lost+found"]
    if DESTINATION_MARKER in present:
        stored = storage.read_file(marker).decode(errors="replace")
        if stored == identity:
            return True
        if stored != first_line or _holds_dropped_image(folder, root, results, selection):
            raise UsageError(
                f"{folder} was filtered from other scores or settings; choose a new folder"
            )
        return False  # Format 1 does not name the model, so all is written again.
    if present:
        raise UsageError(f"{folder} is not empty; choose a new or an empty folder")
    if storage.is_remote(folder) or not os.path.isdir(root):
        storage.make_folder(folder)
    else:
        make_top_folder(folder, root)
    storage.write_in_place(marker, identity.encode())
    return False


def _holds_dropped_image(
    folder: str, root: str, results: StoredResults, selection: Selection
) -> bool:
    return any(
        storage.is_file(path_under(folder, root, row.entry.path))
        for row in selection.rows(results, quietly=True)
        if row.member is None
        and row.verdict.is_blurred == row.is_blurred == (not selection.blurred)
        if not row.is_mask
    )


def _remove_temporary_files(folder: str) -> None:
    for parent, _, files in os.walk(folder):
        for name in files:
            if name.startswith(storage.TEMPORARY_PREFIX):
                storage.remove(f"{parent}/{name}")
