"""Runs a benchmark: parses its options, prints its tables, and writes its result file."""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
import tempfile
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.tables import NamedTables, markdown
from gpu_blur.benchmark.measurement import hardware
from gpu_blur.cli.doctor import gpus, versions

CHECKOUT = Path(__file__).resolve().parents[1]
RESULTS = CHECKOUT / "bench" / "results"
_PEER_PACKAGES = ("cleanvision", "scikit-image")


def make_parser(
    description: str | None,
    *,
    kbd: bool = True,
    phone: bool = False,
    repeats: int | None = None,
    seconds: float | None = None,
    scale: bool = False,
) -> ArgumentParser:
    """Return a parser with --out, and on request KBD, PHONE, --repeats, --seconds and --scale.

    Give every further argument that names a file `type=Path`, which keeps it out of the result.
    """
    parser = ArgumentParser(description=description, formatter_class=ArgumentDefaultsHelpFormatter)
    if kbd:
        parser.add_argument("kbd", type=Path, help="the Kaggle Blur Dataset, or a part of it")
    if phone:
        parser.add_argument("phone", type=Path, help="a folder of sharp phone photos")
    if repeats:
        parser.add_argument("--repeats", type=int, default=repeats, help="runs per measurement")
    if seconds:
        parser.add_argument("--seconds", type=float, default=seconds, help="length of each run")
    if scale:
        parser.add_argument("--scale", type=float, default=1, help="multiplies the image counts")
    parser.add_argument("-o", "--out", type=Path, help="instead of bench/results/NAME.json")
    return parser


def run(parser: ArgumentParser, measure: Callable[[Namespace], NamedTables]) -> dict[str, Any]:
    """Run `measure` with the parsed options, and return the result. Each table is saved at once."""
    logging.basicConfig(format="%(message)s")
    options, name = parser.parse_args(), Path(sys.argv[0]).stem
    out = options.out or RESULTS / f"{name}.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    result = {
        "benchmark": name,
        "command": _command(name, parser, options),
        "commit": commit_of(CHECKOUT),
        "date": date.today().isoformat(),
        "hardware": {**hardware(), "gpus": gpus()},
        "versions": _versions(),
        "tables": {},
    }
    for title, table in measure(options):
        print(f"{title}\n\n{markdown(table)}\n", flush=True)
        result["tables"][title] = table
        text = json.dumps(result, indent=1, ensure_ascii=False)
        out.write_text(_without_paths(text, options) + "\n", encoding="utf-8")
    return result


def commit_of(checkout: Path) -> str | None:
    """Return the short commit, with "+changes" if the code is edited, or None outside git."""

    def git(*words: str) -> str:
        command = ["git", "-C", str(checkout), *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    with suppress(OSError, subprocess.CalledProcessError):
        changes = git("status", "--porcelain", "gpu_blur", "bench", ":!bench/results")
        return git("rev-parse", "--short", "HEAD") + ("+changes" if changes else "")
    return None


def _versions() -> dict[str, str]:
    found = versions()
    for name in _PEER_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _command(name: str, parser: ArgumentParser, options: Namespace) -> str:
    """Return the command with the options that are not at their default, and paths as NAMES."""
    words = ["GPU_BLUR_PYTHON=BASE_PYTHON"] if "GPU_BLUR_PYTHON" in os.environ else []
    words += ["python", "-m", f"bench.{name}"]
    for action in sorted(parser._actions, key=lambda action: bool(action.option_strings)):
        value = getattr(options, action.dest, action.default)
        if action.dest == "out" or value in (action.default, []):
            continue
        words += action.option_strings[-1:]
        if action.type is Path:
            words.append(action.dest.upper())
        elif isinstance(value, float):
            words.append(f"{value:g}")
        elif action.nargs != 0:
            words += [shlex.quote(str(each)) for each in _as_list(value)]
    return " ".join(words)


def _without_paths(text: str, options: Namespace) -> str:
    """Replace this machine's folders, which error messages bring into a table, by NAMES."""
    folders = {Path.home(): "HOME", Path(tempfile.gettempdir()): "TMP", CHECKOUT: "CHECKOUT"}
    folders |= {Path(prefix): "PYTHON" for prefix in (sys.prefix, sys.base_prefix)}
    for name, value in vars(options).items():
        paths = [path for path in _as_list(value) if isinstance(path, Path)]
        folders |= {path.resolve(): name.upper() for path in paths}
    for folder in sorted(folders, key=lambda path: len(path.parts), reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(str(folder))}\b", folders[folder], text)
    return text
