"""Remembers in a result folder what quarantine has moved, so that `score` expects it to be gone."""

import json
import secrets
from collections.abc import Iterable
from contextlib import suppress

from gpu_blur import storage

_PREFIX = "_gpu_blur_moved-"


def add(folder: str, paths: Iterable[str]) -> None:
    """Note some files, before they move."""
    text = json.dumps(sorted(map(storage.as_text, paths)))
    storage.write_file(f"{folder}/{_PREFIX}{secrets.token_hex(6)}.json", text.encode())


def read(folder: str) -> set[str]:
    """Return the noted paths, as rows hold them."""
    paths = set()
    for path in _files(folder):
        with suppress(FileNotFoundError, ValueError, TypeError):
            paths |= set(json.loads(storage.read_file(path)))
    return paths


def clear(folder: str) -> None:
    """Forget them, once their rows are gone."""
    for path in _files(folder):
        storage.remove(path)


def _files(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in storage.names_in(folder) if name.startswith(_PREFIX)]
