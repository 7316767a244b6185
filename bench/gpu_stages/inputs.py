"""The generated images of the stages."""

import io
import os
import tarfile
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from bench.tables import Row
from gpu_blur.benchmark.images import fill_folder, generated

Figures = Iterator[tuple[str, Row]]
REHEARSAL = "GPU_BLUR_REHEARSAL"
IS_REHEARSAL = REHEARSAL in os.environ
SMALL, FULL_HD, CAMERA = "256 px", "2 Mpixel", "12 Mpixel"
SIZES = {SMALL: (256, 256), FULL_HD: (1920, 1080), CAMERA: (4032, 3024)}
if IS_REHEARSAL:
    SIZES = {SMALL: (128, 128), FULL_HD: (192, 128)}
# as in the workers of a local cluster
WORKER_VARIABLES = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def sized(real: float, rehearsed: float) -> float:
    """Choose between a real amount of work and a token one."""
    return rehearsed if IS_REHEARSAL else real


@cache
def files_of(size: str) -> list[bytes]:
    """Return a few generated JPEGs of one of SIZES."""
    return generated(*SIZES[size], 8 if size == SMALL else 2)


def batch_of(size: str) -> list[bytes]:
    """Return about as many files as the back end takes at a time."""
    width, height = SIZES[size]
    return list(islice(cycle(files_of(size)), sized(min(5 * 10**8 // (width * height), 2048), 2)))


def write_set(folder: Path, size: str, count: int) -> None:
    """Write `count` images as users keep them: the small ones in tars, and the others loose."""
    (write_tars if size == SMALL else fill_folder)(folder, files_of(size), count)


def write_tars(folder: Path, files: list[bytes], count: int) -> None:
    """Write tars of up to 10,000 images each, with `count` images in total."""
    data, each = io.BytesIO(), min(count, 10_000)
    with tarfile.open(fileobj=data, mode="w") as tar:
        for number, image in enumerate(islice(cycle(files), each)):
            member = tarfile.TarInfo(f"{number:06}.jpg")
            member.size = len(image)
            tar.addfile(member, io.BytesIO(image))
    fill_folder(folder, [data.getvalue()], count // each, "tar")
