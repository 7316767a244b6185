"""The SLURM files, submitted to a real SLURM with one node."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpu_blur.backends import devices
from tests.jobs.conftest import JOBS, is_working, resume_line
from tests.support import hosts
from tests.support.commands import rows, run, wait_until


class Slurm:
    """A user's copy of jobs/, and the shell from which they submit it."""

    def __init__(self, prefix, folder):
        self._prefix, self._folder = prefix, shutil.copytree(JOBS, folder)

    def edit(self, name, **options):
        """Change a file's #SBATCH lines, and save it as mine.sbatch."""
        text = (self._folder / name).read_text()
        for option, value in options.items():
            text, count = re.subn(f"(?<=#SBATCH --{option.replace('_', '-')}=).*", str(value), text)
            assert count == 1
        (self._folder / "mine.sbatch").write_text(text)

    def shell(self, line, env=None, cwd=None):
        command = [*self._prefix, "bash", "-c", line]
        return subprocess.check_output(command, env=env, cwd=cwd or self._folder, text=True)

    def submit(self, line, env, cwd=None):
        return self.shell(line, env | {"HOME": str(self._folder)}, cwd).split()[-1]

    def finish(self, job):
        """Wait for a job. Return the exit status of each of its tasks, and their logs."""
        wait_until(lambda: not self.shell(f"sleep 0.2; squeue --noheader --jobs {job}"), 240)
        statuses = re.findall(r" ExitCode=(\d+)", self.shell(f"scontrol show job {job}"))
        logs = self._folder.glob(f"slurm-{job}[._]*")
        return list(map(int, statuses)), "".join(path.read_text() for path in logs)

    def cancel_once_working(self, job, out):
        """Stop a job as its time limit would, and return the command that its log offers."""
        wait_until(lambda: is_working(out))
        self.shell(f"scancel {job}")
        return resume_line(self.finish(job)[1])


@pytest.fixture(scope="module")
def daemons():
    # Not under tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder, hosts.slurm(Path(folder)) as prefix:
        yield prefix


@pytest.fixture
def slurm(daemons, tmp_path):
    return Slurm(daemons, tmp_path / "my jobs")


def test_an_array_is_resumed_in_part_or_whole(slurm, env, bare_env, hanging):
    slurm.edit("slurm-array.sbatch", array="0-2", cpus_per_task=1)
    env |= {"INPUT": hanging["INPUT"], "SHARES": "3"}

    def submit(shares, **more):
        return slurm.submit(f"sbatch --array={shares} mine.sbatch --threshold 0.7", env | more)

    resume = slurm.cancel_once_working(submit(1, **hanging), env["OUT"])
    assert resume.endswith("/mine.sbatch --threshold 0.7")
    statuses, log = slurm.finish(submit("0,2"))
    assert statuses == [0, 0] and "Traceback" not in log, log
    assert resume in run("status", env["OUT"], status=3).stderr
    assert 0 < len(rows(env["OUT"])) < 60

    assert slurm.finish(submit(1))[0] == [0]
    run("status", env["OUT"])
    finished = rows(env["OUT"])
    assert len(finished) == len({(row["path"], row["member"]) for row in finished}) == 60

    shutil.rmtree(env["OUT"])
    assert slurm.finish(slurm.submit(resume, bare_env, cwd="/"))[0] == [0, 0, 0]
    assert rows(env["OUT"]) == finished


def test_a_cpu_cluster_resumes_and_ends_cleanly(slurm, env, bare_env, hanging, tmp_path):
    slurm.edit("slurm-cpu.sbatch", nodes=1, cpus_per_task=2)
    del env["CLUSTER_DIR"]
    resume = slurm.cancel_once_working(
        slurm.submit("sbatch mine.sbatch", env | hanging), env["OUT"]
    )

    statuses, log = slurm.finish(slurm.submit(resume, bare_env, cwd="/"))
    assert statuses == [0] and len(rows(env["OUT"])) == 60, log
    assert not re.search("traceback|error|again", log, re.IGNORECASE), log
    assert not list(tmp_path.rglob("key.pem"))


def test_a_gpu_cluster_with_no_gpu_stops_and_says_so(slurm, env):
    if devices.gpu_count():
        pytest.skip("this machine has a GPU")
    slurm.edit("slurm-gpu.sbatch", nodes=1)
    statuses, log = slurm.finish(slurm.submit("sbatch mine.sbatch --worker-timeout 10", env))
    assert statuses == [3] and "no worker joined" in log, log
    assert "no NVIDIA GPU is visible" in log
    assert resume_line(log).endswith("/mine.sbatch --worker-timeout 10")
    assert not os.path.exists(env["CLUSTER_DIR"])
