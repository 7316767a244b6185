"""Puts the page together. The report and the server use the same one."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

from gpu_blur import storage
from gpu_blur.results.failures import failures_by_cause
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.overview import Overview
from gpu_blur.threshold import DEFAULT_THRESHOLD

_SCRIPTS = ("common.js", "sources.js", "summary.js", "gallery.js", "viewer.js", "page.js")
_CAUSES_SHOWN, _FILES_PER_CAUSE = 50, 200


def threshold_of(results: StoredResults) -> float:
    """Return the threshold that the page opens with."""
    return DEFAULT_THRESHOLD if results.threshold is None else results.threshold


def page_data(results: StoredResults, overview: Overview) -> dict[str, Any]:
    """Return what every page knows about a run."""
    causes = failures_by_cause(results.tables(only_with_failures=True), _FILES_PER_CAUSE)
    return overview.as_data() | {
        "out": storage.as_text(results.path),
        "unfinished": results.unfinished,
        "threshold": threshold_of(results),
        "causes": [cause._asdict() for cause in causes[:_CAUSES_SHOWN]],
        "causeCount": len(causes),
    }


def page_text(data: dict[str, Any], *, is_served: bool) -> bytes:
    """Return the page. It can load nothing, except from its own server."""
    folder = files(__package__) / "page"
    script = "".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    sources = "img-src data: 'self'; connect-src 'self'" if is_served else "img-src data:"
    text = Template((folder / "page.html").read_text("utf-8")).substitute(
        signature=storage.SIGNATURE,
        policy=f"default-src 'none'; {sources}; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{script_hash}'",
        style=(folder / "page.css").read_text("utf-8"),
        script=script,
        # With no "<", no name can end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return text.encode()
