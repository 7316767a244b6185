"""A GPU for machines that have none, under the product's unchanged code.

Kernels are the real CUDA source, run by harness.cpp. CuPy is NumPy behind an array type that
refuses what CuPy refuses: host arrays, another GPU's arrays, silent conversion, and any function
or keyword that the installed CuPy lacks. Copies and launches wait until their result is read.
It shows nothing of speed, or of how nvJPEG really behaves.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np

from tests.support.simulated_gpu import decoder, memory
from tests.support.simulated_gpu.memory import DeviceArray, calls, faults

_TYPES = {
    "int": np.int32,
    "char": np.uint8,
    "short": np.uint16,
    "long": np.int64,
    "Plane": np.int64,
}


class RawKernel:
    def __init__(self, source, name):
        harness = Path(__file__).with_name("harness.cpp")
        key = hashlib.sha256(source.encode() + harness.read_bytes()).hexdigest()[:16]
        library = Path(os.environ["GPU_BLUR_CACHE"], f"kernels-{key}.so")
        if not library.exists():
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                Path(folder, "kernels.cu").write_text(source)
                flags = ["-O1", "-ftrapv", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", f"-I{folder}"]
                subprocess.run(["g++", *flags, harness, "-o", f"{folder}/built"], check=True)
                os.replace(f"{folder}/built", library)
        self._parameters = re.search(rf"void {name}\((.*?)\)", source, re.DOTALL)[1].split(",")
        self._name, self._launch = name, getattr(ctypes.CDLL(str(library)), f"launch_{name}")

    def __call__(self, blocks, threads, arguments):
        calls["launch"] += 1
        faults.on_launch()
        assert 0 < blocks[1] < 2**16 and 0 < blocks[0] < 2**31 and threads[0] % 32 == 0
        values = []
        # RawKernel checks none of this, and would read garbage.
        for value, declared in zip(arguments, self._parameters, strict=True):
            assert value.dtype == _TYPES[declared.replace("*", " ").split()[-2]]
            assert value.memory.flags.c_contiguous if "*" in declared else np.isscalar(value)
            values.append(ctypes.c_void_p(value.data.ptr) if "*" in declared else int(value))
        out = arguments[-1].memory

        def run():
            self._launch(*blocks, threads[0], *values)
            if faults.wrong_sums and self._name == "patch_sums":
                out[0, 0, 0, 0] += 1

        memory.enqueue(run)


def _cupy_like(real):
    def attribute(name):
        expected, value = getattr(real, name), getattr(np, name)
        is_function = callable(value) and not isinstance(value, type)
        return memory.on_device(value, expected) if is_function else value

    runtime = SimpleNamespace(**vars(real.cuda.runtime))
    for name in ("deviceGetMemPool", "memPoolSetAttribute"):
        setattr(runtime, name, create_autospec(getattr(runtime, name)))
    module = ModuleType("cupy")
    module.__dict__.update(
        __spec__=ModuleSpec("cupy", None),
        __getattr__=attribute,
        ndarray=DeviceArray,
        asarray=memory.asarray,
        asnumpy=memory.asnumpy,
        RawKernel=RawKernel,
        get_default_memory_pool=Mock(),
        cuda=SimpleNamespace(
            Device=memory.Device,
            Stream=memory.Stream,
            get_current_stream=memory.Stream,
            runtime=runtime,
            set_allocator=Mock(),
        ),
    )
    return module


def install(set_item=dict.__setitem__, set_attribute=setattr):
    import cupy
    import cupyx
    from nvidia import nvimgcodec

    from gpu_blur.backends import devices

    DeviceArray.real_type = cupy.ndarray
    set_item(sys.modules, "cupy", _cupy_like(cupy))
    set_item(sys.modules, "cucim.skimage", None)  # It needs the real CuPy.
    set_attribute(cupyx, "empty_pinned", memory.empty_pinned)
    set_attribute(nvimgcodec, "Decoder", decoder.decoder_class(nvimgcodec))
    set_attribute(devices, "_DEVICE_FILES", ("/dev/null",))
