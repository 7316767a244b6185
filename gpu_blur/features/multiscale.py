"""The default feature set: logarithms of each cell's energies on three pyramid levels.

Blur shows in their differences (fine against coarse, weakest direction against strongest), and
contrast cancels in them. The encoder learns its own differences; the trees get fixed ones, pooled.
"""

from functools import cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from gpu_blur.decode.types import Array
from gpu_blur.features.layout import LEVELS
from gpu_blur.features.sums import FIRST_PEAK, PIXELS, SUM_COUNT, Sum

GRID = 12
CELLS = GRID * GRID
_SOBEL_GAIN = 16  # brings squared Sobel responses to the scale of squared differences
_DIRECTIONS = slice(Sum.ACROSS_SQUARED, Sum.RISING_SQUARED + 1)
# How strongly the image's weakest direction is preferred; soft, so that no score jumps.
_WEAKEST_SHARPNESS = 8

# Where `describe_cells` puts those that the trees use, each with a row for every level.
_VARIANCE, _TENENGRAD, _WEAK_GRADIENT, _ALONG_MOTION, _, _, _LAPLACIAN, _, _POINT, _NOISE, _LBP = (
    slice(LEVELS * i, LEVELS * (i + 1)) for i in range(11)
)
_GRADIENT_PEAK, _POINT_PEAK = slice(39, 42), slice(42, 45)
_LEAST, _GREATEST, _WEAKEST, _LEAST_FALLOFF = (
    slice(47, 50),
    slice(50, 53),
    slice(53, 56),
    slice(56, 58),
)
_SIZE, _COHERENCE = 46, 60
_RATIOS = (
    (_LAPLACIAN, _TENENGRAD), (_WEAK_GRADIENT, _TENENGRAD), (_ALONG_MOTION, _TENENGRAD),
    (_LEAST, _GREATEST), (_LEAST, _WEAK_GRADIENT), (_POINT_PEAK, _GRADIENT_PEAK),
    (_GRADIENT_PEAK, _VARIANCE), (_NOISE, _LAPLACIAN),
)  # fmt: skip
_ACROSS_LEVELS = (_TENENGRAD, _WEAK_GRADIENT, _ALONG_MOTION, _LAPLACIAN, _POINT, _WEAKEST)
_QUANTILES = (0.1, 0.5, 0.85, 0.96)


def describe_cells(sums: Array, xp: ModuleType) -> Array:
    """(views x levels, sums, GRID, GRID) integers to (views, descriptors, CELLS) float32.

    Nothing here changes when the image is turned or mirrored. The constants added before a
    logarithm are about the energy of 8-bit rounding, below which there is nothing to measure.
    """
    cells = sums.reshape(-1, LEVELS, SUM_COUNT, CELLS).transpose(2, 0, 1, 3).astype(xp.float32, "C")
    pixels, mean = cells[PIXELS], cells[:FIRST_PEAK]
    mean /= pixels
    gx2, gy2, gxy = (
        mean[slot] / _SOBEL_GAIN for slot in (Sum.GX_SQUARED, Sum.GY_SQUARED, Sum.GX_GY)
    )
    tenengrad, upright, slanted = gx2 + gy2, gx2 - gy2, 2 * gxy

    # Motion weakens the same direction in every cell, which wood grain or a fence rarely does.
    lean = [
        (part / (tenengrad + 4))[:, :2].mean(axis=(1, 2), keepdims=True)
        for part in (upright, slanted)
    ]
    coherence = xp.hypot(*lean) + 0.01
    along_motion = tenengrad - (upright * lean[0] + slanted * lean[1]) / coherence
    mean[Sum.FALLING_SQUARED : Sum.RISING_SQUARED + 1] *= 0.5  # their steps are longer
    directions = xp.log(mean[_DIRECTIONS] + 0.1)
    fineness = (directions[:, :, 0] - directions[:, :, 2] / 2).mean(axis=2)
    weakness = xp.exp(_WEAKEST_SHARPNESS * (fineness.min(axis=0) - fineness))
    weakest = (directions * (weakness / weakness.sum(axis=0))[:, :, None, None]).sum(axis=0)
    falloff = directions[:, :, :-1] - directions[:, :, 1:]

    energies = [
        xp.maximum(mean[Sum.GREY_SQUARED] - mean[Sum.GREY] ** 2, 0) + 0.5,
        tenengrad + 0.3,
        xp.maximum(tenengrad - xp.sqrt(upright**2 + slanted**2), 0) + 0.3,
        xp.maximum(along_motion, 0) + 0.3,
        mean[Sum.GRADIENT_ABS] ** 2 / _SOBEL_GAIN + 0.3,
        mean[Sum.LAPLACIAN_ABS] ** 2 + 0.3,
        mean[Sum.LAPLACIAN_SQUARED] + 0.3,
        mean[Sum.UNLIT_LAPLACIAN_SQUARED] + 0.3,
        mean[Sum.POINT_SQUARED] + 0.05,
        mean[Sum.NOISE_ABS] ** 2 + 0.5,
        mean[Sum.LBP] + 0.002,
        mean[Sum.LIT] + 0.003,
        cells[Sum.LAPLACIAN_PEAK] ** 2 + 4,
        cells[Sum.GRADIENT_PEAK] ** 2 / _SOBEL_GAIN + 4,
        cells[Sum.POINT_PEAK] ** 2 + 2,
        mean[Sum.GREY][:, :1] + 8,
        pixels[:, :1],
    ]
    views = len(pixels)
    return xp.concatenate(
        [
            xp.log(xp.concatenate(energies, axis=1)),
            directions.min(axis=0),
            directions.max(axis=0),
            weakest,
            falloff.min(axis=0),
            falloff.max(axis=0),
            xp.broadcast_to(coherence, (views, 1, CELLS)),
            xp.broadcast_to(xp.asarray(_places()), (views, 3, CELLS)),
        ],
        axis=1,
    )


def pool_cells(cells: Array, xp: ModuleType) -> Array:
    """Descriptors to the trees' features: log ratios, pooled with no regard for position."""
    ratios = [cells[:, above] - cells[:, below] for above, below in _RATIOS] + [cells[:, _LBP]]
    ratios += [cells[:, own][:, :-1] - cells[:, own][:, 1:] for own in _ACROSS_LEVELS]
    stacked = xp.concatenate([*ratios, cells[:, _LEAST_FALLOFF]], axis=1)
    detail = xp.exp(cells[:, _POINT][:, 1] / 2)
    weighted = (stacked @ (detail / detail.sum(axis=1, keepdims=True))[:, :, None])[:, :, 0]
    stacked.sort(axis=2)
    quantiles = [stacked[:, :, int(share * CELLS)] for share in _QUANTILES]
    return xp.concatenate(
        [*quantiles, weighted, cells[:, _SIZE, :1], cells[:, _COHERENCE, :1]], axis=1
    )


@cache
def _places() -> NDArray[np.float32]:
    """How near the edge a cell is: captions and bars lie there, and subjects seldom do."""
    offsets = np.abs(np.linspace(-1, 1, GRID))
    inward = np.minimum(np.arange(GRID), np.arange(GRID)[::-1])
    ring = np.minimum(inward[:, None], inward)
    places = [ring == 0, ring == 1, np.hypot(offsets[:, None], offsets)]
    return np.array(places, np.float32).reshape(3, CELLS)
