"""Follows docs/architecture.md to add a column, a container and a destination to a copy."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gpu_blur
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, sharp_jpeg, write

CONTAINER = """
from gpu_blur import storage
from gpu_blur.sources.containers.base import Container

class HexContainer(Container):
    name, endings = "hex", (".hex",)

    def members(self, shard):
        lines = storage.read_file(shard.entries[0].path).split()
        for number in shard.share_of(len(lines)):
            yield str(number), lambda: bytes.fromhex(lines[number].decode())

    def copy(self, entry, kept, create):
        with create(entry.path) as file:
            lines = enumerate(storage.read_file(entry.path).split())
            file.write(b" ".join(line for number, line in lines if kept.keeps(str(number))))
        return []
"""
WRITER = """
from gpu_blur.destinations.writer import Report, Writer

class ScoreWriter(Writer):
    settings = "scores"

    def write_file(self, row, destination):
        with destination.create(row.entry.path) as file:
            file.write(str(row.verdict.blur_score).encode())

    def write_container(self, rows, destination, **_):
        with destination.create(rows.entry.path) as file:
            file.write(" ".join(str(row.verdict.blur_score) for row in rows).encode())
        return Report()
"""


class Checkout:
    def __init__(self, folder):
        self.package = shutil.copytree(Path(gpu_blur.__file__).parent, folder / "gpu_blur")

    def edit(self, name, old, new):
        text = (self.package / name).read_text()
        assert text.count(old) == 1
        (self.package / name).write_text(text.replace(old, new))

    def run(self, *arguments, **options):
        folder = self.package.parent
        return run(*arguments, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, **options)


@pytest.fixture
def checkout(tmp_path, scorer):
    scorer(sharp_jpeg())  # The copy then has Numba's cache.
    return Checkout(tmp_path / "checkout")


def test_a_column_is_one_field_and_one_output(checkout, archive, tmp_path):
    out = tmp_path / "out"
    run("score", archive, "-o", out)
    run("export", out, "-o", tmp_path / "old.csv")
    field = '    views: Annotated[int | None, "int32"] = None\n'
    checkout.edit("status.py", "\n\nclass Rejected", f"{field}\n\nclass Rejected")
    checkout.edit("model/trees.py", '{"blur_score":', '{"views": batch.counts, "blur_score":')
    for old in (out, tmp_path / "old.csv"):
        checkout.run("export", old, "-o", tmp_path / "rows.csv", "--overwrite")
        assert pd.read_csv(tmp_path / "rows.csv").views.isna().sum() == 24

    write(archive / "new.jpg", sharp_jpeg())
    assert "Scored 1 " in checkout.run("score", archive, "-o", out).stderr
    assert all(pd.read_parquet(part).columns[-1] == "views" for part in out.glob("part-*"))
    assert pd.read_parquet(out).views.dropna().tolist() == [1]
    assert "newer gpu_blur" in run("score", archive, "-o", out, status=2).stderr


def test_a_container_is_one_module_and_one_entry(checkout, tmp_path):
    write(checkout.package / "sources/containers/hex.py", CONTAINER.encode())
    line = "from gpu_blur.sources.containers.hex import HexContainer\n"
    checkout.edit("sources/containers/__init__.py", "\nCONTAINERS =", f"{line}\nCONTAINERS =")
    checkout.edit(
        "sources/containers/__init__.py", "ZipContainer(),", "ZipContainer(), HexContainer(),"
    )
    write(tmp_path / "in/a.hex", f"{blurred_jpeg().hex()} {sharp_jpeg().hex()}".encode())
    checkout.run("score", tmp_path / "in", "-o", tmp_path / "out")
    checkout.run("filter", tmp_path / "out", "--to", tmp_path / "clean")
    assert (tmp_path / "clean/a.hex").read_text() == sharp_jpeg().hex()


def test_a_destination_is_one_writer_and_its_command(checkout, archive, tmp_path, scorer):
    write(checkout.package / "destinations/numbers.py", WRITER.encode())
    line = "from gpu_blur.destinations.numbers import ScoreWriter; writer = ScoreWriter()"
    checkout.edit("destinations/commands.py", "writer = CopyWriter(link)", line)
    run("score", archive, "-o", tmp_path / "out")
    checkout.run("filter", tmp_path / "out", "--to", tmp_path / "scores")
    expected = scorer(archive / "sharp/0_0.jpg").blur_score
    assert float((tmp_path / "scores/sharp/0_0.jpg").read_text()) == expected
