"""`gpu-blur status`, `export` and `relocate`."""

import json
from collections import Counter
from typing import Annotated, Any

from typer import Argument, Option

from gpu_blur.cli import options
from gpu_blur.cli.console import printable, resumable, say
from gpu_blur.cli.score import count_lines, listed
from gpu_blur.errors import UnfinishedRunError

_CAUSES_SHOWN = 10


def status(out: options.Results, as_json: options.Json = False) -> None:
    """Show a run's progress and failures. Exits 3 while it is unfinished."""
    from gpu_blur.engine.summary import Summary
    from gpu_blur.results import lease
    from gpu_blur.results.failures import failures_by_cause
    from gpu_blur.results.stored import StoredResults

    results = StoredResults(out)
    summary = Summary(results.path, results.tally(), sampled=results.count_sampled())
    leases = lease.read_leases(results.path) if results.is_folder else {}
    jobs = [job for job in leases.values() if lease.seems_alive(job)]
    causes = failures_by_cause(results.tables(only_with_failures=True))
    decoded_by = sum((part.decoded_by for part in results.parts()), Counter[str]())
    facts: dict[str, Any] = {
        "finished": not results.unfinished,
        "images": summary.images,
        "counts": summary.counts,
        "blurred": summary.blurred,
        "sampled": summary.sampled,
        "threshold": results.threshold,
        "model": results.record and results.record.model,
        "decoded_by": decoded_by,
        "jobs": [{name: job[name] for name in ("host", "pid", "task", "progress")} for job in jobs],
        "failures": [cause._asdict() for cause in causes],
    }
    lines = [
        f"{results.path}: {'unfinished' if results.unfinished else 'finished'}",
        *count_lines(summary),
    ]
    lines += [f"Decoded by: {listed(decoded_by)}"] * bool(decoded_by)
    for job in jobs:
        done = "still listing" if job["progress"] is None else f"{job['progress']:.0%} done"
        lines.append(f"Running: process {job['pid']} on {job['host'].split()[0]}, {done}")
    for cause in causes[:_CAUSES_SHOWN]:
        lines += [
            f"{cause.images:,} {cause.status}: {cause.error}",
            f"    such as {cause.examples[0]}",
        ]
    print(json.dumps(facts) if as_json else printable("\n".join(lines)))
    if results.unfinished:
        raise UnfinishedRunError(results.unfinished)


def export(
    out: options.Results,
    to: Annotated[
        str, Option("--out", "-o", metavar="FILE", help="A .csv, .jsonl or .parquet file.")
    ],
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="Add a column of the input, such as an id or URL. Repeat it."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Export what there is of an unfinished run.")
    ] = False,
) -> None:
    """Write the rows as one file."""
    from gpu_blur.results import export_command

    export_command.export(out, to, keep=keep or (), overwrite=overwrite, unfinished=unfinished)
    say(f"Wrote {to}")


def relocate(
    out: options.Results,
    old: Annotated[str, Argument(metavar="OLD", help="Where the images were when scored.")],
    new: Annotated[str, Argument(metavar="NEW", help="Where they are now.")],
) -> None:
    """Keep the scores of images that have moved, or are mounted elsewhere. Nothing is decoded."""
    from gpu_blur.results import relocation
    from gpu_blur.results.stored import StoredResults

    with resumable():
        moved, not_found = relocation.relocate(out, old, new)
    say(f"Relocated {moved:,} rows.")
    if not_found:
        say(f"{not_found:,} of those images are absent or different there; `score` updates them.")
    if unfinished := StoredResults(out).unfinished:
        say(f"Note that {unfinished}")
