"""`gpu-blur quarantine` and `tag`."""

import shlex
from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpu_blur.cli import options
from gpu_blur.cli.console import fail_on, printable, resumable, say
from gpu_blur.cli.score import listed
from gpu_blur.errors import UsageError

if TYPE_CHECKING:
    from gpu_blur.destinations.quarantine.plan import QuarantinePlan
    from gpu_blur.destinations.tagging import TagPlan


def quarantine(
    out: Annotated[
        str,
        Argument(
            metavar="OUT", help="The results of `gpu-blur score`; with --undo, the quarantine."
        ),
    ],
    photos: Annotated[
        list[str] | None, Argument(metavar="[PHOTO]...", help="With --undo, only these.")
    ] = None,
    to: Annotated[str | None, Option(metavar="FOLDER", help="Where blurred photos go.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="P",
            help="Move photos above this score. By default 0.9, or the run's if higher.",
        ),
    ] = None,
    max_blur_size: options.MaxBlurSize = None,
    marks: options.Marks = None,
    yes: options.Yes = False,
    undo: Annotated[bool, Option("--undo", help="Move photos back from a quarantine.")] = False,
) -> None:
    """Move blurred photos, with their RAW, XMP and Live Photo files, out of an archive."""
    from gpu_blur.destinations.quarantine import plan as planning
    from gpu_blur.destinations.quarantine.undo import undo_quarantine

    if undo:
        with resumable():
            count, problems = undo_quarantine(to or out, photos or ())
        say(f"Moved {count:,} files back.")
        return fail_on(problems, "stay in the quarantine")
    if not to or photos:
        raise UsageError("give OUT and --to FOLDER, or --undo")

    def show(plan: "QuarantinePlan") -> None:
        for source, target, _ in (move for photo in plan.photos for move in photo):
            _print_line(plan.scores.get(source, ""), f"{source} -> {target}")
        say(f"The threshold is {plan.threshold:g}.")
        _say_left(plan.left)

    with resumable():
        plan = planning.quarantine(
            out,
            to,
            threshold=threshold,
            marks=marks,
            max_blur_size=max_blur_size,
            yes=yes,
            on_plan=show,
        )
    if not yes:
        files = sum(map(len, plan.photos))
        return say(f"Would move {len(plan.photos):,} photos ({files:,} files). Add --yes to do so.")
    say(f"Moved {len(plan.photos) - len(plan.problems):,} photos.")
    say(f"To undo: {shlex.join(['gpu-blur', 'quarantine', '--undo', plan.folder])}")
    return fail_on(plan.problems, "could not be moved")


def tag(
    out: options.Results,
    threshold: options.RunThreshold = None,
    max_blur_size: options.MaxBlurSize = None,
    marks: options.Marks = None,
    yes: options.Yes = False,
    undo: Annotated[bool, Option("--undo", help="Take out what `tag` has written.")] = False,
) -> None:
    """Put the keyword `blurred` into the XMP sidecars of blurred photos."""
    from gpu_blur.destinations import tagging

    if undo:
        count, problems = tagging.undo_tags(out)
        say(f"Restored or removed {count:,} sidecars.")
        return fail_on(problems, "keep the keyword")

    def show(plan: "TagPlan") -> None:
        for sidecar in plan.sidecars:
            _print_line(sidecar.score, f"{'new ' if sidecar.source else 'edit'}  {sidecar.path}")
        _say_left(plan.left)

    with resumable():
        plan = tagging.tag(
            out,
            threshold=threshold,
            marks=marks,
            max_blur_size=max_blur_size,
            yes=yes,
            on_plan=show,
        )
    counts = f"{plan.photos:,} photos ({len(plan.sidecars):,} sidecars)"
    say(f"Tagged {counts}." if yes else f"Would tag {counts}. Add --yes to do so.")
    if yes:
        say(f"To undo: {shlex.join(['gpu-blur', 'tag', out, '--undo'])}")
    return fail_on(plan.problems, "sidecars cannot be written")


def _print_line(score: str, text: str) -> None:
    print(printable(f"{score:6}  {text}").replace("\n", "\\n"))


def _say_left(left: Counter[str]) -> None:
    if left:
        say(f"Blurred, but left alone: {listed(left)}")
