"""What every kind of model has in common: from planes to probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_blur.backends import Backend
from gpu_blur.decode.types import Array, Request
from gpu_blur.features.recipe import Extractor, Views

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Predictor:
    extractor: Extractor
    backend: Backend
    log_odds: Callable[[Array], Array]  # of blur, for each row of features
    device: str  # where `log_odds` really runs
    notes: tuple[str, ...] = ()

    def __call__(self, planes: Sequence[Array]) -> tuple[Scores, NDArray[np.bool_]]:
        return self.on_views(self.extractor.extract(self.backend, planes))

    def on_views(self, views: Views) -> tuple[Scores, NDArray[np.bool_]]:
        """Each image's probability of blur, and whether it is blank."""
        log_odds = self.backend.to_host(self.log_odds(views.rows))  # waits for the GPU
        # An empty section of a panorama has no say.
        weights = views.weights * ~self.backend.to_host(views.is_blank)
        starts = np.cumsum(views.counts) - views.counts
        total = np.add.reduceat(weights, starts)
        mean = np.add.reduceat(log_odds * weights, starts) / np.maximum(total, 1e-12)
        return (1 + np.tanh(mean / 2)) / 2, total == 0


class Model(ABC):
    extractor: Extractor

    @property
    def request(self) -> Request:
        return self.extractor.request

    @abstractmethod
    def predictor(self, backend: Backend) -> Predictor: ...

    @abstractmethod
    def to_bytes(self) -> bytes: ...
