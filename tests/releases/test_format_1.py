"""What users stored with release 0.1.0 (commit c88b034) opens, resumes and undoes."""

import csv
import json
import re
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from tests.support.commands import rows, run

PHOTOS = "/proc/self/cwd/photos"
OLD_DEFAULT = ["--model", Path(__file__).with_name("default-0.1.0.ubj")]
COLUMNS = "path member status error blur_score is_blurred width height size modified".split()


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    if not Path("/proc/self/cwd").exists():
        pytest.skip("the stored paths need Linux's /proc")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as tar:
        tar.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)


def csv_rows(text):
    found = [{name: row[name] for name in COLUMNS} for row in csv.DictReader(text.splitlines())]
    return sorted(found, key=lambda row: (row["path"], row["member"]))


def assert_same_rows(text, stored_file):
    """Another CPU may round the last digits of a score differently."""
    found, expected = csv_rows(text), csv_rows(Path(stored_file).read_text())
    scores = [[float(row.pop("blur_score") or -1) for row in own] for own in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    assert [row | {"error": ""} for row in found] == [row | {"error": ""} for row in expected]


def exported(out):
    run("export", out, "-o", "exported.csv", "--overwrite")
    return Path("exported.csv").read_text()


def contents(folder):
    files = [path for path in Path(folder).rglob("[!_]*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize("out", ["finished", "rows.csv", "rows.jsonl", "rows.parquet"])
def test_results_open_whole(out):
    assert csv_rows(exported(out)) == csv_rows(Path("rows.csv").read_text())
    status = json.loads(run("status", out, "--json").stdout)
    assert (status["finished"], status["images"], status["blurred"]) == (True, 29, 13)
    run("report", out)
    assert Path("report.html").read_text().count('"preview":"data:') == 27


@pytest.mark.parametrize(
    ("out", "options", "expected"),
    [
        ("finished", OLD_DEFAULT, "rows.csv"),
        ("own-model", ["--model", "models/multiscale"], "models/multiscale.csv"),
    ],
)
def test_a_rerun_of_a_finished_run_keeps_every_score(out, options, expected):
    # Only the `missing` and the `unreadable` file are looked at again.
    assert "Scored 2 " in run("score", PHOTOS, "-o", out, *options).stderr
    assert "Scored 0 " in run("score", PHOTOS, "-o", out, *options).stderr
    assert csv_rows(exported(out)) == csv_rows(Path(expected).read_text())
    assert len(pd.read_parquet(out)) == 29


@pytest.mark.parametrize("jobs", [[[]], [["--shard=0/2"], ["--shard=1/2"]]])
def test_an_unfinished_run_resumes(jobs):
    run("status", "unfinished", status=3)
    kept = [row for row in rows("unfinished") if row["status"] == "ok"]
    messages = [
        run("score", PHOTOS, "-o", "unfinished", *OLD_DEFAULT, *options).stderr for options in jobs
    ]
    scored = sum(int(re.search(r"Scored (\d+)", text)[1]) for text in messages)
    assert kept and scored == 29 - len(kept)
    assert_same_rows(exported("unfinished"), "rows.csv")


def test_scoring_into_results_of_the_old_default_names_the_upgrade_step():
    before = contents("finished")
    message = " ".join(run("score", PHOTOS, "-o", "finished", status=2).stderr.split())
    assert "default model of 0.1.0" in message and "--overwrite" in message
    assert (
        "needs blur_size"
        in run("filter", "finished", "--list", "--max-blur-size=3", status=2).stderr
    )
    assert contents("finished") == before
    run("score", PHOTOS, "-o", "finished", "--overwrite")
    assert pd.read_parquet("finished").blur_size.notna().sum() == 27


def test_results_are_relocated():
    Path("photos").rename("moved")
    run("relocate", "finished", PHOTOS, "moved")
    assert "Scored 2 " in run("score", "moved", "-o", "finished", *OLD_DEFAULT).stderr


def test_a_damaged_part_is_scored_again():
    for part in Path("finished").glob("part-*"):
        part.write_bytes((data := part.read_bytes())[:30] + b"\xff" * 16 + data[46:])
    assert "is damaged" in run("export", "finished", "-o", "x.csv", status=3).stderr
    run("score", PHOTOS, "-o", "finished", *OLD_DEFAULT)
    assert_same_rows(exported("finished"), "rows.csv")


@pytest.mark.parametrize(
    "name",
    "multiscale global lbp-global grid lbp-grid laplacian laplacian-fitted brisque".split(),
)
def test_a_model_keeps_its_scores(name):
    for package in {"lapl": ["safetensors"], "bris": ["safetensors", "cv2"]}.get(name[:4], []):
        pytest.importorskip(package)
    assert_same_rows(run("score", PHOTOS, "--model", f"models/{name}").stdout, f"models/{name}.csv")


def test_marks_still_override_the_scores():
    command = "filter", "finished", "--list", "--keep-unreadable"
    marked = run(*command, "--marks", "marks.csv").stdout
    assert marked == Path("marked.list").read_text() != run(*command).stdout
    assert json.loads(run("evaluate", "marks.csv", "--json").stdout)["n"] == 3


@pytest.mark.parametrize("is_scored_again", [False, True])
@pytest.mark.parametrize(
    ("name", "options"), [("clean", []), ("clean-marked", ["--marks=marks.csv", "--worst=40"])]
)
def test_a_half_done_filter_destination_is_finished(name, options, is_scored_again):
    if is_scored_again:
        run("score", PHOTOS, "-o", "finished", *OLD_DEFAULT)
    run("filter", "finished", "--to", name, *options)
    found, expected = contents(name), contents(f"{name}-whole")
    tables = [pd.read_parquet(f"{folder}/c.parquet") for folder in (name, f"{name}-whole")]
    assert tables[0].equals(tables[1])  # Its bytes name the version of Arrow.
    assert found | {"c.parquet": b""} == expected | {"c.parquet": b""}


def test_a_filter_destination_of_the_old_default_is_not_mixed_with_new_scores():
    Path("clean/blurred").mkdir(exist_ok=True)  # as if the old model had kept this one
    Path("clean/blurred/coffee.jpg").write_bytes(Path("photos/blurred/coffee.jpg").read_bytes())
    assert "other scores" in run("filter", "finished", "--to", "clean", status=2).stderr


def test_a_quarantine_is_undone():
    assert not contents("archive/blurred")
    run("quarantine", "--undo", "quarantine")
    assert contents("archive/blurred") == contents("photos/blurred") and not contents("quarantine")
