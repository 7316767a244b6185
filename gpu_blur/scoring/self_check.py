"""Runs built-in images through a back end and through the CPU path, and compares them."""

from functools import cache

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from gpu_blur.backends.base import Backend
from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.decode import DecodeOptions, decode
from gpu_blur.decode.jpeg_header import END
from gpu_blur.decode.nvidia import GpuDecoder
from gpu_blur.errors import DeviceError
from gpu_blur.features import layout
from gpu_blur.model import load_model

_SHAPES = ((97, 131), (240, 320), (1083, 1110))  # The last is over nvJPEG's 1 Mpixel switch.
_SCORE_TOLERANCE = 0.01
_GREY_TOLERANCE = 2


@cache
def built_in_planes() -> list[NDArray[np.uint8]]:
    """Return sharp mosaics, followed by blurred copies of the smaller ones."""
    rng = np.random.default_rng(0)
    sharp = []
    for height, width in _SHAPES:
        layers = [
            Image.fromarray(rng.integers(0, 64, (height // tile, width // tile), np.uint8))
            for tile in (2, 5, 13, 31)
        ]
        sized = [np.array(own.resize((width, height), Image.Resampling.NEAREST)) for own in layers]
        sharp.append(np.dstack(sized).sum(axis=2).astype(np.uint8))
    blurred = [Image.fromarray(plane).filter(ImageFilter.GaussianBlur(4)) for plane in sharp[:2]]
    return sharp + [np.asarray(image) for image in blurred]


def built_in_files() -> list[bytes]:
    """Return the built-in planes as colour JPEG files."""
    return [
        simplejpeg.encode_jpeg(np.dstack([plane, plane, 255 - plane]), 90, colorsubsampling="420")
        for plane in built_in_planes()
    ]


def check_scoring(backend: Backend) -> None:
    """Raise DeviceError unless the back end's sums and scores match the CPU's."""
    cpu, model, planes = CpuBackend(), load_model(None), built_in_planes()
    windows = [layout.pyramid(*plane.shape).windows for plane in planes]
    regions = np.resize(np.array([4, 2, 0], np.int32), sum(map(len, windows)))
    sums, right = (each.patch_sums(planes, windows, 4, regions) for each in (backend, cpu))
    if not all(map(np.array_equal, map(backend.to_host, sums), right)):
        raise DeviceError("its patch sums differ from the CPU's")
    ours, expected = (model.predictor(each)(planes)["blur_score"] for each in (backend, cpu))
    if not np.allclose(ours, expected, rtol=0, atol=_SCORE_TOLERANCE):
        raise DeviceError("its scores differ from the CPU's")
    if ours[: len(_SHAPES)].max() >= ours[len(_SHAPES) :].min():
        raise DeviceError("it does not tell the sharp test images from the blurred ones")


def damaged_files(data: bytes) -> list[bytes]:
    """Return copies of a JPEG whose scan ends early, or has a hole, a marker or zeros."""
    head, tail = data[: len(data) // 2], data[len(data) // 2 :]
    return [
        head,
        head + END,
        head + tail[1000:],
        head + b"\xff\xc4" + tail,
        head + bytes(2048) + tail[2048:],
    ]


def check_decoder(decoder: GpuDecoder) -> None:
    """Raise DeviceError unless a decoder gets only whole files, and matches libjpeg-turbo."""
    from gpu_blur.backends.cuda import CudaBackend

    backend, files = CudaBackend([decoder], 1), built_in_files()
    damaged = damaged_files(files[1]) + damaged_files(files[2])
    is_checked = backend.check(list(enumerate(files + damaged))).is_checked
    if is_checked.tolist() != [True] * len(files) + [False] * len(damaged):
        raise DeviceError("the GPU does not tell whole files from damaged ones")
    for data, image in zip(files, decoder.decode(files, DecodeOptions()), strict=True):
        if image is None:
            raise DeviceError("it decodes no JPEG on this GPU")
        luma = backend.to_host(image)[:, :, 0].astype(int)
        if (worst := np.abs(luma - decode(data, DecodeOptions()).pixels).max()) > _GREY_TOLERANCE:
            raise DeviceError(f"it is up to {worst} grey levels from libjpeg-turbo")
