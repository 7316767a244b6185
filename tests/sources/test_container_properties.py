"""What holds for every kind of container, whole or damaged, on a sound or a failing disk."""

import errno
import io
import random
from collections import Counter
from contextlib import suppress

import pytest

from gpu_blur import Scorer, score, storage
from gpu_blur.destinations.writer import Destination
from gpu_blur.errors import StoreError
from gpu_blur.review.reading import read_images
from gpu_blur.sources.containers import container_for, table, tar_links
from gpu_blur.sources.containers import zip as zip_source
from gpu_blur.sources.containers.base import DamagedError
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.reading import read_shard
from gpu_blur.storage import file_objects
from gpu_blur.training.labels import image_labels, read_labels
from tests.support import containers
from tests.support.commands import run
from tests.support.photos import small_jpegs, write
from tests.support.reading import copied, plain, read, slices_of


@pytest.fixture
def paths(tmp_path):
    return containers.every_kind(tmp_path / "in", random.Random(0))


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(0, 3)):
        # Headers lie at the ends of a file, and at the starts of a tar's blocks.
        near = rng.choice([0, len(data) - 600, rng.randrange(len(data)) // 512 * 512])
        start = min(max(near + rng.randrange(600), 0), len(data) - 1)
        length = min(rng.choice([1, 1, 30, 2000]), len(data) - start)
        data[start : start + length] = rng.randbytes(length)
    return data[: rng.randrange(1, len(data))] if rng.random() < 0.3 else data


@pytest.mark.parametrize("seed", range(4))
def test_any_slices_and_any_resume_give_the_same_rows(tmp_path, seed):
    rng = random.Random(seed)
    for path in containers.every_kind(tmp_path / "in", rng):
        if seed:
            path.write_bytes(damaged(path.read_bytes(), rng))
        items, skipped = read(path)
        assert items or seed
        assert [name for name, _ in items].count(None) <= bool(seed), path.name
        assert not any(str(got).startswith("failed") for _, got in items), path.name
        for slices in (2, 5, 60):
            found, counts = read(path, slices)
            assert (Counter(found), counts) == (Counter(items), skipped), (path.name, slices)
        some, _ = read(path, wanted=lambda _: rng.random() < 0.5)
        assert [name for name, _ in some] == [name for name, _ in items], path.name
        assert all(got in (None, whole) for (_, got), (_, whole) in zip(some, items, strict=True))
        with suppress(DamagedError):
            copied(path, tmp_path / "copy", lambda _: rng.random() < 0.5)


def test_a_copy_has_exactly_the_kept_images(paths, tmp_path):
    def is_kept(data):
        return isinstance(data, bytes) and len(data) % 2 == 0

    for path in paths:
        copy, lost = copied(path, tmp_path / "copy", is_kept)
        expected = [data for _, data in read(path)[0] if is_kept(data)]
        assert ([data for _, data in read(copy)[0]], lost) == (expected, []), path.name


class FailingDisk:
    """Makes one read of a local file fail, below the storage layer."""

    def __init__(self, monkeypatch):
        self.reads, self.fails_at = 0, None
        disk = self

        class FileIO:
            readall = io.FileIO.readall

            def readinto(self, buffer):
                disk.reads += 1
                if disk.reads == disk.fails_at:
                    raise OSError(errno.EIO, "Input/output error")
                return io.FileIO.readinto(self, buffer)

        monkeypatch.setattr(file_objects, "io", type("io", (), {"FileIO": FileIO}))

    def attempts(self, action, most=8):
        """Run `action` once for each of some reads, with that read failing."""

        def run(fails_at):
            zip_source._directory.cache_clear()
            tar_links._latest.clear()
            table._paused.clear()
            self.reads, self.fails_at = 0, fails_at
            return action()

        run(None)
        count = self.reads
        for number in random.Random(0).sample(range(1, count + 1), min(count, most)):
            yield run(number)
        self.fails_at = None


def test_a_failed_read_gives_a_failed_row_and_no_wrong_one(paths, monkeypatch):
    disk = FailingDisk(monkeypatch)
    for path in paths:
        clean = [plain(read_shard(shard)) for shard in slices_of(path, 3)]

        def attempt(path=path):
            shards = slices_of(path, 3)
            disk.reads_in_locate = disk.reads
            return shards, [plain(read_shard(shard)) for shard in shards]

        for shards, found in disk.attempts(attempt):
            failed = [own for own, right in zip(found, clean, strict=True) if own != right]
            assert len(failed) == (disk.fails_at > disk.reads_in_locate), path.name
            for own, right in zip(found, clean, strict=True):
                if own != right:
                    assert own[-1] == (None, "failed: cannot be read: Input/output error")
                    assert own[:-1] == right[: len(own) - 1], path.name
            assert [plain(read_shard(shard)) for shard in shards] == clean, path.name


def test_a_failed_read_leaves_no_copy(paths, tmp_path, monkeypatch):
    disk = FailingDisk(monkeypatch)
    destination = Destination(str(tmp_path / "copy"), str(tmp_path / "in"), "", is_resumed=False)
    for path in paths:
        rows = [(name, number % 2 == 1) for number, (name, _) in enumerate(read(path)[0])]

        def attempt(path=path, rows=rows):
            (tmp_path / "copy" / path.name).unlink(missing_ok=True)
            kept, entry = MemberFilter(rows, keeps_imageless=True), storage.entry_of(str(path))
            with suppress(StoreError):
                container_for(str(path)).copy(entry, kept, destination.create)
            return (tmp_path / "copy" / path.name).exists()

        assert set(disk.attempts(attempt, 4)) == {False}, path.name


def test_a_failed_read_does_not_make_images_a_table(paths, tmp_path, monkeypatch):
    def attempt():
        with suppress(StoreError):
            path = str(tmp_path / "in/sniffed.parquet")
            return container_for(path).holds_images(path)
        return "raised"

    assert set(FailingDisk(monkeypatch).attempts(attempt)) == {"raised"}


def test_a_stored_row_of_damage_does_not_hide_a_later_failure(tmp_path, monkeypatch):
    path = containers.webdataset_tar(tmp_path / "a.tar", small_jpegs(3))
    (shard,) = slices_of(path)
    attempts = FailingDisk(monkeypatch).attempts(lambda: plain(read_shard(shard, lambda _: False)))
    assert {rows[-1][1][:6] for rows in attempts} == {"failed"}


def test_too_little_memory_is_not_damage(tmp_path, monkeypatch):
    def batches(*_):
        raise MemoryError
        yield

    path = containers.img2dataset_parquet(tmp_path / "a.parquet", small_jpegs(2))
    monkeypatch.setattr(container_for(str(path)).file_format, "batches", batches)
    assert read(path)[0] == [(None, "failed: cannot be read: MemoryError")]


def test_the_report_and_training_read_every_kind(tmp_path):
    paths = containers.every_kind(tmp_path / "data/sharp", random.Random(1))
    rows = score(tmp_path / "data", tmp_path / "out").table().to_pylist()
    assert {row["path"] for row in rows} == set(map(str, paths))
    last = list({row["path"]: row for row in rows if row["status"] == "ok"}.values())
    for row in last:
        which = row["member"], 0
        ((found, content),) = read_images(storage.entry_of(row["path"]), [which], None)
        assert found == which and Scorer()(content).blur_score == row["blur_score"]
    assert len(image_labels(read_labels([tmp_path / "data"]))) == len(rows)
    write(tmp_path / "data/blurred/a.jpg", list(small_jpegs(2))[1])
    run("train", tmp_path / "data", "-o", tmp_path / "model", "--method", "laplacian")
