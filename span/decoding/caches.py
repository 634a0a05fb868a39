"""A decoder's cache: what it holds before the first call, and how each call's output becomes the next one's input.

A cache may grow, or be a buffer that the model writes in place. A model may also give back more than it takes, or only
the new entries, and leave the rest to its caller.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from span.boundary.decoding import Chunk
from span.data.roles import Role, is_of_encoder
from span.data.sizes import implied_sizes
from span.decoding.ports import Ports
from span.errors import InputError
from span.ir.dims import Dim, provably_different, provably_equal, substitute
from span.ir.dtypes import Array
from span.ir.types import TensorType

_WINDOW = re.compile("sliding|window", re.IGNORECASE)


class Splice(NamedTuple):
    """The next cache is these `entries`, along `axis`, of the last one followed by the call's output."""

    axis: int
    entries: Array

    def apply(self, past: Array, output: Array) -> Array:
        return np.concatenate([past, output], self.axis).take(self.entries, self.axis)


class Caches:
    """Those of the graph that decodes. `fed` names the output that follows each, where the graph has one.

    `window` is the length of a buffer for a sliding window.
    """

    def __init__(self, ports: Ports, fed: Mapping[str, str], window: int | None) -> None:
        self._ports, self._window, self._implied = ports, window, implied_sizes(ports.mod)
        outputs = {name: ports.mod.outputs[output] for name, output in fed.items() if name in ports.types}
        self._types = {
            name: (ports.types[name], x)
            for name, x in outputs.items()
            if isinstance(x, TensorType) and not is_of_encoder(name)
        }
        self.rolling = 0 if ports.counts_tokens else self._rolling()
        is_placed = any(role is Role.POSITIONS and len(ports.types[x].shape) < 2 for x, role in ports.roles.items())
        self._are_buffers = is_placed and all(given.shape == made.shape for given, made in self._types.values())

    @property
    def take_padding(self) -> bool:
        """Whether a prompt may have padding after it, which would get into a recurrent state or a window's buffer."""
        grows = [self._length_axis(given) is not None for given, _ in self._types.values()]
        has_window = any(_WINDOW.search(str(given.shape)) for given, _ in self._types.values())
        return not has_window and len(set(grows)) < 2

    def empty(self, name: str, sizes: Mapping[str, Dim], batch: int, room: int) -> Array:
        """`sizes` are those of the call's other inputs, and `room` is the number of tokens that the run will have."""
        type_ = self._ports.types[name]
        length = self._length_axis(type_)
        shape = []
        for axis, dim in enumerate(type_.shape):
            size: Dim | None = substitute(dim, {**self._implied, **sizes})
            if axis == length and not isinstance(size, int):
                size = self._window if _WINDOW.search(str(dim)) else room if self._are_buffers else 0
            elif not isinstance(size, int):
                size = batch if axis == self._batch_axis(type_) else None
            if not isinstance(size, int):
                raise InputError(f"cannot tell the size {dim} of the cache {name!r}; give its shape with --shape")
            shape.append(size)
        return np.zeros(shape, type_.dtype)

    def splices(self, past: Mapping[str, Array], made: Mapping[str, Array], chunk: Chunk) -> dict[str, Splice]:
        """For each cache that the model's output does not simply replace."""
        length = chunk.tokens.shape[1]
        axes = {name: self._length_axis(self._ports.types[name]) for name in made if name in past}
        growing = {name: axis for name, axis in axes.items() if axis is not None and not is_of_encoder(name)}
        found = {name: self._fitted(past[name], made[name], chunk) for name, axis in axes.items() if axis is None}
        # Where only some layers forget their past, that is a fault and not a convention.
        if all(
            past[name].shape[axis] == chunk.past and made[name].shape[axis] == length for name, axis in growing.items()
        ):
            found |= {
                name: Splice(axis, np.arange(chunk.past + length)) for name, axis in growing.items() if chunk.past
            }
        return {name: splice for name, splice in found.items() if splice is not None}

    def _fitted(self, past: Array, made: Array, chunk: Chunk) -> Splice | None:
        """Into a cache of fixed size."""
        axes = [axis for axis, sizes in enumerate(zip(past.shape, made.shape, strict=False)) if sizes[0] != sizes[1]]
        if len(axes) != 1:
            return None
        held, given = past.shape[axes[0]], made.shape[axes[0]]
        if self.rolling or given > held:
            return Splice(axes[0], np.arange(given, held + given))
        entries = np.arange(held)
        entries[chunk.past : chunk.past + given] = held + np.arange(min(given, max(held - chunk.past, 0)))
        return Splice(axes[0], entries)

    def _rolling(self) -> int:
        """The size of a fixed cache that the new tokens are put after, as the mask's width or the outputs show."""
        ports = self._ports
        widths = [ports.types[name].shape[-1] for name in ports.masks]
        for given, made in self._types.values():
            for held, longer in zip(given.shape, made.shape, strict=True):
                total = held + ports.length
                is_covered = any(provably_equal(x, total) and x not in given.shape for x in widths)
                grows = provably_equal(longer, total) and provably_different(longer, held)
                if isinstance(held, int) and held > 1 and (is_covered or grows):
                    return held
        return 0

    def _batch_axis(self, type_: TensorType) -> int | None:
        dynamic = [axis for axis, dim in enumerate(type_.shape) if not isinstance(dim, int)]
        named = (axis for axis in dynamic if provably_equal(type_.shape[axis], self._ports.batch))
        spelled = (axis for axis in dynamic if "batch" in str(type_.shape[axis]).lower())
        return next(named, next(spelled, 0 if 0 in dynamic else None))

    def _length_axis(self, type_: TensorType) -> int | None:
        """The dynamic axis that counts tokens."""
        batch, shape = self._batch_axis(type_), [substitute(dim, self._implied) for dim in type_.shape]
        return next((axis for axis, dim in enumerate(shape) if axis != batch and not isinstance(dim, int)), None)
