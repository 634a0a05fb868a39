"""The types that an op's attributes are annotated with. Each annotation also normalises the value.

A normalised attribute is None, a bool, int, float, str, dtype or type, or a tuple of those.
"""

import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from span.ir.dtypes import DTypeLike, as_dtype

# Called with the attribute's value and the call's operands.
Normaliser: TypeAlias = Callable[[Any, Sequence[Any]], Any]


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return operator.index(axis) % rank


def normal_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normal = tuple([normal_axis(axis, rank) for axis in axes])
    if len(set(normal)) != len(normal):
        raise ValueError(f"axes {tuple(axes)} name one axis twice")
    return normal


def freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value


# An axis, or several, of the first operand; negative ones count from the end.
Axis: TypeAlias = Annotated[int, lambda axis, args: normal_axis(axis, args[0].rank)]
Axes: TypeAlias = Annotated[Sequence[int], lambda axes, args: normal_axes(axes, args[0].rank)]
Ints: TypeAlias = Annotated[Sequence[int], lambda values, _: tuple(map(operator.index, values))]
DTypeAttr: TypeAlias = Annotated[DTypeLike, lambda dtype, _: as_dtype(dtype)]

_SCALARS: dict[object, Callable[[Any], Any]] = {bool: bool, int: operator.index, float: float}


def normaliser_for(name: str, annotation: object) -> Normaliser:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return typing.cast(Normaliser, arguments[1])
    if origin is Literal:
        return lambda value, _: _one_of(name, value, arguments)
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        present = normaliser_for(name, arguments[0])
        return lambda value, args: None if value is None else present(value, args)
    coerce = _SCALARS.get(annotation, freeze)
    return lambda value, _: coerce(value)


def _one_of(name: str, value: object, choices: tuple[object, ...]) -> object:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
