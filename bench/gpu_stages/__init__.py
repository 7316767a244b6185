"""The stages of bench.gpu. Each yields the rows of its table, as (name, cells)."""

from collections.abc import Callable
from typing import NamedTuple

from bench.gpu_stages import agreement, checks, jobs, parts, sanitizer
from bench.gpu_stages.inputs import Figures


class Stage(NamedTuple):
    """A function of the paths of the user's photos, and its time limit."""

    run: Callable[[list[str]], Figures]
    seconds: int


STAGES = {
    "machine": Stage(checks.machine, 60),
    "tests": Stage(checks.tests, 120),
    "sanitizer": Stage(sanitizer.sanitizer, 100),
    "agreement": Stage(agreement.agreement, 60),
    "damage": Stage(checks.damage, 30),
    "race": Stage(checks.race, 20),
    "decoders": Stage(parts.decoders, 50),
    "kernels": Stage(parts.kernels, 40),
    "steady": Stage(jobs.steady, 200),
    "models": Stage(jobs.models, 120),
    "jobs": Stage(jobs.jobs, 340),
}
