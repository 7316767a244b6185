"""Times `filter`, `annotate` and `export --keep` on large data sets, with their peak memory.

COCO's 100,000 images must be filtered in under 2 GB, and ten times a tar set's samples must cost
no more memory.
"""

import io
import json
import random
import shutil
import tarfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench import runner
from bench.tables import NamedTables, Row, measured
from bench.timing import cost_of
from gpu_blur import storage
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.results.schema import SCHEMA

# These commands never decode, so the rows are made up and an image is any 2 kB.
IMAGE = bytes(2000)
Images = list[tuple[Path, str | None]]


def coco(folder: Path, count: int) -> Images:
    """Write as many polygons per image as COCO's training set has."""
    (folder / "annotations").mkdir(parents=True)
    (folder / "train").mkdir()
    paths = [folder / f"train/{number:012}.jpg" for number in range(count)]
    for path in paths:
        path.write_bytes(IMAGE)
    polygon = json.dumps([[round(random.uniform(0, 640), 2) for _ in range(56)]])
    with open(folder / "annotations/instances_train.json", "w") as file:
        images = [{"id": number, "file_name": path.name} for number, path in enumerate(paths)]
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for number in range(int(7.3 * count)):
            fields = f'"id": {number}, "image_id": {number % count}, "segmentation": {polygon}'
            file.write(f'{", " * bool(number)}{{{fields}, "bbox": [1.5, 2.5, 30.5, 40.5]}}')
        file.write("]}")
    (folder / "cover.jpg").write_bytes(IMAGE)  # Exported rows show the set's top only in this way.
    return [(path, None) for path in [*paths, folder / "cover.jpg"]]


def tars(folder: Path, count: int, per_tar: int) -> Images:
    """Write WebDataset shards with an image and a JSON file per sample."""
    folder.mkdir()
    images: Images = []
    for start in range(0, count, per_tar):
        path = folder / f"{start:09}.tar"
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in range(start, min(start + per_tar, count)):
                images.append((path, f"{number:09}.jpg"))
                for ending, data in {"jpg": IMAGE, "json": b'{"id": %d}' % number}.items():
                    member = tarfile.TarInfo(f"{number:09}.{ending}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return images


def write_rows(images: Images, out: Path) -> None:
    """Write an exported file in which every tenth image is blurred."""
    entries = {path: storage.entry_of(str(path)) for path in dict(images)}
    rows = (
        {"path": str(path), "member": member, "status": "ok", "size": entries[path].size}
        | {"blur_score": float(number % 10 == 0), "is_blurred": number % 10 == 0}
        for number, (path, member) in enumerate(images)
    )
    pq.write_table(pa.Table.from_pylist(list(rows), SCHEMA), out, row_group_size=10_000)


def measure(options: Namespace) -> NamedTables:
    """Yield the table `sets`."""
    large = round(100_000 * options.scale)
    sets = [("COCO", coco, large)]
    for name, per_tar in {"Tars of 10,000": 10_000, "One tar": 2**31}.items():
        sets += [(name, partial(tars, per_tar=per_tar), n) for n in (large // 5, 2 * large)]
    table = []
    for name, write, count in sets:
        with scratch_folder() as scratch:
            write_rows(write(scratch / "in", count), out := scratch / "rows.parquet")
            row: Row = {"Set": name, "Images": measured(count)}
            for command in ("filter", "annotate"):
                cost = cost_of(command, out, "--to", scratch / "copy")
                if (
                    name == "COCO"
                    and not (scratch / "copy/annotations/instances_train.json").exists()
                ):
                    raise RuntimeError(f"{command} has not written the annotations")
                shutil.rmtree(scratch / "copy")
                row[f"{command}, s"] = measured(cost.seconds, ".1f")
                row[f"{command}, MB"] = measured(cost.mb)
            row["export --keep, s"] = "no such column"
            if name != "COCO":
                cost = cost_of("export", out, "-o", scratch / "kept.parquet", "--keep=id")
                row["export --keep, s"] = measured(cost.seconds, ".1f")
            table.append(row)
    yield "sets", table


if __name__ == "__main__":
    runner.run(runner.make_parser(__doc__, kbd=False, scale=True), measure)
