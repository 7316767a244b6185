"""Finds one image in an uncompressed tar by bisection, since the results give their order."""

from itertools import islice

from gpu_blur import storage
from gpu_blur.sources.containers.base import Rank
from gpu_blur.sources.containers.tar_format import BLOCK, FILE, TarReader
from gpu_blur.storage import Entry

_WALKED_BYTES = 2**19
_MEMBERS_TRIED = 32


def find_in_tar(entry: Entry, name: str, rank: Rank) -> bytes | None:
    """Return an image's bytes, or None if only a walk from the top can find them."""
    wanted, low, high = rank(name), 0, entry.size or 0
    with storage.open_file(entry.path, sequential=False, size=entry.size) as file:
        if wanted is None or TarReader(file).compression:
            return None
        while high - low > _WALKED_BYTES:
            middle = (low + high) // 2 // BLOCK * BLOCK
            # The reader skips to the next header. That first member may have lost its long name.
            members = islice(TarReader(file, middle), 1, _MEMBERS_TRIED)
            probe = next((own for own in members if rank(own.name) is not None), None)
            if probe and probe.offset < high and (rank(probe.name) or 0) <= wanted:
                low = probe.offset
            else:
                high = middle
        for member in (reader := TarReader(file, low)):
            if member.name == name:
                data = reader.read(member) if member.kind == FILE else b""
                return data if data and len(data) == member.size else None
            if (rank(member.name) or 0) > wanted:
                break
    return None
