"""Numba compilation that releases the GIL, and is kept on disk where that is possible."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

inlined = numba.njit(forceinline=True, error_model="numpy")
# For an inner loop that makes no array. Counting references there would cost a third of its time.
borrowing = numba.njit(forceinline=True, error_model="numpy", _nrt=False)


def read_only(element: Any, dimensions: int) -> Any:
    """Return a contiguous array type that matches both read-only and writable arrays."""
    return numba.types.Array(element, dimensions, "C", readonly=True)


def cached(signature: Any, *dependencies: ModuleType) -> Callable[[Function], Function]:
    """Compile a function for one signature, and keep the result on disk.

    Numba notices edits only to the function's own file. So name the other modules whose code or
    constants are compiled into it.
    """
    sources = b"".join(Path(str(module.__file__)).read_bytes() for module in dependencies)

    def compiled(function: Function) -> Any:
        function.__qualname__ += f"_{zlib.crc32(sources):08x}"  # It names the cache's files.
        jit = partial(numba.njit, signature, nogil=True, error_model="numpy")
        try:
            return jit(cache=True)(function)
        except (RuntimeError, OSError):  # nowhere to write, as in a read-only container
            return jit()(function)

    return compiled
