"""Notices a decoder that never returns. Nothing can interrupt one, so its process must end."""

import threading
import time

from gpu_blur.decode import Decoded, Request
from gpu_blur.decode.held import Source, decode_any
from gpu_blur.status import Rejected

_started: dict[int, float] = {}


def watched_decode(source: Source, request: Request) -> Decoded | Rejected:
    thread = threading.get_ident()
    _started[thread] = time.monotonic()
    try:
        return decode_any(source, request)
    finally:
        _started.pop(thread, None)


def found_hang(limit_seconds: float) -> bool:
    """Reports each hung thread once."""
    now = time.monotonic()
    hung = [thread for thread, start in _started.copy().items() if now - start > limit_seconds]
    for thread in hung:
        _started.pop(thread, None)
    return bool(hung)
