"""Measures the CPU time and memory of small files that unpack to a lot, and how costs grow.

A bomb must end within 5 s and 1 GB, and ten times the input may cost at most twelve times the CPU.
"""

import bz2
import gzip
import io
import random
import struct
import tarfile
import zipfile
import zlib
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from inflate64 import Deflater
from PIL import Image

from bench import runner, timing
from bench.tables import NamedTables, Row, measured
from bench.timing import Cost
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.results.stored import StoredResults

MIB, GIB = 2**20, 2**30
MOST_SECONDS, MOST_MB, MOST_GROWTH = 5, 1000, 12
_ZEROS = bytes(16 * MIB)


def cost_of(source: object, out: Path, *options: str) -> Cost:
    """Run `gpu-blur score` on the CPU."""
    return timing.cost_of("score", source, "-o", out, "--device=cpu", *options)


@cache
def image(kind: str = "JPEG") -> bytes:
    """Return a small, valid image."""
    data, pixels = io.BytesIO(), np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8)
    Image.fromarray(pixels).save(data, kind)
    return data.getvalue()


def zeros(compress: Callable[[bytes], bytes], flush: Callable[[], bytes], size: int = GIB) -> bytes:
    """Return `size` zeros, compressed."""
    return b"".join(map(compress, repeat(_ZEROS, size // len(_ZEROS)))) + flush()


@cache
def deflated_zeros() -> bytes:
    """Return a zlib stream of 1 GiB of zeros."""
    compressor = zlib.compressobj(1)
    return zeros(compressor.compress, compressor.flush)


def header(name: str, size: int, kind: bytes = tarfile.REGTYPE, **pax: str) -> bytes:
    """Return the header of a tar member."""
    info = tarfile.TarInfo(name)
    info.size, info.type, info.pax_headers = size, kind, pax
    return info.tobuf()


def member(name: str, data: bytes, kind: bytes = tarfile.REGTYPE) -> bytes:
    """Return a whole tar member."""
    return header(name, len(data), kind) + data + bytes(-len(data) % 512)


def tar_gz(piece: bytes, count: int) -> bytes:
    """Return a .tar.gz with `count` times a piece, and then one image."""
    return gzip.compress(piece) * count + gzip.compress(member("a.jpg", image()) + bytes(1024))


def pax_chain(count: int) -> bytes:
    """Return a tar with PAX headers of 1 MiB in a row."""
    return tar_gz(member("p", bytes(MIB), tarfile.XHDTYPE), count)


def pax_records(count: int, record: bytes = b"9 path=a\n") -> bytes:
    """Return a tar with 20 members, each with a PAX header of `count` records."""
    return tar_gz(
        member("p", b"9 path=a\n" + record * count, tarfile.XHDTYPE) + member("a", b""), 20
    )


def pax_members(count: int) -> bytes:
    """Return a tar whose members each have a PAX header."""
    return tar_gz(member("é.txt", b"") * 1000, count // 1000)


def nested_tars(depth: int) -> bytes:
    """Return a tar in a tar in a tar, and so on."""
    data = member("a.jpg", image())
    for _ in range(depth):
        data = member("a.tar", data + bytes(1024))
    return gzip.compress(data + bytes(1024))


def sparse_member() -> bytes:
    """Return a tar whose image is one hole of a terabyte."""
    records = {"GNU.sparse.size": str(2**40), "GNU.sparse.map": "0,0"}
    return header("a.jpg", 0, **records) + bytes(1024)


def zip_of(packed: bytes, method: int, stated_size: int) -> bytes:
    """Return a zip with one member that is already compressed."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("a.jpg", packed)
        info = file.getinfo("a.jpg")  # The directory is written from this.
        info.compress_type, info.file_size = method, stated_size
    return data.getvalue()


def bzip2_zip() -> bytes:
    """Return a zip whose member states 1,000 bytes and holds 1 GiB."""
    compressor = bz2.BZ2Compressor()
    return zip_of(zeros(compressor.compress, compressor.flush), zipfile.ZIP_BZIP2, 1000)


def deflate64_zip() -> bytes:
    """Return the same in Deflate64."""
    compressor = Deflater()
    return zip_of(zeros(compressor.deflate, compressor.flush), 9, 1000)


def repeated_value(count: int, *, in_one_list: bool = False) -> bytes:
    """Return a Parquet file with one image of 500 kB, many times."""
    value = image() + random.Random(0).randbytes(500_000)
    column = pa.DictionaryArray.from_arrays(pa.array([0] * count), pa.array([value]))
    column = pa.ListArray.from_arrays([0, count], column) if in_one_list else column
    data = io.BytesIO()
    pq.write_table(pa.table({"jpg": column}), data, store_schema=False)
    return data.getvalue()


def png(side: int) -> bytes:
    """Return a PNG that states this size and holds 1 GiB of pixels."""
    chunks = [b"IHDR" + struct.pack(">IIB4x", side, side, 8), b"IDAT" + deflated_zeros(), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def with_false_size(kind: str, marker: bytes, distance: int, size: bytes) -> bytes:
    """Return an image whose stated size, `distance` bytes after a marker, is replaced."""
    start = image(kind).index(marker) + distance
    return image(kind)[:start] + size + image(kind)[start + len(size) :]


def tiff() -> bytes:
    """Return a small TIFF whose strip holds 1 GiB."""
    data, layout = io.BytesIO(), {"shape": (64, 96), "dtype": "f4", "rowsperstrip": 64}
    tifffile.imwrite(data, iter([deflated_zeros()]), compression="zlib", **layout)
    return data.getvalue()


# What it is, the file's ending, and a function that makes it.
BOMBS: list[tuple[str, str, Callable[[], bytes]]] = [
    ("bzip2 member of 1 GiB that states 1,000 bytes", "zip", bzip2_zip),
    ("The same in Deflate64", "zip", deflate64_zip),
    ("Member of 1 GiB", "zip", lambda: zip_of(deflated_zeros()[2:-4], 8, GIB)),
    (
        "Member of 1 GiB",
        "tar.gz",
        lambda: gzip.compress(header("big.jpg", GIB)) + tar_gz(_ZEROS, GIB // len(_ZEROS)),
    ),
    ("200 PAX headers of 1 MiB in a row", "tar.gz", partial(pax_chain, 200)),
    ("PAX headers of 500,000 invalid records", "tar.gz", partial(pax_records, 500_000, b"2 ")),
    ("Tars nested 1,000 deep", "tar.gz", partial(nested_tars, 1000)),
    ("Sparse member of 1 TiB", "tar", sparse_member),
    ("One image of 500 kB in 4,096 rows (valid)", "parquet", partial(repeated_value, 4096)),
    ("The same in one list (valid)", "parquet", partial(repeated_value, 4096, in_one_list=True)),
    ("60,000 px square", "png", partial(png, 60_000)),
    ("100 px square with 1 GiB of data", "png", partial(png, 100)),
    ("65,500 px square", "jpg", partial(with_false_size, "JPEG", b"\xff\xc0", 5, b"\xff\xdc" * 2)),
    ("16,383 px square", "webp", partial(with_false_size, "WEBP", b"\x9d\x01*", 3, b"\xff?" * 2)),
    ("Strip of 1 GiB in a small image", "tif", tiff),
]
# What grows, the file's ending, a function that makes it, and the smaller count.
SERIES: list[tuple[str, str, Callable[[int], bytes], int]] = [
    ("PAX headers of 1 MiB in a row", "tar.gz", pax_chain, 300),
    ("Records per PAX header", "tar.gz", pax_records, 20_000),
    ("Members with a PAX header", "tar.gz", pax_members, 80_000),
    ("Rows that repeat one Parquet value", "parquet", repeated_value, 4096),
]


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def bomb_rows(scratch: Path, repeats: int) -> Iterator[Row]:
    """Score each bomb, and yield its cost and its rows."""
    out = scratch / "out"
    for name, ending, make in BOMBS:
        (path := scratch / f"bomb.{ending}").write_bytes(make())
        seconds, mb = zip(*(cost_of(path, out, "--overwrite") for _ in range(repeats)), strict=True)
        statuses = Counter(StoredResults(out).table()["status"].to_pylist())
        yield {
            "Input": f".{ending}: {name}",
            "Bytes": path.stat().st_size,
            "CPU s": measured(seconds, ".1f"),
            "Peak MB": measured(mb),
            "Rows": ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items())),
            "5 s and 1 GB": _verdict(max(seconds) <= MOST_SECONDS and max(mb) <= MOST_MB),
        }


def growth_rows(scratch: Path, repeats: int) -> Iterator[Row]:
    """Yield the CPU time of each series at two sizes, and its growth between the fastest runs."""

    def file(ending: str, make: Callable[[int], bytes], count: int) -> Callable[[], Cost]:
        (path := scratch / f"{count}.{ending}").write_bytes(make(count))
        # With more workers, a larger .tar.gz gets more slices, and each of them reads all of it.
        return partial(cost_of, path, scratch / "out", "--overwrite", "--workers=1")

    def folders(count: int) -> Callable[[], Cost]:
        for number in range(count):
            (folder := scratch / f"folders{count}/{number:06}").mkdir(parents=True)
            (folder / "a.jpg").write_bytes(image())
        source = f"{scratch}/folders{count}/{{000000..{count - 1:06}}}"
        run = partial(cost_of, source, scratch / f"out{count}")
        run()
        return run

    series = [(name, partial(file, ending, make), count) for name, ending, make, count in SERIES]
    for name, prepare, count in [*series, ("Input folders, on a rerun", folders, 4000)]:
        runs = [prepare(size) for size in (1, count, 10 * count)]
        # The sizes take turns, since other programs on the same core slow a run even in CPU time.
        turns = [[run().cpu_seconds for run in runs] for _ in range(repeats)]
        seconds = list(zip(*turns, strict=True))
        start_up, small, large = map(min, seconds)
        growth = (large - start_up) / (small - start_up)
        yield {
            "Series": name,
            "N": count,
            **{
                f"CPU s, {size}": measured(own, ".2f")
                for size, own in zip(("1", "N", "10 N"), seconds, strict=True)
            },
            "Growth": measured(large / small, ".1f"),
            "Without start-up": measured(growth, ".1f"),
            "At most 12": _verdict(0 < growth <= MOST_GROWTH),
        }


def measure(options: Namespace) -> NamedTables:
    """Yield the tables `bombs` and `growth`."""
    with scratch_folder() as scratch:
        (path := scratch / "warm.jpg").write_bytes(image())
        cost_of(path, scratch / "out")  # fills Numba's cache
        yield "bombs", list(bomb_rows(scratch, options.repeats))
        yield "growth", list(growth_rows(scratch, options.repeats))


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, kbd=False, repeats=3), measure)
