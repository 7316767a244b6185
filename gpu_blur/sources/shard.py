"""A shard is plain data: some loose files, or one slice of a container."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gpu_blur.decode import Encoded
from gpu_blur.sources.store import Entry
from gpu_blur.status import Rejected

# What scoring costs beyond an image's bytes, in bytes.
IMAGE_OVERHEAD = 8192
ALL_IMAGES = "*"

Content = Encoded | Rejected
# The file, the member's name, and its content, which is None where it was not wanted.
Item = tuple[Entry, str | None, Content | None]
Wanted = Callable[[Entry, str | None], bool]


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Shard:
    entries: list[Entry]
    container: str | None = None  # its kind
    slice: int = 0
    slices: int = 1
    image_key: str | None = None
    offset: int | None = None  # where a tar's slice starts, if the driver has looked it up

    @cached_property
    def content_id(self) -> str:
        """Changes with any file's name, size or time; the slices of a container share it."""
        paths, *facts = zip(*self.entries, strict=True) if self.entries else [()]
        return digest("\0".join(paths), facts, self.image_key)

    @property
    def cost(self) -> int:
        sizes = sum(entry.size or 0 for entry in self.entries)
        return sizes // self.slices + IMAGE_OVERHEAD * len(self.entries)

    def share_of(self, total: int) -> range:
        return range(total * self.slice // self.slices, total * (self.slice + 1) // self.slices)
