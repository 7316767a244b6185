"""Finds images by name, and the images that any other file belongs to."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

import numpy as np

from gpu_blur.decode.formats import IMAGE_EXTENSIONS, RAW_EXTENSIONS
from gpu_blur.sources.companions import (
    SIDECAR_EXTENSIONS,
    annotation_depths,
    can_be_sidecar,
    image_folders_for,
    sample_key,
    sidecar_stems,
    split_path,
    unmasked_stem,
)

_FOLLOWS_A_PHOTO = SIDECAR_EXTENSIONS | RAW_EXTENSIONS


class Catalog:
    """The images of one tree of files, numbered from 0. Add them all before the first look-up.

    It keeps 64-bit hashes and no names, which takes about 30 bytes per image. In a container
    (`has_samples`), a member of any kind also belongs to the images of its WebDataset sample.
    """

    def __init__(self, paths: Iterable[str] = (), *, has_samples: bool = False) -> None:
        self.folders: Counter[str] = Counter()  # the images directly in each
        self._has_samples = has_samples
        self._keys, self._numbers = array("q"), array("I")
        self._stems, self._extensions = array("q"), array("I")
        self._image_folders: dict[tuple[str, bool], list[str]] = {}
        self._digits: set[int] = set()  # the lengths of keys that start with a zero
        for path in paths:
            self.add(path)

    def __len__(self) -> int:
        return len(self._stems)

    def add(self, path: str) -> None:
        """Add the next image."""
        folder, stem, extension = split_path(path)
        self.folders[folder] += 1
        self._keys.append(hash(folder + stem.lower()))
        self._numbers.append(len(self._stems))
        if self._has_samples and "." in stem:
            self._keys.append(hash((sample_key(path),)))
            self._numbers.append(len(self._stems))
        if self._has_samples and stem[:1] == "0":
            self._digits.add(len(stem.partition(".")[0]))
        self._stems.append(hash(stem))
        self._extensions.append(_extension_hash(extension))

    def named(self, path: str) -> list[int]:
        """Return the images with this name. A tar can hold several."""
        folder, stem, extension = split_path(path)
        own = hash(stem), _extension_hash(extension)
        found = self._find(folder + stem.lower())
        return [n for n in found if (self._stems[n], self._extensions[n]) == own]

    def with_stem(self, folder: str, stem: str) -> list[int]:
        """Return the images of this stem, in any letter case."""
        found = self._find(folder + stem.lower())
        if len(found) > 1 and not self._are_one_photo(found):
            return [n for n in found if self._stems[n] == hash(stem)] or found
        return found

    def photo(self, path: str, number: int) -> list[int]:
        """Return an image's number with those of the same photo, such as its RAW file."""
        folder, stem, _ = split_path(path)
        found = self._find(folder + stem.lower())
        return found if len(found) > 1 and self._are_one_photo(found) else [number]

    def photo_of_mask(self, path: str) -> list[int]:
        """Return the images of the photo that this image is a mask of, if it is one."""
        folder, stem, _ = split_path(path)
        bare = unmasked_stem(stem)
        if bare and (found := self.with_stem(folder, bare)):
            return found
        return self._in_image_folders(folder, [stem, bare or stem], is_image=True)

    def owners(self, path: str) -> list[int]:
        """Return the images that a file belongs to, which is not one of them."""
        folder, stem, extension = split_path(path)
        is_image = extension.lower() in IMAGE_EXTENSIONS
        is_sidecar = (
            can_be_sidecar(path) if self._has_samples else extension.lower() in _FOLLOWS_A_PHOTO
        )
        if is_sidecar:
            for own in sidecar_stems(stem, extension):
                if found := self.with_stem(folder, own):
                    return found
        if is_sidecar and self._has_samples and (found := self._in_sample(path)):
            return found
        if is_image:
            return self.photo_of_mask(path)
        stems = [*sidecar_stems(stem, extension), unmasked_stem(stem) or stem]
        return self._in_image_folders(folder, stems, is_image=False)

    def in_sample(self, key: str) -> list[int]:
        """Return the images that have a WebDataset key."""
        start = key.rfind("/") + 1
        plain = self._find(key[:start] + key[start:].lower())
        return [n for n in plain if self._stems[n] == hash(key[start:])] + self._find((key,))

    def with_key(self, key: object) -> list[int]:
        """Return the images of the sample that a table names, which may leave out its folder."""
        # A column of integers has lost the zeros of "00042".
        widths = self._digits if isinstance(key, int) else ()
        spellings = [str(key), *(str(key).zfill(width) for width in widths)]
        folders = chain([""], self.folders)
        found = (self.in_sample(folder + own) for folder in folders for own in spellings)
        return next(filter(None, found), [])

    def has_repeats(self, numbers: list[int]) -> bool:
        """Tell whether two of these images have the same name."""
        return len({(self._stems[n], self._extensions[n]) for n in numbers}) < len(numbers)

    def may_have_groups(self) -> bool:
        """Tell whether any two images have a stem or a sample in common."""
        keys = np.frombuffer(self._sorted[0], np.int64)
        return bool((keys[1:] == keys[:-1]).any())

    def _in_sample(self, path: str) -> list[int]:
        folder, stem, _ = split_path(path)
        shorter = stem.rpartition(".")[0]
        return (self.with_stem(folder, shorter) if "." in shorter else []) or self.in_sample(
            sample_key(path)
        )

    def _in_image_folders(self, folder: str, stems: list[str], *, is_image: bool) -> list[int]:
        if not annotation_depths(folder):
            return []
        if (places := self._image_folders.get((folder, is_image))) is None:
            possible = dict.fromkeys(image_folders_for(folder, is_image=is_image))
            places = [own for own in possible if own in self.folders and own != folder]
            self._image_folders[folder, is_image] = places
        found = (self.with_stem(place, stem) for place in places for stem in stems)
        return next(filter(None, found), [])

    def _are_one_photo(self, numbers: list[int]) -> bool:
        """Two files of one type, as a.jpg and A.jpg are, cannot be versions of one photo."""
        return len({self._extensions[n] for n in numbers}) == len(numbers)

    @cached_property
    def _sorted(self) -> "tuple[array[int], array[int]]":
        order = np.argsort(self._keys, kind="stable")
        for values in (self._keys, self._numbers):
            view = np.asarray(values)
            view[:] = view[order]
        return self._keys, self._numbers

    def _find(self, key: object) -> list[int]:
        (keys, numbers), wanted = self._sorted, hash(key)
        start = stop = bisect_left(keys, wanted)
        while stop < len(keys) and keys[stop] == wanted:
            stop += 1
        return numbers[start:stop].tolist()


def _extension_hash(extension: str) -> int:
    return hash(extension) & 0xFFFFFFFF
