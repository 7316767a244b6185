"""Decides on a photo from the verdicts of all its files."""

from collections.abc import Iterable

from gpu_blur.destinations.rows import Row
from gpu_blur.sources.catalog import Catalog
from gpu_blur.sources.companions import is_raw
from gpu_blur.status import Status

_SHARP, _BLURRED, _MARKED, _BROKEN = 1, 2, 4, 8
BROKEN = (Status.UNREADABLE, Status.MISSING)


class Photos:
    """The images of a folder tree or of a container, which are numbered in their order."""

    def __init__(self, rows: Iterable[Row], *, has_samples: bool = False) -> None:
        self.catalog, self._states = Catalog(has_samples=has_samples), bytearray()
        for row in rows:
            self.catalog.add(row.name)
            self._states.append(_state(row))
        self._has_groups = self.catalog.may_have_groups()

    def verdict_for(self, row: Row, number: int) -> tuple[bool | None, bool, bool]:
        """Tell whether a row's photo is blurred, whether it is broken, and whether it is a mask."""
        files = masked = self.catalog.photo_of_mask(row.name)
        if not masked and not self._has_groups:
            return row.verdict.is_blurred, bool(self._states[number] & _BROKEN), False
        files = masked or self.catalog.photo(row.name, number)
        states = [self._states[n] for n in files]
        # No trainer opens a RAW file, so one that cannot be read still goes with its JPEG.
        deciding = states if masked or is_raw(row.name) else [self._states[number]]
        return _is_blurred(states), all(own & _BROKEN for own in deciding), bool(masked)


def _state(row: Row) -> int:
    if row.verdict.is_blurred is None:
        return _BROKEN * (row.verdict.status in BROKEN)
    return (_BLURRED if row.verdict.is_blurred else _SHARP) | _MARKED * row.is_marked


def _is_blurred(states: list[int]) -> bool | None:
    """A mark wins over a score, and in a conflict the photo is sharp, so that it stays."""
    marked = [own for own in states if own & _MARKED]
    judged = marked or [own for own in states if own & (_SHARP | _BLURRED)]
    return all(own & _BLURRED for own in judged) if judged else None
