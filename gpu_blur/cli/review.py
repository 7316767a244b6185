"""`gpu-blur report` and `explain`."""

from typing import Annotated

from typer import Argument, Option

from gpu_blur.cli import options
from gpu_blur.cli.console import say


def report(
    out: options.Results,
    page: Annotated[
        str, Option("--out", "-o", metavar="HTML", help="The page to write.")
    ] = "report.html",
    picture_seconds: Annotated[
        float, Option(min=0, help="How long to spend on reading pictures.")
    ] = 18,
) -> None:
    """Write one offline page, to review the scores and choose a threshold by eye."""
    from gpu_blur.review.report import write_report

    if unfinished := write_report(out, page, picture_seconds).unfinished:
        say(f"The report is partial: {unfinished}")
    say(f"Wrote {page}")


def explain(
    image: Annotated[str, Argument(metavar="IMAGE")],
    out: Annotated[
        str, Option("--out", "-o", metavar="PNG", help="The picture to write.")
    ] = "map.png",
    model: options.Model = None,
    threshold: options.Threshold = None,
) -> None:
    """Print one photo's score, blur size and kind, and draw its sharpness map."""
    from gpu_blur.review import explain as explaining
    from gpu_blur.scorer import Scorer

    print(
        explaining.verdict_text(
            explaining.explain(image, out, Scorer(model, "cpu", threshold=threshold))
        )
    )
    say(f"Wrote {out}")
