"""`gpu-blur filter`: the kept images, in the form that they came in."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.concurrency import batched, threaded_map
from gpu_blur.engine.context import Context
from gpu_blur.engine.pool import Pool, Resources
from gpu_blur.engine.summary import Progress
from gpu_blur.errors import UsageError
from gpu_blur.results.lease import Lease
from gpu_blur.results.schema import total_rows
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.places import common_root, place_under
from gpu_blur.review.selection import Row, Selection, has_changed, tally
from gpu_blur.sources import names, parquet, store, subsets, writing
from gpu_blur.sources.listing import Input
from gpu_blur.sources.shard import IMAGE_OVERHEAD, digest
from gpu_blur.sources.store import Entry
from gpu_blur.status import describe, is_io_error

LINKS = ("hard", "symbolic")
_MARKER = "_gpu_blur_filter"
_CAPTION_ENDINGS = (".txt", ".json", ".cls", ".xmp", ".XMP")
_TASK_FILES, _TASK_BYTES = 2000, 128 * 2**20
# Copying runs at some ten times the bytes a second of scoring.
_SPEED = 10
_ENTRY = pa.schema({"path": pa.string(), "size": pa.int64(), "modified": pa.int64()})


@dataclass(frozen=True)
class Destination:
    folder: str
    root: str
    owner: str
    link: str | None

    def of(self, path: str) -> str:
        target = place_under(self.folder, self.root, path)
        writing.make_parent(target)
        return target


@dataclass(frozen=True)
class CopyFiles:
    entries: list[Entry]
    destination: Destination

    @property
    def images(self) -> int:
        return len(self.entries)

    @property
    def cost(self) -> int:
        return sum((entry.size or 0) // _SPEED + IMAGE_OVERHEAD for entry in self.entries)

    def __call__(self, _: Context) -> list[str]:
        """What could not be copied."""
        is_remote = store.is_remote(self.entries[0].path) or store.is_remote(
            self.destination.folder
        )
        problems = (
            threaded_map(self._copy_image, self.entries, 16)
            if is_remote
            else map(self._copy_image, self.entries)
        )
        return [problem for problem in problems if problem]

    def _copy_image(self, entry: Entry) -> str | None:
        target = self.destination.of(entry.path)
        if store.exists(target):
            return None
        if has_changed(entry):
            return f"{entry.path} (changed or gone since it was scored)"
        if not store.is_remote(entry.path):
            stem = os.path.splitext(entry.path)[0]
            for sidecar in [*(stem + ending for ending in _CAPTION_ENDINGS), entry.path + ".xmp"]:
                if os.access(sidecar, os.R_OK) and os.path.isfile(sidecar):
                    self._copy(sidecar, self.destination.of(sidecar))
        self._copy(entry.path, target)  # Last, so that its presence vouches for the rest.
        return None

    def _copy(self, source: str, target: str) -> None:
        if self.destination.link:
            with suppress(FileExistsError):
                link = os.link if self.destination.link == "hard" else os.symlink
                link(os.path.realpath(source), target)
            return
        # One sync for each of millions of small files would take far longer than the copy.
        with (
            store.open_file(source) as file,
            writing.atomic_write(target, self.destination.owner, durable=False) as out,
        ):
            shutil.copyfileobj(file, out, 2**20)
        if not store.is_remote(source) and not store.is_remote(target):
            shutil.copystat(source, target)


@dataclass(frozen=True)
class CopyContainer:
    entry: Entry
    verdicts: list[tuple[str, bool]]
    keeps_imageless: bool
    destination: Destination

    @property
    def images(self) -> int:
        return sum(is_kept for _, is_kept in self.verdicts)

    @property
    def cost(self) -> int:
        return (self.entry.size or 0) // _SPEED

    def __call__(self, _: Context) -> list[str]:
        path, kind = self.entry.path, names.container_kind(self.entry.path)
        target = self.destination.of(path)
        if store.exists(target):
            return []
        _refuse_if_changed(self.entry)
        choice = subsets.Choice(self.verdicts, keeps_imageless=self.keeps_imageless)
        try:
            if kind == "tar":
                self._copy_metadata(choice)
            with writing.atomic_write(target, self.destination.owner) as out:
                subsets.COPIERS[str(kind)](self.entry, choice, out)
        except Exception as error:
            if is_io_error(error) or (store.is_remote(path) and not isinstance(error, ValueError)):
                raise
            return [f"{path} (damaged: {describe(error)})"]
        return [f"{path} :: {member}" for member in choice.lost]

    def _copy_metadata(self, choice: subsets.Choice) -> None:
        """img2dataset's 00000.parquet, which describes the samples of 00000.tar."""
        path = self.entry.path
        companion = path[: path.lower().rfind(".t")] + ".parquet"
        if not store.exists(companion) or parquet.holds_images(companion) is not False:
            return
        with parquet.open_parquet(companion) as file:
            column = next(
                (c for c in ("key", "__key__", "uid") if c in file.schema_arrow.names), None
            )
        if column is None:
            choice.lost.append(f"its metadata, {companion} (it has no `key` column)")
            return
        kept = {key for key, is_kept in choice.samples.items() if is_kept}
        kept |= {key.rpartition("/")[2] for key in kept}
        with writing.atomic_write(self.destination.of(companion), self.destination.owner) as out:
            subsets.copy_rows(
                companion,
                lambda batch, _: [str(key) in kept for key in batch[column].to_pylist()],
                out,
            )


@dataclass
class Filtered:
    counts: Counter[str] = field(default_factory=Counter)  # kept, dropped, unjudged
    not_copied: list[str] = field(default_factory=list)


def filter_results(
    out: Input,
    to: Input,
    selection: Selection | None = None,
    *,
    link: str | None = None,
    resources: Resources | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Filtered:
    """Run it again to resume."""
    results, folder, selection = StoredResults(out), store.absolute(to), selection or Selection()
    results.require_finished()
    root = common_root(results)
    if link and (link not in LINKS or store.is_remote(folder)):
        raise UsageError(f"--link is {' or '.join(LINKS)}, and needs a local folder")
    if store.is_inside(folder, results.path):
        raise UsageError(f"{folder} lies in the results; choose another place")
    list(threaded_map(_refuse_if_changed, _containers(results), store.REMOTE_THREADS))
    version = (
        [part.name for part in results.parts()]
        if results.is_folder
        else store.entry_of(results.path)
    )
    identity = digest(
        version, results.threshold, replace(selection, marks=None), selection.read_marks(), link
    )
    _claim(folder, identity)

    filtered, done = Filtered(), 0
    total = max(total_rows(results.tally()), 1)
    with Lease(folder) as lease, Pool(replace(resources or Resources(), device="cpu")) as pool:
        if lease.follows_a_death:
            _sweep(folder)
        rows = tally(selection.rows(results), selection, filtered.counts)
        tasks = _tasks(rows, selection, Destination(folder, root, lease.owner, link))
        try:
            for task, problems in pool.map_unordered(tasks, pool.run_retrying, lease.check):
                filtered.not_copied += problems
                done += task.images
                on_progress(Progress(done, (done + filtered.counts["dropped"]) / total))
        except BaseException:
            pool.__exit__()
            _sweep(folder)
            raise
    return filtered


def _containers(results: StoredResults) -> Iterator[Entry]:
    for table in results.tables():
        members = table.filter(pc.field("member").is_valid())
        for row in (
            members.group_by(["path", "size", "modified"]).aggregate([]).cast(_ENTRY).to_pylist()
        ):
            yield Entry(store.from_text(row["path"]), row["size"], row["modified"])


def _refuse_if_changed(entry: Entry) -> None:
    if has_changed(entry):
        raise UsageError(f"{entry.path} has changed or gone since it was scored; score again first")


def _claim(folder: str, identity: str) -> None:
    """Whatever lies in DEST is then known to be ours, and whole."""
    present = [name for name in writing.names_in(folder) if name != "lost+found"]
    if _MARKER in present:
        if store.read_file(f"{folder}/{_MARKER}").decode() != identity:
            raise UsageError(
                f"{folder} was filtered from other scores or settings; choose a new folder"
            )
    elif present:
        raise UsageError(f"{folder} is not empty; choose a new or an empty folder")
    else:
        writing.make_folder(folder)
        writing.write_in_place(f"{folder}/{_MARKER}", identity.encode())


def _sweep(folder: str) -> None:
    for parent, _, files in os.walk(folder):
        for name in files:
            if name.startswith(writing.TEMPORARY_PREFIX):
                writing.remove(f"{parent}/{name}")


def _tasks(
    rows: Iterator[Row], selection: Selection, destination: Destination
) -> Iterator[CopyFiles | CopyContainer]:
    seen = set()
    there = (row for row in rows if row.entry.size is not None)
    for container, own in groupby(
        there, lambda row: names.container_kind(row.entry.path) and row.entry
    ):
        if not container:
            kept = (row.entry for row in own if selection.keeps(row))
            for entries in batched(kept, _TASK_FILES, lambda entry: entry.size or 0, _TASK_BYTES):
                if destination.link and store.is_remote(entries[-1].path):
                    raise UsageError("--link needs local images")
                yield CopyFiles(entries, destination)
            continue
        if container in seen:
            raise UsageError(f"the rows of {container.path} are not together; sort them by path")
        seen.add(container)
        verdicts = [(row.member, selection.keeps(row)) for row in own if row.member is not None]
        yield CopyContainer(container, verdicts, not selection.blurred, destination)
