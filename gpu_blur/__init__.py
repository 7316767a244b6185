"""Tells which images are unintentionally blurred."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpu_blur.engine.job import score
    from gpu_blur.engine.summary import Summary
    from gpu_blur.errors import DeviceError, GpuBlurError, UnfinishedRunError, UsageError
    from gpu_blur.scorer import Scorer
    from gpu_blur.status import Verdict

__all__ = [
    "DeviceError",
    "GpuBlurError",
    "Scorer",
    "Summary",
    "UnfinishedRunError",
    "UsageError",
    "Verdict",
    "score",
]
__version__ = "0.1.0"

_MODULES = {
    "score": "engine.job",
    "Summary": "engine.summary",
    "Scorer": "scorer",
    "Verdict": "status",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, which keeps `gpu-blur --help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'gpu_blur' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpu_blur.{_MODULES.get(name, 'errors')}"), name)
