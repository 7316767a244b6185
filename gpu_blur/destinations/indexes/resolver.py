"""Finds the images that an index names. Most formats do not say where their names start from."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from unicodedata import normalize

from gpu_blur import storage
from gpu_blur.destinations.indexes.base import Index
from gpu_blur.sources.catalog import Catalog
from gpu_blur.sources.names import is_image_name

_PROBES = 12
_LEVELS_UP = 2  # from ImageSets/Main to the set
_SPLITS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


class Resolver(NamedTuple):
    """Reads names from `base`, without their first `skipped` folders."""

    base: str
    skipped: int
    has_stems: bool

    def find(self, text: str, catalog: Catalog) -> list[int]:
        """Return the images of that name."""
        if not text.isascii() or "\\" in text:  # A Mac or Windows may have spelled it.
            forms = (normalize(form, text.replace("\\", "/")) for form in ("NFC", "NFD"))
            return next(filter(None, (self._find(own, catalog) for own in (text, *forms))), [])
        return self._find(text, catalog)

    def _find(self, text: str, catalog: Catalog) -> list[int]:
        name = text.split("/", self.skipped)[-1]
        path = name if name.startswith("/") else self.base + name
        if "./" in path:
            scheme, separator, rest = path.rpartition("://")
            path = scheme + separator + posixpath.normpath(rest)
            path = "./" + path if self.base.startswith("./") else path  # as a tar may have it
        if is_image_name(name):
            return catalog.named(path)
        start = path.rfind("/") + 1
        return catalog.with_stem(path[:start], path[start:]) if self.has_stems else []


def best_resolvers(index: Index, names: list[str], catalog: Catalog) -> list[Resolver]:
    """Return the ways to read a sample of one field's names that fit best. Most often it is one."""
    folder = index.path[: index.path.rfind("/") + 1]

    def hits(resolver: Resolver, some: list[str]) -> int:
        return sum(bool(resolver.find(name, catalog)) for name in some)

    own = Resolver(folder, 0, index.has_stems)
    found = hits(own, names)
    if found == len(names) or (found and index.lies_with_images):
        return [own]
    probes = names[:: len(names) // _PROBES + 1]
    possible = [each for each in _candidates(own, probes[0], catalog) if hits(each, probes)]

    def rank(resolver: Resolver) -> tuple[int, ...]:
        near = len(posixpath.commonprefix([resolver.base, folder]).rpartition("/")[0])
        words = len(_words(resolver.base[near:]) & _words(index.path[near:]))
        is_whole = catalog.folders[resolver.base] == len(set(names))
        return hits(resolver, names), -resolver.skipped, near, words, is_whole

    ranks = {resolver: rank(resolver) for resolver in possible}
    best = max(ranks.values(), default=(0,))
    return [each for each in possible if ranks[each] == best and 2 * best[0] >= len(names)]


def _candidates(own: Resolver, example: str, catalog: Catalog) -> Iterator[Resolver]:
    """Yield the bases near the index that have the example's folders below them."""
    top = own.base
    for _ in range(_LEVELS_UP):
        top = top[: top.rfind("/", 0, -1) + 1]
    steps = example.replace("\\", "/").split("/")[:-1]
    near = [folder for folder in catalog.folders if folder.startswith(top)]
    for skipped in range(len(steps) + 1) if not storage.is_remote(example) else ():
        ending = "".join(f"{step}/" for step in steps[skipped:])
        bases = {
            folder.removesuffix(ending) for folder in near if f"/{folder}".endswith(f"/{ending}")
        }
        yield from (own._replace(base=base, skipped=skipped) for base in sorted({own.base, *bases}))


def _words(text: str) -> set[str]:
    return {_SPLITS.get(word, word) for word in re.findall(r"[a-z]+|\d+", text.lower())} - {
        "images"
    }
