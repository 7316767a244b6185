"""The patch sums on a GPU: one launch per halving, for all sums and for all lags of a batch."""

import threading
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_blur.decode.nvidia import DeviceImage
from gpu_blur.decode.types import Array, DecodeOptions
from gpu_blur.kernels import lags, sums
from gpu_blur.kernels.sums import SUM_COUNT, Sum, Sums

_BLOCK = 128
_WARP = 32
_HALVING_BLOCKS = 32  # for each plane
_CONSTANTS = (
    "SUM_COUNT", "FIRST_PEAK", "HIGHLIGHT", "LBP_MARGIN", "LBP_CORNER", "LBP_SIDE", "LBP_CENTRE",
)  # fmt: skip
_LAG_CONSTANTS = ("REACH", "TILE_WIDTH", "TILE_HEIGHT", "QUARTERS", "WEAK_LAPLACIAN")

# Rows of the kernels' `Plane`: address, pitch, height, width.
Table = NDArray[np.int64]
_uploads: list[tuple[Any, Array]] = []  # pinned buffers, each with the event of its copy
_uploads_lock = threading.Lock()


def source() -> str:
    """Return the CUDA C source, with the constants of the contracts defined in front of it."""
    constants = {f"SUM_{slot.name}": int(slot) for slot in Sum}
    constants |= {name: getattr(sums, name) for name in _CONSTANTS}
    constants |= {name: getattr(lags, name) for name in _LAG_CONSTANTS}
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return defines + "".join(
        (files(__package__) / name).read_text() for name in ("patch_sums.cu", "lag_counts.cu")
    )


@cache
def _kernel(name: str) -> Any:
    import cupy

    return cupy.RawKernel(source(), name)


def patch_sums(
    planes: Sequence[Array],
    windows: Sequence[NDArray[np.int32]],
    grid: int,
    regions: NDArray[np.int32] | None = None,
) -> Sums:
    """Compute `cpu.patch_sums` on the current stream, from planes on the host or the device."""
    import cupy

    table, keep_alive = _on_device(planes)
    owner = np.repeat(np.arange(len(planes)), list(map(len, windows)))
    level, top, left, height, width = np.concatenate(windows).astype(np.int64).T
    deepest = np.zeros(len(planes), np.int64)
    np.maximum.at(deepest, owner, level)

    pyramid = _pyramid(table, deepest, keep_alive)
    address, pitch, _, _ = pyramid[level, owner].T
    views = np.stack([address + top * pitch + left, pitch, height, width], axis=1)
    out = cupy.zeros((len(views), SUM_COUNT, grid, grid), np.int64)
    blocks = (len(views), -(-grid * grid * _WARP // _BLOCK))
    on_device = cupy.asarray(views)
    _kernel("patch_sums")(blocks, (_BLOCK,), (on_device, np.int32(grid), out))
    lag_counts = cupy.zeros((len(views), *lags.LAGS_SHAPE), np.int32)
    if regions is not None:
        arguments = (on_device, cupy.asarray(regions), np.int32(grid), out, lag_counts)
        _kernel("lag_counts")((len(views), 1), (lags.QUARTERS * _WARP,), arguments)
    # CuPy's pool reuses memory in stream order, so it may be let go while the kernels still run.
    return Sums(out, lag_counts)


def halved(planes: Sequence[DeviceImage], options: DecodeOptions) -> dict[int, DeviceImage]:
    """Halve planes as far as a decoder may, and return those that have changed, by index."""
    table = np.array([own.place for own in planes], np.int64)
    sides, which = np.unique(table[:, 2:].min(axis=1), return_inverse=True)
    times = np.array([options.halvings(side, side) for side in sides.tolist()])[which]
    memory: list[Array] = []
    changed = np.flatnonzero(times)
    places = _pyramid(table, times, memory)[times[changed], changed]
    return {
        index: DeviceImage(
            memory[level - 1],
            {"shape": (height, width), "typestr": "|u1", "data": (address, False), "version": 3},
        )
        for index, level, (address, _, height, width) in zip(
            changed.tolist(), times[changed].tolist(), places.tolist(), strict=True
        )
    }


def _pyramid(table: Table, deepest: Array, keep_alive: list[Array]) -> Table:
    """Halve each plane `deepest` times, and return the tables of all levels."""
    import cupy

    levels = [table]
    for level in range(1, int(deepest.max()) + 1):
        targets, memory = _allocated((levels[-1][:, 2:] + 1) // 2 * (deepest >= level)[:, None])
        keep_alive.append(memory)
        tables = cupy.asarray(levels[-1]), cupy.asarray(targets)
        _kernel("halve")((len(table), _HALVING_BLOCKS), (_BLOCK,), tables)
        levels.append(targets)
    return np.stack(levels)


def _allocated(shapes: Table) -> tuple[Table, Array]:
    import cupy

    sizes = shapes.prod(axis=1)
    memory = cupy.empty(max(int(sizes.sum()), 1), np.uint8)
    addresses = memory.data.ptr + np.cumsum(sizes) - sizes
    return np.column_stack([addresses, shapes[:, 1], shapes]), memory


def probe_means(planes: Sequence[Array]) -> NDArray[np.float64]:
    """Return the means of each plane's top left 8x8 pixels, and of 64 from all over. It waits."""
    import cupy

    table, _keep_alive = _on_device(planes)
    out = cupy.empty((len(planes), 2), np.int64)
    arguments = (cupy.asarray(table), np.int32(len(planes)), out)
    _kernel("probe_sums")((-(-len(planes) // _BLOCK), 1), (_BLOCK,), arguments)
    return np.asarray(cupy.asnumpy(out) / 64)


def _on_device(planes: Sequence[Array]) -> tuple[Table, list[Array]]:
    """Host planes go up in one copy. Device planes are read in place, with no wait for each."""
    keep_alive: list[Array] = []
    table = np.array(
        [own.place if type(own) is DeviceImage else _place(own, keep_alive) for own in planes],
        np.int64,
    )
    if len(on_host := np.flatnonzero(table[:, 0] == 0)):
        table[on_host], memory = _allocated(table[on_host, 2:])
        _upload([planes[index].ravel() for index in on_host.tolist()], memory)
        keep_alive.append(memory)
    return table, keep_alive


def _place(plane: Array, keep_alive: list[Array]) -> tuple[int, int, int, int]:
    """Return a plane's row of the table, which has no address if it is on the host."""
    if not hasattr(plane, "__cuda_array_interface__"):
        return 0, 0, plane.shape[0], plane.shape[1]
    if (plane.__cuda_array_interface__.get("strides") or (0, 1))[1] != 1:
        import cupy

        keep_alive.append(plane := cupy.ascontiguousarray(cupy.asarray(plane)))
    return DeviceImage(plane).place


def _upload(pieces: list[Array], memory: Array) -> None:
    import cupy
    import cupyx

    staged = cupyx.empty_pinned(memory.size, np.uint8)
    np.concatenate(pieces, out=staged)
    memory.set(staged)
    # The copy is only queued. Back in its pool, the buffer could be filled again before it runs.
    with _uploads_lock:
        _uploads[:] = [own for own in _uploads if not own[0].done]
        _uploads.append((cupy.cuda.get_current_stream().record(), staged))
