"""The positions that a mask among the inputs marks as padding. What a model computes there means nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from span.data.roles import Role, role_of, words_of
from span.ir.dims import Shape
from span.ir.dtypes import Array
from span.ir.types import TensorType, Type
from span.ir.values import Value
from span.module import Module


class Padding:
    """A mask counts if it is (batch, length), and each row is one run of tokens with padding before or after it."""

    def __init__(self, mod: Module, inputs: Mapping[str, Value]) -> None:
        masks = ((type_, _tokens(name, inputs[name])) for name, type_ in mod.inputs.items() if _is_mask(name, type_))
        self._masks = [
            (type_.shape, keeps) for type_, keeps in masks if keeps is not None and isinstance(type_, TensorType)
        ]

    def __bool__(self) -> bool:
        return bool(self._masks)

    def readings(self, shape: tuple[int, ...]) -> Iterator[Array]:
        """For an inner tensor, whose axes are not known: the elements to keep, for each way that they may run."""
        for _, keeps in self._masks:
            batch, length = keeps.shape
            if shape[:1] == (batch * length,):
                yield np.broadcast_to(keeps.reshape(-1, *[1] * (len(shape) - 1)), shape)
            if shape[:2] == (length, batch):
                yield np.broadcast_to(keeps.T.reshape(length, batch, *[1] * (len(shape) - 2)), shape)
            for axis in range(1, len(shape)) if shape and shape[0] % batch == 0 else ():
                if shape[axis] == length:
                    yield _along(np.repeat(keeps, shape[0] // batch, 0), axis, shape)

    def of_output(self, type_: Type, shape: tuple[int, ...]) -> Array | None:
        """The elements of an output to keep, if it has the mask's batch and length, as tokens or as a cache does."""
        for dims, keeps in self._masks if isinstance(type_, TensorType) else ():
            for axis in (1, 2)[: max(len(shape) - 2, 1)] if len(shape) > 1 else ():
                if (shape[0], shape[axis]) == keeps.shape and _is_length(type_, axis, dims):
                    return _along(keeps, axis, shape)
        return None


def _is_length(type_: Type, axis: int, mask: Shape) -> bool:
    """A last axis of a fixed size may just as well count classes."""
    assert isinstance(type_, TensorType)
    is_fixed = isinstance(type_.shape[axis], int)
    return not is_fixed or (isinstance(mask[1], int) and axis < len(type_.shape) - 1)


def _along(keeps: Array, axis: int, shape: tuple[int, ...]) -> Array:
    sizes = [size if at in (0, axis) else 1 for at, size in enumerate(shape)]
    return np.broadcast_to(keeps.reshape(sizes), shape)


def _is_mask(name: str, type_: Type) -> bool:
    return isinstance(type_, TensorType) and len(type_.shape) == 2 and role_of(name, type_) is Role.MASK


def _tokens(name: str, mask: Array) -> Array | None:
    """A padding mask, as torch's layers take it, is true at the padding. Any other is true at the tokens."""
    if not ((mask == 0) | (mask == 1)).all():
        return None
    keeps: Array = (mask == 0) if words_of(name) & {"pad", "padding"} else (mask == 1)
    changes = np.count_nonzero(np.diff(keeps, axis=1), axis=1)
    return keeps if not keeps.all() and keeps.any(axis=1).all() and (changes <= 1).all() else None
