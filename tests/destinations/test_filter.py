import os
import random
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from gpu_blur import UsageError, filter_images, score
from gpu_blur.destinations.copies import CopyWriter
from gpu_blur.destinations.driver import write_destination
from gpu_blur.destinations.selection import Selection
from gpu_blur.engine.resources import Resources
from tests.support import containers
from tests.support.commands import GPU_BLUR, run
from tests.support.photos import blurred_jpeg, sharp_jpeg, write

IMAGES = [sharp_jpeg(), blurred_jpeg(), sharp_jpeg(200), b"junk", blurred_jpeg(200)]
KEPT = [0, 2]
OLD_MODEL = Path(__file__).parents[1] / "releases/default-0.1.0.ubj"


def filtered(source, tmp_path, selection=None, link=None, **options):
    score(source, tmp_path / "out")
    writer = CopyWriter(link)
    return write_destination(tmp_path / "out", tmp_path / "clean", writer, selection, **options)


def files_in(folder):
    return sorted(
        str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file() and p.name[0] != "_"
    )


@pytest.mark.parametrize("link", [None, "hard", "symbolic"])
def test_folders_keep_their_structure_and_captions(tmp_path, link):
    for number, image in enumerate(IMAGES):
        write(tmp_path / f"in/2020/{number % 2}/{number}.jpg", image)
        write(tmp_path / f"in/2020/{number % 2}/{number}.txt", b"caption")
    result = filtered(tmp_path / "in", tmp_path, link=link)
    assert result.counts == {"kept": 2, "dropped": 3, "broken": 1}
    assert files_in(tmp_path / "clean") == sorted(
        f"2020/{n % 2}/{n}.{e}" for n in KEPT for e in ("jpg", "txt")
    )
    copy, original = (tmp_path / folder / "2020/0/0.jpg" for folder in ("clean", "in"))
    assert (copy.read_bytes(), copy.stat().st_mtime_ns) == (IMAGES[0], original.stat().st_mtime_ns)
    assert (copy.samefile(original), copy.is_symlink()) == (bool(link), link == "symbolic")


@pytest.mark.parametrize("name", ["00000.tar", "00000.tar.gz"])
def test_tars_keep_whole_samples_and_their_metadata(tmp_path, name):
    import webdataset

    for folder, images in {"a": IMAGES, "b": IMAGES[::-1]}.items():
        containers.webdataset_tar(tmp_path / "in" / folder / name, images)
        metadata = {"key": [f"{n:05}" for n in range(6)], "url": list("uvwxyz")}
        pq.write_table(pa.table(metadata), tmp_path / "in" / folder / "00000.parquet")
    filtered(tmp_path / "in", tmp_path, resources=Resources(isolate=name.endswith("gz")))
    for folder, kept in {"a": KEPT, "b": [2, 4]}.items():
        before, after = (
            [
                {**sample, "__url__": 0, "__local_path__": 0}
                for sample in webdataset.WebDataset(
                    str(tmp_path / top / folder / name), shardshuffle=False
                )
            ]
            for top in ("in", "clean")
        )
        assert after == [before[number] for number in kept]
        assert pq.read_table(tmp_path / "clean" / folder / "00000.parquet")["url"].to_pylist() == [
            "uvwxyz"[n] for n in kept
        ]


def test_parquet_keeps_every_column_and_loads_in_datasets(tmp_path):
    import datasets

    (tmp_path / "in").mkdir()
    containers.hugging_face_parquet(tmp_path / "in/a.parquet", IMAGES)
    containers.hugging_face_parquet(tmp_path / "in/b.parquet", [blurred_jpeg()])
    filtered(tmp_path / "in", tmp_path, Selection(drop_unjudged=True))
    paths = [str(path) for path in sorted((tmp_path / "clean").glob("*.parquet"))]
    loaded = datasets.Dataset.from_parquet(paths, cache_dir=str(tmp_path / "cache"))
    assert [(row["label"], row["image"].width) for row in loaded] == [(0, 256), (2, 200)]


def test_member_names_lead_nowhere(tmp_path):
    members = {
        "../../up.jpg": sharp_jpeg(),
        "/abs.jpg": sharp_jpeg(),
        "b.jpg": blurred_jpeg(),
        "b.txt": b"",
        "README": b"",
    }
    (tmp_path / "in").mkdir()
    containers.plain_tar(tmp_path / "in/a.tar", members)
    containers.plain_zip(tmp_path / "in/a.zip", members)
    filtered(tmp_path / "in", tmp_path)
    with (
        tarfile.open(tmp_path / "clean/a.tar") as tar,
        zipfile.ZipFile(tmp_path / "clean/a.zip") as archive,
    ):
        assert tar.getnames() == archive.namelist() == ["../../up.jpg", "/abs.jpg", "README"]
        assert archive.read("/abs.jpg") == sharp_jpeg()
    assert {name for name in files_in(tmp_path) if not name.startswith(("in/", "out/"))} == {
        "clean/a.tar",
        "clean/a.zip",
    }


def test_a_tar_cut_short_keeps_its_whole_samples(tmp_path):
    path = containers.webdataset_tar(tmp_path / "in/a.tar", [sharp_jpeg()] * 3)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.75)])
    assert len(filtered(path, tmp_path).not_written) == 1
    with tarfile.open(tmp_path / "clean/a.tar") as tar:
        assert len(tar.getnames()) == 6


def test_what_changed_since_scoring(archive, tmp_path):
    tar = containers.webdataset_tar(archive / "a.tar", IMAGES)
    score(archive, tmp_path / "out")
    modified = tar.stat().st_mtime_ns
    os.utime(tar, (0, 0))
    assert (
        "a.tar has changed"
        in run("filter", tmp_path / "out", "--to", tmp_path / "clean", status=2).stderr
    )
    assert not (tmp_path / "clean").exists()
    os.utime(tar, ns=(modified, modified))
    write(archive / "sharp/0_0.jpg", blurred_jpeg())
    assert (
        "0_0.jpg (changed"
        in run("filter", tmp_path / "out", "--to", tmp_path / "clean", status=1).stderr
    )
    assert len(files_in(tmp_path / "clean")) == 12


def test_it_resumes_and_mixes_with_nothing(archive, tmp_path):
    filtered(archive, tmp_path)
    first, second = (tmp_path / f"clean/sharp/0_{n}.jpg" for n in (0, 1))
    inode = first.stat().st_ino
    second.unlink()
    write_destination(tmp_path / "out", tmp_path / "clean", CopyWriter())
    assert first.stat().st_ino == inode and second.exists()
    with pytest.raises(UsageError, match="other scores or settings"):
        write_destination(tmp_path / "out", tmp_path / "clean", CopyWriter(), Selection(0.9))
    with pytest.raises(UsageError, match="not empty"):
        write_destination(tmp_path / "out", archive, CopyWriter())


def test_selections(archive, tmp_path):
    for copy in "abcd":  # Equal scores, which --worst must be able to part.
        write(archive / f"{copy}\n.jpg", blurred_jpeg())
    rows = score(archive, tmp_path / "out").table().to_pylist()

    def listed(*options):
        return run("filter", tmp_path / "out", "--list", "--null", *options).stdout.split("\0")[:-1]

    scores = {row["path"]: row["blur_score"] for row in rows}
    above_the_copies = sum(value > scores[str(archive / "a\n.jpg")] for value in scores.values())
    worst = listed("--blurred", "--worst", 100 * (above_the_copies + 2) / 28)
    assert sorted(map(scores.get, worst)) == sorted(scores.values())[-above_the_copies - 2 :]
    assert len(listed("--threshold", 1)) == 28
    marks = write(
        tmp_path / "marks.csv",
        b"path,label\nphotos/sharp/0_0.jpg,blurred\nphotos/blurred/0_0.jpg,sharp\n",
    )
    assert set(listed()) ^ set(listed("--marks", marks)) == {
        str(archive / f"{n}/0_0.jpg") for n in ("sharp", "blurred")
    }


def test_metadata_with_integer_keys_keeps_its_rows(tmp_path):
    containers.webdataset_tar(tmp_path / "in/00000.tar", IMAGES)
    pq.write_table(pa.table({"key": range(5)}), tmp_path / "in/00000.parquet")
    filtered(tmp_path / "in", tmp_path)
    assert pq.read_table(tmp_path / "clean/00000.parquet")["key"].to_pylist() == KEPT


def test_an_image_with_no_row_is_named_and_left_out(tmp_path):
    (tmp_path / "in").mkdir()
    containers.one_of_each(tmp_path / "in", 3)
    table = score(tmp_path / "in").table()
    last = pc.field("member").isin(["2", "00002.jpg"])
    pq.write_table(table.filter(~last), tmp_path / "rows.parquet")
    result = write_destination(tmp_path / "rows.parquet", tmp_path / "clean", CopyWriter())
    assert [problem.endswith("no row in the results)") for problem in result.not_written] == [
        True
    ] * 4
    assert score(tmp_path / "clean").images == result.counts["kept"]


def test_a_destination_in_the_input_is_not_scored_and_another_model_is_refused(archive, tmp_path):
    score(archive, tmp_path / "out")
    filter_images(tmp_path / "out", archive / "clean")
    assert score(archive, tmp_path / "out").images == 24 and score(archive / "clean").images == 12
    score(archive, tmp_path / "out", model=OLD_MODEL, overwrite=True)
    with pytest.raises(UsageError, match="other scores"):
        filter_images(tmp_path / "out", archive / "clean")


def test_images_that_have_all_moved_are_refused(archive, tmp_path):
    score(archive, tmp_path / "out")
    archive.rename(tmp_path / "elsewhere")
    for command in ("filter", "quarantine"):
        assert "relocate" in run(command, tmp_path / "out", "--to", tmp_path / "x", status=2).stderr
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_repeated_name_takes_the_sidecars_beside_it(tmp_path, name):
    rng, members, expected = random.Random(name), [], []
    for turn in range(60):
        key, is_sharp = rng.choice(["1", "2", "x/1"]), rng.random() < 0.5
        image = sharp_jpeg() if is_sharp else blurred_jpeg()
        sample = [(f"{key}.cls", b"%d" % turn), (f"{key}.jpg", image), (f"{key}.txt", b"%d" % turn)]
        members += sample
        expected += sample * is_sharp
    filtered(
        containers.plain_tar(tmp_path / name, members, "w:gz" if "gz" in name else "w"), tmp_path
    )
    with tarfile.open(tmp_path / "clean" / name) as tar:
        assert [(own.name, tar.extractfile(own).read()) for own in tar] == expected


def test_a_home_folder_gives_only_the_photos_and_their_files(tmp_path):
    home = tmp_path / "home"
    ours = ["a.JPG.json", "a.JPG.supplemental-metadata.json", "a_01.JPG.xmp", "a.WAV", "a.caption"]
    ours += ["IMG_O1.AAE", "IMG_1.MOV", "IMG_1.CR2", "a.JPG(1).json", "LICENSE"]
    private = [".ssh/id", ".env", "taxes.csv", "a.docx", "notes/a.txt", "b.xmp", "labels/post.txt"]
    for name in ours + private:
        write(home / name, b"junk")
    images = dict.fromkeys(["a.JPG", "a(1).JPG", "IMG_1.JPG", "pair.jpg"], sharp_jpeg())
    for name, data in (images | dict.fromkeys(["b.jpg", "pair.png"], blurred_jpeg())).items():
        write(home / name, data)
    write(home / "diary.txt", b"I like\nthe photo b.jpg best.\nThe end\n")
    score(home, tmp_path / "out")
    done = run("filter", tmp_path / "out", "--to", tmp_path / "clean")
    assert files_in(tmp_path / "clean") == sorted([*ours, *images, "pair.png"])
    assert "diary.txt names 1 dropped files, such as b.jpg" in done.stderr
    assert "9 copied, 0 rewritten, 8 left out" in done.stderr


def test_copies_are_no_more_open_than_their_originals(tmp_path):
    source = tmp_path / "in"
    write(source / "private/a.jpg", sharp_jpeg()).chmod(0o640)
    containers.webdataset_tar(source / "a.tar", IMAGES).chmod(0o600)
    write(source / "train.txt", b"private/a.jpg\n").chmod(0o600)
    (source / "private").chmod(0o710)
    names = ["private", "private/a.jpg", "a.tar", "train.txt"]
    for name in names if os.geteuid() == 0 else ():
        os.chown(source / name, 1234, 4321)
    tmp_path.chmod(0o700)  # This is all that hides `in`.
    filtered(source, tmp_path)
    for name in names:
        old, new = ((folder / name).stat() for folder in (source, tmp_path / "clean"))
        assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert not (tmp_path / "clean").stat().st_mode & 0o077


def test_a_file_that_cannot_be_read_costs_no_other(archive, tmp_path):
    score(archive, tmp_path / "out")
    (archive / "sharp/0_0.jpg").chmod(0)
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    command = [*unprivileged, *GPU_BLUR, "filter", tmp_path / "out", "--to", tmp_path / "clean"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Kept 11 " in done.stderr and "0_0.jpg (Perm" in done.stderr
    assert len(files_in(tmp_path / "clean")) == 11
