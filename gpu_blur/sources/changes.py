"""Tells whether a file is still the one that was scored.

Size and time are not enough: two files that have both in common may swap names. The tag (an inode
or an ETag) shows that, but it also changes when a disk is mounted again or a file is restored. So
when only the tag differs, a checksum of a sample of the content decides.
"""

import zlib
from contextlib import suppress

from gpu_blur import storage
from gpu_blur.errors import StoreError
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.files import is_read_whole
from gpu_blur.status import Status
from gpu_blur.storage import Entry

# Stored checksums depend on these.
_SAMPLED_BYTES = 1024
_WINDOWS, _WINDOW_BYTES = 4, 4096
TAIL_BYTES = 1024
_OF_TAIL = 0xFFF00000  # These bits are set in the checksum of a file that --quick did not read.


def checksum_of_bytes(data: bytes) -> int:
    """Return `Entry.checksum` for an image that has been read whole."""
    return zlib.crc32(data[:: len(data) // _SAMPLED_BYTES | 1]) or 1


def checksum_of_tail(tail: bytes) -> int:
    """Return `Entry.checksum` for an image of which only some parts have been read."""
    return zlib.crc32(tail) | _OF_TAIL


def has_checksum(entry: Entry, checksum: int) -> bool:
    """Read a file, and tell whether a stored checksum is its own."""
    if _is_of_tail(checksum) and (size := entry.size or 0) >= TAIL_BYTES:
        with suppress(OSError, StoreError), storage.Ranges(entry.path, size) as file:
            if checksum_of_tail(file.read(size - TAIL_BYTES, TAIL_BYTES)) == checksum:
                return True
    return bool(checksum) and read_checksum(entry) == checksum


def _is_of_tail(checksum: int) -> bool:
    return checksum & _OF_TAIL == _OF_TAIL


def read_checksum(entry: Entry) -> int:
    """Return `Entry.checksum` by reading the file, or 0 if it cannot be read."""
    if not entry.size:
        return 0
    try:
        if is_read_whole(entry) and not container_for(entry.path):
            return checksum_of_bytes(storage.read_file(entry.path))
        checksum = 0
        with storage.open_file(entry.path, sequential=False, size=entry.size) as file:
            for window in range(_WINDOWS):
                file.seek(entry.size * (2 * window + 1) // (2 * _WINDOWS))
                checksum = zlib.crc32(file.read(_WINDOW_BYTES), checksum)
    except (FileNotFoundError, StoreError):
        return 0
    return checksum or 1


def shows_changes(entry: Entry) -> bool:
    """Tell whether listing the file is enough to notice a change. Some web servers tell nothing."""
    return entry.size is None or entry.modified is not None or bool(entry.tag)


def is_unchanged(scored: Entry, now: Entry) -> bool:
    """Tell whether a file is as it was scored. This reads the file only when in doubt."""
    if scored.size != now.size or scored.modified not in (None, now.modified):
        return False
    if not scored.tag and not scored.checksum:  # as in an exported file
        return True
    if scored.tag == now.tag and shows_changes(now):
        return True
    return has_checksum(now, scored.checksum)


def version_of(entry: Entry) -> str:
    """Return text that tells a scored file from a later one of the same name."""
    return f"v{entry.size}_{entry.modified}_{entry.checksum}"


def is_version(version: str | None, entry: Entry) -> bool:
    """Tell whether a file is the one that `version_of` described. No version fits any file."""
    if not version:
        return True
    size, modified, checksum = (*version.removeprefix("v").split("_"), "", "")[:3]
    is_same_kind = _is_of_tail(int(checksum) if checksum.isdecimal() else 0) == _is_of_tail(
        entry.checksum
    )
    if checksum != "0" and entry.checksum and is_same_kind:
        return (size, checksum) == (str(entry.size), str(entry.checksum))
    return (size, modified) == (str(entry.size), str(entry.modified))


def has_changed(scored: Entry) -> bool:
    """Tell whether a file is gone or different. Raise StoreError if the store does not say."""
    now = storage.entry_of(scored.path)
    is_remote = storage.is_remote(now.path)
    if is_remote and now.problem and now.problem.status is Status.FAILED:
        raise StoreError(now.path, str(now.problem.error))
    return bool(now.problem) or not is_unchanged(scored, now)
