"""The interface of a container."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any, NamedTuple

from gpu_blur.errors import GpuBlurError
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.shard import Content, Shard, ShardSizes
from gpu_blur.status import describe
from gpu_blur.storage import Entry, is_remote


class Skipped(NamedTuple):
    """One member that gets no row, and belongs to no image."""

    label: str


class NamedFile(NamedTuple):
    """Says that a member was read from another file, which can change while the container stays."""

    state: str  # It differs if the file does.


# An image's name, and a function that reads it. The function works once, until the next member.
Member = tuple[str, Callable[[], Content]]
Members = Generator[Member | Skipped | NamedFile, None, None]
# Takes the path of an input file, and opens its copy for writing.
CreateCopy = Callable[[str], AbstractContextManager[IO[bytes]]]
# The place of an image among those of its container, by name. None for any other member.
Rank = Callable[[str], int | None]


class DamagedError(Exception):
    """A container's bytes arrived, and are not valid. Any other error leads to a retry."""


@contextmanager
def parsing() -> Iterator[None]:
    """Turn the errors of a library that parses a file into DamagedError.

    A library may hide a StoreError in its own error. Closing the file then raises it again, so
    catch DamagedError only outside the file's `with` block, unless the library hides nothing.
    """
    try:
        yield
    except (GpuBlurError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise DamagedError(describe(error)) from error


def json_fields(content: object) -> dict[str, Any]:
    """Return the fields of a JSON object. Anything else has none."""
    try:
        return {**json.loads(content)} if isinstance(content, bytes) else {}
    except (ValueError, TypeError, RecursionError):
        return {}


class Container(ABC):
    """Reads and copies one kind of container."""

    name: str
    endings: tuple[str, ...]  # in lower case
    has_file_names = True  # Its members are named as files are, and not by row.
    least_remote_slice_bytes = 2**25  # On a remote store, finding a slice costs requests.

    @abstractmethod
    def members(self, shard: Shard) -> Members:
        """Yield the images of one slice, and a `Skipped` for each member that is left out.

        If the container itself is damaged, exactly one of its slices raises DamagedError at its
        end. All slices together yield the same, however many they are.
        """

    @abstractmethod
    def copy(self, entry: Entry, kept: MemberFilter, create: CreateCopy) -> list[str]:
        """Write a copy with only the kept members, and return those that could not be copied."""

    def find(self, entry: Entry, name: str, rank: Rank) -> Content | None:
        """Read one image without passing all before it, or return None if that cannot be done."""
        return None

    def records(self, entry: Entry, columns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the user's own values: each row's number or JSON member's name, with its fields."""
        return iter(())

    def holds_images(self, path: str) -> bool | None:
        """Tell a container from a table with the same ending. None means that it is damaged."""
        return True

    def label_if_empty(self, path: str) -> str:
        """Return the label under which the container is counted if it has no row."""
        return f"{self.name} with no image"

    def slice_count(self, entry: Entry, sizes: ShardSizes) -> int:
        """Say how many tasks share the container."""
        least = self.least_remote_slice_bytes if is_remote(entry.path) else 0
        return max(-(-(entry.size or 0) // max(sizes.slice_bytes, least)), 1)

    def locate(self, shard: Shard, earlier: Shard | None) -> Shard:
        """Add an offset that saves the worker time. `earlier` is a located slice of the file."""
        return shard
