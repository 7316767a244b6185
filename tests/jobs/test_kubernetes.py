"""kubernetes.sh, with a stand-in for kubectl that keeps what it is given."""

import os
import socket
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.jobs.conftest import JOBS
from tests.support.commands import background, rows
from tests.support.photos import write
from tests.support.required import needs

_KUBECTL = """#!/bin/bash
cd "$(dirname "$0")/.."
case "$1 $2" in
"apply -f") cat >manifest ;;
"create configmap") cat "$5" >settings ;;
"create secret") cp -r "$6" tls ;;
esac
"""


@pytest.fixture
def apply(tmp_path):
    """Run a shell line, and return the DaskJob and the pods' variables that it gave kubectl."""
    write(tmp_path / "bin/kubectl", _KUBECTL.encode()).chmod(0o755)

    def apply(line, env, cwd=JOBS):
        subprocess.run(["bash", "-c", line], env=env, cwd=cwd, check=True)
        settings = (tmp_path / "settings").read_text().splitlines()
        job = yaml.safe_load((tmp_path / "manifest").read_text())
        return job, dict(setting.split("=", 1) for setting in settings)

    return apply


def operators_schema():
    folder = os.environ.get("GPU_BLUR_TEST_DASK_KUBERNETES")
    needs(folder, "GPU_BLUR_TEST_DASK_KUBERNETES names no folder with that package; see .ci/run")
    (file,) = Path(folder).glob("dask_kubernetes/**/crds/daskjob.yaml")
    (version,) = yaml.safe_load(file.read_text())["spec"]["versions"]
    return version["name"], _with_no_other_fields(version["schema"]["openAPIV3Schema"])


def _with_no_other_fields(schema):
    """kubectl refuses a field that the schema does not name, but JSON Schema allows it."""
    for child in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        _with_no_other_fields(child)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_operators_schema_accepts_the_job(apply, env, kind):
    version, schema = operators_schema()
    job, settings = apply(f"./kubernetes.sh {kind}", env)
    assert job["apiVersion"] == f"kubernetes.dask.org/{version}"
    validator = jsonschema.Draft4Validator(schema["properties"]["spec"])
    validator.validate(job["spec"])
    assert "${" not in str(job)

    (worker,) = job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"]
    assert ("--device cuda" in settings["GPU_BLUR_ARGUMENTS"]) == (kind == "gpu")
    assert ("nvidia.com/gpu" in worker["resources"]["limits"]) == (kind == "gpu")
    assert ("gpu-blur gpu-workers" in worker["command"][-1]) == (kind == "gpu")
    worker["resources"]["limits"]["cpu"] = 1
    assert not validator.is_valid(job["spec"])


def test_the_resume_command_makes_the_same_job(apply, env, bare_env):
    first = apply("./kubernetes.sh gpu --threshold 0.7", env | {"WORKERS": "3"})
    assert apply(first[1]["GPU_BLUR_RESUME_COMMAND"], bare_env, cwd="/") == first


def pod_commands(job, port):
    """Return the commands of the job, the scheduler and a worker, moved to loopback."""
    cluster = job["spec"]["cluster"]["spec"]
    pods = job["spec"]["job"], cluster["scheduler"], cluster["worker"]
    return [
        [
            word.replace("gpu-blur-scheduler", "127.0.0.1").replace("8786", str(port))
            for word in pod["spec"]["containers"][0]["command"]
        ]
        for pod in pods
    ]


def test_the_pods_commands_score_the_images(apply, env, bare_env, tmp_path):
    job, settings = apply("./kubernetes.sh cpu", env)
    assert settings["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    runner, scheduler, worker = pod_commands(job, port)
    pod_env = bare_env | {
        name: f"{tmp_path}{value}" if value.startswith("/tls/") else value
        for name, value in settings.items()
    }
    # The operator sets these.
    pod_env |= {"DASK_WORKER_NAME": "first", "DASK_SCHEDULER_ADDRESS": f"tcp://127.0.0.1:{port}"}
    with (
        background(runner, env=pod_env) as running,
        background([*scheduler, "--host", "127.0.0.1"], env=pod_env),
        background(worker, env=pod_env),
    ):
        assert running.wait(200) == 0
    assert len(rows(env["OUT"])) == 24


@pytest.mark.parametrize(("status", "tries"), [(0, 1), (1, 1), (2, 1), (3, 3)])
def test_a_lasting_failure_ends_the_pod(apply, env, bare_env, tmp_path, status, tries):
    job, settings = apply("./kubernetes.sh gpu --overwrite", env)
    assert job["spec"]["job"]["spec"]["restartPolicy"] == "Never"
    script = f'#!/bin/bash\necho "$@" >>{tmp_path}/calls; exit {status}\n'
    write(tmp_path / "bin/gpu-blur", script.encode()).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as scheduler:
        runner = pod_commands(job, scheduler.getsockname()[1])[0]
        assert subprocess.run(runner, env=bare_env | settings, timeout=60).returncode == status
    calls = Path(tmp_path, "calls").read_text().splitlines()
    assert ["--overwrite" in call for call in calls] == [True] + [False] * (tries - 1)
