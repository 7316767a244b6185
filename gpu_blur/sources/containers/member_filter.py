"""Says what the copy of a container holds."""

from collections.abc import Callable, Iterable
from typing import IO, Any

from gpu_blur.sources import names
from gpu_blur.sources.catalog import Catalog

# Reads a member, and writes its new content. It returns False to have the member copied as it is.
Editor = Callable[[IO[bytes], IO[bytes]], bool]


class MemberFilter:
    """An image follows its verdict, and any other member the images that it belongs to.

    A subclass may also change members, add members and add columns.
    """

    adds_scores = False

    def __init__(
        self,
        images: Iterable[tuple[str, bool]],
        *,
        keeps_imageless: bool,
        has_file_names: bool = True,
    ) -> None:
        self.keeps_imageless = keeps_imageless
        self.catalog, self.is_kept = Catalog(has_samples=has_file_names), bytearray()
        self.fields: set[str] = set()  # those of a table that the images' names show
        for name, is_kept in images:
            self.catalog.add(name)
            if not has_file_names:
                self.fields.update(name.split("/")[1:2])
            self.is_kept.append(is_kept)
        self.unscored: list[str] = []  # images that were left out because they have no row
        self.image: int | None = None  # the number of the member last decided on, if an image
        self.is_imageless = False  # That member belongs to no image.
        self.kept_members = 0
        self._is_passed = bytearray(len(self.is_kept))
        self._sample: list[int] = []  # The image in the current sample, if that has come.
        self._sample_names: set[str] = set()

    def keeps(self, name: str) -> bool:
        """Decide on the next member of this name. Call it once per member, in order."""
        waiting = (n for n in self.catalog.named(name) if not self._is_passed[n])
        self.image, self.is_imageless = next(waiting, None), False
        if self.image is not None:
            self._is_passed[self.image] = True
            self._sample, self._sample_names = [self.image], self._names_before_image()
            is_kept = bool(self.is_kept[self.image])
        elif owners := self.catalog.owners(name):
            is_kept = self._follows(name, owners)
        else:
            self._sample, self._sample_names = [], set()
            self.is_imageless = not names.is_image_name(name)
            self.unscored += [name] * (not self.is_imageless)
            is_kept = self.keeps_imageless and self.is_imageless
        self.kept_members += is_kept
        return is_kept

    def keeps_every(self, name: str) -> bool:
        """Tell whether all members of this name are kept, wherever they are."""
        if numbers := self.catalog.named(name) or self.catalog.owners(name):
            return all(self.is_kept[n] for n in numbers)
        return self.keeps_imageless and not names.is_image_name(name)

    def editor(self, name: str) -> Editor | None:
        """Return what rewrites the member that was just kept, if anything."""
        return None

    def added_after(self, name: str) -> list[tuple[str, bytes]]:
        """Return the members to put after the one that was just kept, in a tar."""
        return []

    def added_at_end(self) -> list[tuple[str, bytes]]:
        """Return the members to put at the end of a zip."""
        return []

    def added_columns(self, images: list[list[int]], *, as_lists: bool) -> dict[str, Any]:
        """Return Arrow arrays to add to some rows of a table, from the images of each row."""
        return {}

    def _names_before_image(self) -> set[str]:
        return set() if self._sample else self._sample_names

    def _follows(self, name: str, owners: list[int]) -> bool:
        """Where a tar repeats an image's name, a sidecar follows the one that it lies beside."""
        if name in self._sample_names or not set(self._sample) <= set(owners):
            self._sample, self._sample_names = [], set()
        if len(owners) == 1 or not self.catalog.has_repeats(owners):
            self._sample_names = set()
            return any(self.is_kept[n] for n in owners)
        self._sample_names.add(name)
        coming = [n for n in owners if not self._is_passed[n]][:1]
        return any(self.is_kept[n] for n in self._sample or coming or owners)
