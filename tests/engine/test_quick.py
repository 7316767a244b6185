"""--quick settles only plainly sharp JPEGs, and leaves every other row as it would be."""

import os
import pickle
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import gpu_blur
from gpu_blur import Scorer, UsageError, storage
from gpu_blur.results.schema import entries_of
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.changes import is_version, version_of
from tests.support import servers
from tests.support.commands import rows, run
from tests.support.photos import blurred, encoded, large_photo, sharp_jpeg, write

SAMPLED = {"sharp.jpg", "turned.jpg", "with a trailer.jpg"}


@pytest.fixture(scope="module")
def files():
    (exif := Image.Exif())[0x0112] = 6
    sharp = encoded(large_photo())
    return {
        "sharp.jpg": sharp,
        "turned.jpg": encoded(large_photo(), exif=exif, restart_marker_rows=1),
        "with a trailer.jpg": sharp + b"SEFT" * 2400,
        "cut, then other data.jpg": sharp[:-9000] + b"\xff\x40other\xff\xd9" + bytes(2000),
        "blurred.jpg": encoded(blurred(large_photo(), 6), quality=97),
        "cut.jpg": sharp[: len(sharp) * 9 // 10],
        "never filled in.jpg": sharp[:-9000] + bytes(9000),
        "progressive.jpg": encoded(large_photo(), progressive=True),
        "small.jpg": sharp_jpeg(),
        "large.png": encoded(large_photo(), "PNG", compress_level=1),
    }


@pytest.fixture
def photos(files, tmp_path):
    for name, data in files.items():
        write(tmp_path / "in" / name, data)
    return tmp_path / "in"


def sampled(summary):
    table = summary.table().to_pylist()
    return {row["member"] or Path(row["path"]).name for row in table if row["is_sampled"]}


def test_only_sharp_rows_differ_and_a_full_run_scores_just_those(photos, tmp_path):
    out, full = tmp_path / "out", tmp_path / "full"
    assert "Judged sharp from bands: 3" in run("score", photos, "-o", out, "--quick").stderr
    gpu_blur.score(photos, full)
    for quick, whole in zip(rows(out), rows(full), strict=True):
        if Path(whole["path"]).name in SAMPLED:
            assert quick["blur_score"] < 0.12
            whole |= {"is_sampled": True, "blur_size": None, "blur_score": quick["blur_score"]}
        assert quick == whole
    assert gpu_blur.score(photos, out, quick=True).scored_now == 0
    assert gpu_blur.score(photos, out).scored_now == 3 and rows(out) == rows(full)
    assert gpu_blur.score(photos, out, quick=True).sampled == 0


def test_an_array_is_not_finished_while_sampled_rows_are_left(photos, tmp_path):
    gpu_blur.score(photos, out := tmp_path / "out", quick=True)
    for task in range(4):
        gpu_blur.score(photos, out, shard=(task, 4))
        results = StoredResults(out)
        assert results.unfinished or not results.count_sampled()
    assert not results.unfinished


def test_a_sampled_file_is_mostly_left_unread(files, tmp_path, monkeypatch):
    read, counts = storage.Ranges.read, []
    monkeypatch.setattr(storage.Ranges, "read", lambda *a: counts.append(a[2]) or read(*a))
    monkeypatch.setattr(storage, "read_file", None)
    path = write(tmp_path / "a.jpg", files["sharp.jpg"])
    assert Scorer(quick=True)(path).is_sampled and sum(counts) < path.stat().st_size / 3


def test_the_end_of_a_thumbnail_is_not_taken_for_the_end_of_a_cut_file():
    whole = encoded(large_photo(), quality=10)
    thumbnail = b"\xff\xe5\xea\x62" + bytes(59_998) + b"\xff\xd9"
    data = whole[:2] + 2 * thumbnail + whole[2:]
    assert Scorer(quick=True)(data).is_sampled
    assert Scorer(quick=True)(data[: len(data) - len(whole) + 30_000]).status == "unreadable"


def test_containers_workers_and_stores(photos, files, bucket, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in files.items():
            tar.add(photos / name, name)
            storage.write_file(f"{bucket}/in/{name}", data)
    assert sampled(gpu_blur.score(tmp_path / "a.tar", quick=True, isolate=True)) == SAMPLED
    assert sampled(gpu_blur.score(f"{bucket}/in", quick=True)) == SAMPLED


def test_a_server_with_no_ranges_sends_each_file_once(photos, monkeypatch):
    sent, copy = [], servers.SimpleHTTPRequestHandler.copyfile
    monkeypatch.setattr(
        servers.SimpleHTTPRequestHandler, "copyfile", lambda *a: sent.append(a[0].path) or copy(*a)
    )
    with servers.simple_web_server(photos) as server:
        urls = [f"http://127.0.0.1:{server.server_port}/{n}.jpg" for n in ("sharp", "blurred")]
        assert sampled(gpu_blur.score(urls, quick=True)) == {"sharp.jpg"}
    assert sorted(sent) == ["/blurred.jpg", "/sharp.jpg"]


def test_scorer_takes_paths_and_bytes(photos, files):
    scorer = pickle.loads(pickle.dumps(Scorer(device="cpu", quick=True)))
    by_path = scorer([*(photos / name for name in files), large_photo(), photos / "gone.jpg"])
    assert by_path[:-2] == scorer(list(files.values()))
    assert [own.is_sampled for own in by_path] == [name in SAMPLED for name in files] + [False] * 2


def test_no_sampling_where_the_gate_does_not_fit(photos, caplog):
    old = Path(__file__).parents[1] / "releases" / "default-0.1.0.ubj"
    for options in ({"model": old}, {"threshold": 0.3}):
        caplog.clear()
        assert not sampled(gpu_blur.score(photos, quick=True, **options))
        assert not Scorer(quick=True, **options)(photos / "sharp.jpg").is_sampled
        assert caplog.text.count("--quick has no effect") == 2


def test_a_sample_never_makes_an_image_blurred(photos, tmp_path):
    gpu_blur.score(photos, out := tmp_path / "out", quick=True)
    gpu_blur.export(out, tmp_path / "out.csv")
    for results in (out, tmp_path / "out.csv"):
        for limit in ({"threshold": 0.001}, {"worst": 80}, {"max_blur_size": "1"}):
            with pytest.raises(UsageError, match="without --quick"):
                gpu_blur.filter_images(results, tmp_path / "clean", **limit)
    gpu_blur.annotate(out, tmp_path / "copy", threshold=0.7)
    assert (pd.read_csv(tmp_path / "copy/blur_scores.csv").blur_status == "sampled").sum() == 3
    assert not sampled(gpu_blur.score(photos, out, threshold=0.001, quick=True))


def test_sampled_files_are_known_again_after_a_restore_or_a_move(photos, tmp_path):
    gpu_blur.score(photos, out := tmp_path / "out", quick=True)
    shutil.copytree(photos.rename(tmp_path / "old"), photos)  # new inodes
    assert gpu_blur.score(photos, out, quick=True).scored_now == 0
    shutil.copytree(photos, tmp_path / "new", copy_function=shutil.copy)  # new times
    shutil.rmtree(photos)
    gpu_blur.relocate(out, photos, tmp_path / "new")
    assert gpu_blur.score(tmp_path / "new", out, quick=True).scored_now == 0
    path, stamp = tmp_path / "new/sharp.jpg", (tmp_path / "new/sharp.jpg").stat()
    write(tmp_path / "other", path.read_bytes()[:-500] + bytes(500)).replace(path)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert gpu_blur.score(tmp_path / "new", out, quick=True).scored_now == 1


def test_a_mark_on_a_sampled_row_outlives_the_full_run(photos, tmp_path):
    def entry(**options):
        gpu_blur.score(photos / "sharp.jpg", tmp_path / "out", **options)
        return next(entries_of(next(StoredResults(tmp_path / "out").tables())))

    quick, full = entry(quick=True), entry()
    assert quick.checksum != full.checksum
    assert is_version(version_of(quick), full) and is_version(version_of(full), quick)
