"""Samples of unusual range, depth and layout show the same picture."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from gpu_blur.decode import DecodeOptions, decode
from tests.support.photos import blurred, encoded, photo, tiff


def band(image, start, width, dtype=np.uint16):
    samples = np.asarray(image) / 255 * width + start
    return (samples if np.dtype(dtype).kind == "f" else samples.round()).astype(dtype)


def with_outliers(samples):
    samples[::97, ::89], samples[50::97, 40::89] = 65535, 1
    return samples


def with_no_data(samples, value):
    samples[:, :30] = value
    return samples


NARROW = {
    "thermal": lambda im: tiff(band(im.convert("L"), 7500, 400)),
    "a hundred counts": lambda im: tiff(band(im.convert("L"), 40_000, 100), compression="lzw"),
    "microscope png": lambda im: imagecodecs.png_encode(band(im.convert("L"), 32_768, 3000)),
    "colour png": lambda im: imagecodecs.png_encode(band(im, 30_000, 300)),
    "colour tiff": lambda im: tiff(band(im, [20_000, 30_000, 50_000], 300), compression="lzw"),
    "jpeg 2000": lambda im: imagecodecs.jpeg2k_encode(band(im, 30_000, 300)),
    "pgm": lambda im: encoded(Image.fromarray(band(im.convert("L"), 7500, 400)), "PPM"),
    "hot and dead pixels": lambda im: with_outliers(band(im.convert("L"), 7500, 400)),
    "negative": lambda im: band(im, -9000, 300, np.int16),
    "32 bits": lambda im: band(im, 2**31, 300, np.uint32),
    "kelvin": lambda im: tiff(band(im.convert("L"), 295.3, 2, np.float32)),
    "celsius": lambda im: band(im.convert("L"), 36.2, 0.5, np.float64),
}


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("sigma", [0, 4])
def test_a_narrow_band_far_from_zero_is_scored(scorer, name, sigma):
    verdict = scorer(NARROW[name](blurred(photo("coffee.png"), sigma)))
    assert (verdict.status, verdict.is_blurred) == ("ok", sigma > 0)


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 0), (np.float32, np.nan)])
def test_a_border_with_no_data_does_not_widen_the_band(dtype, value):
    samples = with_no_data(band(photo().convert("L"), 7500, 400, dtype), value)
    assert decode(tiff(samples), DecodeOptions()).pixels[:, 30:].std() > 40


def test_blank_means_constant_at_the_files_own_precision(scorer):
    grain = np.random.default_rng(0).integers(-1, 2, (200, 300))
    rounding = np.float32(295.3) + grain.astype(np.float32) * np.spacing(np.float32(295.3))
    flat = [(7500 + grain * 0).astype("u2"), (7500 + grain).astype("u2"), rounding]
    flat += [((128 + grain) * 257).astype("u2"), (128 + grain) / 255]  # 8 bits, widened
    assert [verdict.status for verdict in scorer(flat)] == ["blank"] * 5
    line = np.full((1000, 1000), 7500, np.uint16)
    line[500, 500:520] += 60
    assert scorer(line).status == "ok"


def test_a_faint_8_bit_photo_scores_the_same_in_any_type(scorer):
    faint = np.asarray(photo()) // 12 + 120
    assert len(set(scorer([faint, faint / 255, faint.astype("f4"), faint * np.uint16(257)]))) == 1


def retagged(data, **values):
    """Overwrite tags of the first page, to describe what tifffile refuses to write."""
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_rgb_tiff_of_few_bits(scorer, bits):
    levels = np.asarray(photo()) >> (8 - bits)
    packed = np.packbits(np.unpackbits(levels[..., None], axis=3)[..., -bits:].reshape(512, -1), 1)
    rgb = tiff(np.zeros((512, 512, 3), np.uint8), rowsperstrip=512)
    data = retagged(
        rgb + packed.tobytes(),
        BitsPerSample=(bits,) * 3,
        StripOffsets=len(rgb),
        StripByteCounts=packed.size,
    )
    assert scorer(data) == scorer(levels * np.uint8(255 // (2**bits - 1)))


CODECS = {1: bytes, 5: imagecodecs.lzw_encode, 8: zlib.compress, 7: imagecodecs.jpeg8_encode}


def ycbcr_tiff(image, compression, is_planar, across, down):
    samples = np.asarray(image.convert("YCbCr"))
    luma, chroma = samples[:, :, 0], samples[::down, ::across, 1:]
    if is_planar:
        planes = [(luma, 64), (chroma[:, :, 0], 64 // down), (chroma[:, :, 1], 64 // down)]
    else:
        even = np.pad(luma, [(0, -len(luma) % down), (0, -image.width % across)], "edge")
        blocks = even.reshape(len(chroma), down, -1, across).swapaxes(1, 2)
        planes = [(np.dstack([blocks.reshape(*chroma.shape[:2], -1), chroma]), 64 // down)]
    strips = [
        np.ascontiguousarray(plane[top : top + rows])
        for plane, rows in planes
        for top in range(0, len(plane), rows)
    ]
    coded = [CODECS[compression](s if compression == 7 else s.tobytes()) for s in strips]
    stored = np.moveaxis(samples, 2, 0) if is_planar else samples
    layout = {"planarconfig": "separate" if is_planar else "contig", "rowsperstrip": 64}
    empty = tiff(stored * 0, photometric="ycbcr", subsampling=(1, 1), compression="zlib", **layout)
    lengths = list(map(len, coded))
    file = io.BytesIO(empty + b"".join(coded))
    with tifffile.TiffFile(file) as opened:
        tags = opened.pages[0].tags
        tags["StripOffsets"].overwrite(np.cumsum([len(empty), *lengths[:-1]]).tolist())
        tags["StripByteCounts"].overwrite(lengths, dtype="I")
    return retagged(file.getvalue(), Compression=compression, YCbCrSubSampling=(across, down))


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2), (4, 2)], ids=str)
@pytest.mark.parametrize(
    ("compression", "is_planar"), [(1, False), (5, False), *((code, True) for code in CODECS)]
)
def test_ycbcr_tiff(scorer, compression, is_planar, subsampling):
    image = photo("chelsea.png")
    data = ycbcr_tiff(image, compression, is_planar, *subsampling)
    difference = decode(data, DecodeOptions()).pixels - np.asarray(image.convert("L"), int)
    assert np.abs(difference).mean() < 2
    assert scorer(data).is_blurred is False
    assert decode(data, DecodeOptions(colour=True)).pixels.shape == (300, 451, 3)
