"""The model file, prediction, and the default that ships in the package."""

import importlib
import os

from gpu_blur.model.base import Model, Predictor
from gpu_blur.model.file import ModelFile, checked, read_model_file

__all__ = ["Model", "ModelFile", "Predictor", "load_model", "parse_model", "read_model_file"]


def parse_model(data: bytes) -> Model:
    file = checked(data)
    if file.facts["method"] != "xgboost":
        # By name, and only when a file asks: nothing else depends on the baselines.
        model: Model = importlib.import_module("gpu_blur.baselines").model_from_file(file)
        return model
    from gpu_blur.model.trees import TreeModel  # XGBoost is slow to import

    return TreeModel.from_file(file)


def load_model(path: str | os.PathLike[str] | None) -> Model:
    return parse_model(read_model_file(path).data)
