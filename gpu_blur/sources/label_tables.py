"""Reads and writes tables that label images as sharp or blurred. A marks file is one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.sources import names
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.tables import FORMULA, Table, cell, read_table
from gpu_blur.sources.tables.table import normalised
from gpu_blur.status import DEFOCUS, MOTION

MARK_COLUMNS = ("path", "member", "label", "scored_as")
SHARP_WORDS = ("sharp", "clear", "unblurred", "undistorted", "focused", "focus", "crisp")
BLURRED_WORDS = (
    "blurred", "blurry", "blur", "defocus", "defocused", "unfocused", "unsharp", "shaken", "motion",
)  # fmt: skip
_KIND_WORDS = {MOTION: "motion|shake", DEFOCUS: "focus"}
_NEGATIONS = ("not", "no", "non", "un", "without", "outof")
_LABEL_HEADERS = (
    "label", "labels", "class", "category", "target", "isblurred", "isblurry", "isblur", "blurred",
    "blurry", "blur", "issharp", "sharp",
)  # fmt: skip
_GROUP_HEADERS = ("group", "scene", "person", "source")
_TRUTHS = {"1": True, "1.0": True, "true": True, "yes": True, "y": True}
_TRUTHS |= {"0": False, "0.0": False, "false": False, "no": False, "n": False}
ACCEPTED_LABELS = (
    f"sharp is any of {', '.join(SHARP_WORDS[:3])} or not_blurry, "
    f"and blurred any of {', '.join(BLURRED_WORDS[:4])} or motion_blur"
)


class Label(NamedTuple):
    """The label of one image."""

    is_blurred: bool
    origin: str  # the folder, or the table and its value
    group: str | None = None
    kind: str | None = None  # of the blur, where the folder's name or the value says it
    version: str | None = None  # of the file that was marked; see `changes.version_of`


@lru_cache(maxsize=4096)
def label_from_name(name: str) -> bool | None:
    """Tell, by whole words, whether a name says blurred. None means neither, or both."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"out[\W_]*of", "outof ", spaced))
    verdicts = set()
    for before, word in zip(["", *words], words, strict=False):
        negation = next(
            (n for n in _NEGATIONS if word.removeprefix(n) in SHARP_WORDS + BLURRED_WORDS), ""
        )
        is_negated = before in _NEGATIONS
        if word not in SHARP_WORDS + BLURRED_WORDS:
            word, is_negated = word.removeprefix(negation), True
        if word == "focus" and before not in ("in", *_NEGATIONS):
            continue
        if word in SHARP_WORDS + BLURRED_WORDS:
            verdicts.add((word in BLURRED_WORDS) != is_negated)
    # "blur_dataset" is about blur, and no more blurred than "blur_detection" is.
    is_topic = (
        not {"dataset", "datasets", "data", "detection", "gpu"}.isdisjoint(words)
        and "blur" in words
    )
    return verdicts.pop() if len(verdicts) == 1 and not is_topic else None


@lru_cache(maxsize=4096)
def kind_from_name(name: str) -> str | None:
    """Return the kind of blur that a label names, if it names exactly one."""
    kinds = [kind for kind, words in _KIND_WORDS.items() if re.search(words, name.lower())]
    return kinds[0] if len(kinds) == 1 else None


def is_table(path: str) -> bool:
    """Tell whether a path names a table, and not images."""
    if container := container_for(path):
        return container.holds_images(path) is False
    return names.extension(path) in names.LIST_EXTENSIONS and not storage.is_folder(path)


def has_label_column(path: str) -> bool:
    """Tell whether a path names a table with a column of labels."""
    return is_table(path) and read_table(path).column(_LABEL_HEADERS) is not None


def table_labels(table: Table) -> Iterator[tuple[tuple[str, str | None], Label]]:
    """Yield ((path, member), label) for each row that has a label."""
    column = table.column(_LABEL_HEADERS)
    member_column, group_column = table.column(["member"]), table.column(_GROUP_HEADERS)
    version_column = table.column(normalised([MARK_COLUMNS[-1]]))
    rows = list(table.rows)
    if column is None:
        column = _column_of_labels(table, [row for _, row in rows])
    header = table.header[column] if column < len(table.header) else ""
    for line, row in rows:
        path, value = table.path_in(row), cell(row, column).strip()
        if path is None or not value:  # Not every row of a sheet has been looked at.
            continue
        is_blurred = label_from_name(value)
        if value.lower() in _TRUTHS:
            is_blurred = _TRUTHS[value.lower()] != ("sharp" in header)
        if is_blurred is None:
            raise UsageError(
                f"{table.name}, line {line}: the label {value!r} is not known; {ACCEPTED_LABELS}; "
                "1 or true is blurred, and 0 or false sharp"
            )
        origin = f"{table.name}: {value.lower()}"
        key = (path, cell(row, member_column) or None)
        group = cell(row, group_column).strip() or None
        kind, version = kind_from_name(value) if is_blurred else None, cell(row, version_column)
        yield key, Label(is_blurred, origin, group, kind, version.strip() or None)


def _column_of_labels(table: Table, rows: list[list[str]]) -> int:
    """With no known header: the one column that holds label words, or the only other one."""
    width = max(map(len, rows), default=0)
    others = [
        i for i in range(width) if i != table.path_column and any(cell(row, i) for row in rows)
    ]
    worded = [
        i
        for i in others
        if all(label_from_name(cell(row, i)) is not None for row in rows if cell(row, i))
    ]
    if len(worded) == 1:
        return worded[0]
    if len(others) == 1 and not table.header:
        return others[0]
    raise UsageError(f"{table.name} has no column of labels; name one `label`")


def write_label_table(path: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV table, in which a spreadsheet will run no cell as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([as_cell(cell) for cell in row] for row in rows)])
    storage.write_file(path, text.getvalue().encode(errors="surrogateescape"))


def as_cell(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell
