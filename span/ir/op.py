"""Ops and their registry."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, Literal, ParamSpec, TypeAlias, TypeVar

import numpy as np

from span.errors import TypeCheckError
from span.ir import expr as exprs
from span.ir.attributes import normaliser_for
from span.ir.dims import Dim
from span.ir.dtypes import compute_dtype, convert
from span.ir.registry import add_op, load_builtin_ops
from span.ir.registry import all_ops as all_ops
from span.ir.registry import get_op as get_op
from span.ir.types import TensorType, TupleType, Type

P = ParamSpec("P")
Kernel: TypeAlias = Callable[..., Any]
# Returns None for a call that it cannot expand any further.
Decomposition: TypeAlias = Callable[..., "exprs.Expr | None"]
_K = TypeVar("_K", bound=Kernel)
_D = TypeVar("_D", bound=Decomposition)

_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class Op(Generic[P]):
    """An operation. Calling it builds a `Call`.

    The type rule's signature is the schema: positional parameters are operands (trailing ones may
    default to None), and keyword-only ones are attributes. The rule refuses by raising ValueError.
    The kernel and the decomposition have the same signature, on arrays and on expressions.
    """

    def __init__(
        self,
        name: str,
        type_rule: Callable[P, Type],
        *,
        kernel: Kernel | None = None,
        decomposition: Decomposition | None = None,
        elementwise: bool = False,
        moves: Literal["first", "all"] | None = None,
        pure: bool = True,
        widens: bool | None = None,
        on_dims: Callable[..., Dim] | None = None,
    ) -> None:
        """
        `moves`: the op only rearranges the elements of its first operand, or of all of them.
        `pure`: false if two equal calls may differ, or a call matters even with constant operands.
        `widens`: the kernel gets narrow floats as float32; true unless the op only moves elements.
        `on_dims`: what an elementwise op gives for symbolic elements.
        """
        self.name = name
        self.type_rule: Callable[..., Type] = type_rule
        self.kernel = kernel
        self.decomposition = decomposition
        self.elementwise = elementwise
        self.moves = moves
        self.pure = pure
        self.widens = moves is None if widens is None else widens
        self.on_dims = on_dims
        # For an op whose result follows from its operands' types alone.
        self.shape_value: Callable[..., object] | None = None
        self.__doc__ = type_rule.__doc__
        self._read_schema(inspect.signature(type_rule, eval_str=True))
        add_op(self)

    def _read_schema(self, signature: inspect.Signature) -> None:
        parameters = signature.parameters.values()
        operands = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._fewest = sum(p.default is p.empty for p in operands)
        self._most = math.inf if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(operands)
        self._normalisers = {p.name: normaliser_for(p.name, p.annotation) for p in attributes}
        self.defaults = {p.name: p.default for p in attributes if p.default is not p.empty}

    def def_kernel(self, kernel: _K) -> _K:
        self.kernel = kernel
        return kernel

    def def_decomposition(self, decomposition: _D) -> _D:
        self.decomposition = decomposition
        return decomposition

    def __call__(self, *args: P.args, **attrs: P.kwargs) -> exprs.Call:
        return exprs.Call(self, exprs.as_operands(args), attrs)

    def check(self, args: Sequence[exprs.Expr], attrs: Mapping[str, Any] | None) -> tuple[Mapping[str, Any], Type]:
        """The normalised attributes and the result type of a call."""
        try:
            if not self._fewest <= len(args) <= self._most:
                raise ValueError(f"it cannot take {len(args)} operands")
            if not attrs and not self._normalisers:
                return _NO_ATTRS, self.type_rule(*args)
            given = {**self.defaults, **(attrs or {})}
            if given.keys() != self._normalisers.keys():
                raise ValueError(f"its attributes are {sorted(self._normalisers)}, not {sorted(given)}")
            normal = {name: normalise(given[name], args) for name, normalise in self._normalisers.items()}
            return MappingProxyType(normal), self.type_rule(*args, **normal)
        except (ValueError, TypeError, TypeCheckError) as error:
            operands = ", ".join(str(getattr(arg, "type", type(arg).__name__)) for arg in args)
            raise TypeCheckError(f"{self.name}({operands}): {error}") from error

    def non_default_attrs(self, call: exprs.Call) -> dict[str, Any]:
        """The attributes of a call that differ from what leaving them out gives."""

        def is_default(name: str, value: Any) -> bool:
            try:
                # By repr, since NumPy takes None to equal float64.
                return name in self.defaults and repr(self._normalisers[name](self.defaults[name], call.args)) == repr(
                    value
                )
            except ValueError:
                return False

        return {name: value for name, value in call.attrs.items() if not is_default(name, value)}

    def evaluator(self, call: exprs.Call) -> Kernel:
        """The kernel for one call: it takes the operands' values, and returns the call's own dtypes."""
        assert self.kernel is not None
        kernel = functools.partial(self.kernel, **call.attrs) if call.attrs else self.kernel
        result_type = call.type
        dtypes = [arg.type.dtype if isinstance(arg.type, TensorType) else None for arg in call.args]
        if not self.widens or all(dtype is None or compute_dtype(dtype) == dtype for dtype in dtypes):
            return lambda *values: _as_typed(kernel(*values), result_type)

        def widened(*values: Any) -> Any:
            wide = (
                v if d is None else v.astype(compute_dtype(d), copy=False) for v, d in zip(values, dtypes, strict=True)
            )
            return _as_typed(kernel(*wide), result_type)

        return widened

    def __repr__(self) -> str:
        return f"Op({self.name!r})"


def _as_typed(value: Any, type_: Type) -> Any:
    if isinstance(type_, TensorType):
        if type(value) is np.ndarray and value.dtype is type_.dtype:
            return value
        return convert(np.asarray(value), type_.dtype)
    if isinstance(type_, TupleType):
        return tuple([_as_typed(field, field_type) for field, field_type in zip(value, type_.fields, strict=True)])
    return value


def op(
    kernel: Kernel | None = None,
    *,
    elementwise: bool = False,
    moves: Literal["first", "all"] | None = None,
    pure: bool = True,
    widens: bool | None = None,
    on_dims: Callable[..., Dim] | None = None,
) -> Callable[[Callable[P, Type]], Op[P]]:
    """Turn a type rule into an op of the same name, less any leading or trailing underscore."""
    return lambda rule: Op(
        rule.__name__.strip("_"),
        rule,
        kernel=kernel,
        elementwise=elementwise,
        moves=moves,
        pure=pure,
        widens=widens,
        on_dims=on_dims,
    )


def register_op(
    name: str,
    type_rule: Callable[P, Type],
    *,
    kernel: Kernel | None = None,
    decomposition: Decomposition | None = None,
    pure: bool = True,
) -> Op[P]:
    """Add an op, and return it: calling it builds an expression.

    `type_rule(*operands, **attributes)` gets expressions and returns the result's type. The op runs
    through `kernel`, on NumPy arrays, or through `decomposition`, which rebuilds it from other ops.
    """
    load_builtin_ops()
    return Op(name, type_rule, kernel=kernel, decomposition=decomposition, pure=pure)
