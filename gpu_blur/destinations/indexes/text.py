"""Lists with one image per line, and CSV tables. Kept lines stay as they are."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

from gpu_blur.destinations.indexes.base import Decide, Index, Names, UnknownFormatError
from gpu_blur.destinations.indexes.records import fields_with_images, is_metadata
from gpu_blur.destinations.scores import COLUMNS, for_text
from gpu_blur.sources.companions import annotation_depths, split_path
from gpu_blur.sources.names import is_image_name

_SPLIT_NAME = re.compile(r"(?i)(?<![a-z])(train|val|test|dev\b|labels|metadata|annotations)")
_LEADING_ROWS = 200
_ID_COLUMN = re.compile(r"(?i)(image|img|photo|file)?[ _]?(id|name)?")
csv.field_size_limit(2**31 - 1)  # A run-length mask is one cell.


class _TextIndex(Index):
    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path, file)
        folder, stem, _ = split_path(path)
        self.has_stems = bool(annotation_depths(folder) or _SPLIT_NAME.search(stem))
        head = file.read(3)
        is_utf16 = head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        self._encoding = (
            "utf-16" if is_utf16 else "utf-8-sig" if head == codecs.BOM_UTF8 else "utf-8"
        )

    def _lines(self) -> Iterator[str]:
        self.file.seek(0)
        text = io.TextIOWrapper(self.file, self._encoding, "surrogateescape", newline="")
        try:
            yield from iter(text.readline, "")
        except UnicodeError as error:
            raise UnknownFormatError from error
        finally:
            text.detach()

    def _writer(self, out: IO[bytes]) -> codecs.StreamWriter:
        return codecs.getwriter(self._encoding)(out, "surrogateescape")


class ListIndex(_TextIndex):
    """YOLO's and VOC's lists, and those with a label after each name."""

    def entries(self) -> Iterator[Names]:
        """Yield the name that each line starts with."""
        return map(_names_in, self._lines())

    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the kept lines."""
        writer = self._writer(out)
        for line in self._lines():
            is_kept, _, changed = decide(names := _names_in(line))
            if is_kept:
                writer.write(line.replace(names[""][0], changed[""][0], 1) if changed else line)


def _names_in(line: str) -> Names:
    if not (text := line.strip()) or text.startswith("#"):
        return {}
    # A name may hold spaces, so it reaches to the first word with an image's extension.
    ends = (match.end() for match in re.finditer(r"\.\w+(?=[\s,;]|$)", text))
    name = next(filter(is_image_name, (text[:end] for end in ends)), text.split()[0])
    return {"": [name]}


class CsvIndex(_TextIndex):
    """A table such as Hugging Face's `metadata.csv`, or a file of labels."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path, file)
        self.lies_with_images = is_metadata(path)
        self._header_row, self._header, self._columns, self._delimiter = -1, [""], list[int](), ","
        layouts = [(self._layout(delimiter), delimiter) for delimiter in ",;\t|"]
        layout, self._delimiter = max(layouts, key=lambda own: (bool(own[0][2]), len(own[0][1])))
        self._header_row, self._header, self._columns = layout
        if self._header[:2] == ["path", "member"]:  # our own rows or marks
            self._columns = []

    def entries(self) -> Iterator[Names]:
        """Yield the names in each row under the header."""
        rows = islice(self._rows(self._delimiter), self._header_row + 1, None)
        return (self._names(cells) for cells, _ in rows)

    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the header and the kept rows."""
        writer, header = self._writer(out), self._header
        adds = bool(decide({}).added) and self._header_row >= 0
        header = header + [name for name in COLUMNS if adds and name not in header]
        for number, (cells, text) in enumerate(self._rows(self._delimiter)):
            changes: dict[int, object] = {}
            if number == self._header_row:
                changes = {i: name for i, name in enumerate(header) if i >= len(cells)}
            elif number > self._header_row and any(cells):
                is_kept, added, changed = decide(self._names(cells))
                if not is_kept:
                    continue
                changes = {int(column): texts[0] for column, texts in changed.items()}
                if adds:
                    changes |= {header.index(k): v for k, v in for_text(added).items()}
            if not changes:
                writer.write(text)
                continue
            row = [
                changes.get(i, "".join(cells[i : i + 1]))
                for i in range(max(len(cells), max(changes) + 1))
            ]
            ending = "\r\n" if text.endswith("\r\n") else "\n"
            csv.writer(writer, delimiter=self._delimiter, lineterminator=ending).writerow(row)

    def _names(self, cells: list[str]) -> Names:
        return {
            str(i): [cells[i].strip()] for i in self._columns if "".join(cells[i : i + 1]).strip()
        }

    def _layout(self, delimiter: str) -> tuple[int, list[str], list[int]]:
        """Return the header's row or -1, its cells, and the columns that name images."""
        rows = [cells for cells, _ in islice(self._rows(delimiter), _LEADING_ROWS)]
        has_image = [any(is_image_name(cell.strip()) for cell in cells) for cells in rows]
        if not any(has_image):
            header = rows[0] if rows and self.has_stems else []
            return (
                0,
                header,
                [i for i, name in enumerate(header) if name and _ID_COLUMN.fullmatch(name)][:1],
            )
        first = has_image.index(True)
        above = [n for n in range(first) if sum(map(bool, rows[n])) >= min(len(rows[first]), 2)]
        header = rows[above[0]] if above else [""] * len(rows[first])
        found = {i for cells in rows for i, cell in enumerate(cells) if is_image_name(cell.strip())}
        named = {"".join(header[i : i + 1]) or str(i): i for i in sorted(found)}
        return (
            above[0] if above else -1,
            header,
            [named[name] for name in fields_with_images(named)],
        )

    def _rows(self, delimiter: str) -> Iterator[tuple[list[str], str]]:
        """Yield each row's cells, and its text."""
        read: list[str] = []

        def lines() -> Iterator[str]:
            for line in self._lines():
                read.append(line)
                yield line

        try:
            for cells in csv.reader(lines(), delimiter=delimiter):
                yield cells, "".join(read)
                read.clear()
        except csv.Error as error:
            raise UnknownFormatError from error
