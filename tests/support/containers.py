"""Containers, written by the libraries that users write them with."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.photos import small_jpegs


def webdataset_tar(path, images, **extra_fields):
    import webdataset

    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file, webdataset.TarWriter(file, compress=path.suffix == ".gz") as tar:
        for number, image in enumerate(images):
            sample = {"jpg": image, "txt": f"caption {number}", "json": {"n": number}}
            tar.write({"__key__": f"{number:05}", **sample, **extra_fields})
    return path


def plain_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def plain_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


def hugging_face_parquet(path, images):
    import datasets

    rows = {"image": [{"bytes": data, "path": None} for data in images]}
    rows["label"] = list(range(len(rows["image"])))
    features = datasets.Features({"image": datasets.Image(), "label": datasets.Value("int64")})
    datasets.Dataset.from_dict(rows, features).to_parquet(path)
    return path


def img2dataset_parquet(path, images, **options):
    images = list(images)
    keys = [f"{number:05}" for number in range(len(images))]
    pq.write_table(pa.table({"key": keys, "jpg": pa.array(images, pa.binary())}), path, **options)
    return path


def one_of_each(folder, count=12):
    images = list(small_jpegs(count))
    named = {f"{number:05}.jpg": image for number, image in enumerate(images)}
    return [
        webdataset_tar(folder / "a.tar", images),
        webdataset_tar(folder / "b.tar.gz", images),
        plain_zip(folder / "c.zip", named),
        img2dataset_parquet(folder / "d.parquet", images, row_group_size=5),
    ]
