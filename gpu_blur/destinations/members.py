"""What a container's copy does with the indexes inside it, and with the scores of `annotate`."""

import json
from functools import cached_property, partial
from typing import IO, Any

from gpu_blur.destinations import indexes
from gpu_blur.destinations.indexes.base import ImageSet
from gpu_blur.destinations.rows import ContainerRows
from gpu_blur.destinations.scores import (
    SAMPLE_FIELD,
    SCORES_FILE,
    Scores,
    as_arrays,
    csv_lines,
    for_text,
)
from gpu_blur.destinations.writer import Report
from gpu_blur.sources.containers.base import Container
from gpu_blur.sources.containers.member_filter import Editor, MemberFilter


class SetFilter(MemberFilter):
    """Treats a container's members as a data set of their own."""

    def __init__(
        self, rows: ContainerRows, container: Container, *, keeps_imageless: bool, adds_scores: bool
    ) -> None:
        images = ((row.member, row.is_kept) for row in rows if row.member is not None)
        super().__init__(
            images, keeps_imageless=keeps_imageless, has_file_names=container.has_file_names
        )
        self.report, self.adds_scores, self._rows = Report(), adds_scores, rows
        verdicts = (row.verdict for row in rows if row.member is not None)
        self._scores = Scores(verdicts if adds_scores else ())
        self._images = ImageSet(self.catalog, self.is_kept, self._scores if adds_scores else None)

    def keeps(self, name: str) -> bool:
        """Decide on the next member. Scores from an earlier `annotate` give way to the new ones."""
        is_old = self.adds_scores and (name.endswith(f".{SAMPLE_FIELD}") or name == SCORES_FILE)
        return not is_old and super().keeps(name)

    def editor(self, name: str) -> Editor | None:
        """Return what rewrites a member that may be an index."""
        return (
            partial(self._edit, name) if self.is_imageless and indexes.may_be_index(name) else None
        )

    def added_after(self, name: str) -> list[tuple[str, bytes]]:
        """Return one more field for an image's sample, with its scores."""
        if not self.adds_scores or self.image is None:
            return []
        is_first = self.catalog.photo(name, self.image)[0] == self.image
        field = f"{name.rpartition('.')[0] if is_first else name}.{SAMPLE_FIELD}"
        return [(field, json.dumps(for_text(self._scores[self.image])).encode())]

    def added_at_end(self) -> list[tuple[str, bytes]]:
        """Return a table with the scores of all images."""
        if not self.adds_scores:
            return []
        members = (row.member for row in self._rows if row.member is not None)
        scores = ((name, self._scores[number]) for number, name in enumerate(members))
        return [(SCORES_FILE, csv_lines(scores, header=True))]

    def added_columns(self, images: list[list[int]], *, as_lists: bool) -> dict[str, Any]:
        """Return the scores of some rows of a table."""
        if not self.adds_scores:
            return {}
        if as_lists:
            return as_arrays([[self._scores[n] for n in own] for own in images], as_lists=True)
        return as_arrays(list(map(self._scores.worst, images)))

    @cached_property
    def _dropped_names(self) -> set[str]:
        return {row.name.rpartition("/")[2] for row in self._rows if not row.is_kept}

    def _edit(self, name: str, old: IO[bytes], new: IO[bytes]) -> bool:
        where = f"{self._rows.entry.path} :: "
        try:
            rewriter = indexes.open_index(name, old, self._images)
        except indexes.AmbiguousIndexError as error:
            self.report.not_written.append(f"{where}{name} (it is unchanged, since {error})")
            return False
        if rewriter:
            rewriter.write(new)
            self.report.rewritten.append(where + name)
            self.report.notes += [where + note for note in rewriter.notes()]
        elif (found := indexes.mentioned_names(old)) and (stale := found & self._dropped_names):
            self.report.notes.append(
                indexes.unknown_index_note(where + name, stale, is_copied=True)
            )
        return rewriter is not None
