"""Writes label tables in the form that `labels` reads."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from gpu_blur.sources.tables import FORMULA
from gpu_blur.sources.writing import write_file


def write_label_table(path: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_as_text(cell) for cell in row] for row in rows)])
    write_file(path, text.getvalue().encode())


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell
