"""Local paths and fsspec URIs behind one set of calls. Local ones skip fsspec, for speed."""

import os
import re
import stat
import time
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote_to_bytes

from gpu_blur.errors import MissingExtraError, UsageError, install_hint
from gpu_blur.status import Status, Verdict, rejection_for_io

T = TypeVar("T")

REMOTE_THREADS = 32
_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_RETRY_WAITS = (0.2, 1.0)
_REMOTE_BLOCK_BYTES = 8 * 2**20


class Entry(NamedTuple):
    """One listed file. With a `problem`, it gets a row and is not read."""

    path: str
    size: int | None = None
    modified: int | None = None  # microseconds since 1970
    problem: Verdict | None = None


def is_remote(path: str) -> bool:
    return not path.startswith("/") and bool(_URI.match(path))


def absolute(path: str | os.PathLike[str], base: str | None = None) -> str:
    """What any name that a user gives is first passed through."""
    path = os.fsdecode(path)
    if path.startswith("file://"):
        return os.path.abspath(os.fsdecode(unquote_to_bytes(path.removeprefix("file://"))))
    if is_remote(path):
        return path.rstrip("/")
    if base and is_remote(base) and not path.startswith("/"):
        return f"{base}/{path.removeprefix('./')}"
    joined = os.path.join(base or os.getcwd(), os.path.expanduser(path))
    head, up, tail = (joined + "/").rpartition("/../")
    # Behind a link, ".." is not the folder that the text suggests.
    return os.path.normpath(os.path.join(os.path.realpath(head + up), tail) if up else joined)


def as_text(path: str) -> str:
    """A path as a row holds it. One that is not UTF-8 becomes a percent-encoded file URI."""
    if path.isascii():
        return path
    try:
        path.encode()
    except UnicodeEncodeError:
        return file_uri(path)
    return path


def file_uri(path: str) -> str:
    return "file://" + quote(os.fsencode(path))


def from_text(text: str) -> str:
    return absolute(text) if text.startswith("file://") else text


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def filesystem(path: str) -> Any:
    match = _URI.match(path)
    return _filesystem(match[1] if match else "file")


@lru_cache
def _filesystem(protocol: str) -> Any:
    import fsspec

    try:
        # A cached listing would hide what other workers have written.
        options: dict[str, Any] = {"use_listings_cache": False}
        if protocol in ("s3", "s3a"):
            # By default there are ten connections, and a HEAD before each read to plan its parts.
            own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": 2 * REMOTE_THREADS, **own}
            options["max_concurrency"] = 1
        return fsspec.filesystem(protocol, **options)
    except ImportError as error:
        hint = install_hint("s3") if protocol.startswith("s3") else str(error)
        raise MissingExtraError(f"{protocol}:// needs a package: {hint}") from error
    except ValueError as error:
        raise UsageError(f"{protocol}:// is not a kind of store that fsspec knows") from error


def retried(action: Callable[[], T]) -> T:
    """For remote calls, whose clients raise errors of many kinds for a passing outage."""
    for wait in _RETRY_WAITS:
        try:
            return action()
        except (FileNotFoundError, PermissionError, UsageError):
            raise
        except Exception:
            time.sleep(wait)
    return action()


def open_file(path: str, *, sequential: bool = True) -> IO[bytes]:
    if not is_remote(path):
        return open(path, "rb", opener=_never_waiting)
    block = _REMOTE_BLOCK_BYTES if sequential else 2**16
    return retried(lambda: filesystem(path).open(path, "rb", block_size=block))  # type: ignore[no-any-return]


def _never_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a named pipe would wait for a writer


def read_file(path: str) -> bytes:
    if is_remote(path):
        return bytes(retried(lambda: filesystem(path).cat_file(path)))
    with open(path, "rb", buffering=0, opener=_never_waiting) as file:
        return file.readall() or b""


def exists(path: str) -> bool:
    return bool(filesystem(path).exists(path)) if is_remote(path) else os.path.lexists(path)


def is_folder(path: str) -> bool:
    return bool(filesystem(path).isdir(path)) if is_remote(path) else os.path.isdir(path)


def entry_of(path: str) -> Entry:
    try:
        if is_remote(path):
            return entry_from_info(path, retried(lambda: filesystem(path).info(path)))
        info = os.stat(path)
    except ValueError as error:  # a NUL in a listed name
        return Entry(path, problem=Verdict(Status.MISSING, str(error)))
    except Exception as error:
        if isinstance(error, FileNotFoundError) and as_text(path) != path:
            cause = "no such file; if a list or table names it, save that as UTF-8"
            return Entry(path, problem=Verdict(Status.MISSING, cause))
        return Entry(path, problem=rejection_for_io(error).verdict)
    if not stat.S_ISREG(info.st_mode):
        return Entry(path, problem=Verdict(Status.UNREADABLE, "not a regular file"))
    return Entry(path, info.st_size, info.st_mtime_ns // 1000)


def entry_from_info(path: str, info: dict[str, Any]) -> Entry:
    names = ("LastModified", "mtime", "last_modified", "updated", "created")
    when = next((info[name] for name in names if info.get(name)), None)
    if isinstance(when, str):
        when = datetime.fromisoformat(when)
    if isinstance(when, datetime):
        when = when.timestamp()
    # Whole seconds, since a store's listing and its HEAD can differ below that.
    return Entry(path, info.get("size"), None if when is None else int(when) * 10**6)
