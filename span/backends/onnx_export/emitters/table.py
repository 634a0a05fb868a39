"""The table of emitters.

An emitter has its op's signature, after a `Site`. It returns the call's value, built from ONNX
operators and from simpler ops, or None to leave the call to the op's decomposition.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from span.backends.onnx_export import emitters as families
from span.backends.onnx_export.operators import Site
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops import cast

Emitter: TypeAlias = Callable[..., Expr | None]
_E = TypeVar("_E", bound=Emitter)

_table: dict[str, Emitter] = {}


def emitter(op_name: str) -> Callable[[_E], _E]:
    def register(function: _E) -> _E:
        _table[op_name] = function
        return function

    return register


def direct(**op_types: str) -> None:
    """Ops that are one ONNX operator, with the same operands and attributes."""

    def emit(op_type: str, site: Site, *operands: Expr, **attrs: object) -> Expr:
        return site.node(op_type, *operands, type=None, **attrs)

    _table.update({name: functools.partial(emit, op_type) for name, op_type in op_types.items()})


@functools.cache
def all_emitters() -> Mapping[str, Emitter]:
    for family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        importlib.import_module(family.name)
    return _table


def int64(indices: Expr) -> Expr:
    """Ops take indices of any integer type; ONNX mostly takes this one."""
    return cast(indices, INT64)
