"""Parquet and Arrow files."""

import random
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_blur import UsageError, score
from gpu_blur.sources.reading import read_shard
from tests.support.commands import run
from tests.support.containers import arrow_file, image_cell
from tests.support.photos import blurred_jpeg, sharp_jpeg, write
from tests.support.reading import contents, copied, read, slices_of

SHARP, BLURRED = sharp_jpeg(), blurred_jpeg()
IMAGE = datasets.Image(decode=False)


@pytest.fixture(params=["parquet", "arrow"])
def saved(request, tmp_path):
    """Saves rows with `datasets`, and returns the file."""

    def save(columns, features):
        data = datasets.Dataset.from_dict(columns, datasets.Features(features))
        if request.param == "parquet":
            data.to_parquet(tmp_path / "a.parquet")
            return tmp_path / "a.parquet"
        data.save_to_disk(tmp_path / "a")
        return next((tmp_path / "a").glob("*.arrow"))

    return save


def clean(path, tmp_path, image_key=None):
    """Drop the blurred images, and return the columns of the copy as `datasets` reads them."""
    copy, lost = copied(path, tmp_path / "copy", lambda data: data != BLURRED, image_key)
    assert not lost
    if copy.suffix == ".arrow":
        return datasets.Dataset.from_file(str(copy)).to_dict()
    return datasets.Dataset.from_parquet(str(copy), cache_dir=str(tmp_path / "cache")).to_dict()


def cells(*images):
    return [image and image_cell(image) for image in images]


def test_lists_of_images(saved, tmp_path):
    rows = [cells(BLURRED, SHARP), [], cells(BLURRED), None, cells(SHARP, None)]
    features = {"views": datasets.List(IMAGE), "n": datasets.Value("int64")}
    path = saved({"views": rows, "n": range(5)}, features)
    expected = {"0/0": BLURRED, "0/1": SHARP, "2/0": BLURRED, "4/0": SHARP}
    expected["4/1"] = "missing: the row holds no image bytes"
    assert read(path, 3) == (list(expected.items()), {"row with no image": 2})
    assert score(path).counts == {"ok": 4, "missing": 1}  # It is not taken for a list of paths.
    assert clean(path, tmp_path) == {"views": [cells(SHARP), [], None, rows[4]], "n": [0, 1, 3, 4]}


def test_images_keep_their_place_beside_another_list(saved, tmp_path):
    columns = {"images": [cells(BLURRED, SHARP)], "captions": [["a", "b"]]}
    features = {"images": datasets.List(IMAGE), "captions": datasets.List(datasets.Value("string"))}
    assert clean(saved(columns, features), tmp_path) == columns | {"images": [cells(None, SHARP)]}


def test_an_image_inside_a_struct(saved, tmp_path):
    rows = [{"id": n, "shot": cell} for n, cell in enumerate(cells(BLURRED, SHARP))]
    path = saved({"item": rows}, {"item": {"id": datasets.Value("int64"), "shot": IMAGE}})
    assert contents(path) == {"0": BLURRED, "1": SHARP}
    assert clean(path, tmp_path) == {"item": rows[1:]}


def test_a_choice_among_fields(saved, tmp_path):
    pair = [{"left": cell} for cell in cells(SHARP, BLURRED)]
    columns = {"pair": pair, "more": [cells(BLURRED), cells(SHARP, BLURRED)]}
    path = saved(columns, {"pair": {"left": IMAGE}, "more": datasets.List(IMAGE)})
    with pytest.raises(UsageError, match=r"among pair\.left, more"):
        read(path)
    assert list(contents(path, 2, "pair.left")) == ["0", "1"]
    assert list(contents(path, 2, "more")) == ["0/more/0", "1/more/0", "1/more/1"]
    assert list(contents(path, 2, "*"))[:2] == ["0/pair.left", "0/more/0"]
    assert clean(path, tmp_path / "1", "pair") == {name: own[:1] for name, own in columns.items()}
    assert clean(path, tmp_path / "2", "more") == {"pair": pair[1:], "more": [cells(SHARP)]}
    everything = {"pair": [pair[0], {"left": None}], "more": [[], cells(SHARP)]}
    assert clean(path, tmp_path / "3", "*") == everything


def test_rows_with_only_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("here.jpg", "beside.jpg", "gone.jpg"):
        write(tmp_path / name, SHARP)
    paths = [str(write(tmp_path / "b.jpg", BLURRED)), "here.jpg", "beside.jpg", "gone.jpg"]
    data = datasets.Dataset.from_dict({"shot": paths}).cast_column("shot", IMAGE)
    data.to_parquet(path := tmp_path / "data/a.parquet")
    (tmp_path / "beside.jpg").rename(tmp_path / "data/beside.jpg")
    (tmp_path / "gone.jpg").unlink()
    assert pq.read_table(path)["shot"][0].as_py()["bytes"] is None
    found = contents(path)
    assert found.pop("3").endswith("data/gone.jpg: no such file")
    assert found == {"0": BLURRED, "1": SHARP, "2": SHARP}
    kept = [image_cell(SHARP, "here.jpg"), image_cell(SHARP, "beside.jpg")]
    assert clean(path, tmp_path) == {"shot": [*kept, image_cell(None, "gone.jpg")]}


def test_a_rerun_follows_the_files_that_rows_name(tmp_path):
    table = pa.table({"image": [image_cell(None, "a.jpg"), image_cell(None, "b.jpg")]})
    pq.write_table(table, path := tmp_path / "a.parquet")

    def rerun():
        summary = score(path, tmp_path / "out")
        return summary.table()["is_blurred"].to_pylist(), summary.scored_now

    assert rerun()[0] == [None, None]  # as if their disk were not mounted
    write(tmp_path / "a.jpg", SHARP)
    write(tmp_path / "b.jpg", BLURRED)
    assert rerun() == ([False, True], 2)
    assert rerun() == rerun() == ([False, True], 0)
    write(tmp_path / "a.jpg", BLURRED)
    assert rerun()[0] == [True, True]


def test_a_path_on_another_store_is_fetched_only_on_request(tmp_path):
    import fsspec

    fsspec.filesystem("memory").pipe("/tables/a.jpg", SHARP)
    table = pa.table({"image": [image_cell(None, "memory://tables/a.jpg")]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert "--image-key" in contents(path)["0"]
    assert contents(path, 1, "image") == {"0": SHARP}


@pytest.mark.parametrize("shape", ["flat", "typed", "list", "delta"])
def test_a_repeated_value_needs_little_memory(tmp_path, shape):
    image, count = SHARP + random.Random(0).randbytes(500_000), 2000
    column = pa.DictionaryArray.from_arrays(pa.array([0] * count), pa.array([image]))
    options = {"store_schema": shape == "typed"}
    if shape == "list":
        column = pa.ListArray.from_arrays([0, count], column)
    elif shape == "delta":
        column = pa.chunked_array([pa.array([image] * 10)] * (count // 10))
        options |= {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"data": column}), tmp_path / "a.parquet", **options)
    (shard,), before = slices_of(tmp_path / "a.parquet"), pa.total_allocated_bytes()
    used = [pa.total_allocated_bytes() - before for _, data in read_shard(shard) if data == image]
    assert len(used) == count and max(used) < count * len(image) / 3


def test_other_bytes_are_not_images(tmp_path):
    hashes = [b"BM" + bytes(30), *(random.Random(n).randbytes(32) for n in range(20))]
    table = pa.table({"sha256": hashes, "data": [None] * 20 + [SHARP]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10)
    assert contents(tmp_path / "a.parquet")["20"] == SHARP


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.field("item", pa.binary(), nullable=False), 2),
        pa.large_list(pa.large_binary()),
        pa.list_(pa.binary_view()),
    ],
)
def test_other_types_of_list(tmp_path, kind):
    text = pa.array(["a", "b"], pa.string_view())
    table = pa.table({"images": pa.array([[BLURRED, SHARP], [BLURRED] * 2], kind), "text": text})
    pq.write_table(table, tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", arrow_file(tmp_path / "a.arrow", table)):
        copy, _ = copied(path, tmp_path / "copy", lambda data: data == SHARP)
        images = [data for data in contents(copy).values() if data and isinstance(data, bytes)]
        assert images == [SHARP]


def test_a_copy_loses_only_the_damaged_row_group(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"jpg": [SHARP] * 6}), path, row_group_size=2)
    start, data = (
        pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset,
        path.read_bytes(),
    )
    path.write_bytes(data[:start] + b"\xff" * 30 + data[start + 30 :])
    copy, (lost,) = copied(path, tmp_path / "copy", bool)
    assert lost.startswith("rows 2 to 3 (damaged") and pq.read_metadata(copy).num_rows == 4


def test_arrow_with_compression_and_dictionaries(tmp_path):
    table = pa.table({"jpg": [SHARP, BLURRED] * 3, "label": pa.array("ababab").dictionary_encode()})
    for new in (pa.ipc.new_stream, pa.ipc.new_file):
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with new(str(path := tmp_path / "a.arrow"), table.schema, options=options) as writer:
            writer.write_table(table, 2)
        assert list(contents(path, 4).values()) == [SHARP, BLURRED] * 3
        copy, _ = copied(path, tmp_path / "copy", lambda data: data == SHARP)
        opened = (pa.ipc.open_file if new is pa.ipc.new_file else pa.ipc.open_stream)(str(copy))
        assert opened.read_all().to_pydict() == {"jpg": [SHARP] * 3, "label": ["a"] * 3}


def test_a_truncated_arrow_stream_keeps_its_whole_batches(tmp_path):
    path = arrow_file(tmp_path / "a.arrow", pa.table({"jpg": [SHARP] * 6}), 2)
    found = contents(write(path, path.read_bytes()[:-500]), 3)
    assert found.pop(None) == "unreadable: damaged arrow: it is truncated"
    assert found == dict.fromkeys("0123", SHARP)


def test_a_saved_data_set_is_scored_once_and_filtered(tmp_path):
    def split(*images):
        features = datasets.Features({"image": datasets.Image(), "n": datasets.Value("int64")})
        return datasets.Dataset.from_dict({"image": images, "n": range(len(images))}, features)

    splits = {"train": split(BLURRED, BLURRED, SHARP, BLURRED), "test": split(SHARP, BLURRED)}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "in", num_shards={"train": 2, "test": 1})
    shutil.copy(next((tmp_path / "in/test").glob("*.arrow")), tmp_path / "in/test/cache-0f.arrow")
    assert score(tmp_path / "in", tmp_path / "out").counts == {"ok": 6}
    run("filter", tmp_path / "out", "--to", tmp_path / "clean")
    loaded = datasets.load_from_disk(tmp_path / "clean")
    found = {name: [(row["n"], row["image"].width) for row in own] for name, own in loaded.items()}
    assert found == {"train": [(2, 256)], "test": [(0, 256)]}
