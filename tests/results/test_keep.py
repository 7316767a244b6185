"""`export --keep` carries the user's own columns."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_blur import UsageError, export, score
from tests.support import containers
from tests.support.commands import run
from tests.support.photos import sharp_jpeg, write

IMAGES = [sharp_jpeg()] * 2
BIG = 2**62 + 1


def kept(tmp_path, source, *columns):
    score(source, tmp_path / "out")
    export(tmp_path / "out", tmp_path / "rows.parquet", keep=columns)
    return [*pq.read_table(tmp_path / "rows.parquet").to_pydict().items()][-len(columns) :]


def test_from_a_tables_row(tmp_path):
    table = {
        "jpg": IMAGES,
        "id": [BIG, None],
        "width": [1, 2],
        "tags": [["=a"], []],
        "t": ["=1", "b"],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert kept(tmp_path, tmp_path / "a.parquet", "id", "width") == [
        ("id", [BIG, None]),
        ("input_width", [1, 2]),
    ]
    for ending in ("csv", "jsonl"):
        path = tmp_path / f"rows.{ending}"
        run("export", tmp_path / "out", "-o", path, "--keep=id", "--keep=tags", "--keep=t")
        assert (
            str(BIG) in path.read_text() and '"images": 2' in run("status", path, "--json").stdout
        )
    frame = pd.read_csv(tmp_path / "rows.csv")
    assert list(frame.t) == ["'=1", "b"] and json.loads(frame.tags[0]) == ["=a"]
    with pytest.raises(UsageError, match="no column url; it has jpg, id"):
        export(tmp_path / "out", tmp_path / "x.csv", keep="url")


def test_from_a_samples_json_and_the_companion_table(tmp_path):
    containers.webdataset_tar(tmp_path / "in/00000.tar", IMAGES)
    pq.write_table(pa.table({"key": [1, 0], "url": ["b", "a"]}), tmp_path / "in/00000.parquet")
    members = {"x/1.jpg": IMAGES[0], "x/1.json": b'{"n": "text", "url": "c"}'}
    containers.plain_zip(tmp_path / "in/a.zip", members)
    assert dict(kept(tmp_path, tmp_path / "in", "n", "url", "__key__")) == {
        "n": ["0", "1", "text"],
        "url": ["a", "b", "c"],
        "__key__": ["00000", "00001", "x/1"],
    }


def test_from_a_manifest_metadata_and_sidecars(tmp_path):
    for name in ("a.jpg", "x/b.jpg"):
        write(tmp_path / "in" / name, IMAGES[0])
    write(tmp_path / "in/metadata.jsonl", b'{"file_name": "x/b.jpg", "n": 5}\n')
    write(tmp_path / "in/a.json", b'{"n": 4}')
    manifest = write(tmp_path / "list.csv", b"Photo ID;path\n007;in/x/b.jpg\n008;in/a.jpg\n")
    assert dict(kept(tmp_path, manifest, "Photo ID", "n")) == {
        "Photo ID": ["008", "007"],
        "n": [4, 5],
    }
