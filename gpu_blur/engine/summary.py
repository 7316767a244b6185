"""What a job tells its caller, while it runs and when it ends."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from gpu_blur.results.schema import BLURRED, SCHEMA, total_rows
from gpu_blur.results.stored import StoredResults


class Progress(NamedTuple):
    """How far a job has come."""

    images: int
    share: float | None  # of the work; None until the listing has ended


@dataclass
class Summary:
    """The result of `gpu_blur.score`."""

    out: str | None
    tally: Counter[str] = field(default_factory=Counter)
    scored_now: int = 0  # rows that this call made, not those that were already in `out`
    sampled: int = 0  # rows that were judged from bands
    decoded_by: Counter[str] = field(default_factory=Counter)  # "device/decoder", in this call
    skipped: Counter[str] = field(default_factory=Counter)  # skipped files, by extension
    failures: Counter[str] = field(default_factory=Counter)  # the main causes of `failed` rows
    seconds: float = 0
    # Why the run is not finished; None if it is, or if this task of an array has done its share.
    unfinished: str | None = None
    needs_prune: bool = False  # It is unfinished because old rows would be deleted.
    rows: list[pa.Table] = field(default_factory=list, repr=False)

    @property
    def counts(self) -> dict[str, int]:
        """Count the rows by status."""
        return {status: count for status, count in self.tally.items() if status != BLURRED}

    @property
    def images(self) -> int:
        """Count all rows."""
        return total_rows(self.tally)

    @property
    def blurred(self) -> int:
        """Count the rows that score above the threshold."""
        return self.tally[BLURRED]

    def table(self) -> pa.Table:
        """Return all rows as an Arrow table."""
        if self.out:
            return StoredResults(self.out).table()
        return pa.concat_tables([SCHEMA.empty_table(), *self.rows])

    def to_pandas(self) -> Any:
        """Return all rows as a pandas DataFrame."""
        return self.table().to_pandas()
