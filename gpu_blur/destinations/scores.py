"""The columns that `annotate` adds to a data set."""

import csv
import io
import math
from array import array
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from gpu_blur.sources.label_tables import as_cell
from gpu_blur.status import DEFOCUS, MOTION, Status, Verdict

COLUMNS = {
    "blur_score": "float64",
    "is_blurred": "bool",
    "blur_size": "float64",
    "blur_kind": "string",
    "blur_status": "string",
}
SCORES_FILE = "blur_scores.csv"
SAMPLE_FIELD = "blur.json"
_TRUTHS, _KINDS, _STATUSES = (None, False, True), (None, MOTION, DEFOCUS), [*Status, "sampled"]

Values = dict[str, Any]


class Scores:
    """The verdicts of many images by number, in little memory."""

    def __init__(self, verdicts: Iterable[Verdict] = ()) -> None:
        self._numbers, self._codes = array("d"), bytearray()
        for verdict in verdicts:
            self.add(verdict)

    def add(self, verdict: Verdict) -> None:
        """Add the next image's verdict."""
        numbers = verdict.blur_score, verdict.blur_size
        self._numbers.extend(math.nan if own is None else own for own in numbers)
        codes = (
            _TRUTHS.index(verdict.is_blurred),
            _KINDS.index(verdict.blur_kind),
            _STATUSES.index("sampled" if verdict.is_sampled else verdict.status),
        )
        self._codes.extend(codes)

    def __getitem__(self, number: int) -> Values:
        score, size = (
            None if math.isnan(x) else x for x in self._numbers[2 * number : 2 * number + 2]
        )
        truth, kind, status = self._codes[3 * number : 3 * number + 3]
        values = score, _TRUTHS[truth], size, _KINDS[kind], str(_STATUSES[status])
        return dict(zip(COLUMNS, values, strict=True))

    def worst(self, numbers: list[int]) -> Values:
        """Return the values of the most blurred of some images, or nulls if there is none."""
        each = map(self.__getitem__, numbers)
        return max(each, key=lambda own: own["blur_score"] or -1, default=dict.fromkeys(COLUMNS))


def for_text(values: Values) -> Values:
    """Return values for JSON or CSV, whose readers take a column's type from its first rows."""
    return values | {"blur_kind": values["blur_kind"] or "none"}


def as_arrays(rows: list[Any], *, as_lists: bool = False) -> dict[str, Any]:
    """Return Arrow arrays, from the values of each row or from a list of them for each row."""
    arrays = {}
    for name, alias in COLUMNS.items():
        kind = pa.type_for_alias(alias)
        column = [[own[name] for own in row] if as_lists else row[name] for row in rows]
        arrays[name] = pa.array(column, pa.list_(kind) if as_lists else kind)
    return arrays


def csv_lines(rows: Iterable[tuple[str, Values]], *, header: bool) -> bytes:
    """Return lines of SCORES_FILE, from each image's relative path and values."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([["file_name", *COLUMNS]] * header)
    writer.writerows([as_cell(name), *for_text(values).values()] for name, values in rows)
    return text.getvalue().encode(errors="surrogateescape")
