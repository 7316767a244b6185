"""Tells, on a GPU, which JPEG scans are exactly whole. A GPU's decoders may pass over damage.

Huffman decoding that starts anywhere falls into step by itself. So each thread first follows its
piece from a guess. In each later round it starts again from where the piece before it ended, if
that has changed. A scan passes only if all its pieces join, which proves that they were in step,
and if its blocks and restart markers then add up. libjpeg-turbo decodes such a scan in silence.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import numba
import numpy as np

from gpu_blur.decode import jpeg_plan
from gpu_blur.decode.jpeg_plan import BLOCKS, FILE_END, INTERVAL, MCUS, SCAN_START, Plans
from gpu_blur.decode.types import Array
from gpu_blur.jit import cached

PIECE_BYTES = 4096
FINISHED = -1  # the state after the end marker
# What a thread finds. FIRST_AT counts the blocks before its first restart marker.
RESULT = ENTRY, EXIT, BLOCKS_SEEN, MARKERS, FIRST_AT, FIRST_NUMBER, IS_WRONG = range(7)
_ROUNDS = 8  # A round in which nothing has changed costs only its launch.
_THREADS = 64
_OWN = "PIECE_BYTES FINISHED ENTRY EXIT BLOCKS_SEEN MARKERS FIRST_AT FIRST_NUMBER IS_WRONG"
_OF_PLANS = (
    "BLOCKS INTERVAL DC_TABLES AC_TABLES SCAN_START FILE_END LIMITS OFFSETS SYMBOLS TABLE_SIZE AC"
)
_TABLE = numba.int64[:, ::1]


def source() -> str:
    """Return the CUDA C source, with the constants defined in front of it."""
    constants = {name: globals()[name] for name in _OWN.split()}
    constants |= {name: getattr(jpeg_plan, name) for name in _OF_PLANS.split()}
    constants |= {"PLAN_FIELDS": len(jpeg_plan.FIELDS), "RESULT_FIELDS": len(RESULT)}
    defines = "".join(f"#define {name} ({value})\n" for name, value in constants.items())
    return defines + (files(__package__) / "scan_check.cu").read_text()


@cache
def _kernel() -> Any:
    import cupy

    return cupy.RawKernel(source(), "follow_scans")


def whole_scans(plans: Plans) -> Array:
    """Tell for each file whether it is plain and its scan is whole. It waits once."""
    import cupy

    rows = plans.rows
    counts = ((rows[:, FILE_END] - rows[:, SCAN_START]) // PIECE_BYTES + 1) * (rows[:, BLOCKS] > 0)
    owners = np.repeat(np.arange(len(rows)), counts)
    is_whole = np.zeros(len(rows), np.bool_)
    if not len(owners):
        return is_whole
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    pieces = np.column_stack([owners, rows[owners, SCAN_START] + PIECE_BYTES * numbers])
    inputs = [cupy.asarray(own) for own in (plans.data, rows, plans.tables, pieces)]
    before, after = (cupy.zeros((len(pieces), len(RESULT)), np.int64) for _ in range(2))
    for _ in range(_ROUNDS):
        blocks = (-(-len(pieces) // _THREADS), 1)
        _kernel()(blocks, (_THREADS,), (*inputs, np.int32(len(pieces)), before, after))
        before, after = after, before
    _add_up(rows, counts, cupy.asnumpy(before), is_whole)
    return is_whole


@cached(numba.void(_TABLE, numba.int64[::1], _TABLE, numba.boolean[::1]), jpeg_plan)
def _add_up(plans: Array, counts: Array, results: Array, is_whole: Array) -> None:
    first = 0
    for file, plan in enumerate(plans):
        state, blocks, markers = plan[SCAN_START] << 15, 0, 0
        interval = plan[INTERVAL] * plan[BLOCKS]
        for piece in results[first : first + counts[file]]:
            if piece[ENTRY] != state or piece[IS_WRONG]:
                break
            if piece[MARKERS] and (
                blocks + piece[FIRST_AT] != (markers + 1) * interval
                or piece[FIRST_NUMBER] != markers % 8
            ):
                break
            state, blocks, markers = (
                piece[EXIT],
                blocks + piece[BLOCKS_SEEN],
                markers + piece[MARKERS],
            )
            if state == FINISHED:
                expected = (plan[MCUS] - 1) // plan[INTERVAL] if interval else 0
                is_whole[file] = blocks == plan[MCUS] * plan[BLOCKS] and markers == expected
                break
        first += counts[file]
