"""Seeded inputs that a model accepts, for when the user has none at hand."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from span.backends.executor import name_inputs
from span.errors import TypeCheckError
from span.ir import visit
from span.ir.dims import UNKNOWN, Dim, Shape, substitute, symbols_in
from span.ir.dtypes import STRING, DType, integer_range, is_integer, kind
from span.ir.expr import Call, Control, Expr, TupleGetItem, Var
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import Value, as_value
from span.module import Module

# Powers of two, which strided networks divide evenly.
_CANDIDATE_SIZES = [2**power for power in range(5, 17)]
_MOST_ELEMENTS = 1 << 26
_STATE = re.compile(r"(^|[\W_])(state|[hc]\d?)($|[\W_])", re.IGNORECASE)
_PAST_LENGTH = re.compile(r"past_\w*len(gth)?", re.IGNORECASE)
_ALL_ONES = re.compile(r"mask|keep_?prob", re.IGNORECASE)


def complete_inputs(
    mod: Module, given: Sequence[Any] | Mapping[str, Any] | None = None, seed: int = 0
) -> dict[str, Value]:
    """A value for every input, by name: those given, and seeded ones for the rest.

    Floats lie in [-1, 1), masks are all ones, and an integer that indexes a table stays inside it.
    A dynamic batch is 1, and any other dynamic size is the least power of two from 32 that fits.
    """
    positional, named = ((), given) if isinstance(given, Mapping) else (given or (), {})
    values = name_inputs(mod, positional, named, partial=True)
    types = mod.inputs
    sizes: dict[str, Dim] = {}
    values = {name: as_value(value, types[name], f"input {name!r}", sizes) for name, value in values.items()}
    missing = {name: type_ for name, type_ in types.items() if name not in values}
    if missing:
        sizes = choose_sizes(mod, sizes)
        limits = _index_limits(mod)
        for name, type_ in missing.items():
            generator = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
            values[name] = _sample(name, type_, sizes, limits.get(name), generator)
    return {name: values[name] for name in types}


def choose_sizes(mod: Module, known: dict[str, Dim]) -> dict[str, Dim]:
    shapes = [type_.shape for type_ in mod.inputs.values() if isinstance(type_, TensorType)]
    symbols = {name for shape in shapes for dim in shape for name in symbols_in(dim)}
    inner = {name for shape in shapes for dim in shape[1:] for name in symbols_in(dim)}
    leading = {name for shape in shapes if len(shape) > 1 for name in symbols_in(shape[0])} - inner
    # A recurrent state that is passed in has its batch on an inner axis.
    states = [
        type_.shape for name, type_ in mod.inputs.items() if isinstance(type_, TensorType) and _STATE.search(name)
    ]
    leading |= {name for shape in states for dim in shape for name in symbols_in(dim)}
    batch = dict.fromkeys(leading | {name for name in symbols if "batch" in name.lower()}, 1)
    # With an empty cache, a decoder's mask is as long as its tokens.
    known = {name: 0 for name in symbols if _PAST_LENGTH.fullmatch(name)} | known
    dims = {dim for expr in mod.exprs() if isinstance(expr.type, TensorType) for dim in expr.shape if symbols_in(dim)}
    choices = [{**dict.fromkeys(symbols, size), **ones, **known} for ones in (batch, {}) for size in _CANDIDATE_SIZES]

    def fits(sizes: dict[str, Dim]) -> bool:
        small = all(math.prod(_concrete(shape, sizes)) <= _MOST_ELEMENTS for shape in shapes)
        positive = all(not isinstance(size := substitute(dim, sizes), int) or size > 0 for dim in dims - {*known})
        return small and positive and _type_checks(mod, sizes)

    return next(filter(fits, choices), choices[0])


def _type_checks(mod: Module, sizes: Mapping[str, Dim]) -> bool:
    """Whether the types, inferred again at these sizes, fit together. It finds what an unknown size hides."""
    if not any(isinstance(expr.type, TensorType) and UNKNOWN in expr.shape for expr in mod.exprs()):
        return True
    tensors = [param for param in mod.main.params if param.name not in mod.state and isinstance(param.type, TensorType)]
    fixed: dict[Expr, Expr] = {p: Var(p.name, TensorType(_concrete(p.shape, sizes), p.dtype)) for p in tensors}
    try:
        visit.substitute(mod.main.body, fixed)
    except TypeCheckError:
        return False
    return True


def _concrete(shape: Shape, sizes: Mapping[str, Dim]) -> list[int]:
    return [size if isinstance(size := substitute(dim, sizes), int) else 1 for dim in shape]


def _index_limits(mod: Module) -> dict[str, int]:
    """For each integer input that reaches the indices of a gather, the size of the smallest such table."""
    sources: dict[Expr, frozenset[str]] = {
        param: frozenset([param.name])
        for param in mod.main.params
        if isinstance(param.type, TensorType) and is_integer(param.dtype)
    }
    limits: dict[str, int] = {}
    functions = [mod.main]
    for function in functions:
        for expr in visit.local_exprs(function):
            if isinstance(expr, Control):
                for inner in expr.functions:
                    sources.update(
                        (p, sources[arg]) for p, arg in zip(inner.params, expr.args, strict=True) if arg in sources
                    )
                    functions.append(inner)
            elif isinstance(expr, Call) and expr.op.name.startswith("gather") and expr.args[1] in sources:
                table = expr.args[0].shape[expr.attrs.get("axis", expr.attrs.get("batch_dims", 0))]
                for name in sources[expr.args[1]] if isinstance(table, int) else ():
                    limits[name] = min(limits.get(name, table), table)
            elif _passes_values_on(expr):
                sources[expr] = frozenset().union(*(sources.get(operand, ()) for operand in expr.operands))
    return limits


def _passes_values_on(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.op.moves is not None or expr.op.name in ("cast", "where", "add")
    return isinstance(expr, TupleGetItem)


def _sample(
    name: str, type_: Type, sizes: Mapping[str, Dim], limit: int | None, generator: np.random.Generator
) -> Value:
    match type_:
        case OptionalType():
            return _sample(name, type_.element, sizes, limit, generator)
        case TupleType():
            return tuple(_sample(name, field, sizes, limit, generator) for field in type_.fields)
        case SequenceType():
            element = TensorType((1,) if isinstance(type_.shape, str) else type_.shape, type_.dtype)
            return [_sample(name, element, sizes, limit, generator) for _ in range(2)]
    assert isinstance(type_, TensorType)
    shape, dtype = _concrete(type_.shape, sizes), type_.dtype
    if dtype == STRING:
        return np.full(shape, "text", STRING)
    if _ALL_ONES.search(name) or (is_integer(dtype) and not shape and limit is None):
        return np.ones(shape, dtype)
    if kind(dtype) in ("float", "complex"):
        return np.asarray(generator.uniform(-1, 1, shape)).astype(dtype)
    return np.asarray(generator.integers(*_integer_bounds(dtype, limit), shape, endpoint=True)).astype(dtype)


def _integer_bounds(dtype: DType, limit: int | None) -> tuple[int, int]:
    """Narrow integers are quantised data, and take any value. Wide ones count or index something."""
    if limit is not None:
        return 0, min(max(limit - 1, 0), integer_range(dtype)[1])
    return integer_range(dtype) if is_integer(dtype) and dtype.itemsize <= 2 else (0, 1)
