"""A recipe names a feature set, and measures planes with it on any back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_blur.backends import Backend
from gpu_blur.decode.types import Array, Request
from gpu_blur.errors import UsageError
from gpu_blur.features import layout, multiscale, paper
from gpu_blur.features.sums import Sum

MULTISCALE = "multiscale"
FEATURE_SETS = (MULTISCALE, "global", "lbp-global", "grid", "lbp-grid")
DEFAULT_GRID = 7
_MAX_GRID = 15
# Practically constant: within about a grey level and a half, with no edge worth the name.
_BLANK_VARIANCE = 2.25
_BLANK_GRADIENT = 48


class Views(NamedTuple):
    """Features of a batch of images, each of which has one view or more (see `layout`)."""

    rows: Array
    is_blank: Array
    weights: NDArray[np.float64]
    counts: NDArray[np.int64]  # of each image's views


class Extractor(Protocol):
    @property
    def request(self) -> Request: ...

    def extract(self, backend: Backend, planes: Sequence[Array]) -> Views: ...


@dataclass(frozen=True)
class Recipe:
    features: str = MULTISCALE
    grid: int = DEFAULT_GRID  # of `grid` and `lbp-grid`

    def __post_init__(self) -> None:
        if self.features not in FEATURE_SETS:
            raise UsageError(f"--features is one of {', '.join(FEATURE_SETS)}, not {self.features}")
        if not 1 <= self.grid <= _MAX_GRID:
            raise UsageError(f"--grid runs from 1 to {_MAX_GRID}, not {self.grid}")

    @property
    def request(self) -> Request:
        return Request(layout.HALVE_FROM) if self.features == MULTISCALE else Request(upright=True)

    def extract(self, backend: Backend, planes: Sequence[Array]) -> Views:
        is_pyramid, xp = self.features == MULTISCALE, backend.xp
        lay_out = layout.pyramid if is_pyramid else layout.whole_image
        layouts = [lay_out(*plane.shape[:2]) for plane in planes]
        windows = [own.windows for own in layouts]
        if is_pyramid:
            sums = backend.patch_sums(planes, windows, multiscale.GRID)
            rows, finest = multiscale.describe_cells(sums, xp), sums[:: layout.LEVELS]
        else:
            grid = self.grid if self.features.endswith("grid") else 1
            finest = backend.patch_sums(planes, windows, paper.tiles_along(grid))
            rows = paper.paper_features(finest, grid, xp, lbp=self.features.startswith("lbp"))
        weights = np.array([weight for own in layouts for weight in own.weights])
        counts = np.array([len(own.weights) for own in layouts])
        return Views(rows, is_blank(finest), weights, counts)


def is_blank(sums: Array) -> Array:
    grey, squared, pixels = (
        sums[:, slot].sum(axis=(1, 2)) for slot in (Sum.GREY, Sum.GREY_SQUARED, Sum.PIXELS)
    )
    is_even = squared / pixels - (grey / pixels) ** 2 <= _BLANK_VARIANCE
    return is_even & (sums[:, Sum.GRADIENT_PEAK].max(axis=(1, 2)) <= _BLANK_GRADIENT)
