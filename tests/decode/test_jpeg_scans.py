"""A JPEG is scored exactly when its scans hold all its pixels."""

import re
import struct
from functools import cache

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from gpu_blur.decode import DecodeOptions, decode
from gpu_blur.decode.jpeg_header import END, read_header, segments
from gpu_blur.decode.jpeg_plan import BLOCKS, plan_files
from gpu_blur.decode.jpeg_repair import repaired
from tests.decode.jpeg_edits import DAMAGE, before_end, before_restarts, junk, samsung_panorama
from tests.decode.test_formats import deep, inserted, patched
from tests.support.photos import blurred, encoded, photo

HUFFMAN_TABLES = 0xC4


def without(data, unwanted):
    kept = [data[start:stop] for marker, start, stop in segments(data) if marker != unwanted]
    return data[:2] + b"".join(kept) + data[read_header(data).scan_start :]


def scan_per_component(image):
    """Join three grey JPEGs, which have the same tables, into one with three scans."""
    planes = [encoded(plane) for plane in image.convert("YCbCr").split()]
    frame, first_scan = read_header(planes[0]).frame_start, planes[0].index(b"\xff\xda")
    components = b"\1\x11\0\2\x11\0\3\x11\0"
    head = b"\xff\xc0" + struct.pack(">HBHHB", 17, 8, image.height, image.width, 3) + components
    scans = [
        patched(plane[first_scan:-2], b"\xff\xda", 5, bytes([number]))
        for number, plane in enumerate(planes, 1)
    ]
    return planes[0][:frame] + head + planes[0][frame + 13 : first_scan] + b"".join(scans) + END


def odd_subsampling(image):
    """Declare the four luma blocks of each 4:2:0 MCU as one column. The picture is shuffled."""
    return patched(encoded(image.resize((128, 128))), b"\xff\xc0", 11, b"\x14")


CODINGS = {
    "baseline": encoded,
    "optimized": lambda im: encoded(im, optimize=True),
    "grey": lambda im: encoded(im.convert("L")),
    "4:2:2": lambda im: encoded(im, subsampling=1),
    "cmyk": lambda im: encoded(im.convert("CMYK")),
    "rgb": lambda im: encoded(im, keep_rgb=True, subsampling=0),
    "restarts": lambda im: encoded(im, restart_marker_blocks=7),
    "progressive": lambda im: encoded(im, progressive=True),
    "progressive with restarts": lambda im: encoded(im, progressive=True, restart_marker_rows=2),
    "a scan per component": scan_per_component,
    "no Huffman tables": lambda im: without(encoded(im), HUFFMAN_TABLES),
    "odd subsampling": odd_subsampling,
    "12-bit": lambda im: imagecodecs.jpeg8_encode(deep(im, 12), 90, bitspersample=12),
    "lossless": lambda im: imagecodecs.jpeg8_encode(np.asarray(im), lossless=True),
}


@cache
def whole(coding="baseline"):
    return bytes(CODINGS[coding](photo("chelsea.png").resize((225, 150))))


def assert_same_pixels(data, clean):
    for options in (DecodeOptions(), DecodeOptions(64, colour=True)):
        np.testing.assert_array_equal(decode(data, options).pixels, decode(clean, options).pixels)


@pytest.mark.parametrize("coding", CODINGS)
def test_the_scans_are_followed_to_the_byte_where_the_encoder_ended_them(coding):
    rng = np.random.default_rng(0)
    for _ in range(8):
        image = photo().resize(
            tuple(rng.integers(32, 120, 2)), box=(0, 0, *rng.integers(9, 512, 2))
        )
        data = bytes(CODINGS[coding](image))
        header = read_header(data)
        assert repaired(data, header).endswith(data[header.scan_start :])


@pytest.mark.parametrize("coding", CODINGS)
def test_spare_bytes_and_trailers_change_no_pixel(coding):
    rng, clean = np.random.default_rng(1), whole(coding)
    files = [before_end(clean, junk(rng, length)) for length in (3, 102, 258, 70_000)]
    files += [before_end(clean, filler * 3000) for filler in (b"\0", b"\xff", b"U")]
    files += [clean[:-2], clean[:-2] + bytes(500), clean[:-2] + encoded(photo())]
    files += [clean[:-2] + b"\0\0\1\nImage_UTC_Data" + rng.bytes(50_000) + b"SEFT"]
    for data in files:
        assert_same_pixels(data, clean)


@pytest.mark.parametrize("coding", ["restarts", "progressive with restarts"])
@pytest.mark.parametrize("count", [1, 3, 12, 100])
def test_spare_bytes_before_each_restart_marker(coding, count):
    rng = np.random.default_rng(count)
    for make_spare in (lambda: bytes(count), lambda: junk(rng, count)):
        assert_same_pixels(before_restarts(whole(coding), make_spare), whole(coding))


def test_random_spare_bytes_that_end_like_a_scan_are_still_spare(scorer):
    """About one in 200 of these decodes as whole MCUs up to the end marker."""
    rng = np.random.default_rng(2)
    clean = encoded(photo().convert("L").resize((128, 128)))
    verdicts = scorer([before_end(clean, junk(rng, 200)) for _ in range(400)])
    assert set(verdicts) == {scorer(clean)}


@pytest.mark.parametrize("seed", range(4))
def test_a_samsung_panorama(scorer, seed):
    rng = np.random.default_rng(seed)
    data = samsung_panorama(whole(), rng) + END  # A video may hold any bytes.
    assert_same_pixels(data, whole())
    assert scorer(samsung_panorama(whole()[:-900] + END, rng)).status == "unreadable"


@pytest.mark.parametrize("transform", [2, 5])
def test_an_adobe_transform_that_three_channels_cannot_have(transform):
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + bytes([transform])
    data = inserted(without(whole(), 0xE0), b"\xff\xdb", adobe)
    assert_same_pixels(data, whole())
    assert not plan_files([data]).rows[0, BLOCKS]


def test_a_height_that_follows_the_scan():
    data = before_end(patched(whole(), b"\xff\xc0", 5, bytes(2)), b"\xff\xdc\0\4\0\x96")
    assert_same_pixels(data, whole())


@pytest.mark.parametrize("coding", ["a scan per component", "progressive"])
@pytest.mark.parametrize("ending", [b"", END])
def test_a_file_that_ends_between_its_scans(scorer, coding, ending):
    data = whole(coding)
    assert scorer(data).status == "ok"
    for scan in list(re.finditer(b"\xff\xda", data))[1:]:
        assert scorer(data[: scan.start()] + ending).status == "unreadable"
        assert not plan_files([data[: scan.start()] + ending]).rows[0, BLOCKS]


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("damage", [name for name in DAMAGE if name.startswith("truncated")])
def test_truncation_is_caught_whatever_follows(scorer, coding, damage):
    rng = np.random.default_rng(3)
    for _ in range(3):
        verdict = scorer(DAMAGE[damage](whole(coding), rng, encoded(photo())))
        assert (verdict.status, verdict.error[:12]) == ("unreadable", "damaged JPEG")


@pytest.mark.parametrize("coding", ["baseline", "optimized", "grey", "restarts", "progressive"])
def test_a_repeated_stretch_is_not_taken_for_spare_bytes(scorer, coding):
    """The decoder has all its MCUs early, and what is left over is the image's own end."""
    data = whole(coding)
    starts = range(len(data) // 4, len(data) * 3 // 4, 199)
    verdicts = scorer([data[: start + 700] + data[start:] for start in starts])
    assert {verdict.status for verdict in verdicts} == {"unreadable"}


def test_a_flat_bottom_is_not_taken_for_filler():
    boxed = Image.new("L", (200, 600))
    boxed.paste(blurred(photo().resize((200, 16))))
    clean = encoded(boxed, optimize=True)
    assert bytes(32) in clean
    assert_same_pixels(clean[:-2] + b"a trailer", clean)


@pytest.mark.parametrize(("frame", "name"), [(b"\xc5", "hierarchical JPEG"), (b"\xf7", "JPEG-LS")])
def test_a_coding_that_libjpeg_lacks_is_named(scorer, frame, name):
    verdict = scorer(patched(whole(), b"\xff\xc0", 1, frame))
    assert verdict[:2] == ("unreadable", f"unsupported format: {name}")
