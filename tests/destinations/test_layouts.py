"""Each layout is loaded by its real loader, before and after `filter` and `annotate`."""

import json
import shutil
import zipfile

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
import yaml
from PIL import Image
from pycocotools.coco import COCO

from gpu_blur import annotate, filter_images, score
from tests.destinations.test_filter import files_in
from tests.support import containers
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, encoded, sharp_jpeg, write

BLURRED = {"train": {0, 3}, "val": {1}}  # Both splits have the same names.
NUMBERS = range(5)


def image(split, number):
    return (blurred_jpeg if number in BLURRED[split] else sharp_jpeg)(200 + number)


def kept(split):
    return [number for number in NUMBERS if number not in BLURRED[split]]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def both(source):
    """Return the clean set and the annotated one."""
    out, clean, annotated = (source.parent / name for name in ("out", "clean", "annotated"))
    score(source, out)
    for report in (filter_images(out, clean), annotate(out, annotated)):
        assert not report.not_written
    return clean, annotated


def load(folder, *config):
    loaded = datasets.load_dataset(str(folder), *config, cache_dir=str(folder) + "-cache")
    return {name.replace("validation", "val"): list(rows) for name, rows in loaded.items()}


def check_with_datasets(source, *config, number=lambda row: row["n"], scores=lambda row: row):
    folders = [source, source.parent / "clean", source.parent / "annotated"]
    before, clean, annotated = (load(folder, *config) for folder in folders)

    def plain(row):
        own = {k: v for k, v in row.items() if "blur" not in k and k != "__url__"}
        return {k: v.size if isinstance(v, Image.Image) else v for k, v in own.items()}

    assert before.keys() == clean.keys() == annotated.keys()
    for split, rows in before.items():
        assert [plain(row) for row in clean[split]] == [
            plain(row) for row in rows if number(row) in kept(split)
        ]
        assert list(map(plain, annotated[split])) == list(map(plain, rows))
        verdicts = [scores(row)["is_blurred"] for row in annotated[split]]
        assert verdicts == [number(row) in BLURRED[split] for row in rows]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_an_image_folder_with_metadata(source, kind):
    for split in BLURRED:
        for n in NUMBERS:
            write(source / split / f"é/a {n}.jpg", image(split, n))
        rows = [
            {"file_name": f"é/a {n}.jpg", "n": n, "text": f'"{n}",\nlike b.jpg'} for n in NUMBERS
        ]
        frame, path = pd.DataFrame(rows), source / split / f"metadata.{kind}"
        if kind == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(path, index=False)
    both(source)
    check_with_datasets(source)


def test_a_repository_with_a_card_and_two_configs(source):
    features = datasets.Features({"image": datasets.Image(), "n": datasets.Value("int64")})
    head = {"license": "cc0-1.0", "configs": [], "dataset_info": []}
    for config, splits in {"big": ["train", "val"], "small": ["val"]}.items():
        for split in splits:
            for shard, numbers in enumerate([NUMBERS[:1], NUMBERS[1:]]):
                rows = [{"image": {"bytes": image(split, n)}, "n": n} for n in numbers]
                path = source / config / f"{split}-0000{shard}-of-00002.parquet"
                datasets.Dataset.from_list(rows, features).to_parquet(path)
        files = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        sizes = [{"name": split, "num_bytes": 1, "num_examples": 5} for split in splits]
        head["configs"].append({"config_name": config, "data_files": files})
        info = {"config_name": config, "features": features._to_yaml_list(), "splits": sizes}
        head["dataset_info"].append(info)
    card = f"---\n# a comment\n{yaml.dump(head, sort_keys=False)}---\n# Set\nnum_examples: 5\n"
    write(source / "README.md", card.encode())
    write(source / "LICENSE.txt", b"free")
    clean, _ = both(source)
    for config in ("big", "small"):
        check_with_datasets(source, config)
    expected = card.replace("examples: 5", "examples: 3", 1).replace(
        "examples: 5", "examples: 4", 2
    )
    assert (clean / "README.md").read_text() == expected and (clean / "LICENSE.txt").exists()


def test_a_saved_data_set_is_annotated(source):
    rows = [{"views": [{"bytes": image("train", n)} for n in NUMBERS]}]
    features = datasets.Features({"views": datasets.List(datasets.Image())})
    datasets.Dataset.from_list(rows, features).save_to_disk(source)
    (row,) = datasets.load_from_disk(both(source)[1])
    assert row["is_blurred"] == [n in BLURRED["train"] for n in NUMBERS]


def test_shards_with_sizes_and_companions(source):
    shards = {"train-0.tar": [0], "train-1.tar": [1, 2], "train-2.tar": [3], "train-3.tar": [4]}
    for name, numbers in (shards | {"val-0.tar": NUMBERS}).items():
        with webdataset.TarWriter(str(source / name)) as tar:
            for n in numbers:
                sample = {"jpg": image(name[:-6], n), "json": {"n": n}, "caption": b"a"}
                tar.write({"__key__": f"{n:03}", **sample})
    write(source / "sizes.json", json.dumps({k: len(v) for k, v in shards.items()}).encode())
    clean, annotated = both(source)
    check_with_datasets(
        source, number=lambda row: row["json"]["n"], scores=lambda row: row["blur.json"]
    )
    sizes = json.loads((clean / "sizes.json").read_text())
    assert sizes == {"train-1.tar": 2, "train-2.tar": 0, "train-3.tar": 1}
    samples = webdataset.WebDataset(str(clean / "train-{1..3}.tar"), shardshuffle=False)
    assert [int(sample["__key__"]) for sample in samples] == kept("train")
    first, *_ = webdataset.WebDataset(str(annotated / "train-0.tar"), shardshuffle=False).decode()
    assert first["blur.json"]["blur_score"] > 0.9


def test_a_companion_table_gains_the_scores(source):
    containers.webdataset_tar(source / "00000.tar", [image("val", n) for n in NUMBERS])
    pq.write_table(pa.table({"key": range(6)}), source / "00000.parquet")
    verdicts = pq.read_table(both(source)[1] / "00000.parquet")["is_blurred"].to_pylist()
    assert verdicts == [False, True, False, False, False, None]


def write_coco(source):
    for split in BLURRED:
        for n in NUMBERS:
            write(source / f"images/{split}2017/{n}.jpg", image(split, n))
        content = {
            "info": {"year": 2017},
            "annotations": [{"id": n, "image_id": 10 + n % 5, "category_id": 1} for n in range(9)],
            "images": [{"id": 10 + n, "file_name": f"{n}.jpg"} for n in NUMBERS],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        }
        write(source / f"annotations/instances_{split}2017.json", json.dumps(content).encode())


def check_coco(source, clean):
    for split in BLURRED:
        old, new = (
            COCO(own / f"annotations/instances_{split}2017.json") for own in (source, clean)
        )
        assert new.imgs == {10 + n: old.imgs[10 + n] for n in kept(split)}
        assert new.anns == {k: v for k, v in old.anns.items() if v["image_id"] in new.imgs}
        assert new.cats == old.cats and new.dataset["info"] == old.dataset["info"]
        assert files_in(clean / f"images/{split}2017") == [f"{n}.jpg" for n in kept(split)]


def test_coco(source):
    write_coco(source)
    write(source / "annotations/captions.json", b'{"3.jpg": "a cat"}')
    clean, annotated = both(source)
    check_coco(source, clean)
    images = COCO(annotated / "annotations/instances_val2017.json").imgs
    assert [own["is_blurred"] for own in images.values()] == [n == 1 for n in NUMBERS]
    message = run("filter", source.parent / "out", "--to", clean).stderr
    assert "captions.json names 1 dropped" in message and "1 copied, 2 rewritten" in message


@pytest.mark.parametrize("kind", ["zip", "tar", "beside"])
def test_coco_in_or_beside_an_archive(source, tmp_path, kind):
    write_coco(unpacked := tmp_path / "unpacked")
    if kind == "beside":
        shutil.copytree(unpacked / "annotations", source / "annotations")
        shutil.make_archive(source / "set", "zip", unpacked, "images")
    else:
        shutil.make_archive(source / "set", kind, unpacked)
    clean, annotated = both(source)
    shutil.unpack_archive(next(clean.glob("set.*")), clean)
    check_coco(unpacked, clean)
    if kind == "zip":
        with zipfile.ZipFile(annotated / "set.zip") as file:
            assert len(pd.read_csv(file.open("blur_scores.csv"))) == 10


def test_an_index_that_fits_two_folders_is_not_guessed(source):
    write_coco(source)
    (source / "annotations/instances_val2017.json").rename(source / "annotations/x.json")
    score(source, source.parent / "out")
    (problem,) = filter_images(source.parent / "out", source.parent / "clean").not_written
    assert "x.json (its names fit both" in problem


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo(source, layout):
    def names(kind, split, numbers):
        ending = "jpg" if kind == "images" else "txt"
        return [f"{layout.format(kind=kind, split=split)}/{n}.{ending}" for n in numbers]

    def lists(top, numbers):
        return {
            "train.txt": "".join(
                f"./{own}\r\n" for own in names("images", "train", numbers("train"))
            ),
            "val.txt": "".join(f"{top}/{own}\n" for own in names("images", "val", numbers("val"))),
            "darknet.txt": "".join(
                f"data/{own}\n" for own in names("images", "val", numbers("val"))
            ),
            "data.yaml": "train: train.txt\nval: val.txt\nnames: [cat]\n",
        }

    for split in BLURRED:
        for n in NUMBERS:
            write(source / names("images", split, [n])[0], image(split, n))
            write(source / names("labels", split, [n])[0], b"0 0.5 0.5 0.1 0.%d\n" % n)
    for name, text in lists(source, lambda _: NUMBERS).items():
        write(source / name, text.encode())
    clean, _ = both(source)
    expected = lists(clean, kept)
    assert {name: (clean / name).read_bytes().decode() for name in expected} == expected
    files = [f for kind in ("images", "labels") for s in BLURRED for f in names(kind, s, kept(s))]
    assert files_in(clean) == sorted([*files, *expected])


@pytest.mark.parametrize("is_tar", [False, True])
def test_voc_and_its_masks(source, tmp_path, is_tar):
    voc = (tmp_path / "unpacked" if is_tar else source) / "VOC2012"
    soft = np.tile(np.linspace(0, 255, 99, dtype=np.uint8), (99, 1))
    masks = [soft, np.uint8(soft > 99) * 255, soft * 0, np.uint8(soft > 99) * 255, soft]
    for n in NUMBERS:
        write(voc / f"JPEGImages/07_{n}.jpg", image("train", n))
        write(voc / f"Annotations/07_{n}.xml", b"<filename>07_%d.jpg</filename>" % n)
        write(voc / f"SegmentationClass/07_{n}.png", encoded(Image.fromarray(masks[n]), "PNG"))
    write(voc / "ImageSets/Main/cat_train.txt", b"".join(b"07_%d -1\n" % n for n in NUMBERS))
    if is_tar:
        shutil.make_archive(source / "voc", "tar", voc.parent, voc.name)
    score(source, tmp_path / "out")
    report = filter_images(tmp_path / "out", clean := tmp_path / "clean", worst=40)
    assert +report.counts == {"kept": 3, "dropped": 2, "masks": 5}
    if is_tar:
        shutil.unpack_archive(clean / "voc.tar", clean)
    forms = ["Annotations/07_{}.xml", "JPEGImages/07_{}.jpg", "SegmentationClass/07_{}.png"]
    expected = [form.format(n) for form in forms for n in kept("train")]
    assert files_in(clean / "VOC2012") == sorted([*expected, "ImageSets/Main/cat_train.txt"])
    assert (
        clean / "VOC2012/ImageSets/Main/cat_train.txt"
    ).read_text() == "07_1 -1\n07_2 -1\n07_4 -1\n"


def test_class_folders_keep_their_numbers(source):
    folder = pytest.importorskip("torchvision.datasets")
    for name, numbers in {"ant": [0], "mask": [1, 3], "no_mask": [1], "with_mask": [3, 4]}.items():
        for n in numbers:
            write(source / name / f"{n}.jpg", image("train", n))
    write(source / "no_mask/junk.jpg", b"junk")
    (source / "bee").mkdir()
    clean, annotated = both(source)
    old, new, whole = (
        [
            (path[len(str(top)) :], label)
            for path, label in folder.ImageFolder(top, allow_empty=True).samples
        ]
        for top in (source, clean, annotated)
    )
    assert new == [own for own in old if own[0][-5] in "14"] and whole == old
    assert pd.read_csv(annotated / "blur_scores.csv").is_blurred.sum() == 3


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("id,label\n", "{n},7\n", "utf-8"),
        ("Labels of the set\r\n\r\nlabel;image\r\n", '"1;5";{n}.jpg\r\n', "utf-8-sig"),
        ("", "train\\{n}.jpg\tcat\n", "utf-16"),
    ],
)
def test_a_table_of_labels_keeps_its_form(source, header, line, encoding):
    def table(numbers):
        return (header + "".join(line.format(n=n) for n in numbers)).encode(encoding)

    for n in NUMBERS:
        write(source / f"train/{n}.jpg", image("train", n))
    write(source / "train.csv", table(NUMBERS))
    assert (both(source)[0] / "train.csv").read_bytes() == table(kept("train"))
