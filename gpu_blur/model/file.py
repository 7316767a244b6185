"""Model files: data in XGBoost's or safetensors' own format, with our stamp in their metadata.

The stamp is found in the raw bytes, so a damaged file is refused before any library parses it.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

from gpu_blur.errors import UsageError
from gpu_blur.sources import store
from gpu_blur.status import describe

FORMAT_VERSION = 1
STAMP_KEY = "gpu_blur"
_STAMP = re.compile(rb"gpu_blur model v(\d+) sha256=([0-9a-f]{64}) ([A-Za-z0-9+/=]*);")
_NO_CHECKSUM = "0" * 64
_MAX_BYTES = 2**31


class ModelFile(NamedTuple):
    data: bytes
    checksum: str
    facts: dict[str, Any]

    @property
    def slowness(self) -> int:
        """Roughly how many times the default model's time an image takes; shards shrink by it."""
        return int(self.facts.get("slowness", 1))


def stamped(facts: dict[str, Any], save: Callable[[str], bytes]) -> bytes:
    """`save` makes the file, with the text it is given as the metadata entry STAMP_KEY."""
    encoded = base64.b64encode(json.dumps(facts).encode()).decode()
    data = save(f"gpu_blur model v{FORMAT_VERSION} sha256={_NO_CHECKSUM} {encoded};")
    checksum = hashlib.sha256(data).hexdigest()
    return data.replace(f"sha256={_NO_CHECKSUM}".encode(), f"sha256={checksum}".encode(), 1)


def checked(data: bytes, name: str = "the model") -> ModelFile:
    stamp = _STAMP.search(data)
    if not stamp:
        raise UsageError(
            f"{name} is not a gpu_blur model, or is cut short; `gpu-blur train` makes one"
        )
    if int(stamp[1]) > FORMAT_VERSION:
        raise UsageError(
            f"{name} has model format {int(stamp[1])}, and this gpu_blur reads up to "
            f"{FORMAT_VERSION}; upgrade to a newer gpu_blur"
        )
    digest, view = hashlib.sha256(), memoryview(data)
    for piece in (view[: stamp.start(2)], _NO_CHECKSUM.encode(), view[stamp.end(2) :]):
        digest.update(piece)
    if digest.hexdigest() != stamp[2].decode():
        raise UsageError(f"{name} is damaged: its checksum does not match")
    return ModelFile(data, digest.hexdigest(), json.loads(base64.b64decode(stamp[3])))


def read_model_file(path: str | os.PathLike[str] | None) -> ModelFile:
    """None is the model that ships in the package."""
    if path is None:
        return checked((files(__package__) / "default.ubj").read_bytes())
    entry = store.entry_of(store.absolute(path))
    if entry.problem:
        raise UsageError(f"the model {entry.path} cannot be read: {entry.problem.error}")
    if (entry.size or 0) > _MAX_BYTES:
        raise UsageError(f"{entry.path} is too large to be a gpu_blur model")
    try:
        return checked(store.read_file(entry.path), entry.path)
    except OSError as error:
        raise UsageError(f"the model {entry.path} cannot be read: {describe(error)}") from error


def is_model_file(path: str) -> bool:
    """Damaged and empty ones count, since they may be written over."""
    entry = store.entry_of(path)
    if entry.problem or (entry.size or 0) > _MAX_BYTES:
        return False
    return not entry.size or bool(_STAMP.search(store.read_file(path)))
