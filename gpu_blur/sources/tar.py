"""Images in tars, WebDataset's among them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpu_blur.decode.formats import RAW_EXTENSIONS
from gpu_blur.decode.limits import MAX_MEMBER_BYTES, too_many_bytes
from gpu_blur.errors import UsageError
from gpu_blur.sources import names
from gpu_blur.sources.shard import ALL_IMAGES, Content, Item, Shard, Wanted
from gpu_blur.sources.tar_format import Member, TarReader, open_tar
from gpu_blur.status import Rejected, Status

# "jpg" or "depth.png", but not the "01.02.jpg" of a dated name.
_FIELD = re.compile(r"([A-Za-z_][\w-]*\.)?\w+")


def is_compressed(path: str) -> bool:
    return names.extension(path) != "tar"


def split_name(name: str) -> tuple[str, str]:
    """WebDataset's sample key and field: a name parts at the first dot of its last component."""
    dot = name.find(".", name.rfind("/") + 2)
    if dot < 0:
        return name, ""
    if not _FIELD.fullmatch(name, dot + 1) and names.is_image_name(name):
        dot = name.rfind(".")
    return name[:dot], name[dot + 1 :]


def read(shard: Shard, wanted: Wanted) -> Iterator[Item]:
    (entry,) = shard.entries
    span = shard.share_of(entry.size or 0)
    is_last = shard.slice + 1 == shard.slices
    key, sample, is_ours = None, -1, False
    fields: list[str] = []
    with open_tar(entry.path, shard.offset or 0) as reader:
        try:
            for member in reader:
                own_key, field = split_name(member.name)
                if own_key != key:
                    _check_choice(shard, key, fields)
                    key, sample, fields = own_key, sample + 1, []
                    if reader.compression:
                        is_ours = sample % shard.slices == shard.slice
                    elif member.offset >= span.stop and not is_last:
                        break
                    else:
                        is_ours = member.offset >= span.start
                if (
                    is_ours
                    and (member.is_file or member.kind == b"S")
                    and names.is_image_name(member.name)
                ):
                    fields.append(field)
                    if _is_chosen(field, shard.image_key):
                        content = _content(reader, member) if wanted(entry, member.name) else None
                        yield entry, member.name, content
        except EOFError:
            if is_last:  # Several slices can meet the same end.
                raise
        _check_choice(shard, key, fields)
        if reader.damaged_at is not None and (
            is_last if reader.compression else is_ours or reader.damaged_at in span
        ):
            raise ValueError(f"there is no valid header at byte {reader.damaged_at}")


def _content(reader: TarReader, member: Member) -> Content:
    if member.size > MAX_MEMBER_BYTES:
        return too_many_bytes(member.size, MAX_MEMBER_BYTES)
    if not member.is_file:
        return Rejected(Status.UNREADABLE, "sparse tar members are not supported")
    try:
        return reader.data(member.size)
    except EOFError:
        return Rejected(Status.UNREADABLE, "the tar ends inside this image")


def _is_chosen(field: str, image_key: str | None) -> bool:
    if image_key in (None, ALL_IMAGES):
        return True
    return str(image_key).lstrip(".").lower() in (field.lower(), field.rpartition(".")[0].lower())


def _check_choice(shard: Shard, key: str | None, fields: list[str]) -> None:
    if shard.image_key is None:
        # A RAW file beside its JPEG is the same photo, and both are scored.
        if len(fields) < 2 or len({f for f in fields if f.lower() not in RAW_EXTENSIONS}) < 2:
            return
        problem = "has several images"
    elif not fields or any(_is_chosen(field, shard.image_key) for field in fields):
        return
    else:
        problem = f"has no image named {shard.image_key}"
    raise UsageError(
        f"sample {key} of {shard.entries[0].path} {problem}; choose with --image-key among "
        f"{', '.join(fields)}, or '{ALL_IMAGES}' for all"
    )


class SliceFinder:
    """Looks up where slices start, in one pass, so that no worker walks a tar from its top."""

    def __init__(self) -> None:
        self._path, self._offset = "", 0

    def located(self, shard: Shard) -> Shard:
        if shard.container != "tar" or not shard.slice or is_compressed(shard.entries[0].path):
            return shard
        (entry,) = shard.entries
        if entry.path != self._path:
            self._path, self._offset = entry.path, 0
        start, key = shard.share_of(entry.size or 0).start, None
        try:
            with open_tar(entry.path, self._offset) as reader:
                if reader.compression:  # misnamed
                    return shard
                reader.hurry_to(start)
                for member in reader:
                    if key != (key := split_name(member.name)[0]):
                        self._offset = member.offset
                        if member.offset >= start:
                            break
        except Exception:  # The worker meets the same fault, and gives it a row.
            pass
        return replace(shard, offset=self._offset)
