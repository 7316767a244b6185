"""Validates and measures a GPU. It needs no data.

Each stage runs in a process of its own, with a time limit. A stage that fails or aborts keeps the
rows that it has printed, and the others still run. So does one whose package is missing.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from bench import runner
from bench.gpu_stages import STAGES
from bench.gpu_stages.inputs import REHEARSAL
from bench.tables import NamedTables, Table
from gpu_blur.backends import devices

_REHEARSAL_SLOWNESS = 10


def run_stage(name: str, options: Namespace) -> Table:
    """Return a stage's rows."""
    if reason := devices.unavailable_reason():
        return [{"Name": "not run", "Note": reason}]
    command = [sys.executable, "-m", "bench.gpu_stages", name, *options.photos]
    variables = os.environ | ({REHEARSAL: "1"} if options.rehearse else {})
    limit = STAGES[name].seconds * (_REHEARSAL_SLOWNESS if options.rehearse else 1)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        stage = subprocess.Popen(command, stdout=out, stderr=errors, env=variables, process_group=0)
        with suppress(subprocess.TimeoutExpired):
            stage.wait(limit)
        status = stage.poll()
        with suppress(ProcessLookupError):  # Its workers would hold the GPU in the next stage.
            os.killpg(stage.pid, signal.SIGKILL)
        stage.wait()
        out.seek(0), errors.seek(0)
        rows = [json.loads(line) for line in out if line.startswith("{")]
        if status != 0:
            cause = f"over {limit} s" if status is None else f"status {status}"
            rows.append({"Name": "failed", "Note": f"{cause}: {errors.read().strip()[-600:]}"})
    return rows


def measure(options: Namespace) -> NamedTables:
    """Yield one table per stage."""
    for name in options.stages:
        yield name, run_stage(name, options)


if __name__ == "__main__":
    parser = runner.make_parser(__doc__, kbd=False)
    parser.add_argument("photos", type=Path, nargs="*", help="real photos to compare verdicts on")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument(
        "--rehearse", action="store_true", help="use tiny inputs; the rates then mean nothing"
    )
    tables = runner.run(parser, measure)["tables"]
    has_failed = any(row["Name"] == "failed" for table in tables.values() for row in table)
    sys.exit(has_failed or bool(devices.unavailable_reason()))
