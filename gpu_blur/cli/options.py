"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Results = Annotated[str, Argument(metavar="OUT", help="The results of `gpu-blur score`.")]
Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Folders named for their label, or CSV or Parquet label tables."
    ),
]
Model = Annotated[str | None, Option(metavar="FILE", help="A model from `gpu-blur train`.")]
Threshold = Annotated[
    float | None,
    Option(
        metavar="P",
        help="Call an image blurred above this score. By default, the model's or 0.5.",
    ),
]
MaxBlurSize = Annotated[
    str | None,
    Option(
        metavar="PX|PERCENT%",
        help="Also call an image blurred if its blur_size is over this: "
        "pixels, or a share of its short side such as 0.15%.",
    ),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to compute.")]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, help="How many cores or GPUs to use. By default, all.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS_OR_FILE", help="Use a Dask cluster that is already running."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
RunThreshold = Annotated[float | None, Option(metavar="P", help="By default, the run's.")]
Link = Annotated[str | None, Option(metavar="hard|symbolic", help="Link files, not copy them.")]
Yes = Annotated[bool, Option("--yes", help="Do it. Without this, only the plan is shown.")]
Marks = Annotated[
    str | None,
    Option(metavar="CSV", help="Marks that override the scores. By default, those of `review`."),
]
