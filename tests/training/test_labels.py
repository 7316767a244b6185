import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_blur import UsageError
from gpu_blur.sources.label_tables import label_from_name
from gpu_blur.training.labels import image_labels, read_labels
from tests.support.containers import plain_zip
from tests.support.photos import sharp_jpeg, write


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "sharp Clear not_blurry unblurred NotBlurred no-blur sharp-photos in_focus".split(),
            False,
        ),
        (
            "blurred BLURRY motion_blur defocused_blurred not_sharp out-of-focus unclear".split(),
            True,
        ),
        (
            "sharpe nuclear blurb sharp_vs_blurred blur_dataset gpu_blur good focus 2020".split(),
            None,
        ),
    ],
)
def test_names_are_labelled_by_whole_words(names, expected):
    assert {name: label_from_name(name) for name in names} == dict.fromkeys(names, expected)


def test_the_nearest_folder_decides(tmp_path):
    for name in ("blur_dataset/sharp/a.jpg", "blurred/clear/b.jpg", "sharp/blurry/2020/c.jpg"):
        write(tmp_path / name, b"")
    plain_zip(tmp_path / "z.zip", {"sharp/d.jpg": b"", "motion_blur/e.jpg": b""})
    assert [label.is_blurred for label in image_labels(read_labels([tmp_path]))] == [
        False,
        True,
        False,
        False,
        True,
    ]


def test_a_folder_with_no_label_lists_what_is_accepted(tmp_path):
    data = write(tmp_path / "blurred/data/good/a.jpg", b"").parents[1]
    with pytest.raises(UsageError, match=r"good/a.jpg.*sharp, clear, unblurred.*motion_blur"):
        read_labels([data])


@pytest.mark.parametrize(
    "content",
    [
        b"path,label\na.jpg,sharp\nb.jpg,blurred\n",
        b"\xef\xbb\xbfMy labels;\r\n;\r\nLabel;File Name\r\n"
        b" SHARP ;a.jpg\r\n;\r\nBlurry;b.jpg\r\n;c.jpg\r\n",
        b"image\tis_blurred\na.jpg\tFALSE\nb.jpg\tTRUE\n",
        b"file,is_sharp\na.jpg,1\nb.jpg,0\n",
        b"a.jpg,0\nb.jpg,1\n",
        b"shot,verdict,n\na.jpg,clear,5\nb.jpg,motion blur,6\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    labels = read_labels([write(tmp_path / "labels.csv", content)])
    assert {path: own[None].is_blurred for path, own in labels.from_tables.items()} == {
        str(tmp_path / "a.jpg"): False,
        str(tmp_path / "b.jpg"): True,
    }


def test_a_parquet_table(tmp_path):
    pq.write_table(
        pa.table({"path": ["a.jpg", "b.jpg"], "is_blurred": [False, True]}), tmp_path / "l.parquet"
    )
    assert [label.is_blurred for label in image_labels(read_labels([tmp_path / "l.parquet"]))] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\na.jpg,sharp\nb.jpg,so-so\n", "line 3: the label 'so-so'"),
        (b"path,label\na.jpg,sharp\na.jpg,blurred\n", "both sharp and blurred"),
        (b"path,size\na.jpg,1\n", "no column of labels"),
        (b"path,label\n", "no labelled image"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_labels([write(tmp_path / "labels.csv", content)])


def test_a_folder_does_not_label_the_masks_of_a_table(tmp_path):
    cells = [{"bytes": sharp_jpeg(), "path": None}] * 3
    (tmp_path / "sharp").mkdir()
    table = pa.table({"image": cells, "right_image": cells, "mask": cells})
    pq.write_table(table, tmp_path / "sharp/a.parquet")
    plain_zip(tmp_path / "sharp/b.zip", {"1/mask/a.jpg": sharp_jpeg()}, 0)  # a class of that name
    assert len(image_labels(read_labels([tmp_path]))) == 2 * 3 + 1
