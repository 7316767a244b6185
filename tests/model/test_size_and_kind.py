"""`blur_size` and `blur_kind`, from the model to the commands that select by them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

from gpu_blur import Scorer
from gpu_blur.training.synthesis import kernels
from gpu_blur.training.synthesis.optics import blur
from tests.support.commands import run
from tests.support.photos import NAMES, encoded, photo, write


def grey(name="astronaut.png"):
    return np.asarray(photo(name).convert("L"))


def test_the_size_and_kind_of_known_blur(scorer):
    rng, errors, right = np.random.default_rng(0), [], []
    for name in NAMES:
        for family in kernels.FAMILIES:
            size = rng.uniform(1.5, 6)
            verdict = scorer(blur(grey(name), kernels.realistic(family, size, rng)))
            errors.append(abs(verdict.blur_size / size - 1))
            right.append(
                verdict.blur_kind == ("motion" if family in kernels.MOTIONS else "defocus")
            )
    assert np.median(errors) < 0.15 and np.mean(right) > 0.9


def test_a_sharp_photo_has_a_size_and_no_kind_and_a_blank_one_neither(scorer):
    sharp, blank = scorer([grey(), np.zeros((99, 99), np.uint8)])
    assert 0 < sharp.blur_size < 1 and sharp.blur_kind is None
    assert blank.blur_size is blank.blur_kind is None


def test_neither_depends_on_the_threshold_or_the_batch(scorer):
    images = [blur(grey(), kernels.line(length, 1)) for length in (2, 4, 5, 12)]
    expected = [verdict._replace(is_blurred=False) for verdict in scorer(images)]
    assert list(map(Scorer(threshold=1), images)) == expected


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_size_is_in_the_files_own_pixels_however_far_it_is_scaled_down(scorer, kind):
    large = np.asarray(Image.fromarray(grey()).resize((2400, 2400), Image.Resampling.BICUBIC))
    image = Image.fromarray(ndimage.gaussian_filter(large, 14))
    expected = 4 * scorer(encoded(image.reduce(4), "PNG")).blur_size
    assert 10 < scorer(encoded(image, kind)).blur_size == pytest.approx(expected, rel=0.1)


@pytest.fixture
def scores(tmp_path):
    for sigma in (0, 2.5, 6):
        image = Image.fromarray(ndimage.gaussian_filter(grey(), sigma))
        write(tmp_path / f"photos/{sigma}.jpg", encoded(image))
    write(tmp_path / "photos/broken.jpg", b"junk")
    run("score", tmp_path / "photos", "-o", tmp_path / "out", "--threshold=1")
    return tmp_path / "out"


def test_they_reach_every_export_and_explain(scores, tmp_path):
    readers = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": lambda path: pd.read_json(path, lines=True),
    }
    for ending, read in readers.items():
        run("export", scores, "-o", path := tmp_path / f"rows.{ending}")
        rows = read(path).sort_values("path")
        assert rows.blur_kind.fillna("").tolist() == ["", "defocus", "defocus", ""]
        assert rows.blur_size.tolist()[1:3] == pytest.approx([2.5, 6], rel=0.2)
        assert "6.jpg" in run("filter", path, "--list", "--blurred", "--max-blur-size=4").stdout
    text = run("explain", tmp_path / "photos/6.jpg", "-o", tmp_path / "map.png").stdout
    assert f"blur_size {rows.blur_size.iloc[2]:.1f} px, defocus" in text


@pytest.mark.parametrize(
    ("limit", "over"),
    [("1.5", ["2.5.jpg", "6.jpg"]), ("4px", ["6.jpg"]), ("0.8%", ["6.jpg"]), ("20", [])],
)
def test_filter_and_quarantine_take_a_limit(scores, tmp_path, limit, over):
    run("filter", scores, "--to", tmp_path / "clean", "--max-blur-size", limit)
    kept = {path.name for path in (tmp_path / "clean").glob("*.jpg")}
    assert kept == {"0.jpg", "2.5.jpg", "6.jpg"} - set(over)
    run("filter", scores, "--to", tmp_path / "clean", "--max-blur-size=3", status=2)
    away = tmp_path / "away"
    run("quarantine", scores, "--to", away, "--threshold=1", "--max-blur-size", limit, "--yes")
    assert sorted(path.name for path in away.glob("*.jpg")) == over


def test_a_mark_wins_over_the_limit_and_a_bad_limit_is_named(scores, tmp_path):
    marks = write(tmp_path / "marks.csv", b"path,label\nphotos/6.jpg,sharp\n")
    listed = run("filter", scores, "--list", "--blurred", "--max-blur-size=1.5", "--marks", marks)
    assert listed.stdout == f"{tmp_path}/photos/2.5.jpg\n"
    for limit in ("-1", "nan", "2,5", ""):
        done = run("filter", scores, "--list", f"--max-blur-size={limit}", status=2)
        assert "number of pixels" in done.stderr
