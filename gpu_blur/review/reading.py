"""Reads the images of some rows again, from wherever they lie."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from gpu_blur.sources.changes import has_changed
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.containers.base import DamagedError, Rank
from gpu_blur.sources.reading import read_entries
from gpu_blur.sources.shard import Content, ItemKey
from gpu_blur.storage import Entry

Which = tuple[str | None, int]  # a member's name, and how many of that name come before it


class _StopError(BaseException):
    """Not an Exception, which a reader would take for a damaged container."""


def read_images(
    entry: Entry,
    images: Collection[Which],
    image_key: str | None,
    rank: Rank = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[tuple[Which, Content]]:
    """Yield some images of one file, unless that has changed since it was scored."""
    if should_stop() or has_changed(entry):
        return
    waiting, container, seen = set(images), container_for(entry.path), Counter[str | None]()
    for name, occurrence in images if container else ():
        with suppress(DamagedError):
            if (
                container
                and name
                and not occurrence
                and (found := container.find(entry, name, rank))
            ):
                waiting.remove((name, 0))
                yield (name, 0), found
    names = {name for name, _ in waiting}

    def wanted(key: ItemKey) -> bool:
        if not waiting or should_stop():
            raise _StopError
        if key.member not in names:
            return False
        seen[key.member] += 1
        return (key.member, seen[key.member] - 1) in waiting

    with suppress(_StopError):
        for key, content in read_entries([entry] if waiting else [], wanted, image_key):
            if content is not None and (which := (key.member, seen[key.member] - 1)) in waiting:
                waiting.remove(which)
                yield which, content
