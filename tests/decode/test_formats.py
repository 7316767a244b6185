"""The same photo gets the same verdict and nearly the same score, however it was saved."""

import io
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from gpu_blur.decode import DecodeOptions, decode
from tests.support import oracle
from tests.support.photos import SHARED, blurred, encoded, needs_shared, photo, tiff


def deep(image, bits=16):
    return (np.asarray(image) * ((2**bits - 1) / 255)).round().astype(np.uint16)


def heic(image):
    data = io.BytesIO()
    pillow_heif.from_pillow(image).save(data, quality=85)
    return data.getvalue()


def other(image):
    return blurred(ImageOps.invert(image), 2)


def with_thumbnail_first(image):
    data = io.BytesIO()
    with tifffile.TiffWriter(data) as writer:
        writer.write(np.asarray(other(image).resize((64, 48))), subfiletype=1)
        writer.write(np.asarray(image))
    return data.getvalue()


def dng(image, preview=None):
    """A Bayer mosaic behind a first page that is a thumbnail, or else the given preview."""
    light = (np.asarray(image) / 255) ** 2.2 * 4000
    y, x = np.indices(light.shape[:2])
    data = io.BytesIO()
    with tifffile.TiffWriter(data) as writer:
        tags = [(50706, "B", 4, (1, 4, 0, 0)), (271, "s", 0, "Maker"), (272, "s", 0, "Model")]
        first = np.asarray(preview or other(image).resize((64, 48)))
        jpeg = {"compression": "jpeg", "compressionargs": {"level": 95}, "rowsperstrip": len(first)}
        writer.write(first, subfiletype=1, subifds=1, extratags=tags, **jpeg if preview else {})
        tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
        writer.write(
            light[y, x, y % 2 + x % 2].astype(np.uint16), photometric="cfa", extratags=tags
        )
    return data.getvalue()


def patched(data, marker, offset, new):
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def inserted(data, marker, extra):
    return data.replace(marker, extra + marker, 1)


def pnm(image, bits, maximum):
    return b"P6 %d %d %d\n" % (*image.size, maximum) + deep(image, bits).astype(">u2").tobytes()


SAVERS = {
    "jpeg": encoded,
    "jpeg progressive": lambda im: encoded(im, progressive=True),
    "jpeg grey": lambda im: encoded(im.convert("L")),
    "jpeg cmyk": lambda im: encoded(im.convert("CMYK")),
    "jpeg as rgb": lambda im: encoded(im, keep_rgb=True, subsampling=0),
    "jpeg 4:4:4": lambda im: encoded(im, subsampling=0),
    "jpeg 4:1:1": lambda im: imagecodecs.jpeg8_encode(np.asarray(im), 92, subsampling="411"),
    "jpeg 12-bit": lambda im: imagecodecs.jpeg8_encode(deep(im, 12), 95, bitspersample=12),
    "jpeg lossless": lambda im: imagecodecs.jpeg8_encode(np.asarray(im), lossless=True),
    "jpeg multi-picture": lambda im: encoded(
        im, "MPO", quality=92, save_all=True, append_images=[other(im)]
    ),
    "jpeg with a trailer": lambda im: encoded(im) + b"\xff\xd8 a video" * 500,
    "jpeg with broken exif": lambda im: encoded(im, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "jpeg padded with zeros": lambda im: encoded(im)[:-2] + bytes(3000) + b"\xff\xd9",
    "jpeg padded with bytes": lambda im: encoded(im)[:-2] + bytes(range(40)) + b"\xff\xd9",
    "jpeg with no end marker": lambda im: encoded(im)[:-2],
    "jpeg with stray header bytes": lambda im: inserted(encoded(im), b"\xff\xdb", b"abc"),
    "jpeg of an unknown jfif": lambda im: patched(encoded(im), b"JFIF", 5, b"\x07"),
    "jpeg with zero scan fields": lambda im: patched(encoded(im), b"\xff\xda", 11, bytes(3)),
    "png": lambda im: encoded(im, "PNG"),
    "png palette": lambda im: encoded(im.convert("L").convert("P"), "PNG"),
    "png opaque alpha": lambda im: encoded(im.convert("RGBA"), "PNG"),
    "png animated": lambda im: encoded(im, "PNG", save_all=True, append_images=[other(im)]),
    "png 16": lambda im: imagecodecs.png_encode(deep(im)),
    "png 16 grey": lambda im: imagecodecs.png_encode(deep(im.convert("L"))),
    "png 12 in 16": lambda im: imagecodecs.png_encode(deep(im, 12)),
    "png 12 in 16 grey": lambda im: imagecodecs.png_encode(deep(im.convert("L"), 12)),
    "png 8 in 16": lambda im: imagecodecs.png_encode(deep(im, 8)),
    "tiff lzw": lambda im: encoded(im, "TIFF", compression="tiff_lzw"),
    "tiff cmyk": lambda im: encoded(im.convert("CMYK"), "TIFF"),
    "tiff tiled jpeg": lambda im: tiff(np.asarray(im), tile=(64, 64), compression="jpeg"),
    "tiff planar": lambda im: tiff(
        np.moveaxis(np.asarray(im), 2, 0), photometric="rgb", planarconfig="separate"
    ),
    "tiff planar 16": lambda im: tiff(
        np.moveaxis(deep(im), 2, 0), photometric="rgb", compression="lzw"
    ),
    "tiff pages": lambda im: tiff(np.stack([im, other(im)])),
    "tiff thumbnail first": with_thumbnail_first,
    "tiff big": lambda im: tiff(np.asarray(im), bigtiff=True, byteorder=">"),
    "tiff 16": lambda im: tiff(deep(im)),
    "tiff 16 lzw grey": lambda im: tiff(deep(im.convert("L")), compression="lzw", byteorder=">"),
    "tiff 12 in 16 lzw": lambda im: tiff(deep(im, 12), compression="lzw"),
    "tiff white is zero": lambda im: tiff(~deep(im.convert("L")), photometric="miniswhite"),
    "tiff signed": lambda im: tiff((deep(im.convert("L")).astype(int) - 32768).astype(np.int16)),
    "tiff float": lambda im: tiff(np.asarray(im, np.float32) / 255),
    "tiff half, to 255": lambda im: tiff(np.asarray(im, np.float16)),
    "webp": lambda im: encoded(im, "WEBP", quality=95),
    "webp animated": lambda im: encoded(
        im, "WEBP", lossless=True, save_all=True, append_images=[other(im)]
    ),
    "avif": lambda im: encoded(im, "AVIF", quality=90, speed=10),
    "avif 12": lambda im: imagecodecs.avif_encode(deep(im, 12), 90, bitspersample=12, speed=10),
    "heic": heic,
    "jpeg 2000": lambda im: encoded(im, "JPEG2000"),
    "jpeg 2000 12 in 16": lambda im: imagecodecs.jpeg2k_encode(deep(im, 12), bitspersample=16),
    "jpeg xl": lambda im: imagecodecs.jpegxl_encode(np.asarray(im), distance=0.5, effort=1),
    "jpeg xl 16 boxed": lambda im: imagecodecs.jpegxl_encode(deep(im), effort=1, usecontainer=True),
    "jpeg xl animated": lambda im: imagecodecs.jpegxl_encode(np.stack([im, other(im)]), effort=1),
    "gif": lambda im: encoded(im.convert("L"), "GIF", save_all=True, append_images=[other(im)]),
    "bmp": lambda im: encoded(im, "BMP"),
    "ppm": lambda im: encoded(im, "PPM"),
    "ppm 12": lambda im: pnm(im, 12, 4095),
    "ppm 12 in 16": lambda im: pnm(im, 12, 65535),
    "pgm 16": lambda im: encoded(Image.fromarray(deep(im.convert("L"))), "PPM"),
    "raw with a preview": lambda im: dng(other(im), preview=im),
}


@pytest.fixture(params=[0, 4], ids=["sharp", "blurred"])
def image(request):
    return blurred(photo("coffee.png"), request.param)


def assert_like(verdict, expected, tolerance=0.1):
    assert (verdict.status, verdict.is_blurred) == ("ok", expected.is_blurred), verdict
    assert verdict.blur_score == pytest.approx(expected.blur_score, abs=tolerance)


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_of_saving(scorer, image, name):
    data = bytes(SAVERS[name](image))
    verdict = scorer(data)
    assert_like(verdict, scorer(image))
    assert (verdict.width, verdict.height) == image.size
    difference = decode(data, DecodeOptions()).pixels - np.asarray(image.convert("L"), int)
    assert difference.std() < 3 and abs(difference.mean()) < 10  # Signed data has no fixed black.
    assert decode(data, DecodeOptions(colour=True)).pixels.shape == (400, 600, 3)


def test_raw_without_a_full_preview_is_developed(scorer, image):
    verdict = scorer(dng(image))
    assert_like(verdict, scorer(image), 0.2)
    assert (verdict.width, verdict.height) == image.size


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "16-bit TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(scorer, kind, orientation):
    upright, exif = photo("chelsea.png"), Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the turn that undoes it
    tagged = upright.copy()
    tagged.info["exif"] = exif.tobytes()
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(tagged)))
    exif[0x0112] = orientation
    if kind == "16-bit TIFF":
        data = tiff(deep(stored), extratags=[(274, "H", 1, orientation)])
    else:
        data = encoded(
            stored, kind, exif=exif.tobytes(), **{"lossless": True} if kind == "WEBP" else {}
        )
    verdict = scorer(data)
    assert (verdict.width, verdict.height) == upright.size
    assert_like(verdict, scorer(upright))
    assert (
        np.abs(
            decode(data, DecodeOptions(upright=True)).pixels - np.asarray(upright.convert("L"), int)
        ).mean()
        < 3
    )


@pytest.mark.parametrize("shape", ["half", "disc", "holes"])
@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "array"])
def test_hidden_colours_count_for_nothing(scorer, image, shape, kind):
    y, x = np.indices(image.size[::-1])
    visible = {
        "half": x < 400,
        "disc": np.hypot(y - 200, x - 300) < 190,
        "holes": (x // 75 + y // 80) % 4 > 0,
    }[shape]
    verdicts = []
    for hidden in (0, np.random.default_rng(0).integers(0, 256, (*x.shape, 3))):
        rgba = np.dstack([np.where(visible[:, :, None], image, hidden), visible * 255]).astype(
            np.uint8
        )
        options = {"lossless": True, "exact": True, "method": 0} if kind == "WEBP" else {}
        verdicts.append(
            scorer(rgba if kind == "array" else encoded(Image.fromarray(rgba), kind, **options))
        )
    assert verdicts[0] == verdicts[1]
    assert_like(verdicts[0], scorer(image), 0.35)


def test_a_logo_that_lies_in_the_alpha_is_judged(scorer):
    rgba = np.zeros((400, 600, 4), np.uint8)
    assert scorer(rgba).status == "blank"
    rgba[:, :, 3] = 255 * (np.asarray(photo("coffee.png").convert("L")) > 100)
    assert scorer(rgba).is_blurred is False


@pytest.mark.parametrize("copies", [3, 12])
def test_as_part_of_a_panorama(scorer, image, copies):
    wide = np.pad(np.asarray(image), [(0, 0), (0, 600 * (copies - 1)), (0, 0)], mode="symmetric")
    assert_like(scorer(wide), scorer(image), 0.03)
    assert_like(scorer(wide.swapaxes(0, 1)), scorer(image), 0.06)  # Turning moves the tiles.


@pytest.mark.parametrize("size", [(2048, 1536), (2301, 2299), (4500, 4400)])
def test_the_decoders_scaling_is_the_pyramids_halving(size):
    data = encoded(photo().resize(size))
    scaled, full = decode(data, DecodeOptions(1080)).pixels, decode(data, DecodeOptions()).pixels
    while min(full.shape) >= 1080:
        full = oracle.halved(full)
    assert scaled.shape == full.shape
    assert (np.abs(scaled.astype(int) - full) <= 1).mean() > 0.99


def test_a_pyramidal_tiff_is_read_by_level():
    data = io.BytesIO()
    with tifffile.TiffWriter(data) as writer:
        writer.write(
            np.zeros((2400, 2400), np.uint8), tile=(256, 256), subifds=2, compression="zlib"
        )
        for side in (600, 300):
            writer.write(
                np.full((side, side), side // 10, np.uint8), tile=(256, 256), subfiletype=1
            )
    decoded = decode(data.getvalue(), DecodeOptions(1080))
    assert (decoded.width, decoded.pixels.shape, decoded.pixels.max()) == (2400, (600, 600), 60)


@pytest.mark.parametrize(
    "name",
    ["heic", "raw with a preview"],
)
def test_without_the_extra_the_row_says_what_to_install(name, tmp_path):
    (tmp_path / "image").write_bytes(SAVERS[name](photo("coffee.png")))
    program = (
        "import sys; sys.modules.update(rawpy=None, pillow_heif=None)\n"
        "from gpu_blur.decode.inputs import *\n"
        "print(decode_any(open('image', 'rb').read(), DecodeOptions()).verdict)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "failed" in printed and "`formats` extra" in printed


@needs_shared
def test_every_shared_sample_is_read(scorer):
    paths = [path for path in (SHARED / "formats").rglob("*") if path.is_file()]
    verdicts = dict(zip(paths, scorer(paths), strict=True))
    assert len(verdicts) > 200
    assert not {p: v for p, v in verdicts.items() if v.status not in ("ok", "blank", "too_small")}
