"""`gpu-blur review`, `report` and `explain`."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from typer import Argument, Option

from gpu_blur.cli import options
from gpu_blur.cli.console import Stopped, say


def review(
    out: options.Results,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="By default, a free one.")] = 0,
    marks: Annotated[
        str | None, Option(metavar="CSV", help="Where marks are saved. By default, in OUT.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Look at every image in a browser, and mark it. Stop it with Ctrl-C."""
    from gpu_blur.review.server import serve_review

    def show(address: str) -> None:
        print(address, flush=True)
        own = urlsplit(address).port
        say(f"From another computer, first run: ssh -L {own}:127.0.0.1:{own} THIS_HOST")
        say("Marks are saved as you make them. Stop with Ctrl-C.")

    with suppress(Stopped):
        serve_review(out, port=port, marks=marks, browser=not no_browser, on_ready=show)


def report(
    out: options.Results,
    page: Annotated[
        str, Option("--out", "-o", metavar="HTML", help="The page to write.")
    ] = "report.html",
    picture_seconds: Annotated[
        float, Option(min=0, help="How long to spend on reading pictures.")
    ] = 18,
) -> None:
    """Write one offline page with a sample of the images, to share."""
    from gpu_blur.review.report import write_report

    if unfinished := write_report(out, page, picture_seconds).unfinished:
        say(f"The report is partial: {unfinished}")
    say(f"Wrote {page}. It shows a sample; `gpu-blur review` shows every image.")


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
