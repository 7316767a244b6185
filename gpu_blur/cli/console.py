"""Messages and progress, on standard error."""

import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from gpu_blur.errors import DeviceError, GpuBlurError
from gpu_blur.storage import hide_passwords

if TYPE_CHECKING:
    from gpu_blur.engine.summary import Progress

_PLAIN_LINE_SECONDS = 10
_PROBLEMS_SHOWN = 20
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Stopped(BaseException):
    """The command was stopped by Ctrl-C or SIGTERM."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot control the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    """Print a message to standard error."""
    print(printable(hide_passwords(text)), file=sys.stderr, flush=True)


def fail_on(problems: list[str], what: str) -> None:
    """Raise an error that lists the first few problems, if there are any."""
    if problems:
        shown = "".join(f"\n  {problem}" for problem in problems[:_PROBLEMS_SHOWN])
        raise GpuBlurError(f"{len(problems):,} {what}; all the others are done:{shown}")


def table_text(rows: Sequence[Sequence[object]]) -> str:
    """Format rows as an aligned Markdown table. The first row is the header."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def resume_command(*, whole_run: bool = False) -> str:
    """Return the command that continues this one's work. A job file may name its own.

    With `whole_run`, the command does every share of an array.
    """
    words = [hide_passwords(word) for word in sys.argv[1:] if word != "--overwrite"]
    if whole_run:
        pairs = zip(["", *words], words, strict=False)
        words = [w for before, w in pairs if "--shard" not in (before, w.partition("=")[0])]
    job_files = hide_passwords(os.environ.get("GPU_BLUR_RESUME_COMMAND", ""))
    return job_files or shlex.join(["gpu-blur", *words])


@contextmanager
def resumable() -> Iterator[None]:
    """Add the command that resumes to whatever stops the work, unless it would fail again."""
    try:
        yield
    except (GpuBlurError, Stopped, OSError, MemoryError) as error:
        if getattr(getattr(error, "summary", None), "needs_prune", False):
            is_ours = resume_command().startswith("gpu-blur ")
            how = f"{resume_command()} --prune" if is_ours else "add --prune to the job's command"
            error.add_note(f"To resume, if they are gone: {how}")
        elif getattr(error, "exit_status", 1) != 2 and not isinstance(error, DeviceError):
            error.add_note(f"To resume: {resume_command()}")
        raise


@contextmanager
def progress_display(verb: str) -> Iterator[Callable[["Progress"], None]]:
    """Show progress: a bar on a terminal, and elsewhere a plain line now and then."""
    started = shown = time.monotonic()

    def line(progress: "Progress") -> str:
        seconds = time.monotonic() - started
        text = f"{progress.images:,} images, {progress.images / seconds:,.0f}/s"
        if not progress.share:
            return text
        left = timedelta(seconds=round(seconds * (1 - progress.share) / progress.share))
        return f"{text}, {progress.share:.0%}, {left} left"

    def show_plainly(progress: "Progress") -> None:
        nonlocal shown
        if time.monotonic() - shown > _PLAIN_LINE_SECONDS:
            shown = time.monotonic()
            say(f"{verb}: {line(progress)}")

    if not sys.stderr.isatty():
        yield show_plainly
        return
    from rich import console
    from rich import progress as bars

    columns = (verb, bars.BarColumn(), "{task.description}")
    with bars.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda now: bar.update(
            task, description=line(now), completed=now.share, total=1 if now.share else None
        )
