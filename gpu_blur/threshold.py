"""The threshold, which turns a score into "blurred" or "sharp"."""

from collections.abc import Iterable
from itertools import chain, repeat

from gpu_blur.errors import UsageError

DEFAULT_THRESHOLD = 0.5
# In a mostly sharp archive, false positives are a large share of what 0.5 flags.
QUARANTINE_THRESHOLD = 0.9
LEAST_SAMPLED_THRESHOLD = 0.5  # A band shows only that an image is under this.


def check_threshold(threshold: float) -> None:
    """Raise UsageError unless the threshold is a probability."""
    if not 0 <= threshold <= 1:
        raise UsageError(f"the threshold is a probability from 0 to 1, not {threshold}")


def apply_threshold(
    scores: Iterable[float | None], threshold: float, are_sampled: Iterable[bool] = ()
) -> list[bool | None]:
    """Return the `is_blurred` column. No other code makes one, and no sample is called blurred."""
    rows = zip(scores, chain(are_sampled, repeat(False)), strict=False)
    return [None if score is None else score > threshold and not sampled for score, sampled in rows]
