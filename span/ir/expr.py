"""Expressions: an immutable DAG with identity equality, typed at construction."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from span.errors import TypeCheckError, UsageError
from span.ir.dims import DimLike, Shape
from span.ir.dtypes import BOOL, STRING, Array, DType, DTypeLike, as_dtype, dtype_name, is_integer
from span.ir.known import LARGEST_KNOWN, may_be_equal, propagate
from span.ir.registry import get_op
from span.ir.spans import Span, SpanLike, as_span
from span.ir.types import FunctionType, TensorType, TupleType, Type, join, may_match

if TYPE_CHECKING:
    from span.ir.op import Op

_E = TypeVar("_E", bound="Expr")

next_serial = itertools.count().__next__


class Expr:
    """A value in the graph.

    `known` is what is known of a small tensor's elements (see `span.ir.known`). `serial` orders
    expressions by age, which tells what a converter or a branch made from what it was given.
    """

    __slots__ = ("_span", "known", "operands", "serial", "type")
    hook: ClassVar[str]
    # NumPy then leaves `array * expr` to the expression's own operator.
    __array_ufunc__ = None

    def __init__(
        self, operands: tuple[Expr, ...], type_: Type, span: SpanLike | None, known: Array | None = None
    ) -> None:
        self.operands = operands
        self.type = type_
        self.known = known
        self.serial = next_serial()
        self._span = None if span is None else as_span(span)

    @property
    def span(self) -> Span | None:
        return self._span

    @span.setter
    def span(self, span: SpanLike) -> None:
        if self._span is not None:
            raise UsageError("a span is written once, and this expression already has one", self._span)
        self._span = as_span(span)

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> Expr:
        """A new expression like this one, on other operands."""
        raise NotImplementedError

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise TypeCheckError(f"expected a tensor, but got {self.type}")
        return self.type

    @property
    def shape(self) -> Shape:
        return (self.type if type(self.type) is TensorType else self.tensor_type).shape

    @property
    def dtype(self) -> DType:
        return (self.type if type(self.type) is TensorType else self.tensor_type).dtype

    @property
    def rank(self) -> int:
        return len(self.tensor_type.shape)

    @property
    def mT(self) -> Expr:
        """The last two axes swapped."""
        return get_op("transpose")(self, perm=(*range(self.rank - 2), -1, -2))

    def __add__(self, other: Operand) -> Expr:
        return get_op("add")(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return get_op("add")(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return get_op("subtract")(self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return get_op("subtract")(other, self)

    def __mul__(self, other: Operand) -> Expr:
        return get_op("multiply")(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return get_op("multiply")(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return get_op("divide")(self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return get_op("divide")(other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return get_op("floor_divide")(self, other)

    def __rfloordiv__(self, other: Operand) -> Expr:
        return get_op("floor_divide")(other, self)

    def __mod__(self, other: Operand) -> Expr:
        return get_op("mod")(self, other)

    def __rmod__(self, other: Operand) -> Expr:
        return get_op("mod")(other, self)

    def __matmul__(self, other: Expr) -> Expr:
        return get_op("matmul")(self, other)

    def __neg__(self) -> Expr:
        return get_op("negative")(self)

    @property
    def label(self) -> str:
        """A word for this expression in a message: its op's name, or its kind."""
        return type(self).__name__

    def __repr__(self) -> str:
        source = f" /* {self._span.source_name!r} */" if self._span else ""
        return f"<{self.label}: {self.type}{source}>"


Operand: TypeAlias = Expr | bool | int | float | complex | np.generic | Array


class Var(Expr):
    """A function's parameter."""

    __slots__ = ("name",)
    hook = "visit_var"

    def __init__(self, name: str, type: Type, span: SpanLike | None = None, *, known: Array | None = None) -> None:
        if not isinstance(name, str):
            raise TypeCheckError(f"a variable's name is a string, not {name!r}")
        super().__init__((), type, span, known)
        self.name = name

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> Var:
        return Var(self.name, self.type, span, known=self.known)

    @property
    def label(self) -> str:
        return f"%{self.name}"


class Constant(Expr):
    """A read-only view of an array, which is neither copied nor read. Weights have a `name`."""

    __slots__ = ("data", "name")
    hook = "visit_constant"

    def __init__(self, data: Array, span: SpanLike | None = None, *, name: str | None = None) -> None:
        data = np.asarray(data)
        if data.dtype.kind in "UST":
            data = data.astype(str).astype(object)
        if data.flags.writeable:
            data = data.view()
            data.flags.writeable = False
        small = data.size <= LARGEST_KNOWN and data.dtype != STRING
        super().__init__((), TensorType(data.shape, data.dtype), span, data if small else None)
        self.data = data
        self.name = name

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> Constant:
        return Constant(self.data, span, name=self.name)

    @property
    def label(self) -> str:
        return f"${self.name}" if self.name else "Constant"


class Call(Expr):
    """An op, or an op's name, applied to operands."""

    __slots__ = ("attrs", "known_fields", "op")
    hook = "visit_call"

    def __init__(
        self,
        op: Op[...] | str,
        args: Iterable[Expr],
        attrs: Mapping[str, Any] | None = None,
        span: SpanLike | None = None,
    ) -> None:
        self.op = get_op(op) if isinstance(op, str) else op
        operands = _all_of(Expr, args, "a Call's operands")
        self.attrs, type_ = self.op.check(operands, attrs)
        super().__init__(operands, type_, span)
        self.known_fields: tuple[Array | None, ...] = ()
        if self.op.shape_value or any(arg.known is not None for arg in operands):
            values = propagate(self)
            if isinstance(type_, TupleType):
                self.known_fields = values
            elif values:
                self.known = values[0]

    @property
    def args(self) -> tuple[Expr, ...]:
        return self.operands

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> Call:
        return Call(self.op, operands, self.attrs, span)

    @property
    def label(self) -> str:
        return self.op.name


class Tuple(Expr):
    __slots__ = ()
    hook = "visit_tuple"

    def __init__(self, fields: Iterable[Expr], span: SpanLike | None = None) -> None:
        operands = _all_of(Expr, fields, "a Tuple's fields")
        super().__init__(operands, TupleType(tuple([field.type for field in operands])), span)

    @property
    def fields(self) -> tuple[Expr, ...]:
        return self.operands

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> Tuple:
        return Tuple(operands, span)


class TupleGetItem(Expr):
    __slots__ = ("index",)
    hook = "visit_tuple_get_item"

    def __init__(self, tuple_value: Expr, index: int, span: SpanLike | None = None) -> None:
        type_ = tuple_value.type if isinstance(tuple_value, Expr) else tuple_value
        if not isinstance(type_, TupleType) or not 0 <= index < len(type_.fields):
            raise TypeCheckError(f"{type_} has no field {index}")
        known = None
        source = tuple_value.function.body if isinstance(tuple_value, Apply) else tuple_value
        if isinstance(source, Tuple):
            known = source.fields[index].known
        elif isinstance(source, Call) and source.known_fields:
            known = source.known_fields[index]
        super().__init__((tuple_value,), type_.fields[index], span, known)
        self.index = index

    @property
    def tuple_value(self) -> Expr:
        return self.operands[0]

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> TupleGetItem:
        return TupleGetItem(operands[0], self.index, span)


class Function(Expr):
    """A closed function: its body reaches nothing but its own parameters and constants."""

    __slots__ = ("body", "name", "params")
    hook = "visit_function"

    def __init__(
        self, params: Iterable[Var], body: Expr, span: SpanLike | None = None, *, name: str | None = None
    ) -> None:
        self.params = _all_of(Var, params, "a Function's parameters")
        if len(set(self.params)) < len(self.params):
            raise TypeCheckError("a Function lists one Var twice among its parameters")
        if not isinstance(body, Expr):
            raise TypeCheckError("a Function's body is one expression; several results go in a Tuple")
        self.body = body
        self.name = name
        super().__init__((*self.params, body), FunctionType(tuple(p.type for p in self.params), body.type), span)

    def with_operands(self, operands: Sequence[Any], span: Span | None) -> Function:
        return Function(operands[:-1], operands[-1], span, name=self.name)


class Control(Expr):
    """An expression that passes `args` to each of its `functions`."""

    __slots__ = ("args", "functions")

    def __init__(
        self,
        lead: tuple[Expr, ...],
        args: Iterable[Expr],
        functions: tuple[Function, ...],
        type_: Type,
        span: SpanLike | None,
    ) -> None:
        self.args = _all_of(Expr, args, "a function's arguments")
        self.functions = functions
        for function in functions:
            if len(function.params) != len(self.args) or not all(map(_accepts, function.params, self.args)):
                given = ", ".join(str(arg.type) for arg in self.args)
                raise TypeCheckError(
                    f"{self.label} passes ({given}) to a function of type {function.type}", _place(span)
                )
        super().__init__((*lead, *self.args, *functions), type_, span)

    @property
    def carried_count(self) -> int:
        """How many leading `args` are only first values, which a loop then replaces."""
        return 0


class If(Control):
    """Runs one of two functions on `args`."""

    __slots__ = ()
    hook = "visit_if"

    def __init__(
        self,
        cond: Expr,
        then_branch: Function,
        else_branch: Function,
        args: Iterable[Expr] = (),
        span: SpanLike | None = None,
    ) -> None:
        _all_of(Function, (then_branch, else_branch), "an If's branches")
        _check_condition(cond)
        type_ = join(then_branch.body.type, else_branch.body.type)
        super().__init__((cond,), args, (then_branch, else_branch), type_, span)

    @property
    def cond(self) -> Expr:
        return self.operands[0]

    @property
    def then_branch(self) -> Function:
        return self.functions[0]

    @property
    def else_branch(self) -> Function:
        return self.functions[1]

    def with_operands(self, operands: Sequence[Any], span: Span | None) -> If:
        return If(operands[0], operands[-2], operands[-1], operands[1:-2], span)


class While(Control):
    """Runs `body` for as long as `cond` holds, which is tested first.

    `body` returns a tuple of new values for the leading `args`; the rest are captures, which never
    change. The result is the tuple of carried values.
    """

    __slots__ = ()
    hook = "visit_while"

    def __init__(self, cond: Function, body: Function, args: Iterable[Expr], span: SpanLike | None = None) -> None:
        _all_of(Function, (cond, body), "a While's condition and body")
        _check_condition(cond.body)
        results = body.body.type
        count = len(results.fields) if isinstance(results, TupleType) else 0
        carried = TupleType(tuple(param.type for param in body.params[:count]))
        if not may_match(results, carried):
            raise TypeCheckError(
                f"a loop's body must return a tuple like its leading parameters, not {body.type}", _place(span)
            )
        super().__init__((), args, (cond, body), join(carried, results), span)

    @property
    def cond(self) -> Function:
        return self.functions[0]

    @property
    def body(self) -> Function:
        return self.functions[1]

    @property
    def carried_count(self) -> int:
        assert isinstance(self.type, TupleType)
        return len(self.type.fields)

    def with_operands(self, operands: Sequence[Any], span: Span | None) -> While:
        return While(operands[-2], operands[-1], operands[:-2], span)


class Apply(Control):
    """Calls a function, such as a region set apart for an accelerator."""

    __slots__ = ()
    hook = "visit_apply"

    def __init__(self, function: Function, args: Iterable[Expr], span: SpanLike | None = None) -> None:
        _all_of(Function, (function,), "the functions applied")
        super().__init__((), args, (function,), function.body.type, span)
        self.known = function.body.known

    @property
    def function(self) -> Function:
        return self.functions[0]

    def with_operands(self, operands: Sequence[Any], span: Span | None) -> Apply:
        return Apply(operands[-1], operands[:-1], span)


def _all_of(kind: type[_E], values: Iterable[_E], role: str) -> tuple[_E, ...]:
    try:
        members = iter(values)
    except TypeError:
        raise TypeCheckError(f"{role} go in a list; got one {type(values).__name__}") from None
    checked = tuple(members)
    for value in checked:
        if not isinstance(value, kind):
            raise TypeCheckError(f"{role} must be of the class {kind.__name__}, not {type(value).__name__}")
    return checked


def _place(span: SpanLike | None) -> Span | None:
    return None if span is None else as_span(span)


def _accepts(param: Var, arg: Expr) -> bool:
    return may_match(param.type, arg.type) and (param.known is None or may_be_equal(param.known, arg.known))


def _check_condition(cond: Expr) -> None:
    given = cond.type if isinstance(cond, Expr) else f"the Python value {cond!r}"
    if given != TensorType((), BOOL):
        raise TypeCheckError(f"a condition must be a bool scalar, not {given}")


def var(name: str, shape: Iterable[DimLike] = (), dtype: DTypeLike = "float32", span: SpanLike | None = None) -> Var:
    """A tensor parameter. A dimension is an int, a symbol's name, or None for unknown."""
    return Var(name, TensorType(shape, dtype), span)


def const(value: object, dtype: DTypeLike | None = None, span: SpanLike | None = None) -> Constant:
    """A constant holding a copy of `value`. Python floats become float32, and ints int64."""
    try:
        with np.errstate(over="ignore"):
            data = np.array(value, None if dtype is None else as_dtype(dtype))
            if dtype is None and not isinstance(value, np.ndarray | np.generic) and data.dtype.kind in "fc":
                data = data.astype(np.float32 if data.dtype.kind == "f" else np.complex64)
    except (OverflowError, TypeError, ValueError) as error:
        raise TypeCheckError(f"cannot make a constant of {value!r}: {error}") from error
    if data.dtype == STRING and not all(isinstance(element, str) for element in data.flat):
        raise TypeCheckError(f"cannot make a constant of {value!r}")
    return Constant(data, span)


def as_operands(values: Sequence[object]) -> list[Expr]:
    """Drop absent trailing operands, and give each Python number the dtype of the last expression."""
    given = list(values)
    while given and given[-1] is None:
        given.pop()
    return [value if isinstance(value, Expr) else _as_constant(value, given) for value in given]


def _as_constant(value: object, peers: Sequence[object]) -> Constant:
    peer = next((peer for peer in reversed(peers) if isinstance(peer, Expr)), None)
    if peer is None or type(value) not in (bool, int, float, complex):
        return const(value)
    if peer.dtype == BOOL and not isinstance(value, bool):
        return const(value)
    if peer.dtype == STRING or (is_integer(peer.dtype) and isinstance(value, float) and not value.is_integer()):
        raise TypeCheckError(f"{value!r} cannot be used with a tensor of {dtype_name(peer.dtype)}; cast it first")
    return const(value, peer.dtype)


def unpack(expr: Expr) -> list[Expr]:
    """The fields of a tuple-typed expression; any other expression alone."""
    if isinstance(expr, Tuple):
        return list(expr.fields)
    if isinstance(expr.type, TupleType):
        return [TupleGetItem(expr, index) for index in range(len(expr.type.fields))]
    return [expr]


def pack(values: Sequence[Expr]) -> Expr:
    """One value as it is; any other number of them as a tuple."""
    return values[0] if len(values) == 1 else Tuple(values)
