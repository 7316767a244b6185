"""The product's own models: XGBoost's trees and encoders, on patch features."""

import json
import warnings
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
import xgboost

from gpu_blur.backends.base import Backend
from gpu_blur.decode.types import Array
from gpu_blur.features.spec import FeatureBatch, FeatureSpec
from gpu_blur.model.base import Model, Outputs, Predictor, probability
from gpu_blur.model.encoder import BLURRED, IS_MOTION, LOG_SIZE, Encoder
from gpu_blur.model.file import STAMP_KEY, ModelFile, with_stamp
from gpu_blur.status import DEFOCUS, MOTION, describe

# A view gets a second opinion where the first encoder's log-odds lie between these, which covers
# quarantine's threshold too. It is blended in over one unit, so that no score jumps.
_DOUBTFUL = (-2.0, 4.0)
_MIN_SIZE_FOR_KIND = 1.0  # in a view's pixels
_NUMBERS = ("encoder_share", "slope", "offset")


@dataclass
class TreeModel(Model):
    """XGBoost's trees, mixed with encoders where the features are `multiscale`.

    The first encoder sees every view, and the others only the doubtful ones.
    """

    extractor: FeatureSpec
    trees: bytes
    encoders: tuple[Encoder, ...] = ()
    encoder_share: float = 0.0  # of the log-odds
    slope: float = 1.0  # these two calibrate the log-odds
    offset: float = 0.0

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        """Build the model that a file holds."""
        facts = file.facts
        names = {name: tuple(facts["spec"][name]) for name in ("descriptors", "ratios", "lags")}
        encoders = tuple(map(Encoder.from_json, facts["encoders"]))
        numbers = (facts[name] for name in _NUMBERS)
        return cls(FeatureSpec(**facts["spec"] | names), file.data, encoders, *numbers)

    def to_bytes(self, **more: Any) -> bytes:
        """Return XGBoost's own UBJSON, with all else in its stamp."""

        def save(stamp: str) -> bytes:
            booster = self._booster()
            booster.set_attr(**{STAMP_KEY: stamp})
            return bytes(booster.save_raw("ubj"))

        facts = {"method": "xgboost", "spec": asdict(self.extractor), **more}
        facts |= {name: getattr(self, name) for name in _NUMBERS}
        return with_stamp({**facts, "encoders": [own.to_json() for own in self.encoders]}, save)

    def _booster(self) -> Any:
        with xgboost.config_context(nthread=1):  # OpenMP's threads hang after a fork.
            booster = xgboost.Booster(model_file=bytearray(self.trees))
        booster.set_param({"nthread": 1})
        return booster

    def predictor(self, backend: Backend) -> Predictor:
        """Prepare the model to run on a back end. The trees stay on the CPU if they must."""
        booster, xp, notes = self._booster(), backend.xp, []
        if backend.name == "cuda" and (problem := _move_to_gpu(booster, xp)):
            booster = self._booster()
            notes.append(
                f"XGBoost predicts on the CPU, since {problem}; "
                "decoding and kernels stay on the GPU"
            )
        device = "cpu" if notes else backend.name
        encoders = [encoder.ready_for(xp) for encoder in self.encoders]

        def outputs(batch: FeatureBatch) -> Outputs:
            rows = batch.rows.astype(xp.float32, copy=False)
            inputs = self.extractor.tree_inputs(rows, xp)
            trees = booster.inplace_predict(
                backend.to_host(inputs) if device == "cpu" else inputs,
                predict_type="margin",
                validate_features=False,
            )
            log_odds, described = backend.to_host(trees), None
            if encoders:
                described = _encode(encoders, *self.extractor.split(rows), backend)
                share = self.encoder_share
                log_odds = share * described[:, BLURRED] + (1 - share) * log_odds
            scores = probability(batch, self.slope * log_odds + self.offset)
            return {"blur_score": scores, **_size_and_kind(batch, described, scores)}

        return Predictor(self.extractor, backend, outputs, device, tuple(notes))


def _encode(encoders: list[Encoder], cells: Array, lags: Array, backend: Backend) -> Array:
    """Return the encoders' (views, outputs), on the host."""
    (first, *others), xp = encoders, backend.xp
    outputs = backend.to_host(first.activations(cells, lags, xp).outputs)
    log_odds = outputs[:, BLURRED, None]
    doubt = np.minimum(log_odds - _DOUBTFUL[0], _DOUBTFUL[1] - log_odds).clip(max=1)
    if others and len(doubtful := np.flatnonzero(doubt > 0)):
        chosen = xp.asarray(doubtful)
        cells, lags = cells[chosen], lags[chosen]
        total = backend.to_host(sum(own.activations(cells, lags, xp).outputs for own in others))
        mean = (outputs[doubtful] + total) / len(encoders)
        outputs[doubtful] += doubt[doubtful] * (mean - outputs[doubtful])
    return outputs


def _size_and_kind(batch: FeatureBatch, described: Array | None, scores: Array) -> Outputs:
    """Return `blur_size` in the pixels of each plane, and `blur_kind`, if the model gives them."""
    if described is None or described.shape[1] <= IS_MOTION:
        return {}
    log_size, is_motion = described[:, LOG_SIZE], batch.mean_per_image(described[:, IS_MOTION]) > 0
    has_kind = (scores > 0.5) | (batch.mean_per_image(log_size) > np.log(_MIN_SIZE_FOR_KIND))
    return {
        "blur_size": np.exp(batch.mean_per_image(log_size + np.log(2) * batch.levels)),
        "blur_kind": np.array([None, DEFOCUS, MOTION], object)[has_kind * (1 + is_motion)],
    }


def _move_to_gpu(booster: Any, xp: ModuleType) -> str | None:
    """Return why it failed, or None. With no usable GPU, XGBoost only warns and uses the CPU."""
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
