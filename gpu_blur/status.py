"""The result for one image: its status, and its scores or the reason why it has none."""

import errno
from enum import StrEnum
from typing import Annotated, NamedTuple

from gpu_blur.errors import StoreError


class Status(StrEnum):
    """Says whether an image was scored, and if not, why. docs/scoring.md defines each value."""

    OK = "ok"
    BLANK = "blank"
    TOO_SMALL = "too_small"
    TOO_LARGE = "too_large"
    UNREADABLE = "unreadable"
    MISSING = "missing"
    FAILED = "failed"


MOTION, DEFOCUS = "motion", "defocus"  # the values of `blur_kind`


class Verdict(NamedTuple):
    """The result for one image. The model's outputs are None unless `status` is `ok`.

    Each field is also a column of the results, with the Arrow type that is named beside it.
    Add new fields at the end, since callers may read a verdict by position.
    """

    status: Annotated[Status, "string"]
    error: Annotated[str | None, "string"] = None
    blur_score: Annotated[float | None, "float64"] = None
    is_blurred: Annotated[bool | None, "bool"] = None
    width: Annotated[int | None, "int32"] = None
    height: Annotated[int | None, "int32"] = None
    blur_size: Annotated[float | None, "float64"] = None
    blur_kind: Annotated[str | None, "string"] = None
    is_sampled: Annotated[bool, "bool"] = False


class Rejected(Exception):  # noqa: N818
    """Says why an image cannot be scored. It becomes that image's row; the job continues."""

    def __init__(
        self, status: Status, cause: str, width: int | None = None, height: int | None = None
    ) -> None:
        super().__init__(status, cause, width, height)
        self.verdict = Verdict(status, cause, width=width, height=height)

    def __str__(self) -> str:
        return str(self.verdict.error)


class Sampled(Rejected):
    """An image that a band has shown to be sharp. Like a rejected one, it is not decoded."""

    def __init__(self, score: float, width: int, height: int, checksum: int) -> None:
        self.verdict = Verdict(Status.OK, None, score, None, width, height, is_sampled=True)
        self.checksum = checksum


def rejection_for_io(error: Exception) -> Rejected:
    """Return the row for a file whose bytes could not be fetched."""
    if getattr(error, "errno", None) == errno.ELOOP:
        return Rejected(Status.MISSING, "the link leads in a circle")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Rejected(Status.MISSING, "no such file")
    cause = error.cause if isinstance(error, StoreError) else describe(error)
    return Rejected(Status.FAILED, f"cannot be read: {cause}")


def describe(error: BaseException) -> str:
    """Return an exception's message as one line of valid UTF-8."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.encode(errors="backslashreplace").decode().split())[:300]
