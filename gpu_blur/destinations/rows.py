"""A row of the results with what is decided about it, and many of them in little memory."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpu_blur.concurrency import batched
from gpu_blur.status import Verdict
from gpu_blur.storage import Entry

_CHUNK = 4096


class Row(NamedTuple):
    """One image, and what a selection decides about it."""

    entry: Entry  # as it was when scored
    member: str | None
    verdict: Verdict  # with `is_blurred` by the selection's threshold and this image's mark
    is_marked: bool
    is_kept: bool = True
    is_blurred: bool | None = None  # the whole photo, which may have several files
    is_mask: bool = False  # It follows a photo, and is not counted.

    @property
    def name(self) -> str:
        """Return its path, or its name in its container."""
        return self.entry.path if self.member is None else self.member


class ContainerRows:
    """The rows of one container, compressed, since there may be millions."""

    def __init__(self, entry: Entry, rows: Iterable[Row]) -> None:
        self.entry = entry
        self.leads_series = False  # No shard with a name like this one comes before it in a copy.
        self.kept, self._chunks = 0, list[bytes]()
        for some in batched(rows, _CHUNK):
            plain = [(row[1], tuple(row[2]), *row[3:]) for row in some]
            self._chunks.append(zlib.compress(pickle.dumps(plain), 1))
            self.kept += sum(row.is_kept for row in some)

    def __iter__(self) -> Iterator[Row]:
        for chunk in self._chunks:
            for member, verdict, *decided in pickle.loads(zlib.decompress(chunk)):
                yield Row(self.entry, member, Verdict._make(verdict), *decided)
