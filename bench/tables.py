"""The tables of a result file, and their Markdown form.

A table is a list of rows, and a row maps column names to cells. A cell is text, an exact count,
or a measurement: {"median", "min", "max", "runs", "format"} or {"mean", "std", "runs", "format"}.
A spread that was not recorded is left out.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpu_blur.benchmark.measurement import spread
from gpu_blur.cli.console import table_text

Measurement = dict[str, Any]
Cell = str | int | Measurement
Row = dict[str, Cell]
Table = list[Row]
NamedTables = Iterator[tuple[str, Table]]


def measured(values: float | Sequence[float], form: str = ",.0f") -> Measurement:
    """Return the cell for one value or for repeated ones. `form` is a format specification."""
    values = values if isinstance(values, Sequence) else [values]
    return {**spread(list(map(float, values))), "format": form}


def from_columns(title: str, columns: dict[str, dict[str, Cell]]) -> Table:
    """Make a table from columns of named cells. The names stand first, under `title`."""
    return [
        {title: row, **{name: cells[row] for name, cells in columns.items()}}
        for row in next(iter(columns.values()))
    ]


def repeated(count: int, measure_once: Callable[[], Table]) -> Table:
    """Make a table `count` times, and return it with the spread of each measurement."""
    runs = [measure_once() for _ in range(count)]
    return [
        {column: _merged([row[column] for row in rows]) for column in rows[0]}
        for rows in zip(*runs, strict=True)
    ]


def _merged(cells: list[Any]) -> Cell:
    if isinstance(cells[0], dict):
        return measured([cell["median"] for cell in cells], cells[0]["format"])
    if any(cell != cells[0] for cell in cells):
        raise ValueError(f"a cell that is not `measured` differs between runs: {cells}")
    return cells[0]


def cell_text(cell: Cell) -> str:
    """Return a cell as text, with its spread if it has one."""
    if isinstance(cell, str):
        return " ".join(cell.replace("|", "\\|").split())
    if isinstance(cell, int):
        return f"{cell:,}"
    form = cell["format"]
    if "std" in cell:
        return f"{cell['mean']:{form}} ± {cell['std']:{form}}"
    if "mean" in cell:
        return f"{cell['mean']:{form}}"
    if cell.get("min") != cell.get("max"):
        return f"{cell['median']:{form}} ({cell['min']:{form}} to {cell['max']:{form}})"
    return f"{cell['median']:{form}}"


def markdown(table: Table) -> str:
    """Return the table as Markdown. A cell that a row lacks is left empty."""
    columns = list(dict.fromkeys(column for row in table for column in row))
    rows = [[cell_text(row.get(column, "")) for column in columns] for row in table]
    return table_text([columns, *rows])


def read_column(result_file: Path, table: str, column: str) -> dict[str, float]:
    """Read a column of measurements from a result file, keyed by each row's first cell."""
    rows = json.loads(result_file.read_text(encoding="utf-8"))["tables"][table]
    cells = {next(iter(row.values())): row[column] for row in rows}
    return {name: cell.get("median", cell.get("mean")) for name, cell in cells.items()}
