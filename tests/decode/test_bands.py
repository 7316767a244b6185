"""A band from the middle of a JPEG holds the pixels that libjpeg-turbo gives, or is refused."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from gpu_blur.decode import DecodeOptions, decode
from gpu_blur.decode.band_levels import BAND_ROWS
from gpu_blur.decode.bands import BandedJpeg
from gpu_blur.decode.jpeg_header import END, read_header
from tests.support.photos import NAMES, blurred, encoded, large_photo, photo

SMALL = DecodeOptions(400)  # so that quick inputs reach every scale


def band_of(data, share, options=SMALL):
    def read(start, count):
        return data[start : start + count]

    jpeg = BandedJpeg.open(read, len(data), options)
    return jpeg and jpeg.band(read, share)


def error_of(band, data):
    whole = decode(data, SMALL).pixels.astype(np.float32)
    return min((whole[y : y + BAND_ROWS] - band).std() for y in range(len(whole) - BAND_ROWS))


def random_jpeg(rng, sides):
    image = photo(rng.choice(NAMES)).resize(rng.integers(*sides, 2).tolist())
    image = blurred(image, 3) if rng.random() < 0.4 else image
    options = {"quality": int(rng.integers(60, 100)), "optimize": bool(rng.integers(2))}
    options |= {"subsampling": int(rng.integers(3))}
    options |= rng.choice([{}, {}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 7}])
    return encoded(image.convert("L") if rng.random() < 0.15 else image, **options)


def test_a_band_matches_the_whole_decode_at_every_scale():
    rng, errors = np.random.default_rng(0), []
    for sides in [(400, 790)] * 30 + [(800, 1590)] * 15 + [(1600, 1900)] * 15:
        data = random_jpeg(rng, sides)
        if (band := band_of(data, rng.uniform(0.2, 0.5))) is not None:
            errors.append(error_of(band, data))
    # The rest have rows that start in another column, where the edges look alike.
    assert len(errors) > 45 and np.mean(np.array(errors) < 1) > 0.9


def test_components_that_share_their_tables_give_no_band():
    """Decoding would never find which block is luma, and the noise would look sharp."""
    import imagecodecs

    pixels = np.asarray(blurred(photo().resize((700, 600))))
    data = bytearray(imagecodecs.jpeg8_encode(pixels, 90, colorspace="RGB", outcolorspace="RGB"))
    header = read_header(data)
    data[header.frame_start + 10 : header.frame_start + 19 : 3] = b"\1\2\3"
    data[header.scan_start - 9 : header.scan_start - 3 : 2] = b"\1\2\3"
    data = bytes(data.replace(b"Adobe", b"Other"))
    assert BandedJpeg.open(lambda at, count: data[at : at + count], len(data), SMALL)
    assert all(band_of(data, share) is None for share in (0.2, 0.4, 0.6))


def test_another_picture_after_the_end_gives_no_band():
    first = encoded(blurred(photo().resize((700, 600)), 8), quality=70)
    data = first + encoded(photo().resize((1100, 1400)), quality=70)
    assert all(band_of(data, share) is None for share in (0.4, 0.6, 0.8))


@pytest.mark.parametrize(
    ("size", "mode", "options"),
    [
        ((1600, 1200), "RGB", {"progressive": True}),
        ((1600, 1200), "CMYK", {}),
        ((1600, 1070), "RGB", {}),
        ((3000, 1100), "RGB", {}),
    ],
)
def test_other_files_have_no_bands(size, mode, options):
    data = encoded(large_photo(*size).convert(mode), **options)
    assert band_of(data, 0.4, DecodeOptions(1080)) is None


def fuzz():
    rng, bands = np.random.default_rng(0), 0
    files = [random_jpeg(rng, (400, 900)) for _ in range(20)]
    files.append(encoded(Image.effect_noise((420, 420), 120), quality=100))
    for _ in range(4000):
        data = bytearray(files[rng.integers(len(files))])
        scan, kind = read_header(data).scan_start, rng.integers(4)
        for _ in range(rng.integers(1, 6)):
            at = rng.integers(2, scan if kind < 2 else len(data))
            data[at] = rng.choice([0, 1, 0x11, 0x22, 0xFF, 0xD0, rng.integers(256)])
        if kind == 3:
            fill = [b"\0", b"\xff\0", b"\xff\xd0", b"\xfe", END, b""][rng.integers(6)]
            data[at:] = fill * int(rng.integers(20_000))
        bands += band_of(bytes(data), rng.random()) is not None
    print(bands)


def test_no_bytes_lead_outside_an_array(tmp_path):
    """Numba checks every index here, so a wrong one raises instead of reading other memory."""
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-Werror", "-c", "from tests.decode.test_bands import *; fuzz()"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]
    assert 500 < int(done.stdout) < 3500
