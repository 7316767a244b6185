"""The methods that users compare with. Loaded by name, and only when one is asked for."""

import importlib
from typing import Any

from gpu_blur.errors import UsageError, import_extra
from gpu_blur.model import Model, ModelFile
from gpu_blur.training.methods import XGBOOST, Method, MethodOptions

_MODULES = {
    "laplacian": "laplacian",
    "laplacian-fitted": "laplacian",
    "brisque": "brisque",
    "identity-cnn": "cnn_training",
    "vgg16": "cnn_training",
    "mobilenet": "cnn_training",
}
_NEEDS = {"laplacian": (), "brisque": ("cv2",), "cnn_training": ("torch", "timm")}


def _module(method: str) -> Any:
    if method not in _MODULES:
        raise UsageError(f"the method is one of {', '.join([XGBOOST, *_MODULES])}, not {method}")
    for package in ("safetensors", *_NEEDS[_MODULES[method]]):
        import_extra(package, "baselines", f"the {method} method")
    return importlib.import_module(f"{__name__}.{_MODULES[method]}")


def method_for(options: MethodOptions) -> Method:
    method: Method = _module(options.method).method_for(options)
    return method


def model_from_file(file: ModelFile) -> Model:
    model: Model = _module(file.facts["method"]).model_from_file(file)
    return model


def quality_model(folder: str) -> bytes:
    """A model file whose score is BRISQUE's quality score over 100."""
    data: bytes = _module("brisque").QualityModel.from_folder(folder).to_bytes()
    return data


def untrained_model(name: str) -> bytes:
    """A CNN with random weights, which is as fast as a trained one and needs no download."""
    data: bytes = _module(name).untrained(name).to_bytes()
    return data
