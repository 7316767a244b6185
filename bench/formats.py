"""One core's rate for each format, from bytes to score, on one 3 Mpixel photo."""

import io

from PIL import Image

from bench.common import camera_files, parser, seconds_of, show
from gpu_blur import Scorer
from tests.decode.test_formats import SAVERS, dng

NAMES = (
    "jpeg",
    "jpeg progressive",
    "jpeg cmyk",
    "jpeg 12-bit",
    "png",
    "png 16",
    "png 12 in 16",
    "tiff lzw",
    "tiff tiled jpeg",
    "tiff 16",
    "tiff float",
    "webp",
    "avif",
    "heic",
    "jpeg 2000",
    "jpeg xl",
    "gif",
    "bmp",
    "ppm",
    "raw with a preview",
)

if __name__ == "__main__":
    photo = Image.open(io.BytesIO(camera_files(parser(__doc__).parse_args().kbd)[0])).resize(
        (2048, 1536)
    )
    scorer, rows = Scorer(device="cpu", threads=1), [["Format", "MB", "Images/s"]]
    for name, save in {**{name: SAVERS[name] for name in NAMES}, "raw, developed": dng}.items():
        data = bytes(save(photo))
        assert scorer(data).status == "ok", name
        rows.append(
            [name, f"{len(data) / 1e6:.1f}", f"{1 / seconds_of(lambda: scorer(data), 0.4):.1f}"]
        )
    show(rows)
