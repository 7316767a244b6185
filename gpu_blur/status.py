"""What became of one image."""

import errno
from enum import StrEnum
from typing import NamedTuple

from gpu_blur.errors import UsageError

DEFAULT_THRESHOLD = 0.5
# In a mostly sharp archive, false alarms are a large share of what 0.5 flags.
QUARANTINE_THRESHOLD = 0.9


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise UsageError(f"the threshold is a probability from 0 to 1, not {threshold}")


class Status(StrEnum):
    OK = "ok"
    BLANK = "blank"
    TOO_SMALL = "too_small"
    TOO_LARGE = "too_large"
    UNREADABLE = "unreadable"
    MISSING = "missing"
    FAILED = "failed"


class Verdict(NamedTuple):
    """`blur_score` and `is_blurred` are None unless `status` is ok; then `error` is None."""

    status: Status
    error: str | None = None
    blur_score: float | None = None
    is_blurred: bool | None = None
    width: int | None = None
    height: int | None = None


class Rejected(Exception):  # noqa: N818
    """An image cannot be judged. It costs one row, never the job."""

    def __init__(
        self, status: Status, cause: str, width: int | None = None, height: int | None = None
    ) -> None:
        super().__init__(status, cause, width, height)
        self.verdict = Verdict(status, cause, None, None, width, height)

    def __str__(self) -> str:
        return str(self.verdict.error)


def is_io_error(error: BaseException) -> bool:
    """Decoders raise OSError for bad bytes too: with no errno, or from a seek to a wild offset."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


def rejection_for_io(error: Exception) -> Rejected:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Rejected(Status.MISSING, "no such file")
    if getattr(error, "errno", None) == errno.ELOOP:
        return Rejected(Status.MISSING, "the link leads in a circle")
    return Rejected(Status.FAILED, f"cannot be read: {describe(error)}")


def describe(error: BaseException) -> str:
    """An exception as one line of valid UTF-8."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.encode(errors="backslashreplace").decode().split())[:300]
