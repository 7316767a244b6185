"""What is wrong with the metadata costs no score, and a file that cannot be read is named."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageFile

from gpu_blur.decode import DecodeOptions, LargeFile
from gpu_blur.decode.inputs import decode_any
from gpu_blur.errors import StoreError
from gpu_blur.storage.file_objects import RemoteFile
from tests.decode.test_formats import SAVERS, heic, patched
from tests.support.photos import encoded, photo, tiff


def chunk(kind, content, checksum_error=0):
    checksum = zlib.crc32(kind + content) ^ checksum_error
    return struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", checksum)


def png(stream, checksum_error=0):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 512, 512, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", stream, checksum_error)
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def png_rows():
    return np.pad(np.asarray(photo().convert("L")), [(0, 0), (1, 0)]).tobytes()


LARGE = zlib.compress(bytes(3_000_000))
PNG_EXTRAS = {
    "a large profile": chunk(b"iCCP", b"name\0\0" + LARGE),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE),
    "much text": chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(10**6))) * 80,
    "a profile with a wrong checksum": chunk(b"iCCP", b"name\0\0" + zlib.compress(b"icc"), 1),
    "a profile of an unknown method": chunk(b"iCCP", b"name\0\7abc"),
    "EXIF with a wrong checksum": chunk(b"eXIf", b"MM\0*", 1),
    "EXIF that is nonsense": chunk(b"eXIf", b"nonsense"),
    "a short resolution": chunk(b"pHYs", b"\0"),
    "a short animation header": chunk(b"acTL", b"\0"),
    "a short colour key": chunk(b"tRNS", b"\0"),
    "a name that is not letters": chunk(b"\0\1\2\3", b"abc"),
}


@pytest.mark.parametrize("name", PNG_EXTRAS)
@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
def test_a_png_is_scored_whatever_its_other_chunks_hold(scorer, name, place):
    clean = encoded(photo(), "PNG")
    assert scorer(clean[:place] + PNG_EXTRAS[name] + clean[place:]) == scorer(clean)


def test_a_png_whose_pixels_are_all_there(scorer):
    stream = zlib.compress(png_rows())
    unfinished = png(stream)[:-12] + chunk(b"tEXt", b"key\0" + bytes(99))[:40]
    files = [png(stream, checksum_error=1), png(stream)[:-12], png(stream)[:-18], unfinished]
    assert set(scorer(files)) == {scorer(photo().convert("L"))}


@pytest.mark.parametrize("is_lenient", [False, True])
def test_a_png_whose_pixels_are_not_all_there(scorer, monkeypatch, is_lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    stored, stream = png(zlib.compress(png_rows(), 0)), zlib.compress(png_rows())
    files = {
        "zeroed": stored[:9000] + bytes(4096) + stored[13096:],
        "cut between chunks": png(stream[:50_000])[:-12],
        "cut, and ended again": png(stream[:50_000]),
        "too few rows": png(zlib.compress(png_rows()[: 513 * 300])),
    }
    for name, data in files.items():
        assert str(scorer(data).error).startswith("damaged PNG"), name


def test_a_webp_whose_metadata_is_truncated(scorer):
    data = encoded(photo(), "WEBP", xmp=bytes(4000))
    assert scorer(data[:-2000]) == scorer(data)


@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "HEIF"])
def test_exif_that_is_nonsense(scorer, kind):
    exif = Image.Exif()
    exif[271] = "Maker"
    image = photo().copy()
    image.info["exif"] = exif.tobytes()
    data = heic(image) if kind == "HEIF" else encoded(image, kind, exif=exif.tobytes())
    assert scorer(data).status == "ok"
    for offset, nonsense in [(0, b"??"), (4, b"\x7f\xff\xff\xff")]:
        assert scorer(patched(data, b"MM\0*", offset, nonsense)) == scorer(data)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_tiff_whose_later_pages_or_unused_tags_are_damaged(scorer, compression):
    stack = np.stack([photo()] * 2)
    data = tiff(stack, compression=compression, iccprofile=bytes(500))
    first, second = tifffile.TiffFile(io.BytesIO(data)).pages
    profile = first.tags[34675].offset + 8
    files = [
        data[: second.offset + 20],
        data[: second.offset].ljust(len(data), b"\xff"),
        data[:profile] + b"\xff\xff\xff\x7f" + data[profile + 4 :],
    ]
    assert set(scorer(files)) == {scorer(photo())}


def test_a_thumbnail_is_not_scored_in_place_of_a_lost_page(scorer):
    data = SAVERS["tiff thumbnail first"](photo())
    end = tifffile.TiffFile(io.BytesIO(data)).pages[1].offset
    for each in (data[:end], data[:end].ljust(len(data), b"\0")):
        assert scorer(each).error.startswith("damaged TIFF")


def unsupported_files():
    small = photo().resize((64, 64))
    compression = struct.pack("<HHI", 259, 3, 1)
    return {
        "HEIF with VVC (H.266) images": heic(small).replace(b"hvc1", b"vvc1"),
        "HEIF with uncompressed images": heic(small).replace(b"hvc1", b"unci"),
        "HEIF with JPEG images": heic(small).replace(b"hvc1", b"jpeg").replace(b"heic", b"jpeg"),
        "TIFF with compression JBIG": patched(tiff(np.asarray(small)), compression, 8, b"\x65\x87"),
        "TIFF with 64-bit COMPLEXIEEEFP samples": tiff(np.ones((64, 64), np.complex64)),
        "BMP compression (4)": patched(encoded(small, "BMP"), b"BM", 30, b"\4"),
        "Windows icon (ICO)": encoded(small, "ICO"),
        "PDF": encoded(small, "PDF"),
        "MP4 or QuickTime video": b"\0\0\0\x14ftypqt  \0\0\0\0qt  " + bytes(99),
    }


def test_a_valid_file_that_cannot_be_read_is_named(scorer):
    for name, data in unsupported_files().items():
        assert scorer(data)[:2] == ("unreadable", f"unsupported format: {name}")


@pytest.mark.parametrize(
    "name",
    ["jpeg", "png", "tiff lzw", "tiff 16", "webp", "heic", "jpeg 2000", "raw with a preview"],
)
@pytest.mark.parametrize("good_reads", range(4))
def test_a_store_that_fails_is_never_blamed_on_the_file(name, good_reads):
    data, reads = bytes(SAVERS[name](photo("chelsea.png"))), []

    def fetch(start, stop):
        reads.append(start)
        if len(reads) > good_reads:
            raise StoreError("a", "connection reset")
        return data[start:stop]

    file = LargeFile(lambda: io.BufferedReader(RemoteFile("a", len(data), fetch)), len(data), None)
    result = decode_any(file, DecodeOptions())
    if len(reads) > good_reads:
        assert result.verdict[:2] == ("failed", "cannot be read: connection reset")
    else:
        assert result.width == 451


def test_a_file_that_vanishes_is_missing(tmp_path):
    file = LargeFile(lambda: (tmp_path / "gone").open("rb"), 1, None)
    assert decode_any(file, DecodeOptions()).verdict.status == "missing"


def tiled_heic():
    """A grid of tiles, as iPhones write it."""
    data = io.BytesIO()
    pillow_heif.from_pillow(photo()).save(data, quality=60, tile_size=128)
    return data.getvalue()


def test_a_heic_with_missing_tiles_is_unreadable(scorer):
    data = tiled_heic()
    assert b"grid" in data and scorer(data).status == "ok"
    for end in (len(data) // 3, len(data) - 100):
        assert scorer(data[:end]).error == "damaged HEIC: the file is truncated"
        assert scorer(data[:end].ljust(len(data), b"\0")).status == "unreadable"


def test_a_heic_whose_second_image_is_truncated(scorer):
    images, data = pillow_heif.from_pillow(photo()), io.BytesIO()
    images.add_from_pillow(photo("coffee.png"))
    images.save(data, quality=60)
    assert scorer(data.getvalue()[:-500]) == scorer(data.getvalue())
