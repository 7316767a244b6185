"""Numba compilation that releases the GIL, and is kept on disk where that is possible."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

inlined = numba.njit(forceinline=True, error_model="numpy")


def read_only(element: Any, dimensions: int) -> Any:
    """A contiguous array type that writable arrays match too: one compilation serves both."""
    return numba.types.Array(element, dimensions, "C", readonly=True)


def cached(signature: Any) -> Callable[[Function], Function]:
    def compiled(function: Function) -> Any:
        jit = partial(numba.njit, signature, nogil=True, error_model="numpy")
        try:
            return jit(cache=True)(function)
        except (RuntimeError, OSError):  # nowhere to write, as in a read-only container
            return jit()(function)

    return compiled
