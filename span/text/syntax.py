"""How names, literals, attributes and span comments are spelled."""

import re

import numpy as np

from span.ir.dims import format_dim
from span.ir.dtypes import BOOL, FLOAT32, INT64, Array, compute_dtype, dtype_name
from span.ir.spans import Span
from span.quoting import quote

BARE_NAME = re.compile(r"[A-Za-z_][\w.]*(?:[/:]+[\w.]+)*", re.ASCII)
# What would end a comment or be read as one of its separators.
_UNSAFE_IN_COMMENT = re.compile(r'\*/|/\*|(^| )[@+]( |$)|^["\s]|\s$|^$')


def format_name(name: str) -> str:
    """A name as it follows `%`, `$` or `@`."""
    return name if BARE_NAME.fullmatch(name) else quote(name)


def format_comment_text(text: str) -> str:
    return quote(text) if not text.isprintable() or _UNSAFE_IN_COMMENT.search(text) else text


def format_span(span: Span) -> str:
    """`name @ file:line + fused + fused`: the text between a comment's delimiters."""
    text = format_comment_text(span.source_name)
    if location := span.location:
        text += f" @ {format_comment_text(location.basename)}:{location.line}"
    fused = [origin.node for origin in span.origins[1:] if not origin.recovered]
    return " + ".join([text, *map(format_comment_text, fused)])


def format_literal(data: Array) -> str:
    """A scalar or a vector. Its dtype is written out unless it is float32, int64 or bool."""
    elements = [str(element).lower() for element in data.astype(compute_dtype(data.dtype)).reshape(-1)]
    text = f"[{', '.join(elements)}]" if data.ndim else elements[0]
    return text if data.dtype in (FLOAT32, INT64, BOOL) and data.size else f"{dtype_name(data.dtype)}({text})"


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
