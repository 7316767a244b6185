"""Decodes the luma of some MCUs from the middle of a JPEG's scan. It reads untrusted bytes.

Decoding starts at a restart marker if the file has them. Otherwise it starts anywhere, since
Huffman decoding falls into step by itself; the brightness is then known only up to a constant.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpu_blur.decode import jpeg_plan
from gpu_blur.decode.jpeg_plan import (
    AC,
    AC_TABLES,
    BLOCKS,
    DC_TABLES,
    INTERVAL,
    LUMA_ACROSS,
    LUMA_DOWN,
    decode_symbol,
)
from gpu_blur.decode.types import Array
from gpu_blur.jit import borrowing, cached, inlined, read_only

DONE, TOO_FEW_BYTES, OUT_OF_STEP = range(3)
SETTLING_MCUS = 64
MOST_SAMPLES = 16  # of a block, at half size
_LOOKUP_BITS = 11
_END_OF_BLOCK, _INVALID = 128, 64  # as runs: the first leaves the block, and the second overruns it
_PADDING = 2048  # bytes; more than the longest MCU
_u: Any = np.uint64
_i: Any = np.int64


@intrinsic
def _add_row(_: Any, total: Any, rows: Any, row: Any, factor: Any) -> Any:
    """Do `total += factor * rows[row]` on MOST_SAMPLES floats. Numba would take one at a time."""
    vector, first = ir.VectorType(ir.FloatType(), MOST_SAMPLES), ir.IntType(32)(0)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (
            builder.bitcast(
                context.make_array(kind)(context, builder, own).data, vector.as_pointer()
            )
            for kind, own in zip(signature.args[:2], args, strict=False)
        )
        one = builder.insert_element(vector(None), args[3], first)
        factors = builder.shuffle_vector(one, one, ir.VectorType(first.type, MOST_SAMPLES)(None))
        product = builder.fmul(factors, builder.load(builder.gep(source, [args[2]]), align=4))
        builder.store(builder.fadd(builder.load(target, align=4), product), target, align=4)

    return numba.none(total, rows, row, factor), generate


@inlined
def _entry(length: int, symbol: int, is_ac: bool) -> int:
    """Pack the bits of a code with its value, those of the value alone, and the run before it."""
    size, run = symbol & 15, symbol >> 4
    if not length or (is_ac and not size and 0 < run < 15):
        return 1 | _INVALID << 16
    return (length + size) | size << 8 | (_END_OF_BLOCK if is_ac and not symbol else run) << 16


@inlined
def _lookups(tables: Array) -> Array:
    """Return the entries of all short codes. A longer one has 0."""
    lookups = np.zeros((len(tables), 1 << _LOOKUP_BITS), np.int32)
    for table in range(len(tables)):
        code = 0
        while code < 1 << _LOOKUP_BITS:
            length, symbol = decode_symbol(tables[table], code << (16 - _LOOKUP_BITS))
            if not 0 < length <= _LOOKUP_BITS:
                break
            stop = code + (1 << (_LOOKUP_BITS - length))
            lookups[table, code:stop], code = _entry(length, symbol, table >= AC), stop
    return lookups


@inlined
def _unstuffed(data: Array) -> tuple[Array, int, Array]:
    """Return the coded bytes up to any other marker, their count, and where restarts were."""
    clean, restarts = np.empty(len(data) + _PADDING, np.uint8), np.empty(len(data) // 2, np.int32)
    at, size, count = _u(0), _u(0), 0
    while at + _u(1) < _u(len(data)):
        clean[size] = byte = data[at]
        at, size = at + _u(1), size + _u(1)
        if byte == 0xFF:
            marker, at = data[at], at + _u(1)
            size -= _u(marker != 0)
            if 0xD0 <= marker <= 0xD7:
                restarts[count], count = size, count + 1
            elif marker:
                break
    clean[_i(size) : _i(size) + _PADDING] = 0
    return clean, _i(size), restarts[:count]


@borrowing
def _bits_at(clean: Array, at: Any) -> Any:
    """Return the next 57 bits or more, at the top of a word."""
    byte, bits = at >> _u(3), _u(0)
    for offset in range(8):
        bits = bits << _u(8) | _u(clean[byte + _u(offset)])
    return bits << (at & _u(7))


@borrowing
def _coefficient(state: Any, at: Any, ahead: Any, table: int) -> Any:
    """Return `at` and `ahead` after the next coefficient, the run before it, and its value.

    `ahead` has the first bits from `at`, so that the lookup need not wait for them to be loaded.
    """
    clean, lookups, tables, _, _ = state
    entry, bits = _i(lookups[_u(table), ahead >> _u(64 - _LOOKUP_BITS)]), _bits_at(clean, at)
    if not entry:
        length, symbol = decode_symbol(tables[table], _i(bits >> _u(48)))
        entry = _entry(length, symbol, table >= AC)
    taken, mask = _u(entry & 63), (1 << (entry >> 8 & 15)) - 1
    value = _i(bits >> (_u(64) - taken)) & mask
    value -= mask & ((value - (mask >> 1) - 1) >> 63)
    return at + taken, bits << taken, entry >> 16, value


@borrowing
def _block(state: Any, at: Any, block: int, basis: Array, samples: Array, is_kept: bool) -> Any:
    """Return the bit after a block, whether it is valid, and its DC difference."""
    clean, _, _, dc_tables, ac_tables = state
    at, ahead, index, difference = _coefficient(
        state, at, _bits_at(clean, at), dc_tables >> block & 1
    )
    index, ac_table = index + 1, AC + (ac_tables >> block & 1)
    while index < 64:
        at, ahead, run, value = _coefficient(state, at, ahead, ac_table)
        index += run + 1
        if is_kept:
            _add_row(samples, basis, (index - 1) & 63, np.float32(value))
    return at, index == 64 or index > _END_OF_BLOCK, difference


@inlined
def _in_step(state: Any, blocks: int, end: int, basis: Array, samples: Array) -> int:
    """Return the bit at which an MCU starts, or -1.

    A wrong guess can last, as when all components share their tables. So one try starts from each
    block of an MCU, and all must meet the first.
    """
    starts = np.full(SETTLING_MCUS, -1, np.int64)
    for first_block in range(max(blocks, 2)):
        at, block, count, nearest = _u(5 * first_block), first_block % blocks, 0, 0
        while count < SETTLING_MCUS or first_block:
            if _i(at) > (starts[-1] if first_block else end):
                return -1
            at, _, _ = _block(state, at, block, basis, samples, False)
            block = (block + 1) % blocks
            if not block and not first_block:
                starts[count], count = at, count + 1
            elif not block:
                while nearest + 1 < SETTLING_MCUS and starts[nearest] < _i(at):
                    nearest += 1
                if starts[nearest] == _i(at):
                    break
        if starts[-1] > end:
            return -1
    return int(starts[-1])


@cached(
    numba.int64(
        read_only(numba.uint8, 1),
        numba.int64[::1],
        numba.uint16[:, ::1],
        numba.float32[:, ::1],
        numba.float32[:, :, ::1],
        numba.int64[::1],
    ),
    jpeg_plan,
)
def decode_mcus(
    data: Array, plan: Array, tables: Array, basis: Array, out: Array, progress: Array
) -> int:
    """Fill `out`, which is (rows of an MCU, MCUs, columns of an MCU), and return DONE or why not.

    `basis` has the samples of a block for each coefficient, in the order of the scan.
    `progress` starts as zeros, then counts the MCUs, and lets a call with more bytes go on.
    """
    clean, size, restarts = _unstuffed(data)
    state = clean, _lookups(tables), tables, plan[DC_TABLES], plan[AC_TABLES]
    blocks, interval, across = plan[BLOCKS], plan[INTERVAL], plan[LUMA_ACROSS]
    luma_blocks, side = across * plan[LUMA_DOWN], out.shape[2] // across
    samples = np.zeros(MOST_SAMPLES, np.float32)
    first, start, level, restart = progress
    if not interval and not first:
        start = _in_step(state, blocks, 8 * size, basis, samples)
    if start < 0 or (len(restarts) and not interval):
        return OUT_OF_STEP
    at = _u(start)
    for mcu in range(first, out.shape[1]):
        progress[0], progress[1], progress[2], progress[3] = mcu, at, level, restart
        if interval and mcu == restart * interval:
            if restart == len(restarts):
                return TOO_FEW_BYTES
            if mcu and (_i(at) + 7) >> 3 != restarts[restart]:
                return OUT_OF_STEP
            at, level, restart = _u(8 * restarts[restart]), 0, restart + 1
        are_valid = True
        for block in range(luma_blocks):
            samples[:] = 0
            at, is_valid, difference = _block(state, at, block, basis, samples, True)
            level, are_valid = level + difference, are_valid & is_valid
            mean = np.float32(level) * basis[0, 0]
            top, left = _u((block >> (across - 1)) * side), _u((block & (across - 1)) * side)
            for y in range(side):
                for x in range(side):
                    out[top + _u(y), _u(mcu), left + _u(x)] = mean + samples[_u(y * side + x)]
        for block in range(luma_blocks, blocks):
            at, is_valid, _ = _block(state, at, block, basis, samples, False)
            are_valid &= is_valid
        if _i(at) > 8 * size:
            return TOO_FEW_BYTES
        if not are_valid:
            return OUT_OF_STEP
    return DONE
