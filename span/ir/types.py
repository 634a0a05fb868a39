"""The types of values, and how two of them relate."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from span.errors import TypeCheckError
from span.ir.dims import LARGEST_SIZE, UNKNOWN, DimLike, Shape, as_dim, format_shape, provably_different
from span.ir.dtypes import DType, DTypeLike, as_dtype, dtype_name

# NumPy's own limit.
MOST_AXES = 64


class _PrintedAsText:
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorType(_PrintedAsText):
    """A tensor of known rank."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[DimLike], dtype: DTypeLike = "float32") -> None:
        if isinstance(shape, str) or not hasattr(shape, "__iter__"):
            raise TypeCheckError(f"a shape is a list of dimensions, such as (1, 3, 224, 224), not {shape!r}")
        dims = tuple([dim if type(dim) is int and 0 <= dim <= LARGEST_SIZE else as_dim(dim) for dim in shape])
        if len(dims) > MOST_AXES:
            raise TypeCheckError(f"a tensor has at most {MOST_AXES} axes, not {len(dims)}")
        object.__setattr__(self, "shape", dims)
        object.__setattr__(self, "dtype", as_dtype(dtype))

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dimension is an int."""
        sizes = tuple([dim for dim in self.shape if type(dim) is int])
        return sizes if len(sizes) == len(self.shape) else None

    def __str__(self) -> str:
        return f"Tensor[{format_shape(self.shape)}, {dtype_name(self.dtype)}]"


@dataclass(frozen=True, slots=True, repr=False)
class TupleType(_PrintedAsText):
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({self.fields[0]},)" if len(self.fields) == 1 else f"({', '.join(map(str, self.fields))})"


ElementShape: TypeAlias = Shape | Literal["empty", "any"]


@dataclass(frozen=True, slots=True, repr=False)
class SequenceType(_PrintedAsText):
    """A list of tensors of one dtype.

    `shape` covers every element. It is "empty" while nothing has been put in, and "any" where the
    elements' rank is not known; no element can be read from either.
    """

    shape: ElementShape
    dtype: DType

    def __str__(self) -> str:
        shape = self.shape if isinstance(self.shape, str) else format_shape(self.shape)
        return f"Sequence[{shape}, {dtype_name(self.dtype)}]"


@dataclass(frozen=True, slots=True, repr=False)
class OptionalType(_PrintedAsText):
    """A value that may be absent."""

    element: Type

    def __str__(self) -> str:
        return f"Optional[{self.element}]"


@dataclass(frozen=True, slots=True, repr=False)
class FunctionType(_PrintedAsText):
    params: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.params))}) -> {self.result}"


Type: TypeAlias = TensorType | TupleType | SequenceType | OptionalType | FunctionType


def is_static(type_: Type) -> bool:
    """Whether the size of every value of this type is known ahead."""
    if isinstance(type_, TupleType):
        return all(map(is_static, type_.fields))
    return isinstance(type_, TensorType) and type_.static_shape is not None


def join(a: Type, b: Type) -> Type:
    """The most precise type that covers both. Dimensions that differ become unknown."""
    match a, b:
        case TensorType(), TensorType() if a.dtype == b.dtype and len(a.shape) == len(b.shape):
            return a if a.shape == b.shape else TensorType(_join_shapes(a.shape, b.shape), a.dtype)
        case TupleType(), TupleType() if len(a.fields) == len(b.fields):
            return TupleType(tuple(map(join, a.fields, b.fields)))
        case SequenceType(), SequenceType() if a.dtype == b.dtype:
            if "empty" in (a.shape, b.shape):
                return b if a.shape == "empty" else a
            if isinstance(a.shape, str) or isinstance(b.shape, str) or len(a.shape) != len(b.shape):
                return SequenceType("any", a.dtype)
            return SequenceType(_join_shapes(a.shape, b.shape), a.dtype)
        case OptionalType(), OptionalType():
            return OptionalType(join(a.element, b.element))
    raise TypeCheckError(f"one value cannot be both {a} and {b}")


def may_match(a: Type, b: Type) -> bool:
    """Whether some value has both types."""
    match a, b:
        case TensorType(), TensorType():
            return a.dtype == b.dtype and shapes_may_match(a.shape, b.shape)
        case TupleType(), TupleType():
            return len(a.fields) == len(b.fields) and all(map(may_match, a.fields, b.fields))
        case SequenceType(), SequenceType():
            return a.dtype == b.dtype
        case OptionalType(), OptionalType():
            return may_match(a.element, b.element)
    return False


def shapes_may_match(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and not any(map(provably_different, a, b))


def _join_shapes(a: Shape, b: Shape) -> Shape:
    return tuple(left if left == right else UNKNOWN for left, right in zip(a, b, strict=True))
