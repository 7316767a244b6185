"""Finds the files of a data set besides its images: sidecars, indexes, and those about the set."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from urllib.parse import urljoin

from gpu_blur import storage
from gpu_blur.destinations.destination_paths import as_local
from gpu_blur.destinations.indexes import may_be_index
from gpu_blur.destinations.indexes.base import ImageSet
from gpu_blur.destinations.scores import SCORES_FILE
from gpu_blur.destinations.set_walk import SetWalk
from gpu_blur.destinations.sizes import REWRITERS
from gpu_blur.destinations.writer import Destination, Report
from gpu_blur.errors import StoreError
from gpu_blur.sources import names
from gpu_blur.sources.containers.tar_members import TAR_ENDINGS
from gpu_blur.storage import Entry

_ABOUT_THE_SET = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|datasheet)(\..*)?(?<=\.md|txt|rst|cff|bib)"
    r"|(readme|licen[cs]e|copying|notice|citation)([-_][\w.-]*(?<=\.md|txt))?"
    r"|(_|predefined_)?(class(es|_?names|_?list|_?map|_?index|_?mapping|_dict)|categories"
    r"|label_?(map|names)|id2label|label2id|synsets?(_words)?|loc_synset_mapping|wnids|words)"
    r"\.(txt|csv|json|pbtxt|ya?ml)|labels\.txt|.*\.(names|labels)|obj\.data|data(set)?\.ya?ml"
    r"|(dataset_dict|croissant)\.json|\d+_stats\.json",
    re.IGNORECASE,
)
_LISTS_CLASSES = re.compile(rb"(?m)^names *:")
_SAVED_STATE = "state.json"
# Where a web server may have them, since it cannot be listed.
_BESIDE_ARROW = (_SAVED_STATE, "dataset_info.json", "../dataset_dict.json")


class Survey:
    """Sorts the files near the images into those to copy, to rewrite and to leave out."""

    def __init__(
        self, images: ImageSet, containers: set[str], destination: Destination, report: Report
    ) -> None:
        self._images, self._containers = images, containers
        self._destination, self._report = destination, report
        self.candidates: list[tuple[Entry, bool]] = []  # and whether it is plainly the set's
        self.sizes: list[str] = []
        self._tars = {
            path[: path.lower().rfind(".t")]
            for path in containers
            if path.lower().endswith(TAR_ENDINGS)
        }
        self._with_arrow = {
            path.rpartition("/")[0] for path in containers if path.endswith(".arrow")
        }
        direct = [*images.catalog.folders, *(path.rpartition("/")[0] + "/" for path in containers)]
        self.walk = SetWalk(direct, destination.root, report)

    def files_to_copy(self) -> Iterator[Entry]:
        """Yield the files that are copied as they are, and set aside those that need a look."""
        on_web = (folder for folder in self._with_arrow if folder.startswith(storage.WEB))
        guessed = {urljoin(f"{folder}/", name) for folder in on_web for name in _BESIDE_ARROW}
        inside = [
            own for own in guessed if storage.is_inside(as_local(own), self._destination.root)
        ]
        for path, is_in_annotations in chain(
            self.walk, zip(filter(storage.is_file, inside), repeat(False))
        ):
            yield from self._file(path, is_in_annotations)

    def _file(self, path: str, is_in_annotations: bool) -> Iterator[Entry]:
        folder, _, name = path.rpartition("/")
        catalog = self._images.catalog
        if path in self._containers or catalog.named(path) or name.startswith("_gpu_blur"):
            return
        if name.endswith(".parquet") and path.removesuffix(".parquet") in self._tars:
            return  # It is written with its tar.
        if name.startswith(".") or name == SCORES_FILE:
            self._report.left_out["hidden" if name.startswith(".") else ".csv"] += 1
        elif owners := catalog.owners(path):
            if any(self._images.is_kept[n] for n in owners):
                yield from self._readable(path)
            else:
                self._report.left_out["of dropped images"] += 1
        elif name in REWRITERS:
            self.sizes += [entry.path for entry in self._readable(path)]
        elif (name == _SAVED_STATE and folder in self._with_arrow) or (
            name.lower().endswith((".yaml", ".yml")) and self._describes_set(path)
        ):
            yield from self._readable(path)
        elif may_be_index(path):
            is_the_sets = is_in_annotations or is_about_the_set(path)
            self.candidates += [(entry, is_the_sets) for entry in self._readable(path)]
        elif is_about_the_set(path):
            yield from self._readable(path)
        else:
            self._report.left_out[names.skip_label(name)] += 1
            if re.match(r"(?i)(annotations?|labels?|masks?).*\.(zip|tar|tgz|gz)$", name):
                self._report.notes.append(f"{path} is not copied; unpack it to have it filtered")

    def _describes_set(self, path: str) -> bool:
        """Tell whether a YAML file is YOLO's, and point out if it leads back to the input."""
        text = b""
        with suppress(FileNotFoundError, StoreError), storage.open_file(path) as file:
            text = file.read(2**20)
        if not (_LISTS_CLASSES.search(text) or is_about_the_set(path)):
            return False
        if re.search(rb"(?m)^(path|train|val|test) *: *[\"']?/", text):
            copy = self._destination.path_for(path)
            self._report.notes.append(f"{copy} has an absolute path; change it to lead to the copy")
        return True

    def _readable(self, path: str) -> Iterator[Entry]:
        if (entry := storage.entry_of(path)).problem:
            self._report.left_out["that are no readable file"] += 1
        else:
            yield entry


def is_about_the_set(path: str) -> bool:
    """Tell whether a name is that of a card, a licence, a list of classes or the like."""
    return bool(_ABOUT_THE_SET.fullmatch(path.rpartition("/")[2]))
