"""Training examples made from one labelled photo."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.training.synthesis import augment, drawings, kernels, overlays, scenes
from gpu_blur.training.synthesis.optics import (
    Floats,
    Pixels,
    convolve,
    quantise,
    to_linear_light,
    to_pixels,
)
from gpu_blur.training.synthesis.sampling import log_uniform, weighted_choice
from gpu_blur.training.truth import SHARP_SPREAD, Truth

Scene = Callable[[Pixels, Generator], Floats]


def _photo(pixels: Pixels, rng: Generator) -> Floats:
    return to_linear_light(pixels, log_uniform(rng, 1, 12))


def _drawn(draw: Callable[[Pixels, Generator], Pixels]) -> Scene:
    return lambda pixels, rng: to_linear_light(draw(pixels, rng))


_SHORT_SIDES = {(48, 140): 0.7, (140, 270): 1.7, (270, 540): 2.8, (540, HALVE_FROM - 60): 4.8}
_SCENES: dict[Scene, float] = {
    _photo: 9.0,
    scenes.shallow_focus: 2.2,
    scenes.plain_background: 0.5,
    scenes.night: 1.3,
    scenes.glints: 0.7,
    _drawn(drawings.graphic): 0.25,
    _drawn(drawings.pattern): 0.3,
    _drawn(drawings.texture): 0.7,
    _drawn(drawings.pixel_art): 0.15,
    _drawn(drawings.sparse_page): 0.2,
    _drawn(drawings.screen): 0.3,
}
_CUT_OUTS = (scenes.shallow_focus, scenes.plain_background)
_NIGHTS = (scenes.night, scenes.glints)
_BLURS = {"disc": 0.7, "aperture": 1.2, "gaussian": 1.3, "line": 1.5, "shake": 4.3, "ghosts": 1.4}
# The share of `visible_spread` at which an image is as likely to be called blurred as sharp.
# It is higher for defocus, since every lens and every enlargement is a little soft in that way.
_EVEN_MOTION, _EVEN_DEFOCUS = 0.68, 0.78
_STEEPNESS = 9
_MAX_RENDERED_SIDE = 800
# Scaled down further, a blurred photo may have become a sharp one.
_MIN_BLURRED_SIDE, _MIN_BLURRED_SCALE = 260, 0.55
_MIN_SIDE = 36
# These variants keep the photo's size and label, so they teach what the user calls blurred.
_UNSCALED_SHARE = 0.2
_MIN_VISIBLE_CHANGE = 7  # grey levels


class Variant(NamedTuple):
    """One synthetic training image, and what is known about it."""

    pixels: Pixels
    truth: Truth


def visible_spread(short_side: float) -> float:
    """Return the standard deviation, in pixels, of a blur that is plainly visible."""
    return 0.6 + short_side / 470


def make_variants(
    photo: Pixels,
    truth: Truth,
    count: int,
    rng: Generator,
    sides: dict[tuple[int, int], float] = _SHORT_SIDES,
) -> Iterator[Variant]:
    """Yield `count` variants of a photo. `sides` weighs the ranges of their short side.

    A sharp photo gives pairs that differ only in blur, so a model cannot learn from the content.
    """
    half = np.asarray(Image.fromarray(photo).reduce(2))
    on_screen = half if min(photo.shape) >= HALVE_FROM else photo

    def rendered() -> Iterator[tuple[Pixels, Truth]]:
        while True:
            if rng.random() < _UNSCALED_SHARE:
                yield _crop(on_screen, 0.75, rng), truth
            side = log_uniform(rng, *weighted_choice(rng, sides))
            if truth.is_blurred:
                side = max(side, _MIN_BLURRED_SIDE, _MIN_BLURRED_SCALE * min(on_screen.shape))
                yield _shrink(_crop(on_screen, 0.6, rng), side, rng), truth
            else:
                large = half if min(half.shape) > side * rng.uniform(0.7, 2) else photo
                yield from _pair(large, side, rng)

    return (Variant(_augment(pixels, rng), own) for pixels, own in islice(rendered(), count))


def _crop(pixels: Pixels, min_share: float, rng: Generator) -> Pixels:
    if min(pixels.shape) > 4 * _MIN_SIDE and rng.random() < 0.5:
        pixels = augment.crop(pixels, min_share, rng)
    if max(pixels.shape) > 2.3 * min(pixels.shape):  # as the sections of a panorama are
        start = rng.integers(max(pixels.shape) - 2 * min(pixels.shape))
        part = slice(start, start + 2 * min(pixels.shape))
        pixels = pixels[part] if len(pixels) > pixels.shape[1] else pixels[:, part]
    return np.ascontiguousarray(augment.turn_and_flip(pixels, rng))


def _close_up(pixels: Pixels, side: int, rng: Generator) -> Pixels:
    """Cut a square around a subject, as data sets of faces and objects do."""
    centre = scenes.find_subject(pixels, rng)
    top, left = (
        int(np.clip(middle - side / 2, 0, length - side))
        for middle, length in zip(centre, pixels.shape, strict=True)
    )
    return pixels[top : top + side, left : left + side]


def _shrink(pixels: Pixels, side: float, rng: Generator) -> Pixels:
    return augment.resize(pixels, side, rng) if side < min(pixels.shape) else pixels


def _pair(pixels: Pixels, side: float, rng: Generator) -> Iterator[tuple[Pixels, Truth]]:
    """Render one scene twice: sharp or nearly so, and with more blur."""
    close = round(side * rng.uniform(1, 2.2))
    if 2 * _MIN_SIDE < close < min(pixels.shape) and rng.random() < 0.25:
        pixels = _close_up(pixels, close, rng)
    pixels = _crop(pixels, 0.6, rng)
    side = min(side, *pixels.shape)
    # A camera blurs, clips and sharpens at full size, and the picture is shrunk after that.
    full_side = max(min(side * rng.choice([1, rng.uniform(1.3, 2.2)]), _MAX_RENDERED_SIDE), side)
    pixels = _shrink(pixels, full_side, rng)
    shrinking = min(side / min(pixels.shape), 1)
    scene = weighted_choice(rng, _SCENES)
    light = scene(pixels, rng)
    if scene in _CUT_OUTS and not _keeps_detail(pixels, to_pixels(light)):
        light = _photo(pixels, rng)
    side, sharp = shrinking * min(light.shape), to_pixels(light)

    def render(family: str, share: float) -> tuple[Pixels, Truth]:
        spread = share * visible_spread(side)
        blurred = _blur(light, sharp, family, spread / shrinking, scene in _NIGHTS, rng)
        is_motion = family in kernels.MOTIONS
        ratio = share / (_EVEN_MOTION if is_motion else _EVEN_DEFOCUS)
        truth = Truth(
            1 / (1 + ratio**-_STEEPNESS),
            math.hypot(spread, SHARP_SPREAD),
            float(is_motion) if ratio > 0.7 else math.nan,
        )
        return blurred, truth

    def develop(pixels: Pixels) -> Pixels:
        if shrinking < 1 and rng.random() < 0.5:
            pixels = augment.sharpen(pixels, rng)
        return _shrink(pixels, side, rng)

    first = sharp, Truth.of_photo(False)
    if rng.random() < 0.35:  # a soft lens is not a blurred photo
        first = render(rng.choice(["gaussian", "gaussian", "shake"]), rng.uniform(0.2, 0.55))
    yield develop(first[0]), first[1]

    most = 25 if scene in _NIGHTS else 14
    family = weighted_choice(rng, _BLURS)
    # Copies that lie further apart look like two things, and not like blur.
    most = 7 if family == "ghosts" else most
    blurred, truth = render(
        family, 0.6 * most ** (rng.random() ** (1 if family == "ghosts" else 1.35))
    )
    # Where blur changes nothing, as in an empty sky, nobody would call the picture blurred.
    change = np.abs(sharp[::2, ::2].astype(np.int16) - blurred[::2, ::2])
    if (change >= _MIN_VISIBLE_CHANGE).mean() > 0.002:
        yield develop(blurred), truth


def _keeps_detail(photo: Pixels, scene: Pixels) -> bool:
    """Tell whether a subject that was cut out has enough detail to look sharp."""
    before, after = (np.abs(np.diff(own[::2].astype(np.int16), 2)) for own in (photo, scene))
    return bool((np.minimum(before, after) > 12).mean() > 0.005)


def _blur(
    light: Floats, sharp: Pixels, family: str, spread: float, is_night: bool, rng: Generator
) -> Pixels:
    crisp = bool(rng.random() < 0.65)
    kernel = kernels.realistic(family, spread, rng, crisp=crisp)
    if family == "gaussian" and rng.random() < 0.5:
        return np.asarray(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(spread)))
    if not is_night and rng.random() < 0.2:  # as software blurs
        return quantise(convolve(sharp, kernel))
    blurred = convolve(light, kernel)
    if rng.random() < 0.15:  # Depth, or a camera that turns, makes the blur grow across the frame.
        wider = convolve(light, kernels.realistic(family, spread * rng.uniform(1.1, 2), rng))
        share = np.linspace(-2, 2, light.shape[1], dtype=np.float32) + float(rng.uniform(-1, 1))
        blurred += np.clip(share, 0, 1) * (wider - blurred)
    return to_pixels(blurred)


def random_kernel(family: str, short_side: int, rng: Generator, scale: int = 1) -> kernels.Kernel:
    """Draw a kernel from just visible to heavy, for an image `scale` times its scoring size."""
    min_spread = visible_spread(short_side) * (1.15 if family in kernels.MOTIONS else 1)
    return kernels.realistic(family, scale * min_spread * 7 ** (rng.random() ** 1.4), rng)


def _augment(pixels: Pixels, rng: Generator) -> Pixels:
    is_large = min(pixels.shape) > 200
    if rng.random() < 0.35:
        pixels = augment.adjust_tones(pixels, rng)
    # Strong noise on a faint picture leaves nothing from which to tell.
    strength = min(float(pixels[::4, ::4].std()) / 30, 1)
    steps: list[tuple[float, Callable[[Pixels, Generator], Pixels]]] = [
        (0.45, lambda pixels, rng: augment.add_noise(pixels, log_uniform(rng, 0.4, 4), rng)),
        (0.2, augment.sharpen),
        (0.07, lambda pixels, rng: augment.add_noise(pixels, strength * rng.uniform(3, 11), rng)),
        (0.08, lambda pixels, rng: augment.add_grain(pixels, strength * rng.uniform(3, 12), rng)),
        (0.015, augment.posterise),
        (0.03, augment.rotate),
        (0.09 * is_large, overlays.add_dust),
        (0.08 * is_large, overlays.add_watermark),
        (0.05 * is_large, overlays.widen_upright),
        (0.06 * is_large, overlays.add_subtitles),
        (0.07, overlays.add_caption),
        (0.3 if max(pixels.shape) < 400 else 0.08, overlays.add_borders),
    ]
    for chance, step in steps:
        if rng.random() < chance:
            pixels = step(pixels, rng)
    if rng.random() < 0.7:
        pixels = augment.compress_as_jpeg(pixels, int(100 - log_uniform(rng, 3, 70)))
    return np.ascontiguousarray(pixels)
