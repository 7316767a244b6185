import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import pytest
from distributed import Client

from gpu_blur.backends import devices
from gpu_blur.concurrency import usable_cores
from gpu_blur.engine.device_trial import CPU, GPU, DeviceTrial
from gpu_blur.engine.gpu_workers import share_of
from tests.support.commands import (
    GPU_BLUR,
    background,
    dask,
    is_running,
    rows,
    run,
    wait_until,
    with_site,
)


def record(out):
    return json.loads((out / "_gpu_blur_run.json").read_text())


def verdicts(out):
    return [(row["path"], row["is_blurred"]) for row in rows(out)]


def truth(out):
    return [(path, "/blurred/" in path) for path, _ in verdicts(out)]


def test_a_cuda_fault_restarts_the_worker_and_loses_no_row(simulated, labelled, tmp_path):
    flag, out, scheduler = tmp_path / "fault", tmp_path / "out", tmp_path / "scheduler.json"
    flag.touch()
    with (
        dask("scheduler", scheduler),
        dask("worker", scheduler, env=with_site("simulated_gpu", FAULT_ONCE=str(flag))),
    ):
        run("score", labelled, "-o", out, "--scheduler", scheduler, "--device", "cuda")
    assert not flag.exists()
    assert len(verdicts(out)) == 24 and verdicts(out) == truth(out)
    assert {name.split("/")[0] for name in record(out)["decoded_by"]} == {"cuda"}


def test_several_processes_share_a_gpu(simulated, labelled, tmp_path):
    out, scheduler = tmp_path / "out", tmp_path / "scheduler.json"
    env = with_site("simulated_gpu", GPU_BLUR_PROCESSES_PER_GPU="2")
    workers = [
        *GPU_BLUR,
        "gpu-workers",
        "--scheduler-file",
        scheduler,
        "--name=node",
        "--host=127.0.0.1",
    ]
    with (
        dask("scheduler", scheduler),
        background(
            [*workers, "--no-dashboard", "--dashboard-address=127.0.0.1:0"], env=env
        ) as launcher,
        Client(scheduler_file=str(scheduler), timeout=60, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        shares = client.run(
            lambda: [os.getenv(name) for name in ("CUDA_VISIBLE_DEVICES", "GPU_BLUR_THREADS")]
        )
        assert list(shares.values()) == [["0", str(max(usable_cores() // 2, 1))]] * 2
        children = launcher.children(recursive=True)
        launcher.terminate()
        wait_until(lambda: not any(map(is_running, children)))
    run("score", labelled, "-o", out, "--device", "cuda", env=env)
    assert len(verdicts(out)) == 24 and verdicts(out) == truth(out)
    assert all(name.startswith("cuda/") for name in record(out)["decoded_by"])


@pytest.mark.parametrize(
    ("gpus", "cores", "memory", "expected"),
    [
        (1, 16, 81559, (4, 4)),
        (4, 64, 81559, (4, 4)),
        (1, 96, 81559, (8, 12)),
        (1, 16, 8192, (2, 8)),
        (2, 2, 8192, (1, 1)),
    ],
)
def test_processes_follow_the_cores_and_the_memory(monkeypatch, gpus, cores, memory, expected):
    monkeypatch.setattr(devices, "query_gpus", lambda _: [f"{memory} MiB"] * gpus)
    assert share_of(gpus, cores) == expected


@pytest.mark.parametrize(("gpu_rate", "winner"), [(2.5, GPU), (1.5, CPU)])
def test_the_trial_compares_warm_rates_with_the_cores_to_themselves(gpu_rate, winner):
    trial = DeviceTrial({CPU: 4, GPU: 2}.get)
    for rate in [0.01] * 4 + [1] * 4:
        assert trial.start_task() == (CPU, True)
        trial.end_task(CPU, rate)
    trial.start_task()
    trial.note_gpu_ready()
    assert trial.start_task() == (GPU, False)
    trial.end_task(CPU, 1)
    for rate in (0.01, 0.01, gpu_rate, gpu_rate):
        assert trial.start_task() == (GPU, True) and not trial.is_decided
        trial.end_task(GPU, rate)
    assert trial.is_decided and trial.start_task()[0] == winner


AUTO = """
import logging, sys, time
from gpu_blur.engine.pool import Pool
from gpu_blur.engine.resources import Resources
from tests.backends.test_gpu_jobs import Nap

logging.basicConfig(level="INFO", format="%(message)s")
with Pool(Resources(workers=1, isolate=True)) as pool:
    naps = iter(lambda: pool._cluster and pool._cluster._trial.is_decided or Nap(sys.argv[1]), True)
    for tasks in (naps, [Nap("")] * 3):
        devices = {device for _, device in pool.map_unordered(tasks, pool.run)}
print(*devices)
"""


class Nap(NamedTuple):
    slow_device: str
    cost: int = 10**6

    def __call__(self, context):
        time.sleep(0.3 if (device := context.backend().name) == self.slow_device else 0.05)
        return device


@pytest.mark.parametrize(
    ("slow", "variables", "words", "device"),
    [
        ("cpu", {}, "GPU: these files ran at", "cuda"),
        ("cuda", {}, "CPU: these files ran at", "cpu"),
        ("cpu", {"WRONG_SUMS": "1"}, "CPU: the GPU failed its self-check", "cpu"),
    ],
)
def test_auto_takes_the_faster_device_and_says_so(simulated, slow, variables, words, device):
    env = with_site("simulated_gpu", GPU_BLUR_PROCESSES_PER_GPU="1", **variables)
    done = subprocess.run(
        [sys.executable, "-c", AUTO, slow], env=env, capture_output=True, text=True, timeout=300
    )
    assert f"--device auto chose the {words}" in done.stderr and done.stdout.split() == [device]


def test_doctor_names_the_decoders_and_the_predictors_device(simulated):
    report = run("doctor", env=with_site("simulated_gpu")).stdout
    for line in (
        "Device: cuda",
        "Decoders: jpeg-engines, nvjpeg-cuda",
        "XGBoost on cpu",
        "Self-check: passed",
    ):
        assert line in report


@pytest.mark.gpu
def test_a_local_cuda_cluster_runs_the_job(labelled, tmp_path):
    run("score", labelled, "-o", tmp_path / "out", "--isolate", "--device", "cuda")
    assert len(verdicts(tmp_path / "out")) == 24 and verdicts(tmp_path / "out") == truth(
        tmp_path / "out"
    )
    assert all(name.startswith("cuda/") for name in record(tmp_path / "out")["decoded_by"])
