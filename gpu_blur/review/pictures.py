"""Turns an image of any format into pictures that a browser shows."""

import base64
import io
import math

import numpy as np
from PIL import Image

from gpu_blur.decode import DecodeOptions
from gpu_blur.decode.inputs import decode_any
from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.review.cards import Card
from gpu_blur.review.sharpness_map import sharpness_map
from gpu_blur.sources.shard import Content
from gpu_blur.status import Rejected

_PREVIEW, _CROP = 640, 320
_PREVIEW_BYTES, _CROP_BYTES = 36_000, 16_000
# Past about 100 Mpixel, an image is halved even for a view at 100%, and the page says so.
_FULL_SIZE_UNDER = 9000
# By EXIF orientation. Pillow turns colour images several times faster than NumPy does.
_UPRIGHT = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))


def fitted(content: Content, card: Card, box: tuple[int, int]) -> bytes:
    """Return a JPEG that fits a box, and is never enlarged. Raise Rejected."""
    width, height = card["width"] or 1, card["height"] or 1
    scale = min(box[0] / width, box[1] / height, 1)
    image = _decoded(content, min(2 * math.ceil(scale * min(width, height)), _FULL_SIZE_UNDER))
    image.thumbnail(
        box, Image.Resampling.LANCZOS if max(box) > _PREVIEW else Image.Resampling.BICUBIC, None
    )
    # At a lower quality, the JPEG's own softness would show.
    return _encoded(image, "JPEG", quality=85 if max(box) <= _PREVIEW else 94)


def map_of(content: Content) -> bytes:
    """Return the sharpness map as a PNG. Raise Rejected."""
    return _encoded(sharpness_map(_decoded(content, HALVE_FROM))[0], "PNG")


def embedded(content: Content, card: Card) -> Card:
    """Return a report's pictures: a preview, the map, and the sharpest detail. Raise Rejected."""
    image = _decoded(content, _FULL_SIZE_UNDER)
    overlay, centre = sharpness_map(image)
    side = min(_CROP, *image.size)
    left, top = (
        min(max(round(at * size - side / 2), 0), size - side)
        for at, size in zip(centre, image.size, strict=True)
    )
    crop, (width, height) = image.crop((left, top, left + side, top + side)), image.size
    image.thumbnail((_PREVIEW, _PREVIEW), Image.Resampling.LANCZOS, reducing_gap=1.5)
    return {
        "preview": _data_uri(image, "JPEG", _PREVIEW_BYTES),
        "crop": _data_uri(crop, "JPEG", _CROP_BYTES),
        "cropBox": [left / width, top / height, side / width, side / height],
        "cropScale": round(100 * width / card["width"]),
        "map": _data_uri(overlay, "PNG", 2**20),
    }


def _decoded(content: Content, halve_from: int) -> Image.Image:
    decoded = decode_any(content, DecodeOptions(max(halve_from, 2), colour=True))
    if isinstance(decoded, Rejected):
        raise decoded
    image = Image.fromarray(np.ascontiguousarray(decoded.pixels))
    return image.transpose(_UPRIGHT[decoded.orientation]) if decoded.orientation > 1 else image


def _encoded(image: Image.Image, kind: str, **options: object) -> bytes:
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def _data_uri(image: Image.Image, kind: str, most_bytes: int) -> str:
    for quality in (88, 78, 65, 45, 25, 10):
        if len(data := _encoded(image, kind, quality=quality, optimize=True)) <= most_bytes:
            break
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"
