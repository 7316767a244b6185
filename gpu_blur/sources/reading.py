"""Reads the images of a shard of any kind."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

from gpu_blur.errors import UsageError
from gpu_blur.sources.containers import CONTAINERS
from gpu_blur.sources.containers.base import DamagedError, NamedFile, Skipped
from gpu_blur.sources.files import read_files
from gpu_blur.sources.shard import ALL_IMAGES, Item, ItemKey, Shard, ShardSizes, Wanted
from gpu_blur.sources.sharding import split_into_shards
from gpu_blur.status import Rejected, Status, rejection_for_io
from gpu_blur.storage import Entry


def read_shard(
    shard: Shard,
    wanted: Wanted = lambda _: True,
    skipped: Counter[str] | None = None,
    named_files: list[NamedFile] | None = None,
    *,
    lazily: bool = False,
) -> Iterator[Item]:
    """Yield every item, and read those that are wanted. A container's own fault comes last.

    What a container holds besides images and their sidecars is counted in `skipped`. The other
    files that were read for its members are added to `named_files`. See `read_files` for `lazily`.
    """
    if shard.container is None:
        yield from read_files(shard.entries, wanted, lazily=lazily)
        return
    (entry,), position = shard.entries, 0
    try:
        with closing(CONTAINERS[shard.container].members(shard)) as members:
            for member in members:
                if isinstance(member, Skipped):
                    if skipped is not None:
                        skipped[member.label] += 1
                elif isinstance(member, NamedFile):
                    if named_files is not None:
                        named_files.append(member)
                else:
                    name, read = member
                    key = ItemKey(entry, name, position)
                    yield key, read() if wanted(key) else None
                    position += 1
    except UsageError:
        raise
    except DamagedError as error:
        key = ItemKey(entry, None, position)
        fault = Rejected(Status.UNREADABLE, f"damaged {shard.container}: {error}")
        yield key, fault if wanted(key) else None
    except Exception as error:
        # Images may be left with no row, so no stored verdict may take the place of this one.
        yield ItemKey(entry, None, position), rejection_for_io(error)


def read_entries(
    entries: Iterable[Entry], wanted: Wanted = lambda _: True, image_key: str | None = None
) -> Iterator[Item]:
    """Yield every item of some files and containers, in this process."""
    for shard in split_into_shards(entries, ShardSizes(2**30, 2**62, 1), image_key or ALL_IMAGES):
        yield from read_shard(shard, wanted)
