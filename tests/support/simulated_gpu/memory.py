"""Device and pinned memory, and a queue of work that runs as late as a real stream may run it."""

import inspect
import threading
import weakref
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np

calls = Counter()
faults = SimpleNamespace(
    wrong_sums=False,
    most_bytes=None,
    on_launch=lambda: None,
    decoded=lambda pixels: pixels,
    fails_batches=(),  # names of nvImageCodec's back ends
)
current = threading.local()  # its `device`
_queue, _running = deque(), threading.RLock()
_pinned = {}  # by address
STALE = 0xA5


def enqueue(work):
    _queue.append(work)


def run_queue():
    with _running:
        while _queue:
            _queue.popleft()()


def empty_pinned(size, dtype):
    """Once the last reference goes, the pool hands the memory to someone else, who fills it."""
    memory = np.empty(size, dtype)
    handed_out = np.frombuffer(memoryview(memory), dtype)
    _pinned[memory.ctypes.data] = memory

    def reuse():
        memory.view(np.uint8)[:] = STALE
        del _pinned[memory.ctypes.data]

    weakref.finalize(handed_out, reuse)
    return handed_out


class Device:
    mem_info = (2**34, 2**34)

    def __init__(self, number=None):
        self.id = getattr(current, "device", 0) if number is None else number

    def use(self):
        current.device = self.id

    def synchronize(self):
        run_queue()

    def __enter__(self):
        current.__dict__.setdefault("earlier", []).append(Device().id)
        self.use()
        return self

    def __exit__(self, *_):
        current.device = current.earlier.pop()


class Stream:
    ptr = 0

    def __init__(self, **_):
        pass

    def record(self):
        event = SimpleNamespace(done=False)
        enqueue(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, _event):
        pass

    def synchronize(self):
        pass  # Only the decoders' streams are waited for, and they have nothing in the queue.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


Stream.null = Stream()


def unwrapped(value):
    if isinstance(value, DeviceArray):
        value.check_device()
        run_queue()
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    return value


def wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        if faults.most_bytes and value.nbytes > faults.most_bytes:
            raise MemoryError("out of simulated memory")
        return DeviceArray(np.asarray(value))
    return tuple(map(wrapped, value)) if isinstance(value, tuple) else value


def on_device(function, real=None):
    def call(*arguments, **options):
        if inspect.isfunction(real):
            inspect.signature(real).bind(*arguments, **options)
        calls["operation"] += function.__name__ not in ("__getitem__", "__len__", "transpose")
        options = {name: unwrapped(value) for name, value in options.items()}
        return wrapped(function(*unwrapped(arguments), **options))

    return call


class DeviceArray:
    real_type = None
    __array_ufunc__ = None

    def __init__(self, memory):
        self.memory, self.device = memory, Device()

    def __del__(self):
        if _queue:  # CuPy's pool uses memory again only in the order of the stream.
            enqueue(lambda held=self.memory: None)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(self.real_type, name):
            raise AttributeError(name)
        value = getattr(self.memory, name)
        if not callable(value):
            return wrapped(value)
        return lambda *more, **options: on_device(getattr(np.ndarray, name))(self, *more, **options)

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __iter__(self):
        return map(wrapped, unwrapped(self))

    def check_device(self):
        if self.device.id != Device().id:
            raise ValueError("the array is on another GPU")

    def copy(self):
        """As CuPy does, put the copy on the current device."""
        run_queue()
        return wrapped(self.memory.copy())

    @property
    def __cuda_array_interface__(self):
        return self.memory.__array_interface__

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def set(self, host):
        calls["upload"] += 1
        source = _pinned.get(host.ctypes.data, host.copy())
        enqueue(lambda target=self.memory: np.copyto(target, source))


for _name in (
    "add radd iadd sub rsub mul rmul imul truediv rtruediv itruediv pow rpow matmul and or "
    "invert neg rshift lt le gt ge eq ne getitem setitem len bool int float"
).split():
    setattr(DeviceArray, f"__{_name}__", on_device(getattr(np.ndarray, f"__{_name}__")))


def asarray(value, dtype=None):
    if isinstance(value, DeviceArray):
        return value
    if interface := getattr(value, "__cuda_array_interface__", None):
        return wrapped(np.array(SimpleNamespace(__array_interface__=interface)))
    return wrapped(np.array(value, dtype))


def asnumpy(array):
    calls["wait"] += 1
    run_queue()
    return array.memory.copy()
