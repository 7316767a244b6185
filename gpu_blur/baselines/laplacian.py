"""The usual recipe: one Laplacian variance against a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gpu_blur.backends import Backend
from gpu_blur.baselines.common import LinearModel, Uncalibrated, one_view_each, whole_image_sums
from gpu_blur.decode.types import Array, Request
from gpu_blur.features.recipe import Views, is_blank
from gpu_blur.features.sums import Sum
from gpu_blur.model import Model, ModelFile
from gpu_blur.training.examples import Examples
from gpu_blur.training.methods import MethodOptions
from gpu_blur.training.metrics import roc_curve

USUAL_THRESHOLD = 100.0


@dataclass(frozen=True)
class LogVariance:
    request = Request()

    def extract(self, backend: Backend, planes: Sequence[Array]) -> Views:
        sums = whole_image_sums(backend, planes)
        total = sums.sum(axis=(2, 3))
        mean = total / total[:, Sum.PIXELS, None]
        variance = mean[:, Sum.LAPLACIAN_SQUARED] - mean[:, Sum.LAPLACIAN] ** 2
        return one_view_each(backend.xp.log(variance + 1e-6)[:, None], is_blank(sums))


@dataclass(frozen=True)
class LaplacianMethod(Uncalibrated):
    name: str
    extractor = LogVariance()

    def fit(self, examples: Examples, rng: Generator, device: str) -> Model:
        """The score is threshold / (threshold + variance), so 0.5 lies at the threshold."""
        log_threshold = np.log(USUAL_THRESHOLD)
        if self.name == "laplacian-fitted":
            cuts, caught, alarms = roc_curve(
                examples.is_blurred, np.exp(-examples.views.rows[:, 0])
            )
            log_threshold = -np.log(cuts[(caught - alarms).argmax()])
        return LinearModel(
            self.extractor, {"method": self.name}, np.array([-1.0]), float(log_threshold)
        )


def method_for(options: MethodOptions) -> LaplacianMethod:
    return LaplacianMethod(options.method)


def model_from_file(file: ModelFile) -> Model:
    return LinearModel.from_file(file, LogVariance())
