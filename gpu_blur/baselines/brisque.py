"""BRISQUE (Mittal, Moorthy and Bovik, 2012), through OpenCV's quality module."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logit

from gpu_blur.backends import Backend
from gpu_blur.baselines import common
from gpu_blur.decode.types import Array, Request
from gpu_blur.errors import MissingExtraError, UsageError
from gpu_blur.features.recipe import Views, is_blank
from gpu_blur.model import Model, ModelFile, Predictor
from gpu_blur.training.examples import Examples
from gpu_blur.training.methods import MethodOptions

if not hasattr(cv2, "quality"):
    raise MissingExtraError(
        "BRISQUE needs OpenCV's contrib build; uninstall the other opencv packages, then "
        "pip install --force-reinstall opencv-contrib-python-headless"
    )

_FACTS = {"method": "brisque", "slowness": 16}
_MODEL_FILE, _RANGE_FILE = "brisque_model_live.yml", "brisque_range_live.yml"


@dataclass(frozen=True)
class BrisqueFeatures:
    request = Request(upright=True)

    def extract(self, backend: Backend, planes: Sequence[Array]) -> Views:
        grey = (
            np.ascontiguousarray(backend.to_host(plane)).reshape(plane.shape[:2])
            for plane in planes
        )
        rows = np.concatenate([cv2.quality.QualityBRISQUE_computeFeatures(plane) for plane in grey])
        finite = np.nan_to_num(rows, posinf=0, neginf=0)  # A flat image has no distribution to fit.
        return common.one_view_each(finite, is_blank(common.whole_image_sums(backend, planes)))


class BrisqueMethod(common.Uncalibrated):
    extractor = BrisqueFeatures()

    def fit(self, examples: Examples, rng: Generator, device: str) -> Model:
        """A linear SVM on standardised features: squared hinge loss, C = 1."""
        rows = examples.views.rows.astype(np.float64)
        centre, scale = rows.mean(axis=0), rows.std(axis=0) + 1e-9
        sides = np.where(examples.is_blurred, 1.0, -1.0)[:, None]
        signed = np.column_stack([(rows - centre) / scale, np.ones(len(rows))]) * sides

        def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            slack = np.maximum(1 - signed @ weights, 0)
            return float(weights @ weights / 2 + slack @ slack), weights - 2 * slack @ signed

        fitted = minimize(loss, np.zeros(signed.shape[1]), jac=True, method="L-BFGS-B").x
        weights = fitted[:-1] / scale
        return common.LinearModel(self.extractor, _FACTS, weights, fitted[-1] - weights @ centre)


@dataclass
class QualityModel(Model):
    """OpenCV's regression on the LIVE data set, held as arrays so that it travels to workers."""

    arrays: dict[str, NDArray[Any]]
    extractor = BrisqueFeatures()

    @classmethod
    def from_folder(cls, folder: str) -> Self:
        files = [next(Path(folder).rglob(name), None) for name in (_MODEL_FILE, _RANGE_FILE)]
        if not all(files):
            raise UsageError(
                f"{folder} lacks {_MODEL_FILE} and {_RANGE_FILE}; Debian's opencv-data has them"
            )
        try:
            svm = cv2.ml.SVM_load(str(files[0]))
            storage = cv2.FileStorage(str(files[1]), cv2.FILE_STORAGE_READ)
            offset, weights, order = svm.getDecisionFunction(0)
            arrays = {
                "range": storage.getNode("range").mat().astype(np.float64),
                "vectors": svm.getSupportVectors()[order.ravel()],
                "weights": weights.ravel(),
                "constants": np.array([svm.getGamma(), offset]),
            }
        except (cv2.error, SystemError, AttributeError) as error:
            raise UsageError(f"the BRISQUE files in {folder} cannot be read") from error
        return cls(arrays)

    def to_bytes(self) -> bytes:
        return common.to_safetensors({**_FACTS, "is_quality": True}, self.arrays)

    def predictor(self, backend: Backend) -> Predictor:
        (low, high), (gamma, offset) = self.arrays["range"], self.arrays["constants"]

        def log_odds(rows: Array) -> Array:
            scaled = 2 * (backend.to_host(rows) - low) / (high - low) - 1
            distances = ((scaled[:, None] - self.arrays["vectors"]) ** 2).sum(axis=2)
            quality = np.exp(-gamma * distances) @ self.arrays["weights"] - offset
            return logit(np.clip(quality / 100, 1e-9, 1 - 1e-9))

        return Predictor(self.extractor, backend, log_odds, "cpu")


def method_for(options: MethodOptions) -> BrisqueMethod:
    return BrisqueMethod()


def model_from_file(file: ModelFile) -> Model:
    if file.facts.get("is_quality"):
        return QualityModel(common.from_safetensors(file))
    return common.LinearModel.from_file(file, BrisqueFeatures())
