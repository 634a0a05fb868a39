"""Values that may be absent. At run time an absent one is None."""

from typing import Any

from span.ir.dtypes import BOOL
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import OptionalType, SequenceType, TensorType, Type


def _element_type(optional: Expr) -> Type:
    if not isinstance(optional.type, OptionalType):
        raise ValueError("the operand must be an optional")
    return optional.type.element


@op(lambda value: value, widens=False)
def optional_some(value: Expr) -> OptionalType:
    return OptionalType(value.type)


@op(lambda *, type: None)
def optional_none(*, type: Any) -> OptionalType:
    """An absent value of the given element type."""
    if not isinstance(type, TensorType | SequenceType):
        raise ValueError(f"{type!r} is not the type of a tensor or a sequence")
    return OptionalType(type)


@op(lambda optional: optional is not None)
def optional_has_value(optional: Expr) -> TensorType:
    _element_type(optional)
    return TensorType((), BOOL)


@op()
def optional_value(optional: Expr) -> Type:
    return _element_type(optional)


@optional_value.def_kernel
def _run_optional_value(optional: object) -> object:
    if optional is None:
        raise ValueError("the optional value is absent")
    return optional
