"""Random numbers, and the generators Threefry and Philox, of Salmon and others, "Parallel random numbers" (2011).

Each turns a key and a counter into a few 32-bit words. Those are held in int64, which every target computes with.
The specification leaves the words' order open: here the blocks follow each other, as in LiteRT.
"""

import itertools
import math
from collections.abc import Sequence

from importers.common.nodes import Unsupported
from span import ops
from span.ir.dtypes import FLOAT64, INT64, DType, is_float
from span.ir.expr import Expr

_WORD = 2**32 - 1
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def rng(a: Expr, b: Expr, shape: Expr, *, rng_distribution: str) -> Expr:
    """Uniform in [a, b), or normal with the mean `a` and the deviation `b`. Each run draws afresh."""
    if rng_distribution == "NORMAL":
        return a + b * ops.random_normal(shape, dtype=a.dtype)
    if is_float(a.dtype):
        return a + (b - a) * ops.random_uniform(shape, dtype=a.dtype)
    low, high = ops.cast(a, FLOAT64), ops.cast(b, FLOAT64)
    return ops.cast(ops.floor(low + (high - low) * ops.random_uniform(shape, dtype=FLOAT64)), a.dtype)


def rng_bit_generator(initial_state: Expr, *, rng_algorithm: str, shape: Sequence[int], dtype: DType) -> list[Expr]:
    """The next state, and the bits. The state is a 64-bit key, then a counter."""
    if dtype.kind not in "iu" or dtype.itemsize < 4 or initial_state.shape not in ((2,), (3,)):
        raise Unsupported("it must make integers of 32 or 64 bits, from a state of two or three")
    threefry, count = rng_algorithm == "THREE_FRY", math.prod(shape) * dtype.itemsize // 4
    blocks = -(-count // (2 if threefry else 4))
    state = ops.bitcast(initial_state, dtype=INT64)
    key, counter, *rest = (ops.select(state, 0, at) for at in range(3 if state.shape == (3,) else 2))
    counters = _halves(counter + ops.iota(blocks))
    if threefry:
        words = _threefry(_halves(key), *counters)
    else:
        words = _philox(_halves(key), [*counters, *_halves(rest[0] if rest else key)])
    flat = ops.slice_axis(ops.reshape(ops.stack(words, 1), [-1]), 0, 0, count)
    if dtype.itemsize == 8:
        flat = ops.bitwise_or(
            ops.slice_axis(flat, 0, 0, count, 2), ops.shift_left(ops.slice_axis(flat, 0, 1, count, 2), 32)
        )
    bits = ops.bitcast(flat if dtype.itemsize == 8 else ops.cast(flat, "uint32"), dtype=dtype)
    return [ops.bitcast(ops.stack([key, counter + blocks, *rest]), dtype=initial_state.dtype), ops.reshape(bits, shape)]


def _word(x: Expr) -> Expr:
    return ops.bitwise_and(x, _WORD)


def _halves(x: Expr) -> list[Expr]:
    """The low word, and the high one."""
    return [_word(x), _word(ops.shift_right(x, 32))]


def _threefry(key: Sequence[Expr], a: Expr, b: Expr) -> list[Expr]:
    """Twenty rounds on two words, with the key added after every fourth."""
    keys = [*key, ops.bitwise_xor(ops.bitwise_xor(*key), _KEY_PARITY)]
    a, b = _word(a + keys[0]), _word(b + keys[1])
    for done, rotations in zip(range(1, 6), itertools.cycle(_ROTATIONS)):
        for bits in rotations:
            a = _word(a + b)
            b = ops.bitwise_xor(a, ops.bitwise_or(_word(ops.shift_left(b, bits)), ops.shift_right(b, 32 - bits)))
        a, b = _word(a + keys[done % 3]), _word(b + keys[(done + 1) % 3] + done)
    return [a, b]


def _philox(key: Sequence[Expr], words: Sequence[Expr]) -> list[Expr]:
    """Ten rounds on four words."""
    a, b, c, d = words
    for done in range(10):
        first, second = (_word(part + done * step) for part, step in zip(key, _KEY_STEPS, strict=True))
        (low_a, high_a), (low_c, high_c) = _halves(a * _MULTIPLIERS[0]), _halves(c * _MULTIPLIERS[1])
        a, c = ops.bitwise_xor(high_c, ops.bitwise_xor(b, first)), ops.bitwise_xor(high_a, ops.bitwise_xor(d, second))
        b, d = low_c, low_a
    return [a, b, c, d]
