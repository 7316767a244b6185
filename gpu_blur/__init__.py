"""Tells which images are unintentionally blurred."""

import pkgutil
from typing import TYPE_CHECKING, Any

from gpu_blur.errors import DeviceError, GpuBlurError, UnfinishedRunError, UsageError
from gpu_blur.status import Verdict
from gpu_blur.version import __version__

if TYPE_CHECKING:
    from gpu_blur.destinations.commands import annotate, filter_images
    from gpu_blur.destinations.quarantine.plan import quarantine
    from gpu_blur.destinations.quarantine.undo import undo_quarantine
    from gpu_blur.destinations.tagging import tag, undo_tags
    from gpu_blur.engine.job import score
    from gpu_blur.engine.summary import Summary
    from gpu_blur.results.export_command import export
    from gpu_blur.results.relocation import relocate
    from gpu_blur.review.report import write_report
    from gpu_blur.review.server import serve_review
    from gpu_blur.scorer import Scorer

_MODULES = {
    "score": "engine.job",
    "Summary": "engine.summary",
    "relocate": "results.relocation",
    "export": "results.export_command",
    "Scorer": "scorer",
    "filter_images": "destinations.commands",
    "annotate": "destinations.commands",
    "quarantine": "destinations.quarantine.plan",
    "undo_quarantine": "destinations.quarantine.undo",
    "tag": "destinations.tagging",
    "undo_tags": "destinations.tagging",
    "write_report": "review.report",
    "serve_review": "review.server",
}
__all__ = [
    "DeviceError",
    "GpuBlurError",
    "Scorer",
    "Summary",
    "UnfinishedRunError",
    "UsageError",
    "Verdict",
    "__version__",
    "annotate",
    "export",
    "filter_images",
    "quarantine",
    "relocate",
    "score",
    "serve_review",
    "tag",
    "undo_quarantine",
    "undo_tags",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import the heavy parts on first use, which keeps `gpu-blur --help` quick."""
    if name not in _MODULES:
        raise AttributeError(f"module 'gpu_blur' has no attribute {name!r}")
    return pkgutil.resolve_name(f"gpu_blur.{_MODULES[name]}:{name}")
