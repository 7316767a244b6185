"""Each source against a folder of the same images, and S3 with and without 30 ms a request."""

import os
import time
from itertools import cycle, islice
from pathlib import Path

from bench.common import camera_files, parser, resaved, scored, scratch_folder, show
from gpu_blur.benchmark.images import fill_folder
from tests.support import containers
from tests.support.s3 import serving


def local_rates(files: list[bytes], count: int, scratch: Path) -> dict[str, float]:
    images = list(islice(cycle(files), count))
    fill_folder(scratch / "folder", files, count)
    containers.webdataset_tar(scratch / "one.tar", images)
    for number in range(20):
        containers.webdataset_tar(scratch / f"tars/{number}.tar", images[number::20])
    # By default Arrow puts 1,024 images in a page, however large; Hugging Face writes 100 a group.
    for name, rows in {"one.parquet": None, "groups.parquet": 100}.items():
        plain = {"use_dictionary": False, "compression": "none"}
        containers.img2dataset_parquet(scratch / name, images, row_group_size=rows, **plain)
    containers.plain_zip(
        scratch / "one.zip", {f"{n}.jpg": image for n, image in enumerate(images)}, 0
    )
    os.sync()
    sources = {
        "folder": "folder",
        "one tar": "one.tar",
        "20 tars": "tars",
        "one Parquet, groups of 100": "groups.parquet",
        "one Parquet, one row group": "one.parquet",
        "one zip": "one.zip",
    }
    return {
        name: count / scored(scratch / path, scratch / "out").seconds
        for name, path in sources.items()
    }


def s3_rates(files: list[bytes], count: int, scratch: Path) -> dict[str, float]:
    """The server shares this machine's cores."""
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true"
    )
    with serving() as server:
        bucket, rates = server.new_bucket(), {}
        for number, data in enumerate(islice(cycle(files), count)):
            server.put(f"{bucket}/{number}.jpg", data)
        for name, delay in {"S3 on loopback": 0, "S3, 30 ms more a request": 0.03}.items():
            server.before_request = lambda _, delay=delay: time.sleep(delay)
            rates[name] = count / scored(bucket, scratch / "out").seconds
    return rates


def main() -> None:
    camera = camera_files(parser(__doc__).parse_args().kbd)
    small = resaved(camera, 500)
    cases = [
        ("500 px", small, 2500, s3_rates),
        ("500 px", small, 40_000, local_rates),
        ("camera", camera, 2000, local_rates),
    ]
    rows = [["Images", "Source", "Images/s", "Of the first"]]
    for label, files, count, measure in cases:
        with scratch_folder() as scratch:
            rates = measure(files, count, scratch)
        first = next(iter(rates.values()))
        rows += [
            [f"{count:,} {label}", name, f"{rate:,.0f}", f"{rate / first:.0%}"]
            for name, rate in rates.items()
        ]
    show(rows)


if __name__ == "__main__":
    main()
