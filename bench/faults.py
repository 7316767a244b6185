"""Kills workers and the driver at random moments; the final rows must equal a clean run's."""

import random
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from bench.common import GPU_BLUR, parser, scored, scratch_folder
from gpu_blur.benchmark.images import fill_folder
from tests.support import containers
from tests.support.commands import is_running, rows, wait_until
from tests.support.photos import small_jpegs

FAULTS = ("worker", "worker", "every worker", signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def start(folder: Path, out: Path) -> psutil.Popen:
    command = [*GPU_BLUR, "score", folder, "-o", out, "--isolate", "--device=cpu"]
    with open(out.with_name("messages"), "a") as messages:
        return psutil.Popen(command, stderr=messages)


def strike(driver: psutil.Popen, fault: str | int, rng: random.Random) -> bool:
    """Whether there was something to hit."""
    with suppress(psutil.Error):
        family = driver.children(recursive=True)
        if isinstance(fault, int):
            driver.send_signal(fault)
            driver.wait(60)
            wait_until(lambda: not any(map(is_running, family)), 30)
            return True
        workers = [process for process in family if "spawn_main" in " ".join(process.cmdline())]
        for worker in (
            workers if fault == "every worker" else rng.sample(workers, min(len(workers), 1))
        ):
            worker.kill()
        return bool(workers)
    return False


def main() -> None:
    arguments = parser(__doc__, kbd=False)
    arguments.add_argument("--faults", type=int, default=50)
    arguments.add_argument("--seed", type=int, default=0)
    given = arguments.parse_args()
    rng, dealt, finished = random.Random(given.seed), Counter(), 0
    with scratch_folder() as scratch:
        folder, out = scratch / "in", scratch / "out"
        fill_folder(folder, [*small_jpegs(200), b"junk"], 40_000)
        containers.one_of_each(folder, 2000)
        scored(folder, scratch / "clean")
        expected, driver = rows(scratch / "clean"), start(folder, out)
        while dealt.total() < given.faults or not finished or out.exists():
            time.sleep(rng.uniform(0.2, 4))
            if driver.poll() is None:
                fault = rng.choice(FAULTS)
                if dealt.total() < given.faults and strike(driver, fault, rng):
                    dealt[getattr(fault, "name", fault)] += 1
                    driver = start(folder, out) if isinstance(fault, int) else driver
                continue
            messages = (scratch / "messages").read_text()
            if driver.returncode:
                sys.exit(f"after {dict(dealt)} the job gave up:\n{messages[-3000:]}")
            strays = [path.name for path in out.glob("_*") if path.name != "_gpu_blur_run.json"]
            if rows(out) != expected or strays:
                sys.exit(f"the rows differ from a clean run's, or files are left: {strays}")
            if "Traceback" in messages:
                sys.exit(f"a traceback was shown:\n{messages.partition('Traceback')[2][:3000]}")
            finished += 1
            shutil.rmtree(out)
            if dealt.total() < given.faults:
                driver = start(folder, out)
    print(
        f"{dealt.total()} faults {dict(dealt)}; "
        f"{finished} runs of {len(expected):,} rows each equal a clean run"
    )


if __name__ == "__main__":
    main()
