"""Features of a whole view, from the lag counts of its two finest levels.

A trail raises the autocorrelation along one direction, a double image at one lag, and defocus
lowers it on a ring. The scene's own structure differs between the quarters, but a blur does not.
Each feature describes one ring of lags, so it hardly changes when the image is turned.

As with descriptors, a model file lists these by name: never change what a name computes.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_blur.decode.types import Array
from gpu_blur.features.layout import LEVELS
from gpu_blur.kernels.lags import QUARTERS, REACH

LAG_LEVELS = 2
_RADII = (0, 1.2, 1.7, 2.5, 3.5, 4.5, 6, 7.5, 9.2, 15)
_FIRST_PEAKED_RING = 2  # Nearer lags lie on the slope of the peak at zero.
_BLOCK_LAGS = (4, 8)  # where JPEG's blocks correlate, on the two levels
_FEW_ANCHORS = 100  # A quarter with fewer is drawn towards no correlation.


def regions_for(short_side: int) -> tuple[int, ...]:
    """Return the regions per side on each level of a view. Small images get less work."""
    return (2, 0, 0) if short_side < 260 else (2, 2, 0) if short_side < 450 else (4, 4, 0)


def _index(dy: Array, dx: Array) -> NDArray[np.intp]:
    """Return a lag's place among the counts. Opposite lags correlate alike."""
    sign = np.where((dy < 0) | ((dy == 0) & (dx < 0)), -1, 1)
    return np.asarray(
        np.minimum(sign * dy, REACH) * (2 * REACH + 1) + np.clip(sign * dx, -REACH, REACH) + REACH
    )


class _Tables(NamedTuple):
    by_ring: Array  # the lags of the half plane, from the nearest
    neighbours: Array  # (2 sides, 4 directions, lags)
    on_axes: Array  # (2 axes, block lags)
    rings: Array  # (rings, places in `by_ring`), repeated to one length


_DY, _DX = np.mgrid[: REACH + 1, -REACH : REACH + 1].reshape(2, -1)[:, REACH + 1 :]
_ORDER = np.argsort(np.hypot(_DY, _DX), kind="stable")
_BOUNDS = np.searchsorted(np.hypot(_DY, _DX)[_ORDER], _RADII, "right").tolist()


@cache
def _tables() -> _Tables:
    dy, dx, blocks = _DY[_ORDER], _DX[_ORDER], np.array(_BLOCK_LAGS)
    steps = ((0, 1), (1, 0), (1, 1), (1, -1))
    neighbours = [
        [_index(dy + s * down, dx + s * across) for down, across in steps] for s in (1, -1)
    ]
    on_axes = [_index(0 * blocks, blocks), _index(blocks, 0 * blocks)]
    rings = [np.resize(np.arange(*own), np.diff(_BOUNDS).max()) for own in pairwise(_BOUNDS)]
    return _Tables(_index(dy, dx), *map(np.array, (neighbours, on_axes, rings)))


class _Lags:
    """What the features share. Arrays have the axes (lags, levels of all views)."""

    def __init__(self, counts: Array, xp: ModuleType) -> None:
        self.xp, self.tables = xp, _Tables(*map(xp.asarray, _tables()))
        counts = counts.reshape(-1, LEVELS, QUARTERS, (REACH + 1) * (2 * REACH + 1))
        quarters = counts[:, :LAG_LEVELS].transpose(2, 3, 0, 1).astype(xp.float32, "C")
        quarters = quarters.reshape(QUARTERS, counts.shape[3], -1)
        self.anchors = anchors = quarters[:, REACH : REACH + 1].copy()
        quarters[:, REACH] = 0
        quarters -= anchors / 2
        quarters *= -1 / (anchors + _FEW_ANCHORS)  # half of each quarter's correlation
        diagonals = quarters[0] + quarters[3], quarters[1] + quarters[2]
        self.plane = (diagonals[0] + diagonals[1]) / 2
        self.mean = self.plane[self.tables.by_ring]
        self.diagonals = [own[self.tables.by_ring] for own in diagonals]

    def per_ring(self, reduce: Callable[..., Array], values: Array, first: int = 0) -> Array:
        if self.xp is not np:  # On a GPU, launches cost more than repeated values.
            return reduce(values[self.tables.rings[first:]], axis=1)
        return np.stack([reduce(values[a:b], axis=0) for a, b in pairwise(_BOUNDS[first:])])


def _ring_mean(lags: _Lags) -> Array:
    # Running sums add in one order, so that a view's value does not depend on its batch.
    ends = lags.mean.cumsum(axis=0)[lags.xp.asarray(_BOUNDS[1:]) - 1]
    ends[1:] = ends[1:] - ends[:-1]
    return ends / lags.xp.asarray(np.diff(_BOUNDS).astype(np.float32))[:, None]


def _peak(lags: _Lags) -> Array:
    """How far a lag stands out in every direction: a second image does, and a straight edge not."""
    before, after = lags.plane[lags.tables.neighbours]
    excess = 2 * lags.mean - (before + after).max(axis=0)
    return lags.per_ring(lags.xp.max, excess, _FIRST_PEAKED_RING)


LAG_FEATURES: dict[str, Callable[[_Lags], Array]] = {
    "highest": lambda c: c.per_ring(c.xp.max, c.mean),
    "lowest": lambda c: c.per_ring(c.xp.min, c.mean),
    "mean": _ring_mean,
    "highest_in_both": lambda c: c.per_ring(c.xp.max, c.xp.minimum(*c.diagonals)),
    "lowest_in_both": lambda c: c.per_ring(c.xp.min, c.xp.maximum(*c.diagonals)),
    "peak": _peak,
    "blocks": lambda c: c.plane[c.tables.on_axes].max(axis=0),
    "anchors": lambda c: c.xp.log(c.anchors.sum(axis=0) / QUARTERS + 20) / 10,
}


def describe_lags(counts: Array, names: Sequence[str], xp: ModuleType) -> Array:
    """Compute the named features from the lag counts of all windows, as (views, features)."""
    lags = _Lags(counts, xp)
    values = xp.concatenate([LAG_FEATURES[name](lags) for name in names])
    return (
        values.reshape(len(values), -1, LAG_LEVELS)
        .transpose(1, 0, 2)
        .reshape(len(counts) // LEVELS, -1)
    )
