import lzma
import tracemalloc
import zlib
from functools import partial

import pytest
import tifffile

from gpu_blur.decode import DecodeOptions
from gpu_blur.decode.inputs import decode_any

PACKERS = {"zlib": partial(zlib.compress, level=1), "lzma": partial(lzma.compress, preset=0)}


@pytest.mark.parametrize("compression", PACKERS)
def test_a_strip_is_not_unpacked_past_its_pixels(tmp_path, compression):
    strip, layout = PACKERS[compression](bytes(140 * 2**20)), {"shape": (300, 400), "dtype": "f4"}
    path = tmp_path / "bomb"
    tifffile.imwrite(path, iter([strip]), compression=compression, rowsperstrip=300, **layout)
    tracemalloc.start()
    decode_any(path.read_bytes(), DecodeOptions())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * 2**20
