import itertools
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from gpu_blur import UsageError, quarantine, score, undo_quarantine
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, sharp_jpeg, write
from tests.support.required import needs

TOGETHER = ["a/IMG_1.JPG", "a/IMG_1.CR2", "a/IMG_1.xmp", "a/IMG_1.CR2.xmp", "a/img_1.MOV"]
JOURNAL = "_gpu_blur_quarantine.jsonl"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    for name in [*TOGETHER, "a/IMG_10.xmp"]:
        write(folder / name, name.encode())
    for name in (TOGETHER[0], "changed.jpg", "pair.jpg", "My.photoslibrary/originals/x.jpg"):
        write(folder / name, blurred_jpeg())
    write(folder / "pair.png", sharp_jpeg())
    score(folder, tmp_path / "out")
    write(folder / "changed.jpg", blurred_jpeg(200))
    return folder


def test_plan_move_rescan_and_undo(photos, tmp_path):
    before, away = contents(photos), photos / "blurry"
    plan = run("quarantine", tmp_path / "out", "--to", away)
    assert len(plan.stdout.splitlines()) == 5 and contents(photos) == before
    assert "threshold is 0.9." in plan.stderr and "0.9" in plan.stdout.splitlines()[2][:3]
    for reason in ("1 in a managed library", "1 changed", "1 a file of the same name is sharp"):
        assert reason in plan.stderr

    run("quarantine", tmp_path / "out", "--to", away, "--yes")
    assert contents(away).keys() == {*TOGETHER, "_gpu_blur_quarantine.jsonl"}
    assert score(photos).images == 4
    write(photos / TOGETHER[2], b"newer")
    assert "another file has taken its place" in run("quarantine", "--undo", away, status=1).stderr
    assert (photos / TOGETHER[2]).read_bytes() == b"newer" and not (photos / TOGETHER[0]).exists()
    (photos / TOGETHER[2]).unlink()
    run("quarantine", "--undo", away)
    assert {name: data for name, data in contents(photos).items() if "blurry" not in name} == before


@pytest.fixture
def other_disk(tmp_path):
    needs(
        os.path.isdir("/dev/shm") and os.stat("/dev/shm").st_dev != tmp_path.stat().st_dev,
        "no /dev/shm",
    )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def killed_at(step, action):
    """Run `action` in a child, which dies just before or after one of its changes to a disk."""
    if pid := os.fork():
        return {0: False, 9: True}[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]
    steps, status = itertools.count(), 1

    def dying(function):
        def call(*arguments, **options):
            next(steps) == step and os._exit(9)
            result = function(*arguments, **options)
            next(steps) == step and os._exit(9)
            return result

        return call

    try:
        for name in ("rename", "replace", "remove", "mkdir", "symlink", "fsync", "chmod", "utime"):
            setattr(os, name, dying(getattr(os, name)))
        action()
        status = 0
    finally:
        os._exit(status)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("crosses_disks", [True, False])
def test_a_kill_at_any_step_is_mended_by_the_next_run(tmp_path, other_disk, crosses_disks):
    archive, out, rng = tmp_path / "photos", tmp_path / "out", random.Random(1)
    away = (other_disk if crosses_disks else tmp_path) / "away"
    for stem in ("a", "x/b", "x/y/c"):
        write(archive / f"{stem}.jpg", blurred_jpeg())
        for ending in ("CR2", "jpg.xmp", "mov"):
            write(archive / f"{stem}.{ending}", rng.randbytes(99))
    os.symlink("a.mov", archive / "a.wav")
    write(archive / "sharp.jpg", sharp_jpeg())
    score(archive, out)
    before = contents(archive)
    actions = {
        True: lambda: quarantine(out, away, yes=True),
        False: lambda: (away / JOURNAL).exists() and undo_quarantine(away),
    }
    kills = 0
    for turn in range(80):
        moves_in = turn % 2 == 0
        for action in [actions[moves_in], *rng.sample([*actions.values()], rng.randrange(2))]:
            kills += killed_at(rng.randrange(200 if crosses_disks else 70), action)
        actions[moves_in := rng.random() < 0.5 if turn % 5 == 0 else moves_in]()
        moved = {name: data for name, data in contents(away).items() if name != JOURNAL}
        assert contents(archive).keys() == ({"sharp.jpg"} if moves_in else before.keys())
        assert len(contents(archive)) + len(moved) == len(before)
        assert contents(archive) | moved == before
    assert kills > 30


def test_a_photo_that_cannot_move_whole_stays_whole(photos, tmp_path):
    before, taken = contents(photos), tmp_path / "away" / TOGETHER[2]
    plan = quarantine(
        tmp_path / "out", tmp_path / "away", yes=True, on_plan=lambda _: write(taken, b"x")
    )
    assert len(plan.problems) == 1 and contents(photos) == before and taken.read_bytes() == b"x"


def moved_by(*arguments, **options):
    plan = quarantine(*arguments, **options)
    return sorted(Path(move.origin).name for photo in plan.photos for move in photo)


def test_what_the_run_calls_sharp_stays(photos, tmp_path):
    score(photos, tmp_path / "out", threshold=1)
    run("export", tmp_path / "out", "-o", tmp_path / "rows.csv")
    for out in ("out", "rows.csv"):
        assert not moved_by(tmp_path / out, tmp_path / "away")
        assert moved_by(tmp_path / out, tmp_path / "away", threshold=0.9)


def test_marks_links_and_unscored_namesakes(tmp_path):
    archive = tmp_path / "in"
    for name in "../elsewhere/x both marked late target images/y".split():
        write(archive / f"{name}.jpg", blurred_jpeg())
    for name in ("both.png", "marked.png"):
        write(archive / name, sharp_jpeg())
    os.symlink("../elsewhere", archive / "shared")
    os.symlink("target.jpg", archive / "link.jpg")
    score(archive, tmp_path / "out")
    for name in ("late.png", "late.xmp", "labels/y.txt"):
        write(archive / name, sharp_jpeg())
    marks = "path,label both.jpg,blurred both.png,sharp marked.jpg,blurred link.jpg,sharp"
    marks = write(archive / "marks.csv", marks.replace(" ", "\n").encode())
    moved = moved_by(tmp_path / "out", tmp_path / "away", marks=marks)
    assert moved == ["marked.jpg", "marked.png", "y.jpg", "y.txt"]


def test_the_next_score_knows_what_moved_and_single_photos_come_back(archive, tmp_path, other_disk):
    out, away = tmp_path / "out", other_disk / "away"
    (archive / "blurred").chmod(0o700)
    score(archive, out)
    assert len(moved_by(out, away, threshold=0.5, yes=True)) == 12
    assert (away / "blurred").stat().st_mode & 0o777 == 0o700
    assert score(archive, out).images == 12
    run("quarantine", "--undo", away / "blurred/0_0.jpg")
    run("quarantine", "--undo", away, archive / "blurred/1_0.jpg")
    assert sorted(contents(archive / "blurred")) == ["0_0.jpg", "1_0.jpg"]
    run("quarantine", "--undo", away, archive / "sharp/1_0.jpg", status=2)


def test_damaged_journal_lines_cost_nothing(photos, tmp_path):
    before, away = contents(photos), tmp_path / "away"
    quarantine(tmp_path / "out", away, yes=True)
    lines = (away / JOURNAL).read_bytes().split(b"\n")
    lines[-3:-2] = [b"[]", b'{"to":"a"}', b"\xff\xfe", b"1", b'{"from":"/a","to":"../out"}']
    (away / JOURNAL).write_bytes(b"\n".join(lines))
    assert undo_quarantine(away) == (5, []) and contents(photos) == before


def test_an_old_sidecar_does_not_return_beside_a_new_photo(photos, tmp_path):
    quarantine(tmp_path / "out", tmp_path / "away", yes=True)
    write(photos / "a/IMG_1.HEIC", b"new")
    files, (problem,) = undo_quarantine(tmp_path / "away")
    assert files == 0 and "would pass to" in problem


@pytest.mark.parametrize("name", ["a.jpg", "DCIM/a.jpg"])
def test_undo_refuses_a_bare_mount_point(tmp_path, name):
    (disk := tmp_path / "usb").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], capture_output=True)
    needs(mounted.returncode == 0, "mounting is not allowed")
    try:
        write(disk / name, blurred_jpeg())
        score(disk, tmp_path / "out")
        quarantine(tmp_path / "out", tmp_path / "away", yes=True)
        assert undo_quarantine(tmp_path / "away").files == 1
        quarantine(tmp_path / "out", tmp_path / "away", yes=True)
    finally:
        subprocess.run(["umount", disk], check=True)
    with pytest.raises(UsageError, match="not to be mounted"):
        undo_quarantine(tmp_path / "away")
    assert not os.listdir(disk)


def test_filter_takes_the_sidecars_that_quarantine_moves(photos, tmp_path):
    write(photos / "a/IMG_1.txt", b"caption")
    run("filter", tmp_path / "out", "--to", tmp_path / "copy", "--blurred", status=1)  # changed.jpg
    run("quarantine", tmp_path / "out", "--to", tmp_path / "away", "--yes")
    copied, moved = (contents(tmp_path / name / "a").keys() for name in ("copy", "away"))
    assert moved == {name[2:] for name in TOGETHER} | {"IMG_1.txt"}
    assert copied == moved
