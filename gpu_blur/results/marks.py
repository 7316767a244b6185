"""The marks file that `gpu-blur review` keeps."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.sources.label_tables import MARK_COLUMNS, table_labels, write_label_table
from gpu_blur.sources.tables import read_table
from gpu_blur.sources.tables.table import normalised


class Mark(NamedTuple):
    """What a person has said about one image."""

    is_blurred: bool
    version: str | None  # see `changes.version_of`

    @property
    def label(self) -> str:
        """Return it as a word."""
        return "blurred" if self.is_blurred else "sharp"


Marks = dict[tuple[str, str | None], Mark]  # by the path as a row holds it, and the member


def read_marks(path: str) -> Marks:
    """Read a marks file, if it exists. Refuse a table that would lose columns when it is saved."""
    if not storage.exists(path):
        return {}
    table = read_table(path)
    if table.header[:3] != normalised(MARK_COLUMNS[:3]) or len(table.header) > len(MARK_COLUMNS):
        raise UsageError(f"{path} is not a marks file, whose columns are {', '.join(MARK_COLUMNS)}")
    return {
        (storage.as_text(own), member): Mark(label.is_blurred, label.version)
        for (own, member), label in table_labels(table)
    }


def write_marks(path: str, marks: Marks) -> None:
    """Replace a marks file, in one step."""
    rows = ((*key, mark.label, mark.version) for key, mark in marks.items())
    write_label_table(path, MARK_COLUMNS, rows)


def move_marks(path: str, moved: Callable[[str], str]) -> None:
    """Change the paths in a marks file, if it exists."""
    if marks := read_marks(path):
        new = (storage.as_text(moved(storage.from_text(own))) for own, _ in marks)
        write_marks(path, {(own, key[1]): marks[key] for own, key in zip(new, marks, strict=True)})
