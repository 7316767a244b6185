"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from gpu_blur.cli import (
    archives,
    bench,
    data_sets,
    doctor,
    gpu_workers,
    results,
    review,
    score,
    training,
)
from gpu_blur.cli.console import Stopped, say
from gpu_blur.errors import GpuBlurError
from gpu_blur.status import describe
from gpu_blur.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "score": score.score,
    "status": results.status,
    "export": results.export,
    "relocate": results.relocate,
    "review": review.review,
    "report": review.report,
    "explain": review.explain,
    "filter": data_sets.filter_images,
    "annotate": data_sets.annotate,
    "quarantine": archives.quarantine,
    "tag": archives.tag,
    "train": training.train,
    "evaluate": training.evaluate,
    "synthesize": training.synthesize,
    "label": training.label,
    "bench": bench.bench,
    "doctor": doctor.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command("gpu-workers", context_settings=_PASS_ON)(gpu_workers.gpu_workers)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"gpu-blur {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tells which images are unintentionally blurred."""


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def _stop(number: int, _frame: object) -> NoReturn:
    # A signal can come twice, directly and by way of the parent. Later ones end it at once.
    first = time.monotonic()
    signal.signal(number, lambda *_: time.monotonic() - first > 1 and os._exit(128 + number))
    raise Stopped(number)


def main() -> NoReturn:
    """Run the command, and exit with its status."""
    # Nothing here gains from OpenBLAS's threads, which spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Rows name what is wrong with a file; Pillow's warnings name no file.
    os.environ.setdefault("PYTHONWARNINGS", "ignore")
    warnings.simplefilter("default" if sys.warnoptions else "ignore")
    log = logging.getLogger("gpu_blur")
    log.addHandler(_ToConsole())
    log.setLevel(logging.INFO)
    log.propagate = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    status = _run()
    with suppress(OSError):
        sys.stdout.flush()
    atexit._run_exitfuncs()
    os._exit(status)  # An ordinary exit would wait for a thread that hangs in a decoder.


def _run() -> int:
    try:
        app(prog_name="gpu-blur")
    except SystemExit as end:
        return int(end.code or 0)
    except (GpuBlurError, Stopped) as error:
        _report(str(error), error)
        return error.exit_status
    except (OSError, MemoryError) as error:
        path = getattr(error, "filename", None)
        _report(f"{describe(error)}: {path}" if path else describe(error), error)
        return 1
    return 0


def _report(message: str, error: BaseException) -> None:
    say(f"gpu-blur: {message}")
    for note in getattr(error, "__notes__", ()):
        say(note)
