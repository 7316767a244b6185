import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from PIL import Image, ImageFile

from gpu_blur.decode import limits
from tests.decode.test_formats import SAVERS, dng, inserted, patched
from tests.support.photos import blurred, encoded, photo, tiff

# Their first picture is whole long before the file ends.
_MORE_THAN_ONE = ("multi-picture", "trailer", "animated", "pages", "gif", "preview")


@pytest.mark.parametrize("name", [n for n in SAVERS if not n.endswith(_MORE_THAN_ONE)])
def test_a_truncated_image_is_unreadable(scorer, name):
    data = bytes(SAVERS[name](photo("chelsea.png")))
    for share in (0.02, 0.5, 0.9):
        verdict = scorer(data[: int(len(data) * share)])
        assert (verdict.status, verdict.blur_score, verdict.is_blurred) == (
            "unreadable",
            None,
            None,
        ), share
        assert verdict.error


def damaged_jpegs():
    whole, progressive = encoded(photo()), encoded(photo(), progressive=True)
    half = len(whole) // 2
    return {
        "a zeroed block": whole[:half] + bytes(4096) + whole[half + 4096 :],
        "a zeroed tail": whole[:half] + bytes(half) + b"\xff\xd9",
        "a download that was never filled in": whole[:half] + bytes(half),
        "cut, and ended again": whole[:half] + b"\xff\xd9",
        "cut behind a harmless quirk": inserted(whole, b"\xff\xdb", b"abc")[:half] + b"\xff\xd9",
        "cut between two scans": progressive[: progressive.rindex(b"\xff\xda")],
    }


@pytest.mark.parametrize("name", damaged_jpegs())
def test_a_damaged_jpeg_is_not_scored_on_what_is_left(scorer, name):
    assert scorer(damaged_jpegs()[name])[:5:4] == ("unreadable", 512)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "TIFF", "PPM"])
def test_truncation_is_seen_where_the_caller_has_told_pillow_to_ignore_it(
    scorer, monkeypatch, kind
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded(photo(), kind)
    assert [scorer(data).status, scorer(data[: len(data) // 2]).status] == ["ok", "unreadable"]
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_constant_image_is_blank(scorer, level):
    grainy = np.clip(level + np.random.default_rng(0).integers(-1, 2, (90, 120)), 0, 255).astype(
        np.uint8
    )
    for image in (
        encoded(Image.new("RGB", (120, 90), (level,) * 3)),
        grainy,
        np.full((90, 120), level / 255),
    ):
        assert scorer(image)[:6:2] == ("blank", None, 120)


def test_faint_or_sparse_content_is_not_blank(scorer):
    assert scorer(blurred(photo(), 60)).is_blurred is True
    page = np.full((1000, 1000), 255, np.uint8)
    page[500, 500:520] = 0
    assert scorer(page).status == "ok"


def test_no_score_is_nan(scorer):
    pixels = np.asarray(photo(), np.float32) / 255
    pixels[:9], pixels[9:12], pixels[12] = np.nan, np.inf, -np.inf
    assert 0 <= scorer(pixels).blur_score < 0.5
    assert scorer(pixels * np.nan).status == "blank"


def test_the_smallest_size(scorer):
    assert scorer(encoded(photo().resize((31, 500))))[:5:4] == ("too_small", 31)
    assert scorer(encoded(photo().resize((32, 32)))).status == "ok"


def claims(side):
    small = photo().resize((64, 64))
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    lying_tiff = tiff(np.asarray(small))
    for tag in (256, 257):
        lying_tiff = patched(lying_tiff, struct.pack("<HHI", tag, 4, 1), 8, struct.pack("<I", side))
    return [
        patched(encoded(small), b"\xff\xc0", 5, struct.pack(">HH", side, side)),
        patched(encoded(small, "PNG"), b"IHDR", 0, header + struct.pack(">I", zlib.crc32(header))),
        patched(encoded(small, "BMP"), b"BM", 18, struct.pack("<ii", side, side)),
        patched(encoded(small, "GIF"), b"GIF", 6, struct.pack("<HH", side, side)),
        lying_tiff,
    ]


def test_too_large_comes_from_the_header(scorer):
    assert {verdict[:5:4] for verdict in scorer(claims(60000))} == {("too_large", 60000)}


def test_a_file_past_the_byte_limit_is_not_read(scorer, tmp_path):
    for name, kind in [("a.jpg", "JPEG"), ("a.png", "PNG")]:
        with open(tmp_path / name, "wb") as file:
            file.write(encoded(photo(), kind))
            file.truncate(2**36)
        assert scorer(tmp_path / name).status == "too_large"


@pytest.mark.parametrize(
    ("size", "kind"), [((16384, 12288), "JPEG"), ((30000, 4000), "PNG"), ((16384, 12288), "TIFF")]
)
def test_the_largest_ordinary_photos(scorer, size, kind):
    image = photo().convert("L").resize(size, Image.Resampling.NEAREST)
    options = {"PNG": {"compress_level": 1}, "TIFF": {"compression": "tiff_lzw"}}.get(kind, {})
    verdict = scorer(encoded(image, kind, **options))
    assert (verdict.status, verdict.width, verdict.height) == ("ok", *size)


@pytest.mark.parametrize(
    "name", ["jpeg", "png", "tiff lzw", "tiff 16", "webp", "heic", "jpeg xl", "raw, developed"]
)
def test_a_decoder_waits_while_another_huge_image_is_decoded(scorer, monkeypatch, name):
    data = bytes({**SAVERS, "raw, developed": dng}[name](photo("chelsea.png")))
    assert scorer(data).status == "ok"
    monkeypatch.setattr(limits, "HUGE_PIXELS", 1000)
    with ThreadPoolExecutor(1) as other:
        with limits.memory_for(100, 100):
            waiting = other.submit(scorer, data)
            assert not wait([waiting], 0.5).done
        assert waiting.result().status == "ok"


def test_postscript_starts_no_program(scorer, monkeypatch):
    eps = encoded(photo(), "EPS")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a program was run"))
    assert scorer(eps)[:2] == ("unreadable", "unsupported format: PostScript (EPS)")


def test_fuzzed_images_and_containers_each_get_a_row_under_a_memory_cap(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.decode.fuzz", tmp_path, "0"], check=True, timeout=600
    )
