"""COCO's JSON files: instances, captions, keypoints and panoptic segments, and LVIS."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import msgspec

from gpu_blur.destinations.indexes.base import Decide, Index, Names, UnknownFormatError
from gpu_blur.destinations.scores import for_text

_SECTIONS = (b'"images"', b'"annotations"', b'"categories"', b'"licenses"', b'"info"')


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str | None = None
    coco_url: str = ""

    @property
    def names(self) -> Names:
        return {"file_name": [self.file_name or "/".join(self.coco_url.split("/")[-2:])]}


class _Annotation(msgspec.Struct):
    image_id: int | float | str | None = None


_LIST = msgspec.json.Decoder(list[msgspec.Raw])
_IMAGE, _ANNOTATION = msgspec.json.Decoder(_Image), msgspec.json.Decoder(_Annotation)


class CocoIndex(Index):
    """Each entry stays as its bytes, since parsed polygons would take several times the memory."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path, file)
        head = file.read(2**16)
        if not any(section in head for section in _SECTIONS):
            raise UnknownFormatError
        file.seek(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
        try:
            self._sections = msgspec.json.decode(file.read(), type=dict[str, msgspec.Raw])
            self._images: list[Any] = _LIST.decode(self._sections["images"])
            self._parsed: list[Any] = list(map(_IMAGE.decode, self._images))
        except (msgspec.MsgspecError, KeyError, UnicodeError, RecursionError) as error:
            raise UnknownFormatError from error

    def entries(self) -> Iterator[Names]:
        """Yield each image's name."""
        return (image.names for image in self._parsed)

    def write(self, out: IO[bytes], decide: Decide) -> None:
        """Write the kept images, and every entry of any section that has their `image_id`."""
        images, dropped = [], set()
        for raw, image in zip(self._images, self._parsed, strict=True):
            is_kept, added, changed = decide(image.names)
            more = for_text(added) if added else {}
            more |= {name: texts[0] for name, texts in changed.items()}
            if not is_kept:
                dropped.add(str(image.id))
            else:
                images.append(msgspec.json.encode(msgspec.json.decode(raw) | more) if more else raw)
        for number, (name, section) in enumerate(self._sections.items()):
            out.write((b", " if number else b"{") + msgspec.json.encode(name) + b": ")
            entries = images if name == "images" else _without(section, dropped)
            if entries is None:
                out.write(section)
                continue
            out.write(b"[")
            for position, entry in enumerate(entries):
                out.write(b", " * bool(position) + bytes(entry))
            out.write(b"]")
        out.write(b"}\n")


def _without(section: msgspec.Raw, dropped: set[str]) -> list[Any] | None:
    with suppress(msgspec.ValidationError):  # It is no list of objects.
        entries: Any = _LIST.decode(section)
        annotations: Any = map(_ANNOTATION.decode, entries)
        pairs = zip(entries, annotations, strict=True)
        return [entry for entry, own in pairs if str(own.image_id) not in dropped]
    return None
