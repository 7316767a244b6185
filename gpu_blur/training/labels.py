"""Which images are sharp and which blurred: from a table, or from the nearest folder's name."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpu_blur.errors import UsageError
from gpu_blur.sources import names, parquet, store
from gpu_blur.sources.listing import Input, Listing
from gpu_blur.sources.store import Entry
from gpu_blur.sources.tables import Table, cell, read_table

SHARP_WORDS = ("sharp", "clear", "unblurred", "undistorted", "focused", "focus", "crisp")
BLURRED_WORDS = (
    "blurred", "blurry", "blur", "defocus", "defocused", "unfocused", "unsharp", "shaken", "motion",
)  # fmt: skip
_NEGATIONS = ("not", "no", "non", "un", "without", "outof")
_LABEL_HEADERS = (
    "label", "labels", "class", "category", "target", "isblurred", "isblurry", "isblur", "blurred",
    "blurry", "blur", "issharp", "sharp",
)  # fmt: skip
_GROUP_HEADERS = ("group", "scene", "person", "source")
_TRUTHS = {"1": True, "1.0": True, "true": True, "yes": True, "y": True}
_TRUTHS |= {"0": False, "0.0": False, "false": False, "no": False, "n": False}
ACCEPTED = (
    f"sharp is any of {', '.join(SHARP_WORDS[:3])} or not_blurry, "
    f"and blurred any of {', '.join(BLURRED_WORDS[:4])} or motion_blur"
)


class Label(NamedTuple):
    is_blurred: bool
    origin: str  # the folder, or the table and its value
    group: str | None = None


@lru_cache(maxsize=4096)
def placed(name: str) -> bool | None:
    """Whether a name says blurred, by whole words; None if it says neither, or both."""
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


@dataclass
class Labels:
    """Labels for the images of DATA arguments: tables, folders, and containers with folders."""

    entries: list[Entry] = field(default_factory=list)
    listed: dict[str, dict[str | None, Label]] = field(default_factory=dict)  # by path and member
    roots: list[str] = field(default_factory=list)
    walked: dict[str, None] = field(default_factory=dict)  # a set that keeps its order

    def within(self, entries: list[Entry]) -> "Labels":
        """Just what a worker needs for some of the entries."""
        paths = [entry.path for entry in entries]
        return Labels(
            [],
            {path: self.listed[path] for path in paths if path in self.listed},
            [root for root in self.roots if any(store.is_inside(path, root) for path in paths)],
            dict.fromkeys(path for path in paths if path in self.walked),
        )

    def of(self, path: str, member: str | None) -> Label | None:
        """None for a container's member that no table names."""
        if label := self.listed.get(path, {}).get(member):
            return label
        if path not in self.walked:
            return None
        full = f"{path}/{member}" if member else path
        folder = full.rpartition("/")[0]
        # Folders above what the user named are where the data happens to be kept.
        top = max((root for root in self.roots if store.is_inside(path, root)), key=len, default="")
        top = top or path.rpartition("/")[0]
        while store.is_inside(folder, top) and folder:
            above, _, name = folder.rpartition("/")
            if (is_blurred := placed(name)) is not None:
                return Label(is_blurred, folder)
            folder = above
        raise UsageError(
            f"no folder of {store.as_text(full)} says whether it is sharp or blurred: {ACCEPTED}. "
            "Rename the folder, or give a table with the columns path and label"
        )


def read_labels(data: Iterable[Input]) -> Labels:
    labels, others = Labels(), []
    for given in data:
        path = store.absolute(given)
        if not _is_table(path):
            others.append(path)
            continue
        for key, label in table_labels(read_table(path)):
            if (
                labels.listed.setdefault(key[0], {}).setdefault(key[1], label).is_blurred
                != label.is_blurred
            ):
                name = " in ".join(filter(None, key[::-1]))
                raise UsageError(f"{path} labels {name} both sharp and blurred")
    entries = {path: store.entry_of(path) for path in labels.listed}
    if others:
        listing = Listing(others)
        walked = {entry.path: entry for entry in listing}
        labels.roots = listing.folders + [
            re.split(r"[*?[]", p)[0].rpartition("/")[0] for p in listing.patterns
        ]
        labels.walked = dict.fromkeys(walked)
        entries |= walked
    labels.entries = sorted(entries.values(), key=lambda entry: entry.path)
    for entry in labels.entries:
        if not names.container_kind(entry.path):
            labels.of(entry.path, None)  # A wrong name stops the job before any work.
    if not labels.entries:
        raise UsageError("the data holds no labelled image")
    return labels


def _is_table(path: str) -> bool:
    if names.container_kind(path) == "parquet":
        return parquet.holds_images(path) is False
    return names.extension(path) in names.LIST_EXTENSIONS and not store.is_folder(path)


def has_label_column(path: str) -> bool:
    return _is_table(path) and read_table(path).column(_LABEL_HEADERS) is not None


def table_labels(table: Table) -> Iterator[tuple[tuple[str, str | None], Label]]:
    column = table.column(_LABEL_HEADERS)
    member_column, group_column = table.column(["member"]), table.column(_GROUP_HEADERS)
    rows = list(table.rows)
    if column is None:
        column = _column_of_labels(table, [row for _, row in rows])
    header = table.header[column] if column < len(table.header) else ""
    for line, row in rows:
        path, value = table.path_in(row), cell(row, column).strip()
        if path is None or not value:  # Not every row of a sheet has been looked at.
            continue
        is_blurred = placed(value)
        if value.lower() in _TRUTHS:
            is_blurred = _TRUTHS[value.lower()] != ("sharp" in header)
        if is_blurred is None:
            raise UsageError(
                f"{table.name}, line {line}: the label {value!r} cannot be placed; {ACCEPTED}; "
                "1 or true is blurred, and 0 or false sharp"
            )
        origin = f"{table.name}: {value.lower()}"
        key = (path, cell(row, member_column) or None)
        yield key, Label(is_blurred, origin, cell(row, group_column).strip() or None)


def _column_of_labels(table: Table, rows: list[list[str]]) -> int:
    """With no known header: the one column that holds label words, or the only other one."""
    width = max(map(len, rows), default=0)
    others = [
        i for i in range(width) if i != table.path_column and any(cell(row, i) for row in rows)
    ]
    worded = [
        i for i in others if all(placed(cell(row, i)) is not None for row in rows if cell(row, i))
    ]
    if len(worded) == 1:
        return worded[0]
    if len(others) == 1 and not table.header:
        return others[0]
    raise UsageError(f"{table.name} has no column of labels; name one `label`")


def mapping_lines(labels: Iterable[Label]) -> list[str]:
    counts = Counter((label.is_blurred, label.origin) for label in labels)
    return [
        f"{'blurred' if is_blurred else 'sharp':8}{count:8,}  {store.as_text(origin)}"
        for (is_blurred, origin), count in sorted(counts.items())
    ]
