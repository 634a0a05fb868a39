"""Placing buffers in one arena, so that only those never needed at the same time overlap."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from span.backends.c.views import Buffer

_ALIGNMENT = 16
# Vector loads are faster if they stay within a cache line, which is worth a gap only beside a large buffer.
_CACHE_LINE = 64
_LARGE = 1024


class Arena(NamedTuple):
    """In bytes."""

    size: int
    offsets: dict[Buffer, int]


def plan_arena(lifetimes: Mapping[Buffer, tuple[int, int]]) -> Arena:
    """The best packing is NP-hard to find, so this takes the smallest of a few greedy ones."""
    by_size = sorted(lifetimes, key=lambda buffer: -buffer.nbytes)
    by_area = sorted(by_size, key=lambda buffer: buffer.nbytes * (lifetimes[buffer][0] - lifetimes[buffer][1] - 1))
    by_age = sorted(by_size, key=lambda buffer: (-buffer.nbytes.bit_length(), lifetimes[buffer][0]))
    return min((_placed(order, lifetimes) for order in (by_size, by_area, by_age)), key=lambda arena: arena.size)


def _placed(buffers: Sequence[Buffer], lifetimes: Mapping[Buffer, tuple[int, int]]) -> Arena:
    """Each buffer in turn, at the lowest offset that is free from its first use to its last."""
    first, last = np.array([lifetimes[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T.copy()
    placed: list[tuple[int, int]] = []
    for count, buffer in enumerate(buffers):
        unit = _CACHE_LINE if buffer.nbytes >= _LARGE else _ALIGNMENT
        size, offset = -(-buffer.nbytes // unit) * unit, 0
        rivals = np.flatnonzero((first[:count] <= last[count]) & (last[:count] >= first[count]))
        for start, end in sorted(placed[rival] for rival in rivals.tolist()):
            if offset + size <= start:
                break
            offset = max(offset, end)
        placed.append((offset, offset + size))
    offsets = {buffer: start for buffer, (start, _) in zip(buffers, placed, strict=True)}
    return Arena(max([_ALIGNMENT, *(end for _, end in placed)]), offsets)
