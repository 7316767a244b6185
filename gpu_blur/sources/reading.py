"""Reading a shard of any kind."""

from collections.abc import Iterator

from gpu_blur.errors import UsageError
from gpu_blur.sources import files, parquet, store, tar
from gpu_blur.sources import zip as zip_source
from gpu_blur.sources.shard import Item, Shard, Wanted
from gpu_blur.status import Rejected, Status, describe, is_io_error, rejection_for_io

_READERS = {None: files.read, "tar": tar.read, "zip": zip_source.read, "parquet": parquet.read}


def read_shard(shard: Shard, wanted: Wanted = lambda *_: True) -> Iterator[Item]:
    """Asks `wanted` once for each item, in order. A container's own fault is its last item."""
    try:
        yield from _READERS[shard.container](shard, wanted)
    except UsageError:
        raise
    except Exception as error:
        if shard.container is None:
            raise
        (entry,) = shard.entries
        # Remote clients raise their own kinds of error, all of which another try may mend.
        from_client = store.is_remote(entry.path) and not isinstance(error, ValueError | EOFError)
        if is_io_error(error) or from_client:
            fault = rejection_for_io(error)
        else:
            fault = Rejected(Status.UNREADABLE, f"damaged {shard.container}: {describe(error)}")
        yield entry, None, fault if wanted(entry, None) else None
