"""The product's own models: XGBoost's trees over a recipe's features, and an encoder."""

import json
import warnings
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
import xgboost

from gpu_blur.backends import Backend
from gpu_blur.decode.types import Array
from gpu_blur.features.multiscale import pool_cells
from gpu_blur.features.recipe import Recipe
from gpu_blur.model.base import Model, Predictor
from gpu_blur.model.encoder import Encoder
from gpu_blur.model.file import STAMP_KEY, ModelFile, stamped
from gpu_blur.status import describe

# The two err on different photos. The encoder is the better, and keeps scores smooth.
_ENCODER_SHARE = 0.7


@dataclass
class TreeModel(Model):
    extractor: Recipe
    trees: bytes
    encoder: Encoder | None = None
    slope: float = 1.0  # the calibration

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        facts = file.facts
        encoder = Encoder.from_json(facts["encoder"]) if facts["encoder"] else None
        return cls(Recipe(**facts["recipe"]), file.data, encoder, facts["slope"])

    def to_bytes(self) -> bytes:
        def save(stamp: str) -> bytes:
            booster = self._booster()
            booster.set_attr(**{STAMP_KEY: stamp})
            return bytes(booster.save_raw("ubj"))

        encoder = self.encoder and self.encoder.to_json()
        facts = {"method": "xgboost", "recipe": asdict(self.extractor), "slope": self.slope}
        return stamped({**facts, "encoder": encoder}, save)

    def _booster(self) -> Any:
        booster = xgboost.Booster(model_file=bytearray(self.trees))
        booster.set_param({"nthread": 1})
        return booster

    def predictor(self, backend: Backend) -> Predictor:
        booster, xp, notes = self._booster(), backend.xp, []
        if backend.name == "cuda" and (problem := _move_to_gpu(booster, xp)):
            booster = self._booster()
            notes.append(
                f"XGBoost predicts on the CPU, since {problem}; "
                "decoding and kernels stay on the GPU"
            )
        is_apart = bool(notes)
        encoder = self.encoder and self.encoder.ready_for(xp)

        def log_odds(rows: Array) -> Array:
            rows = rows.astype(xp.float32, copy=False)
            features = pool_cells(rows, xp) if encoder else rows
            features = backend.to_host(features) if is_apart else features
            margin = booster.inplace_predict(
                features, predict_type="margin", validate_features=False
            )
            if encoder:
                own = encoder.activations(rows, xp)[-1]
                margin = _ENCODER_SHARE * own + (1 - _ENCODER_SHARE) * xp.asarray(margin)
            return self.slope * margin

        return Predictor(
            self.extractor, backend, log_odds, "cpu" if is_apart else backend.name, tuple(notes)
        )


def _move_to_gpu(booster: Any, xp: ModuleType) -> str | None:
    """What stood in the way. With no usable GPU, XGBoost only warns and carries on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            booster.set_param({"device": f"cuda:{xp.cuda.Device().id}"})
            booster.predict(xgboost.DMatrix(np.zeros((1, booster.num_features()), np.float32)))
            config = json.loads(booster.save_config())
            if not config["learner"]["generic_param"]["device"].startswith("cuda"):
                return f"its build ({xgboost.__version__}) finds no GPU that it can use"
            booster.inplace_predict(xp.zeros((1, booster.num_features()), xp.float32))
    except Exception as error:
        return f"it fails on this GPU ({describe(error)})"
    return None
