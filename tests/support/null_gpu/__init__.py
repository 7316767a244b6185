"""The real CuPy on a GPU that computes nothing. Call `install` before CuPy is imported.

CuPy reaches CUDA through the function tables of two Cython modules, whose entries are replaced
here. So its own argument checks, type rules, code generation, NVRTC and memory pools all run, and
no kernel does: every value is zero or left over.
"""

import ctypes
import sys
from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock

calls = Counter()
overwritten = []  # the sizes of pinned buffers that changed while their copy was queued
settings = SimpleNamespace(watches_copies=False)
_queued, _pinned, _callbacks = [], set(), []
_NOT_READY = 600
_ATTRIBUTES = {75: 9, 76: 0, 16: 132, 10: 32, 8: 49152, 97: 232448, 115: 1}  # an H100's, by number
_libc, _python = ctypes.CDLL(None), ctypes.pythonapi
_libc.calloc.restype, _libc.calloc.argtypes = ctypes.c_ssize_t, [ctypes.c_size_t] * 2
_python.PyCapsule_GetName.restype = ctypes.c_char_p
_python.PyCapsule_GetName.argtypes = [ctypes.py_object]
_python.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]


def _c_type(text):
    if "PyObject" in text or "__pyx_obj" in text:
        return ctypes.py_object
    if "*" in text:
        return ctypes.c_void_p
    return ctypes.c_ssize_t if text.strip().startswith(("intptr_t", "size_t")) else ctypes.c_int


def _replace(module, name, function):
    setattr(module, name, function)
    if (capsule := module.__pyx_capi__.get(name)) is None:
        return
    result, _, rest = _python.PyCapsule_GetName(capsule).decode().partition("(")
    arguments = [own for own in rest.rstrip(")").split(",") if own != "void"]
    count = next((i for i, own in enumerate(arguments) if "skip_dispatch" in own), len(arguments))
    kind = ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, arguments))
    _callbacks.append(kind(lambda *given: function(*given[:count])))
    _python.PyCapsule_SetPointer(capsule, ctypes.cast(_callbacks[-1], ctypes.c_void_p))


def _giving(result=None, counted_as=None):
    def call(*_):
        calls[counted_as] += 1
        return result

    return call


def _wait(*_):
    calls["wait"] += 1
    while _queued:
        source, before = _queued.pop()
        overwritten.extend([len(before)] * (ctypes.string_at(source, len(before)) != before))


def _allocate(size, *_):
    return (_libc.calloc(size + 512, 1) + 511) // 512 * 512


def _allocate_pinned(size, *_):
    _pinned.add(address := _allocate(size))
    return address


def _copy(target, source, size, kind, *stream):
    if settings.watches_copies and stream and kind == 1 and source in _pinned:
        _queued.append((source, ctypes.string_at(source, size)))
    if size < 2**16:
        ctypes.memmove(target, source, size)


def install():
    from cupy_backends.cuda import libs
    from cupy_backends.cuda.api import driver, runtime

    assert "cupy" not in sys.modules
    nothing = (
        "_ensure_context setDevice free freeHost memset memsetAsync eventDestroy eventRecord "
        "streamWaitEvent streamDestroy memPoolSetAttribute"
    )
    constants = {
        **dict.fromkeys(nothing.split()),
        **dict.fromkeys(["getDevice", "streamIsCapturing", "deviceGetMemPool"], 0),
        **dict.fromkeys(["getDeviceCount", "streamGetFlags"], 1),
        **dict.fromkeys(["driverGetVersion", "runtimeGetVersion"], 13000),
        **dict.fromkeys(["eventCreate", "eventCreateWithFlags"], 8),
        **dict.fromkeys(["streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"], 64),
        "memGetInfo": (78 << 30, 80 << 30),
        "pointerGetMemoryType": 2,
    }
    functions = {name: _giving(value) for name, value in constants.items()} | {
        **dict.fromkeys(["streamSynchronize", "deviceSynchronize", "eventSynchronize"], _wait),
        **dict.fromkeys(["memcpy", "memcpyAsync"], _copy),
        "malloc": _allocate,
        "hostAlloc": _allocate_pinned,
        "deviceGetAttribute": lambda which, _: _ATTRIBUTES.get(which, 1024),
        "eventQuery": lambda _: _NOT_READY if _queued else 0,
        "pointerGetAttributes": lambda at: runtime.PointerAttributes(0, at, 0, 2),
    }
    for name, function in functions.items():
        _replace(runtime, name, function)
    constants = dict.fromkeys(["moduleLoadData", "moduleGetFunction", "ctxGetCurrent"], 8)
    constants |= {
        "moduleUnload": None,
        "funcSetAttribute": None,
        "ctxGetDevice": 0,
        "funcGetAttribute": 1024,
    }
    for name, value in constants.items():
        _replace(driver, name, _giving(value))
    _replace(driver, "launchKernel", _giving(counted_as="launch"))

    cublas = MagicMock(CUBLAS_GEMM_DEFAULT=-1, __spec__=None, create=_giving(8))
    for name in ("sgemmBatched", "gemmStridedBatchedEx", "gemmEx", "sgemmEx"):
        setattr(cublas, name, _giving(counted_as="launch"))
    libs.cublas = sys.modules["cupy_backends.cuda.libs.cublas"] = cublas
    from cupy.cuda import thrust

    thrust.sort = _giving(counted_as="sort")
