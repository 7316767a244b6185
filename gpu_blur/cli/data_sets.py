"""`gpu-blur filter` and `annotate`."""

import os
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpu_blur.cli import options
from gpu_blur.cli.console import fail_on, printable, progress_display, resumable, say
from gpu_blur.cli.score import listed
from gpu_blur.errors import UsageError

if TYPE_CHECKING:
    from gpu_blur.destinations.selection import Selection
    from gpu_blur.destinations.writer import Report

_NAMES_SHOWN, _NOTES_SHOWN = 8, 30
_DEST = Option(metavar="DEST", help="A new folder or prefix.")


def filter_images(
    out: options.Results,
    to: Annotated[str | None, _DEST] = None,
    threshold: options.RunThreshold = None,
    worst: Annotated[
        float | None, Option(metavar="PERCENT", help="Call this share blurred instead.")
    ] = None,
    max_blur_size: options.MaxBlurSize = None,
    marks: options.Marks = None,
    blurred: Annotated[bool, Option("--blurred", help="Select the blurred images.")] = False,
    drop_unjudged: Annotated[
        bool, Option("--drop-unjudged", help="Leave out all that could not be judged.")
    ] = False,
    keep_unreadable: Annotated[
        bool, Option("--keep-unreadable", help="Keep `unreadable` and `missing` images.")
    ] = False,
    link: options.Link = None,
    as_list: Annotated[bool, Option("--list", help="Print the paths and write nothing.")] = False,
    null: Annotated[
        bool, Option("--null", help="End listed paths with NUL, for xargs -0.")
    ] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write the same data set without its blurred images. Run it again to resume."""
    from gpu_blur.destinations.selection import Selection

    if as_list == bool(to):
        raise UsageError("give one of --to DEST and --list")
    if not to:
        choice = threshold, worst, marks, blurred, drop_unjudged, max_blur_size, keep_unreadable
        return _say_counts(_print_list(out, Selection(*choice), null), blurred or drop_unjudged)
    from gpu_blur.destinations import commands

    with resumable(), progress_display("filtering") as show:
        report = commands.filter_images(
            out,
            to,
            threshold=threshold,
            worst=worst,
            max_blur_size=max_blur_size,
            marks=marks,
            blurred=blurred,
            drop_unjudged=drop_unjudged,
            keep_unreadable=keep_unreadable,
            link=link,
            workers=workers,
            scheduler=scheduler,
            on_progress=show,
        )
    _say_counts(report.counts, blurred or drop_unjudged)
    return _say_report(report)


def annotate(
    out: options.Results,
    to: Annotated[str, _DEST],
    threshold: options.RunThreshold = None,
    max_blur_size: options.MaxBlurSize = None,
    marks: options.Marks = None,
    link: options.Link = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write the whole data set with the scores added. Run it again to resume."""
    from gpu_blur.destinations import commands

    with resumable(), progress_display("annotating") as show:
        report = commands.annotate(
            out,
            to,
            threshold=threshold,
            max_blur_size=max_blur_size,
            marks=marks,
            link=link,
            workers=workers,
            scheduler=scheduler,
            on_progress=show,
        )
    say(f"Annotated {report.counts['kept'] - report.counts['not written']:,} images.")
    _say_report(report)


def _print_list(out: str, selection: "Selection", null: bool) -> Counter[str]:
    from gpu_blur.destinations.selection import counted, list_entry
    from gpu_blur.results.stored import StoredResults

    results, is_terminal, counts = StoredResults(out), sys.stdout.isatty(), Counter[str]()
    selection.check(results)
    for row in counted(selection.rows(results), counts):
        if row.is_kept and not row.is_mask:
            text = list_entry(row, null=null)
            if is_terminal:
                text = "\t".join(map(printable, text.split("\t")))
            sys.stdout.buffer.write(os.fsencode(text))
    return counts


def _say_counts(counts: Counter[str], drops_unjudged: bool) -> None:
    kept = counts["kept"] - counts["not written"]
    say(f"Kept {kept:,} images and left out {counts['dropped']:,}.")
    fate = "left out" if drops_unjudged else "kept; --drop-unjudged leaves them out"
    remarks = {
        "broken": "are unreadable or missing, and are left out",
        "unjudged": f"could not be judged, and are {fate}",
        "paired": "follow another file of the same name, against their own score",
        "masks": "more are masks, which follow their photos",
    }
    for name, remark in remarks.items():
        if counts[name]:
            say(f"{counts[name]:,} {remark}.")


def _say_report(report: "Report") -> None:
    rewritten, left_out = report.rewritten, report.left_out
    if report.copied or rewritten or left_out:
        say(
            f"Other files: {report.copied:,} copied, {len(rewritten):,} rewritten, "
            f"{left_out.total():,} left out" + f" ({listed(left_out)})" * bool(left_out)
        )
    for path in rewritten[:_NAMES_SHOWN]:
        say(f"  rewritten: {path}")
    for note in report.notes[:_NOTES_SHOWN]:
        say(f"Note: {note}.")
    if len(report.notes) > _NOTES_SHOWN:
        say(f"There are {len(report.notes) - _NOTES_SHOWN:,} more such notes.")
    fail_on(report.not_written, "could not be copied")
