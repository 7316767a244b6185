"""Groups the rows that are not `ok` by their cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gpu_blur.status import Status

_EXAMPLES = 5
_NUMBER = re.compile(r"0x[0-9a-f]+|\d[\d,]*")


class Cause(NamedTuple):
    """One reason why images were not scored."""

    status: str
    error: str  # with N for the numbers that differ between its images
    images: int
    examples: list[str]


def display_name(path: str, member: str | None) -> str:
    """Return an image's name for a message."""
    return f"{path} :: {member}" if member is not None else path


def failures_by_cause(tables: Iterable[pa.Table], most_examples: int = _EXAMPLES) -> list[Cause]:
    """List the causes, most common first. Messages that differ only in numbers are one cause."""
    counts: Counter[tuple[str, str]] = Counter()
    errors: dict[tuple[str, str], str] = {}
    examples = defaultdict[tuple[str, str], list[tuple[str, str]]](list)
    for table in tables:
        bad = table.filter(pc.field("status") != Status.OK.value)
        columns = bad.select(["status", "error", "path", "member"]).to_pydict().values()
        for status, error, path, member in zip(*columns, strict=True):
            key = (status, _NUMBER.sub("#", error or ""))
            counts[key] += 1
            if errors.setdefault(key, error) != error:
                errors[key] = _NUMBER.sub("N", error)
            if counts[key] <= most_examples:
                examples[key].append((display_name(path, member), error))
    causes = []
    for key, count in counts.most_common():
        names = [name + f" ({own})" * (own != errors[key]) for name, own in examples[key]]
        causes.append(Cause(key[0], errors[key], count, names))
    return causes
