"""Which parts of earlier runs can go, and how many stored results would go with them."""

from collections.abc import Iterable
from functools import lru_cache

from gpu_blur.results.parts import Part, PartIndex, read_rows
from gpu_blur.status import Status

_NO_RESULT = (Status.MISSING, Status.FAILED)
Key = tuple[str, str | None]


def losses(folder: str, stale: Iterable[Part], current: PartIndex) -> dict[str, int]:
    """For each stale part, how many of its results no current part has."""

    @lru_cache(maxsize=1)
    def results_in(names: tuple[str, ...]) -> set[Key]:
        keys: set[Key] = set()
        for name in names:
            try:
                columns = read_rows(f"{folder}/{name}", ["path", "member", "status"]).to_pydict()
            except FileNotFoundError:  # Another task of the array is pruning too.
                continue
            rows = zip(*columns.values(), strict=True)
            keys.update((path, member) for path, member, status in rows if status not in _NO_RESULT)
        return keys

    lost = {}
    for part in sorted(stale, key=lambda part: part.first):
        if part.container:
            heirs = current.of_container(part.first)
        else:
            heirs = current.overlapping(part.first, part.last)
        own = results_in.__wrapped__((part.name,))
        lost[part.name] = len(own - results_in(tuple(heir.name for heir in heirs)))
    return lost
