"""The GPU benchmark's code runs. What it measures on a simulated GPU means nothing."""

import json
import os
import re
import subprocess
import sys

import pytest

from bench.gpu_stages import STAGES, agreement, sanitizer
from gpu_blur.concurrency import usable_cores
from gpu_blur.kernels import cuda, scan_check
from gpu_blur.scoring.backend_selection import open_backend
from tests.support.commands import with_site
from tests.support.photos import small_jpegs, write


def bench(out, *arguments, env):
    command = [sys.executable, "-m", "bench.gpu", "-o", out, *arguments]
    status = subprocess.run(command, env=env, capture_output=True).returncode
    tables = json.loads(out.read_text())["tables"]
    return status, {name: {row["Name"]: row for row in rows} for name, rows in tables.items()}


def test_every_stage_passes_on_the_simulated_gpu(simulated, labelled, tmp_path):
    env = with_site("simulated_gpu")
    status, tables = bench(tmp_path / "out.json", labelled, "--rehearse", env=env)
    assert list(tables) == list(STAGES)
    assert not [rows for rows in tables.values() if "failed" in rows or "not run" in rows]
    assert status == 0
    for name in ("jpeg-engines", "nvjpeg-cuda", "host"):
        row = tables["agreement"][f"real photos, {name}"]
        assert (row["Decoded by it"], row["Other verdict"]) == (24, 0)
    assert tables["damage"]["256 px, jpeg-engines"]["Decoded with no error"] > 0
    assert tables["decoders"]["256 px, jpeg-engines"]["Largest grey gap"] == 0
    assert tables["kernels"]["256 px, lbp-grid from cuCIM and CuPy"]["Note"].startswith("not run")
    assert tables["steady"]["2 Mpixel, cuda, 2 processes"]["Images/s"]["median"] > 0
    models = {name.split(",")[0]: row for name, row in tables["models"].items()}
    assert models["--quick"]["Images/s"]["median"] > 0
    assert "CNNs" in models or models["mobilenet"]["The model ran on"] == "cpu"
    assert "cuda/jpeg-engines" in tables["jobs"]["256 px, cuda"]


def test_a_stage_that_fails_costs_no_other(simulated, tmp_path):
    env = with_site("simulated_gpu", WRONG_SUMS="1")
    status, tables = bench(
        tmp_path / "out.json", "--rehearse", "--stages", "damage", "race", env=env
    )
    assert "self-check" in tables["damage"]["failed"]["Note"] and "passed" in tables["race"]
    assert status == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda image: None, "jpeg-engines decoded only 0 of"),
        (lambda image: image * 0 + image[:8, :8].mean().astype("u1"), "and the CPU differ"),
    ],
)
def test_the_host_cannot_hide_a_bad_decoder_in_the_agreement(simulated, monkeypatch, spoil, words):
    monkeypatch.setattr(agreement, "files_of", lambda size: list(small_jpegs(2)))
    open_backend("cuda", usable_cores())  # It passes its self-check first.
    simulated.faults.decoded = spoil
    name, cells = next(row for row in agreement.agreement([]) if "Note" in row[1])
    assert name == "failed" and words in cells["Note"]


def test_the_sanitizer_sees_every_kernel(simulated, monkeypatch):
    launched, launch = set(), simulated.RawKernel.__call__

    def record(kernel, *arguments):
        launched.add(kernel._name)
        launch(kernel, *arguments)

    monkeypatch.setattr(simulated.RawKernel, "__call__", record)
    sanitizer.launch_kernels()
    assert launched == set(
        re.findall(r"__global__ void (\w+)", cuda.source() + scan_check.source())
    )


def test_with_no_gpu_nothing_is_reported_as_measured(tmp_path):
    status, tables = bench(tmp_path / "out.json", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert status == 1 and [list(rows) for rows in tables.values()] == [["not run"]] * len(STAGES)


def test_it_starts_without_cupy(tmp_path):
    write(tmp_path / "sitecustomize.py", b"import sys; sys.modules.update(cupy=None, cupyx=None)")
    env = with_site(tmp_path, CUDA_VISIBLE_DEVICES="")
    status, tables = bench(tmp_path / "out.json", "--stages", "agreement", env=env)
    assert status == 1 and list(tables["agreement"]) == ["not run"]
