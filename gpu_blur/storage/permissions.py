"""Makes local copies no more open than their originals."""

import os
import shutil
import stat
from contextlib import suppress

from gpu_blur.storage.paths import with_parents


def copy_access(original: str, copy: str, *, with_times: bool = False) -> None:
    """Give a private file or folder the owner and the permissions of another, as far as allowed."""
    wanted, own = os.stat(original), os.stat(copy)
    has_group = own.st_gid == wanted.st_gid
    if not has_group:
        with suppress(OSError):
            os.chown(copy, -1, wanted.st_gid)
            has_group = True
    with suppress(OSError):  # Not every disk keeps permissions.
        mode = wanted.st_mode & 0o777
        if has_group:
            shutil.copystat(original, copy)  # with its access control list
            mode |= wanted.st_mode & stat.S_ISGID * stat.S_ISDIR(own.st_mode)
        else:  # Another group gets only what everyone has.
            mode &= ~0o070 | (mode & 0o007) << 3
        os.utime(copy, ns=(wanted.st_atime_ns, wanted.st_mtime_ns)) if with_times else os.utime(
            copy
        )
        os.chmod(copy, mode | stat.S_IRWXU * stat.S_ISDIR(own.st_mode))  # to be filled
    if own.st_uid != wanted.st_uid:
        with suppress(OSError):
            os.chown(copy, wanted.st_uid, -1)


def reachable_by(path: str) -> int:
    """Return a mask of the permission bits that the folders above a path leave in effect."""
    mask = 0o777
    for folder in list(with_parents(os.path.realpath(path)))[1:]:
        with suppress(OSError):
            if not (mode := os.stat(folder).st_mode) & stat.S_IXOTH:
                is_same_group = os.stat(folder).st_gid == os.stat(path).st_gid
                mask &= 0o770 if mode & stat.S_IXGRP and is_same_group else 0o700
    return mask


def make_folder_like(folder: str, original: str) -> None:
    """Make a folder and the absent ones above it, each like its counterpart above `original`."""
    absent = []
    while not os.path.isdir(folder):
        absent.append((folder, original))
        folder, original = os.path.dirname(folder), os.path.dirname(original)
    for folder, original in reversed(absent):
        has_original = os.path.isdir(original)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700 if has_original else 0o777)
            if has_original:
                copy_access(original, folder)


def make_top_folder(folder: str, original: str) -> None:
    """Make or restrict the top of a copy. The folders above the original may be what hides it."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    make_folder_like(folder, original)
    with suppress(OSError):
        wanted, own = os.stat(original), os.stat(folder)
        allowed = wanted.st_mode & reachable_by(original)
        if own.st_gid != wanted.st_gid:
            allowed &= ~0o070 | (allowed & 0o007) << 3
        hidden = sum(bits for bits in (0o070, 0o007) if not allowed & bits & 0o111)
        hidden |= ~allowed & 0o044
        os.chmod(folder, stat.S_IMODE(own.st_mode) & ~hidden)
