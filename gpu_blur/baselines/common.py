"""What the baselines share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from safetensors import numpy as safetensors

from gpu_blur.backends import Backend
from gpu_blur.decode.types import Array
from gpu_blur.features.layout import whole_image
from gpu_blur.features.recipe import Extractor, Views
from gpu_blur.model import Model, ModelFile, Predictor
from gpu_blur.model.file import STAMP_KEY, stamped
from gpu_blur.training.examples import Examples


def one_view_each(rows: Array, is_blank: Array) -> Views:
    return Views(rows, is_blank, np.ones(len(rows)), np.ones(len(rows), np.int64))


def whole_image_sums(backend: Backend, planes: Sequence[Array]) -> Array:
    return backend.patch_sums(
        planes, [whole_image(*plane.shape[:2]).windows for plane in planes], 4
    )


def to_safetensors(facts: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> bytes:
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return stamped(facts, lambda stamp: safetensors.save(dense, {STAMP_KEY: stamp}))


def from_safetensors(file: ModelFile) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = safetensors.load(file.data)
    return arrays


class Uncalibrated:
    """A baseline's scores are its own method's."""

    default_variants = 0

    def calibrated(
        self, model: Model, examples: Examples, groups: NDArray[np.int64], rng: Generator
    ) -> Model:
        return model


@dataclass
class LinearModel(Model):
    extractor: Extractor
    facts: dict[str, Any]
    weights: NDArray[np.float64]
    bias: float

    @classmethod
    def from_file(cls, file: ModelFile, extractor: Extractor) -> Self:
        arrays = from_safetensors(file)
        return cls(extractor, file.facts, arrays["weights"], float(arrays["bias"][0]))

    def to_bytes(self) -> bytes:
        return to_safetensors(self.facts, {"weights": self.weights, "bias": np.array([self.bias])})

    def predictor(self, backend: Backend) -> Predictor:
        def log_odds(rows: Array) -> Array:
            return (backend.to_host(rows) * self.weights).sum(axis=1) + self.bias

        return Predictor(self.extractor, backend, log_odds, "cpu")
