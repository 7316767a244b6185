"""A feature spec names a feature set, and extracts it from image planes on any back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_blur.backends.base import Backend
from gpu_blur.decode.types import Array, DecodeOptions
from gpu_blur.errors import UsageError
from gpu_blur.features import autocorrelation, layout, multiscale, paper
from gpu_blur.kernels.sums import Sum

MULTISCALE = "multiscale"
FEATURE_SETS = (MULTISCALE, "global", "lbp-global", "grid", "lbp-grid")
DEFAULT_GRID = 7
_MAX_GRID = 15
# Practically constant: within about a grey level and a half, and with no clear edge.
_BLANK_VARIANCE = 2.25
_BLANK_GRADIENT = 48


class FeatureBatch(NamedTuple):
    """The features of a batch of images. Each image has one or more views; see `layout`."""

    rows: Array  # one per view
    is_blank: Array  # one per view
    weights: NDArray[np.float64]  # one per view
    levels: NDArray[np.int64]  # one per view: how many times its plane was halved for it
    counts: NDArray[np.int64]  # the number of views of each image

    def select(self, images: Any, views: Any) -> "FeatureBatch":
        """Return some of the images. Give a mask or slice of them, and one of their views."""
        rows, is_blank, weights, levels, counts = self
        return FeatureBatch(
            rows[views], is_blank[views], weights[views], levels[views], counts[images]
        )

    def sum_per_image(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Add up one value per view by weight. A blank view, as in a panorama, adds nothing."""
        starts = np.cumsum(self.counts) - self.counts
        return np.add.reduceat(values * (self.weights * ~self.is_blank), starts)

    def mean_per_image(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Average one value per view by weight. A blank image gets 0."""
        return np.asarray(self.sum_per_image(values) / np.maximum(self.weight_per_image(), 1e-12))

    def weight_per_image(self) -> NDArray[np.float64]:
        """Return the total weight of each image's views, which is 0 for a blank image."""
        return self.sum_per_image(np.ones(len(self.weights)))


class Extractor(Protocol):
    """Turns decoded images into the input of a model."""

    @property
    def decode_options(self) -> DecodeOptions:
        """Say how images must be decoded for `extract`."""

    def extract(self, backend: Backend, planes: Sequence[Array]) -> FeatureBatch:
        """Compute the features of a batch, on the back end's device."""


@dataclass(frozen=True)
class FeatureSpec:
    """Names the features that a tree model reads. It is stored in the model file."""

    features: str = MULTISCALE
    grid: int = DEFAULT_GRID  # for `grid` and `lbp-grid`
    descriptors: tuple[str, ...] = tuple(multiscale.DESCRIPTORS)  # these three for `multiscale`
    ratios: tuple[str, ...] = multiscale.RATIOS
    lags: tuple[str, ...] = tuple(autocorrelation.LAG_FEATURES)
    is_for_bands: bool = False  # as the gate of --quick is

    def __post_init__(self) -> None:
        if self.features not in FEATURE_SETS:
            raise UsageError(f"--features is one of {', '.join(FEATURE_SETS)}, not {self.features}")
        if not 1 <= self.grid <= _MAX_GRID:
            raise UsageError(f"--grid runs from 1 to {_MAX_GRID}, not {self.grid}")
        known = {*multiscale.DESCRIPTORS, *autocorrelation.LAG_FEATURES}
        if unknown := sorted({*self.descriptors, *self.lags} - known):
            raise UsageError(
                f"the model reads the descriptor {unknown[0]}, which this version does not have; "
                "upgrade to a newer gpu_blur"
            )

    @property
    def decode_options(self) -> DecodeOptions:
        """Say how images must be decoded for `extract`."""
        return (
            DecodeOptions(layout.HALVE_FROM)
            if self.features == MULTISCALE
            else DecodeOptions(upright=True)
        )

    def extract(self, backend: Backend, planes: Sequence[Array]) -> FeatureBatch:
        """Compute the features of a batch, on the back end's device."""
        is_pyramid, xp = self.features == MULTISCALE, backend.xp
        lay_out = layout.pyramid if is_pyramid else layout.whole_image
        lay_out = layout.band if self.is_for_bands else lay_out
        layouts = [lay_out(*plane.shape[:2]) for plane in planes]
        windows = [own.windows for own in layouts]
        stacked = np.concatenate(windows)
        if is_pyramid:
            stacked = stacked[:: layout.LEVELS]
            sides = stacked[:, 4] if self.is_for_bands else stacked[:, 3:].min(axis=1)
            rows, finest = self._describe(backend, planes, windows, sides)
        else:
            grid = self.grid if self.features.endswith("grid") else 1
            finest = backend.patch_sums(planes, windows, paper.tiles_along(grid)).cells
            rows = paper.paper_features(finest, grid, xp, lbp=self.features.startswith("lbp"))
        weights = np.array([weight for own in layouts for weight in own.weights])
        counts = np.array([len(own.weights) for own in layouts])
        return FeatureBatch(rows, is_blank(finest), weights, stacked[:, 0].astype(np.int64), counts)

    def _describe(
        self, backend: Backend, planes: Sequence[Array], windows: list[Array], short_sides: Array
    ) -> tuple[Array, Array]:
        """Return the `multiscale` rows, and the sums of each view's finest level."""
        regions = np.array(list(map(autocorrelation.regions_for, short_sides.tolist())), np.int32)
        sums = backend.patch_sums(
            planes, windows, multiscale.GRID, regions.ravel() if self.lags else None
        )
        parts = multiscale.describe_cells(sums.cells, self.descriptors, backend.xp)
        if self.lags:
            parts.append(autocorrelation.describe_lags(sums.lags, self.lags, backend.xp))
        rows = backend.xp.concatenate([part.reshape(len(regions), -1) for part in parts], axis=1)
        return rows, sums.cells[:: layout.LEVELS]

    def split(self, rows: Array) -> tuple[Array, Array]:
        """Split `multiscale` rows into (views, channels, cells) and the (views, lag features)."""
        channels = sum(multiscale.DESCRIPTORS[name].channels for name in self.descriptors)
        end = channels * multiscale.CELLS
        return rows[:, :end].reshape(len(rows), channels, -1), rows[:, end:]

    def tree_inputs(self, rows: Array, xp: ModuleType) -> Array:
        """Return the (views, features) that the trees read, from the rows of `extract`."""
        if self.features != MULTISCALE:
            return rows
        cells, lags = self.split(rows)
        pooled = multiscale.pool_cells(cells, self.descriptors, self.ratios, xp)
        return xp.concatenate([*pooled, lags], axis=1)


def is_blank(sums: Array) -> Array:
    """Tell, for each window of patch sums, whether it is practically constant."""
    grey, squared, pixels = (
        sums[:, slot].sum(axis=(1, 2)) for slot in (Sum.GREY, Sum.GREY_SQUARED, Sum.PIXELS)
    )
    is_even = squared / pixels - (grey / pixels) ** 2 <= _BLANK_VARIANCE
    return is_even & (sums[:, Sum.GRADIENT_PEAK].max(axis=(1, 2)) <= _BLANK_GRADIENT)
