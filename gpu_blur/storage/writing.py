"""Writes files that appear complete or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import IO

from gpu_blur.errors import UsageError
from gpu_blur.storage.paths import absolute, is_remote, with_parents
from gpu_blur.storage.permissions import copy_access
from gpu_blur.storage.reading import exists, open_file
from gpu_blur.storage.remote import store_for

TEMPORARY_PREFIX = "_gpu_blur_tmp-"
SIGNATURE = "made by gpu_blur"  # near the top of each page and picture


def make_folder(path: str) -> None:
    """Make a folder and those above it, unless it exists."""
    if is_remote(path):
        store_for(path).make_folder(path)
        return
    absent = list(takewhile(lambda folder: not os.path.isdir(folder), with_parents(path)))
    for folder in reversed(absent):  # On its own, makedirs recurses too far in a deep tree.
        os.makedirs(folder, exist_ok=True)


def make_parent(path: str) -> None:
    """Make the folder that a file goes into."""
    make_folder(path.rpartition("/")[0] or "/")


def remove(path: str) -> None:
    """Delete a file, if it exists."""
    with suppress(FileNotFoundError):
        (store_for(path).remove if is_remote(path) else os.remove)(path)


@contextmanager
def atomic_write(
    path: str,
    owner: str = "",
    *,
    durable: bool = True,
    like: str | None = None,
    with_times: bool = False,
    mode: int = 0o666,
) -> Iterator[IO[bytes]]:
    """Open a file for writing. `owner` goes into its temporary name, to show whose it is.

    A local file gets the owner and permissions of the local file `like`, and perhaps its times.
    """
    temporary = f"{path.rpartition('/')[0]}/{TEMPORARY_PREFIX}{owner}-{secrets.token_hex(4)}"
    if is_remote(path):
        with store_for(path).create(path, temporary) as file:
            yield file
        return
    like = None if like is None or is_remote(like) else like
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600 if like else mode)) as file:
            yield file
            file.flush()
            if like:
                copy_access(like, temporary, with_times=with_times)
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def write_file(path: str, data: bytes, owner: str = "") -> None:
    """Write a whole file, which appears complete or not at all."""
    if is_remote(path) and store_for(path).holds_objects:
        store_for(path).write(path, data)
        return
    with atomic_write(path, owner) as file:
        file.write(data)


def write_in_place(path: str, data: bytes) -> None:
    """Write a whole file with no temporary name. A reader may see part of it."""
    try:
        if is_remote(path):
            store_for(path).write(path, data)
        else:
            with open(path, "wb") as file:
                file.write(data)
    except BaseException:
        with suppress(Exception):
            remove(path)
        raise


def check_target(given: str, ending: str) -> str:
    """Return the path of a page or picture to write. It may replace only one of our own."""
    path = absolute(given)
    if not path.lower().endswith(f".{ending}"):
        raise UsageError(f"{given} must end in .{ending}")
    if exists(path):
        with open_file(path, sequential=False) as file:
            head = file.read(512)
        if head and SIGNATURE.encode() not in head:
            raise UsageError(f"{given} exists and was not made by gpu_blur; choose another name")
    make_parent(path)
    return path
