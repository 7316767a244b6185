"""Camera RAW: every way that a DNG stores its sensor data, whole and truncated."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile

from gpu_blur.decode import DecodeOptions, decode
from gpu_blur.decode.formats import IMAGE_EXTENSIONS
from tests.decode.test_formats import dng, patched
from tests.support.photos import blurred, photo, tiff

VERSION = (50706, "B", 4, (1, 7, 0, 0))
LOSSLESS_JPEG = {"compression": "jpeg", "compressionargs": {"lossless": True, "bitspersample": 12}}
JPEG_XL = {"compression": 52546, "compressionargs": {"lossless": True, "effort": 1}}
TILES = {"tile": (128, 128)}
STORAGE = {
    "uncompressed tiles": TILES,
    "lossless JPEG tiles": LOSSLESS_JPEG | TILES,
    "lossless JPEG strips": LOSSLESS_JPEG | {"rowsperstrip": 64},
    "JPEG XL": JPEG_XL | TILES,
    "deflate, big-endian": {"compression": "zlib", "byteorder": ">"} | TILES,
}


def mosaic(sigma=0):
    image = blurred(photo("coffee.png"), sigma).crop((0, 0, 512, 384))
    light = (np.asarray(image) / 255) ** 2.2 * 3800 + 256
    y, x = np.indices(light.shape[:2])
    return light[y, x, y % 2 + x % 2].astype(np.uint16)


def sensor_dng(samples, tags=(), byteorder="<", **storage):
    """A DNG as phones write it: a thumbnail, and the sensor data in its sub-page."""
    data = io.BytesIO()
    with tifffile.TiffWriter(data, byteorder=byteorder) as writer:
        camera = [VERSION, (271, "s", 0, "Maker"), (272, "s", 0, "Model"), (274, "H", 1, 6)]
        camera += [(50728, "2I", 3, (1, 2, 1, 1, 2, 3))]
        writer.write(np.zeros((48, 64, 3), np.uint8), subfiletype=1, subifds=1, extratags=camera)
        tags = [*tags, (50714, "H", 1, 256), (50717, "H", 1, 4095)]
        if samples.ndim == 2:
            tags += [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        kind = {"photometric": "cfa"} if samples.ndim == 2 else {"photometric": 34892}
        writer.write(samples, extratags=tags, **kind, **storage)
    return data.getvalue()


def sensor_page(data):
    return tifffile.TiffFile(io.BytesIO(data)).pages[0].pages[0]


def with_compression(data, code):
    at = sensor_page(data).tags[259].valueoffset
    return data[:at] + struct.pack("<H", code) + data[at + 2 :]


def assert_developed_alike(data, plain):
    ours, expected = (decode(each, DecodeOptions(colour=True)) for each in (data, plain))
    assert ours[1:] == expected[1:] == (384, 512, 6, "host")
    np.testing.assert_array_equal(ours.pixels, expected.pixels)


@pytest.mark.parametrize("name", STORAGE)
def test_every_storage_develops_to_the_same_pixels(name):
    assert_developed_alike(sensor_dng(mosaic(), **STORAGE[name]), sensor_dng(mosaic()))


def test_jpeg_xl_with_interleaved_rows_and_columns():
    fields = np.block([[mosaic()[y::2, x::2] for x in (0, 1)] for y in (0, 1)])
    tags = [(50975, "H", 1, 2), (52547, "H", 1, 2)]
    assert_developed_alike(sensor_dng(fields, tags, **STORAGE["JPEG XL"]), sensor_dng(mosaic()))


@pytest.mark.parametrize("dtype", [np.uint16, np.float16])
@pytest.mark.parametrize("sigma", [0, 4])
def test_jpeg_xl_that_is_already_demosaiced(scorer, dtype, sigma):
    light = (np.asarray(blurred(photo("coffee.png"), sigma)) / 255) ** 2.2 * 3800 + 256
    verdict = scorer(sensor_dng(light.astype(dtype), **STORAGE["JPEG XL"]))
    assert (verdict.status, verdict.is_blurred) == ("ok", sigma > 0)


@pytest.mark.parametrize("name", STORAGE)
def test_a_dng_cut_at_any_tile_is_unreadable_whatever_came_before(scorer, name):
    data = sensor_dng(mosaic(), **STORAGE[name])
    page = sensor_page(data)
    for end in (page.offset, *page.dataoffsets, len(data) - 40):
        assert scorer(data).status == "ok"
        verdict = scorer(data[:end])
        assert (verdict.status, verdict.error[:7]) == ("unreadable", "damaged"), end


@pytest.mark.parametrize("name", [name for name in STORAGE if name != "uncompressed tiles"])
def test_a_dng_whose_download_was_never_filled_in(scorer, name):
    data = sensor_dng(mosaic(), **STORAGE[name])
    offsets = sensor_page(data).dataoffsets
    for end in (offsets[3], offsets[-1], offsets[-1] + 2000):
        assert scorer(data[:end].ljust(len(data), b"\0")).status == "unreadable", end


def test_a_whole_preview_does_not_hide_truncated_sensor_data(scorer):
    data = dng(photo(), preview=photo())
    for each in (data, patched(data, struct.pack("<HH", 50706, 1), 0, b"\x11\xc6")):  # not a DNG
        assert scorer(each).status == "ok"
        assert scorer(each[:-9000]).error.endswith("the file is truncated")


def test_a_wrong_length_in_a_whole_raw_file_costs_no_score(scorer):
    data = patched(dng(photo(), preview=photo()), struct.pack("<HH", 50706, 1), 0, b"\x11\xc6")
    at = sensor_page(data).tags["StripByteCounts"].valueoffset
    assert scorer(data[:at] + struct.pack("<I", 10**6) + data[at + 4 :]) == scorer(data)


def test_a_tiff_that_kept_the_dng_tag_is_an_ordinary_tiff(scorer):
    assert scorer(tiff(np.asarray(photo()), extratags=[VERSION])) == scorer(photo())


@pytest.mark.parametrize(("code", "name"), [(9, "GoPro GPR"), (4711, "DNG with compression 4711")])
def test_a_compression_that_nothing_decodes_is_named(scorer, code, name):
    verdict = scorer(with_compression(sensor_dng(mosaic()), code))
    assert verdict.status == "unreadable"
    assert verdict.error.startswith(f"unsupported format: {name}")
    assert "gpr" in IMAGE_EXTENSIONS


def test_tiles_that_are_too_small_for_their_place(scorer):
    small = imagecodecs.jpeg8_encode(mosaic()[:64, :128], lossless=True, bitspersample=12)
    data = sensor_dng(mosaic(), **STORAGE["lossless JPEG tiles"])
    at = sensor_page(data).dataoffsets[5]
    assert scorer(data[:at] + small + data[at + len(small) :]).status == "unreadable"
