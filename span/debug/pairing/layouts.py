"""The ways in which one model may arrange the elements of another's tensor."""

import functools
import itertools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from span.debug.measures import errors, ordinary
from span.ir.dtypes import Array

_Shape: TypeAlias = tuple[int, ...]

# Five axes have 120 orders, and six would have 720.
_MOST_PERMUTED_AXES = 5
# Enough to know a relative error to about a tenth of itself.
_PROBES = 96


class Layout(NamedTuple):
    """Reshape to `split`, permute the axes, then reshape to `shape`."""

    split: _Shape
    perm: _Shape
    shape: _Shape

    @property
    def keeps_order(self) -> bool:
        return self.perm == tuple(range(len(self.perm)))

    def apply(self, array: Array) -> Array:
        return array.reshape(self.split).transpose(self.perm).reshape(self.shape)

    def sample(self, array: Array, positions: Array) -> Array:
        """`apply(array).flat[positions]`, without moving the rest."""
        sampled: Array = array.reshape(self.split).transpose(self.perm).flat[positions]
        return sampled


def reshaped(shape: _Shape) -> Layout:
    return Layout((math.prod(shape),), (0,), shape)


def squeezed(shape: _Shape) -> _Shape:
    return tuple([size for size in shape if size != 1])


@functools.lru_cache(maxsize=1024)
def transpositions(source: _Shape, target: _Shape) -> tuple[Layout, ...]:
    """The layouts that keep every axis whole, the plainest first."""
    axes, wanted = squeezed(source), squeezed(target)
    if sorted(axes) != sorted(wanted):
        return ()
    return tuple(Layout(axes, perm, target) for perm in _perms(axes) if tuple(axes[axis] for axis in perm) == wanted)


@functools.lru_cache(maxsize=1024)
def layouts(source: _Shape, target: _Shape) -> tuple[Layout, ...]:
    """Transpositions and a plain reshape; where the axes differ, a transposition before or after a reshape."""
    if exact := transpositions(source, target):
        return exact if exact[0].keeps_order else (*exact, reshaped(target))
    axes, wanted = squeezed(source), squeezed(target)
    before = [Layout(axes, perm, target) for perm in _perms(axes)]
    after = [Layout(tuple(wanted[perm.index(at)] for at in range(len(perm))), perm, target) for perm in _perms(wanted)]
    return (*before, *after[1:])


class Probe:
    """A few of a tensor's elements, by which other tensors and their layouts are ranked cheaply."""

    def __init__(self, array: Array) -> None:
        self._shape = array.shape
        # In a sparse tensor, elements taken at random may all be zero.
        extremes = [int(array.argmax()), int(array.argmin())] if array.dtype.kind in "biuf" else []
        self._positions = np.append(_positions(array.size), np.array(extremes, np.int64))
        self._values = array.flat[self._positions]
        plain = array.dtype.kind == "f" and bool(ordinary(self._values).all())
        self._norm = float(np.linalg.norm(self._values)) if plain else 0.0

    def error(self, other: Array, layout: Layout) -> float:
        """Of `other` in that layout, relative to this tensor."""
        sampled = layout.sample(other, self._positions)
        if self._norm:
            gaps = sampled - self._values
            if math.isfinite(squares := float(gaps @ gaps)):
                return math.sqrt(squares) / self._norm
        return errors(sampled, self._values).rms

    def best(self, other: Array, enough: float) -> tuple[float, Layout]:
        """The layout of `other` that is nearest, or the plainest one whose error is at most `enough`."""
        tried = []
        for layout in layouts(other.shape, self._shape):
            tried.append((self.error(other, layout), layout))
            if tried[-1][0] <= enough:
                break
        return min(tried, key=lambda entry: entry[0])

    def plausible(self, other: Array, most: int) -> list[Layout]:
        """Where the values may differ altogether, the layouts worth trying."""
        choices = transpositions(other.shape, self._shape) or layouts(other.shape, self._shape)
        ranked = sorted(choices, key=lambda layout: self.error(other, layout))
        return list(dict.fromkeys([ranked[0], choices[0], *ranked]))[:most]


def _perms(axes: _Shape) -> list[_Shape]:
    order = tuple(range(len(axes)))
    return list(itertools.permutations(order)) if len(axes) <= _MOST_PERMUTED_AXES else [order]


@functools.lru_cache(maxsize=1024)
def _positions(size: int) -> Array:
    return np.arange(size) if size <= _PROBES else np.random.default_rng(0).integers(0, size, _PROBES)
