"""`filter` and `annotate` as calls."""

from collections.abc import Callable
from typing import Any

from gpu_blur.destinations.copies import CopyWriter
from gpu_blur.destinations.driver import write_destination
from gpu_blur.destinations.selection import Selection
from gpu_blur.destinations.writer import Report
from gpu_blur.engine.resources import Resources
from gpu_blur.engine.summary import Progress
from gpu_blur.storage import PathLike


def filter_images(
    out: PathLike,
    to: PathLike,
    *,
    threshold: float | None = None,
    worst: float | None = None,
    max_blur_size: str | None = None,
    marks: PathLike | None = None,
    blurred: bool = False,
    drop_unjudged: bool = False,
    keep_unreadable: bool = False,
    link: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Report:
    """Write the data set of the results in `out` to `to`, without its blurred images."""
    selection = Selection(
        threshold, worst, marks, blurred, drop_unjudged, max_blur_size, keep_unreadable
    )
    resources = Resources("cpu", workers, scheduler, client)
    writer = CopyWriter(link)
    return write_destination(
        out, to, writer, selection, resources=resources, on_progress=on_progress
    )


def annotate(
    out: PathLike,
    to: PathLike,
    *,
    threshold: float | None = None,
    max_blur_size: str | None = None,
    marks: PathLike | None = None,
    link: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> Report:
    """Write the whole data set of the results in `out` to `to`, with the scores added."""
    return write_destination(
        out,
        to,
        CopyWriter(link, adds_scores=True),
        Selection(threshold, marks=marks, max_blur_size=max_blur_size),
        resources=Resources("cpu", workers, scheduler, client),
        on_progress=on_progress,
    )
