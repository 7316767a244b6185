"""Real photos that scikit-image bundles, none of which the default model was trained on."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import skimage
import tifffile
from PIL import Image, ImageFilter

NAMES = (
    "astronaut.png",
    "coffee.png",
    "chelsea.png",
    "rocket.jpg",
    "camera.png",
    "motorcycle_left.png",
)
SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared photos are not here")


@cache
def photo(name="astronaut.png"):
    return Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB")


def blurred(image, sigma=4):
    return image.filter(ImageFilter.GaussianBlur(sigma))


def encoded(image, kind="JPEG", **options):
    data = io.BytesIO()
    image.save(data, kind, **{"quality": 92, **options} if kind == "JPEG" else options)
    return data.getvalue()


def tiff(array, **options):
    data = io.BytesIO()
    tifffile.imwrite(data, array, **{"photometric": "rgb"} | options if array.ndim > 2 else options)
    return data.getvalue()


@cache
def sharp_jpeg(side=256):
    return encoded(photo().resize((side, side), Image.Resampling.LANCZOS))


@cache
def blurred_jpeg(side=256):
    return encoded(blurred(photo().resize((side, side))))


@cache
def large_photo(width=1600, height=1200):
    """A mosaic, which is sharp at the size that is scored."""
    image = Image.new("RGB", (width, height))
    for number, (row, column) in enumerate(np.ndindex(-(-height // 290), -(-width // 430))):
        image.paste(photo(NAMES[number % len(NAMES)]), (430 * column, 290 * row))
    return image


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@cache
def labelled_files():
    files = {}
    for scene, name in enumerate(NAMES):
        whole = photo(name)
        for view, image in enumerate([whole, whole.crop((60, 20, 420, 290))]):
            files[f"sharp/{scene}_{view}.jpg"] = encoded(image)
            files[f"blurred/{scene}_{view}.jpg"] = encoded(blurred(image, 3 + view))
    return files


def small_jpegs(count, seed=0):
    """All different, and about half blurred."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        left, top = rng.integers(0, 300, 2).tolist()
        crop = photo().crop((left, top, left + 160, top + 128))
        yield encoded(blurred(crop, 3) if number % 2 else crop)
