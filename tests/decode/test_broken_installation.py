"""A library that does not load says nothing about a file, so the next run must try it again."""

import numpy as np
import pyarrow as pa

from tests.decode.test_formats import SAVERS
from tests.support.commands import rows, run, with_site
from tests.support.containers import deflate64_zip, tar_bytes
from tests.support.photos import photo, sharp_jpeg, tiff, write

CODECS = ("spng", "png", "webp", "jpegxl", "jpeg8", "imcd")
MODULES = ["inflate64", "backports.zstd", "compression.zstd"]
MODULES += [f"imagecodecs._{name}" for name in CODECS]
KINDS = ("png", "png 12 in 16", "webp", "jpeg xl", "jpeg 12-bit", "tiff 12 in 16 lzw")


def test_whole_files_are_failed_and_are_scored_after_the_repair(tmp_path):
    folder, out, members = tmp_path / "photos", tmp_path / "out", {"a.jpg": sharp_jpeg()}
    for kind in KINDS:
        write(folder / f"{kind}.png", SAVERS[kind](photo("chelsea.png")))
    write(tmp_path / "a.tar.zst", pa.compress(tar_bytes(members), "zstd", asbytes=True))
    deflate64_zip(tmp_path / "a.zip", members)
    program = f"import sys; sys.modules.update(dict.fromkeys({MODULES}))"
    site = write(tmp_path / "site" / "sitecustomize.py", program.encode()).parent

    for source in (folder, tmp_path / "a.tar.zst", tmp_path / "a.zip"):
        command = ("score", source, "-o", own := out / source.name)
        run(*command, status=3, env=with_site(site))
        assert {row["status"] for row in rows(own)} == {"failed"}
        run(*command)
        assert {row["status"] for row in rows(own)} == {"ok"}


def test_a_codec_that_no_wheel_has_is_unsupported(scorer):
    data = tiff(np.asarray(photo().convert("L"), np.uint16), byteorder="<")
    compression = b"\x03\x01\x03\0\x01\0\0\0"
    verdict = scorer(
        data.replace(compression + b"\x01\0", compression + (48124).to_bytes(2, "little"))
    )
    assert verdict.status == "unreadable" and verdict.error.startswith("unsupported format")
