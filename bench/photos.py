"""The photos that the speed benchmarks use."""

import io
import random
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from gpu_blur.features.layout import HALVE_FROM


def _camera_paths(kbd: Path) -> list[Path]:
    listed = kbd / "untouched.txt"
    if listed.exists():
        return [kbd / name for name in listed.read_text().split()]
    return sorted(kbd.rglob("*_[SFM].*"))[::40]


def camera_files(kbd: Path) -> list[bytes]:
    """Read JPEGs as a camera wrote them: those in untouched.txt, or else every 40th photo."""
    return [path.read_bytes() for path in _camera_paths(kbd)]


def archive_files(kbd: Path, phone: Path) -> list[bytes]:
    """Mix the camera files with a folder's large sharp JPEGs, so that a tenth are blurred."""
    camera = {path: path.read_bytes() for path in _camera_paths(kbd)}
    blurred = [data for path, data in camera.items() if "blurred" in path.parent.name]
    sharp = [data for data in camera.values() if data not in blurred]
    for path in sorted(phone.rglob("*.*")):
        with Image.open(path) as image:
            if image.format in ("JPEG", "MPO") and min(image.size) >= HALVE_FROM:
                sharp.append(path.read_bytes())
    files = sharp + list(islice(cycle(blurred), round(len(sharp) / 9)))
    random.Random(0).shuffle(files)
    return files


def resaved(
    files: Sequence[bytes], long_side: int, kind: str = "JPEG", **options: object
) -> list[bytes]:
    """Scale each file to `long_side` pixels, and encode it again (a JPEG at quality 90)."""
    saved = []
    for data in files:
        image, out = Image.open(io.BytesIO(data)).convert("RGB"), io.BytesIO()
        size = [round(side * long_side / max(image.size)) for side in image.size]
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
        image.save(out, kind, **{"quality": 90} | options)
        saved.append(out.getvalue())
    return saved
