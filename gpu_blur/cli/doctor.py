"""`gpu-blur doctor`."""

import platform
from contextlib import suppress
from importlib import metadata

from gpu_blur.backends import devices
from gpu_blur.cli import options
from gpu_blur.errors import install_hint
from gpu_blur.version import __version__

_PACKAGES = {
    "base": [
        "numpy",
        "numba",
        "simplejpeg",
        "pillow",
        "imagecodecs",
        "xgboost",
        "pyarrow",
        "distributed",
    ],
    "formats": ["pillow-heif", "rawpy"],
    "s3": ["s3fs"],
    "http": ["aiohttp"],
    "sftp": ["paramiko"],
    "baselines": ["torch", "timm", "safetensors", "scikit-learn", "opencv-contrib-python-headless"],
    "cuda12": ["cupy-cuda12x", "nvidia-nvimgcodec-cu12"],
    "cuda13": ["cupy-cuda13x", "nvidia-nvimgcodec-cu13"],
}


def versions() -> dict[str, str]:
    """Return the version of each package that matters and is installed."""
    found = {"gpu_blur": __version__, "python": platform.python_version()}
    for name in (name for names in _PACKAGES.values() for name in names):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def gpus() -> list[str]:
    """Return each GPU's name, memory and driver, as `nvidia-smi` reports them."""
    return devices.query_gpus("name,memory.total,driver_version")


def doctor(device: options.Device = "auto") -> None:
    """Show versions, devices and decoders, and check that this machine can score."""
    from gpu_blur.concurrency import usable_cores
    from gpu_blur.engine import gpu_workers
    from gpu_blur.model import parse_model, read_model_file
    from gpu_blur.scoring import self_check
    from gpu_blur.scoring.backend_selection import open_backend

    found = versions()
    print(f"gpu_blur {__version__}, Python {found['python']}, {platform.platform()}")
    for extra, names in _PACKAGES.items():
        present = ", ".join(f"{name} {found[name]}" for name in names if name in found)
        absent = ", ".join(name for name in names if name not in found)
        state = (
            "not installed"
            if names[0] not in found
            else present + f"; lacks {absent}" * bool(absent)
        )
        print(f"  {extra + ':':11}{state}")
    print(f"Cores: {usable_cores()}")
    print(f"GPUs: {'; '.join(gpus()) or devices.gpu_count() or 'none'}")
    if gpu_count := devices.gpu_count():
        print(
            "Each GPU gets {} processes of {} threads".format(
                *gpu_workers.share_of(gpu_count, usable_cores())
            )
        )

    backend, notes = open_backend(device, usable_cores())
    file = read_model_file(None)
    predictor = parse_model(file.data).predictor(backend)
    decoders = [*getattr(backend, "decoder_names", ()), "libjpeg-turbo", "Pillow", "tifffile"]
    decoders += [name for name in _PACKAGES["formats"] if name in found]
    print(f"Device: {backend.name}")
    print(f"Decoders: {', '.join(decoders)}")
    print(f"Predictor: XGBoost on {predictor.device}, model {file.checksum[:12]}")
    if any(name not in found for name in _PACKAGES["formats"]):
        notes += (f"for HEIC and RAW, {install_hint('formats')}",)
    for note in (*notes, *predictor.notes):
        print(f"Note: {note}")
    self_check.check_scoring(backend)
    print("Self-check: passed")
