"""Decides on a photo from the verdicts of all its files."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpu_blur.destinations.rows import Row
from gpu_blur.sources.catalog import Catalog
from gpu_blur.sources.companions import is_raw
from gpu_blur.status import Status

_SHARP, _BLURRED, _MARKED, IS_BROKEN = 1, 2, 4, 8
BROKEN = (Status.UNREADABLE, Status.MISSING)


class Place(NamedTuple):
    """What one image is to its photo."""

    files: list[int]  # the photo's images; for a mask, those of the photo that it belongs to
    is_broken: bool
    is_mask: bool


class Photos:
    """The images of a folder tree or of a container, which are numbered in their order."""

    def __init__(self, images: Iterable[tuple[str, int]], *, has_samples: bool = False) -> None:
        self.catalog, self._states = Catalog(has_samples=has_samples), bytearray()
        for name, state in images:
            self.catalog.add(name)
            self._states.append(state)
        self.has_groups = self.catalog.may_have_groups()

    def place_of(self, name: str, number: int) -> Place:
        """Find the photo of an image."""
        masked = self.catalog.photo_of_mask(name)
        if not masked and not self.has_groups:
            return Place([number], self._states[number] == IS_BROKEN, False)
        files = masked or self.catalog.photo(name, number)
        # No trainer opens a RAW file, so one that cannot be read still goes with its JPEG.
        deciding = files if masked or is_raw(name) else [number]
        return Place(files, all(self._states[n] == IS_BROKEN for n in deciding), bool(masked))

    def verdict_for(self, row: Row, number: int) -> tuple[bool | None, bool, bool]:
        """Tell whether a row's photo is blurred, whether it is broken, and whether it is a mask."""
        files, is_broken, is_mask = self.place_of(row.name, number)
        if files == [number]:
            return row.verdict.is_blurred, is_broken, is_mask
        return _is_blurred([self._states[n] for n in files]), is_broken, is_mask


def with_states(rows: Iterable[Row]) -> Iterator[tuple[str, int]]:
    """Yield what `Photos` needs to know of each row."""
    return ((row.name, _state(row)) for row in rows)


def _state(row: Row) -> int:
    if row.verdict.is_blurred is None:
        return IS_BROKEN * (row.verdict.status in BROKEN)
    return (_BLURRED if row.verdict.is_blurred else _SHARP) | _MARKED * row.is_marked


def _is_blurred(states: list[int]) -> bool | None:
    """A mark wins over a score, and in a conflict the photo is sharp, so that it stays."""
    marked = [own for own in states if own & _MARKED]
    judged = marked or [own for own in states if own & (_SHARP | _BLURRED)]
    return all(own & _BLURRED for own in judged) if judged else None
