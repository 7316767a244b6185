"""`gpu-blur explain`: one photo's score, and its sharpness map."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from gpu_blur import storage
from gpu_blur.decode import DecodeOptions
from gpu_blur.decode.inputs import decode_any
from gpu_blur.errors import UsageError
from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.review.sharpness_map import sharpness_map
from gpu_blur.scorer import Scorer
from gpu_blur.sources import files
from gpu_blur.status import Rejected, Verdict
from gpu_blur.storage import PathLike

_BOX = (1200, 900)
_CAPTION = 58


def explain(image: PathLike, out: str, scorer: Scorer) -> Verdict:
    """Score one photo, and write it with its sharpness map to the PNG file `out`."""
    entry = storage.entry_of(storage.absolute(image))
    content = files.content_of(entry)
    decoded = decode_any(content, DecodeOptions(HALVE_FROM, colour=True, upright=True))
    if isinstance(decoded, Rejected):
        raise UsageError(f"{entry.path} is {decoded.verdict.status}: {decoded}")
    if storage.absolute(out) == entry.path:
        raise UsageError(f"{out} is the input, and is never overwritten")
    target, verdict = storage.check_target(out, "png"), scorer.score(entry.path)

    photo = Image.fromarray(np.ascontiguousarray(decoded.pixels))
    overlay, _ = sharpness_map(photo)
    shown = ImageOps.contain(photo, _BOX, Image.Resampling.LANCZOS)
    shown = shown.convert("L").convert("RGBA")  # Orange would be lost on skin and wood.
    shown.alpha_composite(overlay.resize(shown.size, Image.Resampling.NEAREST))
    page = Image.new("RGB", (max(shown.width, 640), shown.height + _CAPTION), "#0f172a")
    page.paste(shown)
    caption = f"{verdict_text(verdict)}\ncyan: crisp, orange: soft, clear: no texture"
    ImageDraw.Draw(page).text(
        (12, shown.height + _CAPTION / 2), caption, "white", ImageFont.load_default(17), "lm"
    )
    info = PngInfo()
    info.add_text("Software", storage.SIGNATURE)
    with storage.atomic_write(target) as file:
        page.save(file, "PNG", pnginfo=info, compress_level=3)
    return verdict


def verdict_text(verdict: Verdict) -> str:
    """Format a verdict as one line."""
    if verdict.blur_score is None:
        return f"{verdict.status}: {verdict.error}"
    text = f"blur_score {verdict.blur_score:.3f}, {'blurred' if verdict.is_blurred else 'sharp'}"
    if verdict.blur_size is not None:
        text += f", blur_size {verdict.blur_size:.1f} px"
    return f"{text}, {verdict.blur_kind}" if verdict.blur_kind else text
