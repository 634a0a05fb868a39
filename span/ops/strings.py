"""Ops on tensors of text. Only the NumPy target runs them."""

import math
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from span.ir.attributes import DTypeAttr
from span.ir.dims import UNKNOWN
from span.ir.dtypes import BOOL, INT64, STRING, Array, DType, Kind, as_dtype, is_float, kind
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType, TupleType
from span.ops.checks import BOOLS, REALS, broadcast_shapes, common_dtype

_STRINGS: frozenset[Kind] = frozenset({"string"})


def _each(function: Callable[[Any], Any], x: Array, dtype: DType = STRING) -> Array:
    return np.array([function(element) for element in x.reshape(-1).tolist()], dtype).reshape(x.shape)


@op(lambda a, b: np.asarray(a + b, STRING))
def string_concat(a: Expr, b: Expr) -> TensorType:
    return TensorType(broadcast_shapes(a.shape, b.shape), common_dtype(a, b, kinds=_STRINGS))


@op(lambda x, *, case: _each(getattr(str, case), x))
def change_case(x: Expr, *, case: Literal["lower", "upper"]) -> TensorType:
    return TensorType(x.shape, common_dtype(x, kinds=_STRINGS))


@op()
def string_split(x: Expr, *, delimiter: str | None = None, most_splits: int = -1) -> TupleType:
    """The pieces along a new last axis, padded with empty strings, and their counts.

    With no delimiter, any run of white space is one.
    """
    common_dtype(x, kinds=_STRINGS)
    return TupleType((TensorType((*x.shape, UNKNOWN), STRING), TensorType(x.shape, INT64)))


@string_split.def_kernel
def _run_string_split(x: Array, *, delimiter: str | None, most_splits: int) -> tuple[Array, Array]:
    rows = [(text if delimiter else text.rstrip()).split(delimiter, most_splits) for text in x.flat]
    width = max(map(len, rows), default=0)
    pieces = np.array([row + [""] * (width - len(row)) for row in rows], STRING)
    return pieces.reshape(*x.shape, width), np.array(list(map(len, rows)), INT64).reshape(x.shape)


@op()
def regex_full_match(x: Expr, *, pattern: str) -> TensorType:
    """The syntax is Python's, with ASCII character classes."""
    common_dtype(x, kinds=_STRINGS)
    try:
        re.compile(pattern, re.ASCII)
    except re.error as error:
        raise ValueError(f"the pattern {pattern!r} cannot be read: {error}") from error
    return TensorType(x.shape, BOOL)


@regex_full_match.def_kernel
def _run_regex_full_match(x: Array, *, pattern: str) -> Array:
    return _each(lambda text: re.fullmatch(pattern, text, re.ASCII) is not None, x, BOOL)


@op()
def format_number(x: Expr) -> TensorType:
    """Floats get eight significant digits, or are NaN, INF or -INF."""
    common_dtype(x, kinds=REALS | BOOLS)
    return TensorType(x.shape, STRING)


@format_number.def_kernel
def _run_format_number(x: Array) -> Array:
    if not is_float(x.dtype):
        return _each(lambda value: str(int(value)), x)
    return _each(lambda value: f"{value:.8g}" if math.isfinite(value) else str(value).upper().replace("NAN", "NaN"), x)


@op()
def parse_number(x: Expr, *, dtype: DTypeAttr) -> TensorType:
    """An integer drops whatever follows its decimal point."""
    common_dtype(x, kinds=_STRINGS)
    if kind(as_dtype(dtype)) not in REALS:
        raise ValueError(f"it gives integers or floats, not {dtype}")
    return TensorType(x.shape, dtype)


@parse_number.def_kernel
def _run_parse_number(x: Array, *, dtype: DType) -> Array:
    return _each(float if is_float(dtype) else lambda text: int(text.partition(".")[0]), x, dtype)
