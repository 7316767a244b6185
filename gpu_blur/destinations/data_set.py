"""Makes a copy of the images into the same data set: it adds what the images' tasks leave."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, groupby

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.destinations import indexes, sizes
from gpu_blur.destinations.indexes.base import ImageSet
from gpu_blur.destinations.rows import Row
from gpu_blur.destinations.scores import SCORES_FILE, Scores, csv_lines
from gpu_blur.destinations.selection import container_entry
from gpu_blur.destinations.sizes import Samples
from gpu_blur.destinations.survey import Survey, is_about_the_set
from gpu_blur.destinations.writer import Destination, Report
from gpu_blur.errors import StoreError
from gpu_blur.sources import names
from gpu_blur.sources.companions import is_annotation_folder, sample_key
from gpu_blur.sources.containers import container_for
from gpu_blur.storage import Entry

_IMAGE_FOLDER_DEPTH = 2  # from images/train up to the set


class DataSet:
    """Watches the rows pass, then finds the other files, and at last rewrites the indexes.

    `rows_again` yields all rows once more, for the few steps that need their names.
    """

    def __init__(
        self,
        rows_again: Callable[[], Iterable[Row]],
        destination: Destination,
        report: Report,
        *,
        keeps_imageless: bool,
        adds_scores: bool,
    ) -> None:
        self._rows_again, self._destination, self._report = rows_again, destination, report
        self._keeps_imageless, self._adds_scores = keeps_imageless, adds_scores
        self._files = self._new_set()
        self._kept_in: Counter[str] = Counter()  # by folder
        self._samples: dict[str, Samples] = {}  # of containers, and of Hugging Face's metadata
        self._containers: set[str] = set()

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Pass the rows on."""
        for entry, own in groupby(rows, container_entry):
            if entry:
                yield from self._watch_container(entry.path, own)
                continue
            for row in own:
                if not row.entry.is_folder:
                    _add(self._files, row.name, row)
                    self._kept_in[row.name[: row.name.rfind("/") + 1]] += row.is_kept or row.is_mask
                yield row

    def other_files(self) -> Iterator[Entry]:
        """Yield the files to copy as they are. Call it once all rows have passed."""
        yield from self._survey.files_to_copy()

    def finish(self) -> None:
        """Write the indexes, the files that state sizes, and the folders that have no file."""
        for entry, is_the_sets in self._survey.candidates:
            try:
                self._write_candidate(entry, is_the_sets)
            except indexes.AmbiguousIndexError as error:
                self._report.not_written.append(f"{entry.path} ({error})")
            except StoreError as error:
                if error.path != entry.path or storage.is_remote(entry.path):
                    raise
                self._report.not_written.append(f"{entry.path} ({error.cause})")
        for path in dict.fromkeys(self._survey.sizes):
            self._write_sizes(path)
        self._keep_empty_folders()
        self._point_out_annotations_above()
        if self._files.scores and len(self._files.catalog):
            self._write_scores(self._files.scores)

    def _new_set(self) -> ImageSet:
        return ImageSet(
            scores=Scores() if self._adds_scores else None, moved=self._destination.path_for
        )

    def _watch_container(self, path: str, rows: Iterable[Row]) -> Iterator[Row]:
        container, counts = container_for(path), Counter[bool]()
        assert container
        added = {"tar": "field", "zip": None}.get(container.name, "columns")

        def sample_of(row: Row) -> str:
            return sample_key(row.name) if container.has_file_names else row.name.partition("/")[0]

        for _, sample in groupby(rows, sample_of):
            is_kept = is_sample = False
            for row in sample:
                is_kept |= row.is_kept
                is_sample |= row.member is not None and not row.is_mask
                added = "lists" if added == "columns" and "/" in (row.member or "") else added
                yield row
            counts[is_kept] += is_sample
        self._containers.add(path)
        self._samples[path] = Samples(
            path, counts[True], counts[False], added if self._adds_scores else None
        )

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._files, self._containers, self._destination, self._report)

    @cached_property
    def _with_members(self) -> ImageSet:
        """An index may lie beside a zip or a tar, and name its members as if it were unpacked."""
        if not any(
            getattr(container_for(path), "has_file_names", False) for path in self._containers
        ):
            return self._files
        images = self._new_set()
        for row in self._rows_again():
            folder = "" if row.member is None else row.entry.path.rpartition("/")[0] + "/"
            _add(images, folder + row.name.removeprefix("./"), row)
        return images

    @cached_property
    def _fates_by_name(self) -> dict[int, bool]:
        """By the hash of a name without its folder: whether all files of that name are whole."""
        fates: dict[int, bool] = {}
        for row in self._rows_again():
            for name in {row.name, row.entry.path}:
                key = hash(name.rpartition("/")[2])
                fates[key] = row.is_kept and fates.get(key, True)
        return fates

    def _write_candidate(self, entry: Entry, is_the_sets: bool) -> None:
        path, report = entry.path, self._report
        with storage.open_file(path, size=entry.size) as file:
            if rewriter := indexes.open_index(path, file, self._with_members):
                with self._destination.create(path) as out:
                    rewriter.write(out)
                report.rewritten.append(path)
                report.notes += rewriter.notes()
                if rewriter.index.lies_with_images:
                    added, counts = "columns" if self._adds_scores else None, rewriter.counts
                    self._samples[path] = Samples(
                        path, counts["kept"], counts["dropped"], added, True
                    )
                return
            file.seek(0)
            is_ours = (
                file.read(16).lstrip(b'\xef\xbb\xbf{"').startswith((b"path,member", b'path": '))
            )
            mentioned = set() if is_ours else indexes.mentioned_names(file)
            fates = {name: self._fates_by_name.get(hash(name)) for name in mentioned}
            dropped = {name for name, is_whole in fates.items() if is_whole is False}
            is_copied = is_about_the_set(path) or (
                is_the_sets and bool(dropped or any(fates.values()))
            )
            if dropped or (any(fates.values()) and not is_copied):
                report.notes.append(indexes.unknown_index_note(path, dropped, is_copied=is_copied))
            if not is_copied:
                report.left_out[names.skip_label(path)] += 1
                return
            file.seek(0)
            with self._destination.create(path, is_copy=True) as out:
                shutil.copyfileobj(file, out)
            report.copied += 1

    def _write_sizes(self, path: str) -> None:
        folder, _, name = path.rpartition("/")

        def samples() -> Iterator[Samples]:
            loose = self._rows_again() if len(self._files.catalog) else ()
            files = (
                Samples(row.name, row.is_kept, not row.is_kept)
                for row in loose
                if not row.is_mask and not container_entry(row)
            )
            for own in (
                [*self._samples.values()]
                if name == "sizes.json"
                else chain(self._samples.values(), files)
            ):
                if storage.is_inside(own.path, folder):
                    is_written = (
                        bool(own.kept) or name != "sizes.json" or self._is_written(own.path)
                    )
                    yield own._replace(path=own.path[len(folder) + 1 :], is_written=is_written)

        def resize(old: int, kept: int, dropped: int) -> int:
            return max(old - dropped, kept) if self._keeps_imageless else kept

        try:
            new = old = storage.read_file(path)
            new = sizes.REWRITERS[name](old, samples, resize)
        except StoreError as error:
            self._report.not_written.append(f"{path} ({error.cause})")
            return
        except sizes.FORMAT_ERRORS:
            self._report.notes.append(
                f"{path} is not in a known form, so any sizes in it are unchanged"
            )
        with self._destination.create(path, is_copy=new == old) as out:
            out.write(new)
        self._report.copied += new == old
        self._report.rewritten += [path] * (new != old)

    def _is_written(self, path: str) -> bool:
        return storage.is_file(self._destination.path_for(path))

    def _keep_empty_folders(self) -> None:
        """torchvision numbers the classes by their folders, so none may vanish."""
        emptied = [folder for folder, count in self._kept_in.items() if not count]
        for folder in [*emptied, *(f"{own}/" for own in self._survey.walk.empty_folders)]:
            with suppress(ValueError):  # A missing file may lie anywhere.
                self._destination.make_parent(f"{folder}_")
        if self._keeps_imageless and (
            emptied := [f for f in emptied if storage.is_folder(f.rstrip("/"))]
        ):
            self._report.notes.append(
                f"{len(emptied):,} folders have no image left, such as {emptied[0]}. If they are "
                "classes, give torchvision's ImageFolder allow_empty=True, and `datasets` the "
                "input's features, so that the labels keep their numbers"
            )

    def _point_out_annotations_above(self) -> None:
        for folder in list(storage.with_parents(self._destination.root))[
            1 : 1 + _IMAGE_FOLDER_DEPTH
        ]:
            with suppress(OSError):
                for name in filter(is_annotation_folder, sorted(os.listdir(folder))):
                    if os.path.isdir(found := f"{folder}/{name}") and not storage.is_inside(
                        self._destination.root, found
                    ):
                        self._report.notes.append(
                            f"{found} is not copied, since it lies outside the input. "
                            f"If it belongs to these images, score {folder}"
                        )
                        return

    def _write_scores(self, scores: Scores) -> None:
        folder = self._destination.folder
        rows = (
            row
            for row in self._rows_again()
            if not container_entry(row) and not row.entry.is_folder
        )
        lines = (
            (self._destination.path_for(row.name)[len(folder) + 1 :], scores[number])
            for number, row in enumerate(rows)
            if row.entry.size is not None and not row.is_mask
        )
        with storage.atomic_write(f"{folder}/{SCORES_FILE}", self._destination.owner) as out:
            for number, some in enumerate(batched(lines, 8192)):
                out.write(csv_lines(some, header=not number))
        self._report.rewritten.append(SCORES_FILE)


def _add(images: ImageSet, name: str, row: Row) -> None:
    images.catalog.add(name)
    images.is_kept.append(row.is_kept and row.entry.size is not None)
    if images.scores:
        images.scores.add(row.verdict)
