"""The interface of a file that lists images, and of the images that it may name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from gpu_blur.destinations.scores import Scores, Values
from gpu_blur.sources.catalog import Catalog

# The texts in one entry that may name images, by field.
Names = dict[str, list[str]]


class UnknownFormatError(Exception):
    """The file is not an index of the kind that its name suggests."""


@dataclass
class ImageSet:
    """The images of a folder tree or a container, and what becomes of each."""

    catalog: Catalog = field(default_factory=Catalog)
    is_kept: bytearray = field(default_factory=bytearray)
    scores: Scores | None = None  # only where they are added to the copy
    # Gives the path in the copy for an absolute path.
    moved: Callable[[str], str] = str


class Decision(NamedTuple):
    """What becomes of one entry."""

    is_kept: bool
    added: Values  # columns for `annotate`
    changed: Names  # fields with other names: an absolute path, or a list that has lost some


Decide = Callable[[Names], Decision]


class Index(ABC):
    """Reads one index, from a file that can seek, and writes it again."""

    has_stems = False  # It may name an image without the extension.
    lies_with_images = False  # Its names start from its own folder.

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self.path, self.file = path, file

    @abstractmethod
    def entries(self) -> Iterator[Names]:
        """Yield the names in each entry. Raise UnknownFormatError."""

    @abstractmethod
    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the kept entries, with all else as it was."""
