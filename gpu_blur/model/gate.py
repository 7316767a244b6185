"""The gate of --quick, which tells from a band what one model would say of the whole image."""

import logging
from importlib.resources import files

from gpu_blur.model.file import ModelFile, verify
from gpu_blur.threshold import LEAST_SAMPLED_THRESHOLD

log = logging.getLogger(__name__)


def read_gate_file() -> ModelFile:
    """Read the gate that ships in the package."""
    return verify((files(__package__) / "gate.ubj").read_bytes())


def can_sample(model: ModelFile, threshold: float) -> bool:
    """Tell whether the gate fits a model and a threshold. If not, warn."""
    if read_gate_file().facts["gate_of"] != model.checksum:
        reason = "only the default model has a gate"
    elif threshold < LEAST_SAMPLED_THRESHOLD:
        reason = f"a band is not enough for a threshold under {LEAST_SAMPLED_THRESHOLD}"
    else:
        return True
    log.warning(f"--quick has no effect, and every image is decoded whole: {reason}")
    return False
