"""How names, literals, attributes and span comments are spelled."""

import re

import numpy as np

from span.errors import TypeCheckError
from span.ir.attributes import freeze
from span.ir.dims import format_dim
from span.ir.dtypes import BOOL, FLOAT32, INT64, Array, DType, as_dtype, compute_dtype, dtype_name
from span.ir.equal import arrays_identical
from span.ir.spans import Span
from span.ir.types import TensorType
from span.support.quoting import quote

BARE_NAME = re.compile(r"[A-Za-z_][\w.]*(?:[/:]+[\w.]+)*", re.ASCII)
_DTYPE_NAME = re.compile(r"bool|string|(u?int|b?float|complex)[0-9]\w*", re.ASCII)
# What would end a comment or be read as one of its separators.
_UNSAFE_IN_COMMENT = re.compile(r'\*/|/\*|(^| )[@+]( |$)|^["\s]|\s$|^$')


def format_name(name: str) -> str:
    """A name as it follows `%`, `$` or `@`."""
    return name if BARE_NAME.fullmatch(name) else quote(name)


def format_comment_text(text: str) -> str:
    return quote(text) if not text.isprintable() or _UNSAFE_IN_COMMENT.search(text) else text


def format_span(span: Span, recovered: bool = False) -> str:
    """`name @ file:line + fused + fused`: the text between a comment's delimiters."""
    text = format_comment_text(span.source_name)
    if location := span.location:
        text += f" @ {format_comment_text(location.basename)}:{location.line}"
    fused = [origin.node for origin in span.origins[1:] if recovered or not origin.recovered]
    return " + ".join([text, *map(format_comment_text, fused)])


def format_role(span: Span, implied: bool) -> str:
    """`result` or `part`, only where a reader would take the span for the other."""
    return "" if span.is_result == implied else " result" if span.is_result else " part"


def format_literal(data: Array) -> str:
    """A scalar or a vector. Its dtype is written out unless it is float32, int64 or bool."""
    elements = [str(element).lower() for element in data.astype(compute_dtype(data.dtype)).reshape(-1)]
    text = f"[{', '.join(elements)}]" if data.ndim else elements[0]
    return text if data.dtype in (FLOAT32, INT64, BOOL) and data.size else f"{dtype_name(data.dtype)}({text})"


def format_tensor(data: Array) -> str:
    """Any array: its type, then the one value that fills it, or else its elements in row-major order."""
    flat = np.ravel(data).astype(compute_dtype(data.dtype))
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    uniform = flat.size and arrays_identical(flat[1:], flat[:-1])
    return f"{TensorType(data.shape, data.dtype)}({format_attribute(freeze(flat[0] if uniform else flat))})"


def is_dtype_name(word: str) -> bool:
    return _DTYPE_NAME.fullmatch(word) is not None


def dtype_named(name: str) -> DType:
    """The dtype that is written this way. NumPy's many other spellings are no part of a format."""
    dtype = as_dtype(name) if is_dtype_name(name) else None
    if dtype is None or dtype_name(dtype) != name:
        raise TypeCheckError(f"{name!r} is not a dtype")
    return dtype


def format_known(known: Array) -> str:
    """The value that a captured parameter is known to have, flattened."""
    return f"[{', '.join(format_dim(int(e) if isinstance(e, bool) else e) for e in known.reshape(-1).tolist())}]"


def format_attribute(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_attribute, value))}]"
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, np.dtype):
        return dtype_name(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
