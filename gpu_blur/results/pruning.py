"""Removes the parts of earlier runs, unless that would lose results by mistake."""

from collections import Counter
from functools import lru_cache

from gpu_blur import storage
from gpu_blur.results import moved
from gpu_blur.results.folder import ResultFolder
from gpu_blur.results.parts import DamagedPartError, Part, read_rows
from gpu_blur.results.reuse import NO_RESULT, PartIndex
from gpu_blur.results.schema import total_rows
from gpu_blur.sources.listing import Listing

_MOST_LOST_UNASKED = 0.1


def prune_parts(
    folder: ResultFolder,
    stale: list[Part],
    current: list[Part],
    listing: Listing,
    *,
    is_asked: bool,
) -> str | None:
    """Remove the stale parts, or return why some must stay. `is_asked` is --prune."""
    lost = _count_losses(folder.path, stale, PartIndex(current))
    with_images = [x for x in listing.folders + listing.lists if x not in listing.empty_inputs]
    gone, counts = sum(lost.values()), sum((part.counts for part in current), Counter[str]())
    stored = gone + total_rows(counts) - sum(counts[status] for status in NO_RESULT)
    stored = min(stored, sum(total_rows(part.counts) for part in folder.stored.values()))
    if gone and not is_asked:
        covered = set(with_images)
        now_empty = [
            source
            for source in folder.record.inputs
            if source in listing.empty_inputs or covered.isdisjoint(storage.with_parents(source))
        ]
        if now_empty or gone > _MOST_LOST_UNASKED * stored:
            _remove_replaced(folder, lost)
            cause = f"{now_empty[0]} lists nothing now, and " if now_empty else ""
            return (
                f"{cause}{gone:,} of the {stored:,} stored rows would be deleted. They are kept, "
                "in case a mount is lost; if the images are really gone, pass --prune"
            )
    folder.record.inputs = with_images
    folder.remove(list(lost))
    if lost:
        moved.clear(folder.path)
    return None


def remove_replaced_parts(folder: ResultFolder, stale: list[Part], current: list[Part]) -> int:
    """Remove only the stale parts that cost no result, and count the results in the others."""
    lost = _count_losses(folder.path, stale, PartIndex(current))
    _remove_replaced(folder, lost)
    return sum(lost.values())


def _remove_replaced(folder: ResultFolder, lost: dict[str, int]) -> None:
    if folder.is_changed:  # Otherwise a finished run stays as it is.
        folder.remove([name for name, count in lost.items() if not count])


def _count_losses(folder: str, stale: list[Part], current: PartIndex) -> dict[str, int]:
    """For each stale part, how many of its results no current part has, if not quarantined."""

    @lru_cache(maxsize=1)
    def results_in(names: tuple[str, ...]) -> set[tuple[str, str | None]]:
        keys: set[tuple[str, str | None]] = set()
        for name in names:
            try:
                table = read_rows(f"{folder}/{name}").select(["path", "member", "status"])
            except (
                FileNotFoundError,
                DamagedPartError,
            ):  # Another task of the array is pruning too.
                continue
            rows = zip(*table.to_pydict().values(), strict=True)
            keys.update((path, member) for path, member, status in rows if status not in NO_RESULT)
        return keys

    lost, quarantined = {}, moved.read(folder) if stale else set()
    for part in sorted(stale, key=lambda part: part.first):
        if part.container:
            newer = current.of_container(part.first)
        else:
            newer = current.overlapping(part.first, part.last)
        own = results_in.__wrapped__((part.name,))
        gone = own - results_in(tuple(other.name for other in newer))
        lost[part.name] = sum(path not in quarantined for path, _ in gone)
    return lost
