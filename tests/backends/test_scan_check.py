"""An image's status must not depend on which decoder had it."""

import numpy as np
import pytest
from PIL import Image

from bench.gpu_stages.agreement import only_decoder
from gpu_blur import DeviceError
from gpu_blur.backends.decode_scheduler import HOST
from gpu_blur.decode.inputs import decode_any
from gpu_blur.decode.jpeg_header import read_header
from gpu_blur.decode.jpeg_plan import BLOCKS, HEIGHT, WIDTH, plan_files
from gpu_blur.decode.nvidia import BACKENDS, GpuDecoder
from gpu_blur.kernels import scan_check
from gpu_blur.model import load_model
from gpu_blur.scoring.backend_selection import open_backend
from gpu_blur.scoring.self_check import check_decoder
from gpu_blur.status import Rejected
from tests.decode.jpeg_edits import DAMAGE
from tests.support.photos import NAMES, blurred, encoded, photo


def whole_jpeg(rng, longest=300):
    image = photo(rng.choice(NAMES)).resize(rng.integers(32, longest, 2).tolist())
    image = blurred(image, 2) if rng.random() < 0.3 else image
    (exif := Image.Exif())[0x0112] = int(rng.integers(1, 9))
    options = {
        "quality": int(rng.integers(30, 101)),
        "optimize": bool(rng.integers(2)),
        "exif": exif,
    }
    options |= {
        "subsampling": int(rng.integers(3)),
        "restart_marker_blocks": int(rng.choice([0, 0, 1, 7, 50])),
    }
    return encoded(image.convert("L") if rng.random() < 0.15 else image, **options)


def damaged_jpeg(rng):
    data = whole_jpeg(rng)
    if rng.random() < 0.6:
        return rng.choice(list(DAMAGE.values()))(data, rng, whole_jpeg(rng))
    changed = bytearray(data)
    stop = read_header(data).scan_start if rng.random() < 0.6 else len(data)
    changed[rng.integers(2, stop)] ^= int(rng.choice([1 << rng.integers(8), rng.integers(1, 256)]))
    return bytes(changed)


@pytest.fixture(scope="module")
def files():
    rng = np.random.default_rng(0)
    return [whole_jpeg(rng) for _ in range(500)] + [damaged_jpeg(rng) for _ in range(500)]


def status_of(image):
    return image.verdict.status if isinstance(image, Rejected) else "decoded", getattr(
        image, "width", None
    )


@pytest.mark.parametrize("name", [*BACKENDS, HOST])
def test_every_file_gets_the_cpus_status_from_every_decoder(cupy, files, name):
    backend, options = open_backend("cuda", 2).backend, load_model(None).extractor.decode_options
    if name not in backend.scheduler.rates:
        pytest.skip(f"this GPU has no {name}")

    with only_decoder(backend.scheduler, name):
        images = [
            own
            for batch in backend.map_batches(enumerate(files), options, list)
            for _, own in batch
        ]
    expected = [status_of(decode_any(data, options)) for data in files]
    assert list(map(status_of, images)) == expected
    assert sum(status == "unreadable" for status, _ in expected[500:]) > 300
    assert sum(image.decoder == name for image in images[:500]) >= 495


def test_large_whole_files_pass_and_their_plans_match_their_headers(cupy):
    rng = np.random.default_rng(1)
    files = [whole_jpeg(rng, 2500) for _ in range(30)]
    plans = plan_files(files)
    assert scan_check.whole_scans(plans).all()
    found = zip(plans.rows[:, WIDTH], plans.rows[:, HEIGHT], plans.orientations(), strict=True)
    assert list(found) == [
        (own.width, own.height, own.orientation) for own in map(read_header, files)
    ]


def test_the_self_check_refuses_a_gpu_that_passes_damage(simulated, monkeypatch):
    monkeypatch.setattr(scan_check, "whole_scans", lambda plans: plans.rows[:, BLOCKS] > 0)
    with pytest.raises(DeviceError, match="whole files from damaged"):
        check_decoder(GpuDecoder("nvjpeg-cuda", 1))
