"""The GPU benchmark's code runs. What it measures on a simulated GPU means nothing."""

import json
import os
import subprocess
import sys

from bench.gpu_stages import STAGES
from tests.support.commands import with_site


def bench(out, *arguments, env):
    command = [sys.executable, "-m", "bench.gpu", "-o", out, *arguments]
    status = subprocess.run(command, env=env, capture_output=True).returncode
    tables = json.loads(out.read_text())["tables"]
    return status, {name: {row["Name"]: row for row in rows} for name, rows in tables.items()}


def test_every_stage_passes_on_the_simulated_gpu(simulated, labelled, tmp_path):
    env = with_site("simulated_gpu")
    status, tables = bench(tmp_path / "out.json", labelled, "--rehearse", env=env)
    assert [rows.get("failed") or rows.get("not run") for rows in tables.values()] == [None] * 10
    assert status == 0
    assert tables["agreement"]["real photos"]["Same verdict"] == 24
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


def test_with_no_gpu_nothing_is_reported_as_measured(tmp_path):
    status, tables = bench(tmp_path / "out.json", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert status == 1 and [list(rows) for rows in tables.values()] == [["not run"]] * len(STAGES)
