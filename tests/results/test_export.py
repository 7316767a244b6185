import csv

import pandas as pd
import pytest

from gpu_blur import score
from gpu_blur.results.stored import StoredResults
from tests.support.commands import run
from tests.support.containers import plain_tar
from tests.support.photos import sharp_jpeg

NAMES = ["=1+1.jpg", "'=2.jpg", "@x.jpg", "-y.jpg", 'a,"b"\n.jpg', "é.jpg"]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_one_file_holds_the_same_rows(tmp_path, kind):
    tar = plain_tar(tmp_path / "a.tar", {**dict.fromkeys(NAMES, sharp_jpeg()), "bad.jpg": b""})
    expected, exported = score(tar, tmp_path / "out").table(), tmp_path / f"rows.{kind}"
    run("export", tmp_path / "out", "-o", exported)
    assert StoredResults(exported).table() == expected
    assert score(tar, tmp_path / f"direct.{kind}").table() == expected
    assert "--overwrite" in run("export", tmp_path / "out", "-o", exported, status=2).stderr
    if kind == "csv":
        with open(exported, newline="") as file:
            assert not [
                cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))
            ]
        assert pd.read_csv(exported).blur_score.count() == len(NAMES)
