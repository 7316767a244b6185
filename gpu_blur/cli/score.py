"""`gpu-blur score`."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpu_blur.cli import options
from gpu_blur.cli.console import progress_display, resumable, resume_command, say
from gpu_blur.cli.row_printer import RowPrinter
from gpu_blur.errors import UnfinishedRunError, UsageError
from gpu_blur.status import Status
from gpu_blur.storage import is_stream

if TYPE_CHECKING:
    from gpu_blur.engine.summary import Summary

_CAUSES_SHOWN = 5


def score(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Images, folders, globs, brace ranges, tar, zip, Parquet, lists of paths, "
            "or - for a list on standard input. Local, or URIs such as s3://.",
        ),
    ],
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            metavar="OUT",
            help="A folder of Parquet parts, or one .csv, .jsonl or .parquet file. "
            "By default, CSV on standard output.",
        ),
    ] = None,
    model: options.Model = None,
    threshold: options.Threshold = None,
    quick: Annotated[
        bool,
        Option(
            "--quick",
            help="Judge plainly sharp large JPEGs from a few bands. "
            "Damage outside those bands goes unseen.",
        ),
    ] = False,
    device: options.Device = "auto",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    image_key: Annotated[
        str | None,
        Option(metavar="KEY", help="Which image of a sample, or which column, to score."),
    ] = None,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Do share I of N (from 0), as a task of a job array."),
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Drop the rows of what is gone, however many.")
    ] = False,
    accept_failures: Annotated[
        bool, Option("--accept-failures", help="Finish the run even with `failed` rows.")
    ] = False,
    isolate: Annotated[
        bool, Option("--isolate", help="Use worker processes even for a small job.")
    ] = False,
    worker_timeout: Annotated[
        float,
        Option(
            metavar="SECONDS", min=0.1, help="Stop after this long with no worker, or no answer."
        ),
    ] = 600,
    decode_timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, help="One image that takes longer has hung.")
    ] = 300,
) -> None:
    """Score every image in the inputs. Run it again to resume."""
    # A stream cannot be read a second time, so its job has workers from the start.
    isolate |= any(map(is_stream, inputs))
    to_stdout = RowPrinter()
    if not isolate and not scheduler:
        isolate = to_stdout.child_crashed()
    from gpu_blur.scoring.context import speed_up_imports

    speed_up_imports()
    from gpu_blur.engine import job

    # A bar would be drawn through the rows.
    is_quiet = out is None and sys.stdout.isatty()
    try:
        with (
            resumable(),
            nullcontext(lambda _: None) if is_quiet else progress_display("scoring") as show,
        ):
            summary = job.score(
                inputs,
                out,
                model=model,
                threshold=threshold,
                quick=quick,
                device=device,
                workers=workers,
                scheduler=scheduler,
                overwrite=overwrite,
                image_key=image_key,
                shard=_parse_shard(shard),
                prune=prune,
                accept_failures=accept_failures,
                isolate=isolate,
                worker_timeout=worker_timeout,
                decode_timeout=decode_timeout,
                on_progress=show,
                on_rows=to_stdout.write,
                resume_command=resume_command(whole_run=True),
            )
    except UnfinishedRunError as error:
        if error.summary:
            _print_summary(error.summary)
        raise
    if out is None and not summary.images:
        to_stdout.write(summary.table())  # the header alone
    _print_summary(summary)
    if shard and out:
        from gpu_blur.results.stored import StoredResults

        with suppress(UsageError):
            if StoredResults(out).unfinished:
                say(f"Share {shard} is done; the run is finished once the other shares are.")


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise UsageError(f"--shard is I/N, such as 0/8, not {text}")
    return int(match[1]), int(match[2])


def listed(counts: Mapping[str, int], most: int = 12) -> str:
    """Format the largest counts as one line."""
    top = Counter(counts).most_common(most)
    rest = sum(counts.values()) - sum(count for _, count in top)
    return ", ".join(f"{count:,} {name}" for name, count in top + [("others", rest)] * bool(rest))


def count_lines(summary: "Summary") -> list[str]:
    """Format a run's counts."""
    if not summary.images:
        return ["No image was found."]
    lines = [f"{summary.images:,} image{'s' * (summary.images != 1)}: {listed(summary.counts)}"]
    if judged := summary.tally[Status.OK]:
        lines.append(f"Blurred: {summary.blurred:,} of {judged:,} ({summary.blurred / judged:.1%})")
    if summary.sampled:
        lines.append(f"Judged sharp from bands: {summary.sampled:,}")
    return lines


def _print_summary(summary: "Summary") -> None:
    for line in count_lines(summary):
        say(line)
    if summary.skipped:
        say(f"Skipped: {listed(summary.skipped)}")
    for cause, count in summary.failures.most_common(_CAUSES_SHOWN):
        say(f"{count:,} failed: {cause}")
    devices = " and ".join(sorted({name.partition("/")[0] for name in summary.decoded_by})) or "cpu"
    kept = summary.images - summary.scored_now
    say(
        f"Scored {summary.scored_now:,} on {devices} in {summary.seconds:.1f} s "
        f"({summary.scored_now / summary.seconds:,.1f} images/s)"
        + f"; {kept:,} were there already"
        * (kept > 0)
    )
