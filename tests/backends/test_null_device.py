"""The whole path under the real CuPy, which checks every call and compiles every kernel."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
from tests.support.null_gpu.scoring import *
import json
from gpu_blur import Scorer
from gpu_blur.kernels import cuda as kernels
from tests.support.photos import encoded, photo, sharp_jpeg

backend = open_null_backend(256, 256)
scorer, found = Scorer(device="cuda"), {}
null_gpu.settings.watches_copies = True
inputs = {
    "files": [sharp_jpeg(256), encoded(photo().resize((99, 99)), "PNG")],
    "arrays": [cupy.ones((3, 64, 64), np.float32), cupy.ones((64, 64), np.uint8)],
}
for name, images in inputs.items():
    for count in (10, 10, 40):
        null_gpu.calls.clear()
        assert {verdict.status for verdict in scorer(images * count)} == {"ok"}
        found[f"{name} {count}"] = [null_gpu.calls[own] for own in ("launch", "wait", "sort")]
for value in range(3):  # with no wait between them
    kernels._on_device([np.full((256, 256), value, np.uint8)])
cupy.cuda.Device().synchronize()
found["rate of the engines"] = backend.scheduler.rates["jpeg-engines"]
print(json.dumps(found | {"overwritten": null_gpu.overwritten, "notes": [*backend.notes]}))
"""


def test_no_image_costs_a_launch_or_a_wait_and_no_copy_is_overwritten():
    for package in ("cupy", "nvidia.nvimgcodec"):
        pytest.importorskip(package)
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["overwritten"] == found["notes"] == [] and found["rate of the engines"] > 0
    assert found["files 10"] == found["files 40"] and found["arrays 10"] == found["arrays 40"]
    assert found["files 40"][0] > 20
