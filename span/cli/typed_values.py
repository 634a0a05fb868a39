"""Reading option values as people type them."""

import ast
import functools
import math
import operator
import os
import re
from pathlib import Path
from typing import Any

from span.data.files import KINDS
from span.data.given import is_file_name, read_value
from span.errors import UsageError
from span.ir.dims import DimLike

_QUOTES = "\"'\u201c\u201d\u2018\u2019"
# What a word processor or a web page puts in place of quotes, a minus and a space.
_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d\u2018\u2019\u2212\u2013\u00a0", "\"\"''-- ")
_WORDS = {"true": True, "false": False, "inf": math.inf, "infinity": math.inf, "nan": math.nan}
_UNKNOWN_SPELLINGS = ("?", "none", "null", "-1", "_", "*")
_SEPARATOR = re.compile(r"\s*[,\u00d7]\s*|\s+[xX]\s+|\s+")
# An x separates sizes only where nothing else does and it stands beside a size, so "max_len" stays one name.
_TIMES = re.compile(r"[\d?][xX]|[xX][\d?]")


def split_assignment(text: str, option: str, example: str) -> tuple[str, str]:
    """The two sides of NAME=VALUE. A name may hold `:` or `/`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"{option} takes a name and a value, as in {option} {example}, not {text!r}")
    return name.strip().strip(_QUOTES), value.strip()


def parse_shape(text: str) -> list[DimLike]:
    """`1,3,224,224`, `1x3x224x224`, `[1, 3, 224, 224]`, `batch,3,?,?`; nothing, or `()`, for a scalar."""
    inner = _unwrapped(text)
    words = _SEPARATOR.split(inner) if inner else []
    if len(words) == 1 and _TIMES.search(inner):
        words = re.split("[xX]", inner)
    shape: list[DimLike] = []
    for word in words:
        word = word.strip(_QUOTES)
        if word.lower() in _UNKNOWN_SPELLINGS:
            shape.append(None)
        elif re.fullmatch("[0-9]{1,99}", word):
            shape.append(int(word))
        elif word.isidentifier():
            shape.append(word)
        else:
            raise UsageError(f"{text!r} is not a shape: each dimension is a size, a name or ?, as in batch,3,224,224")
    return shape


def parse_value(text: str, name: str = "") -> Any:
    """A number, true or false, a quoted string, a list of them, or what a file holds for the input `name`."""
    if is_file_name(text) or _is_file(text):
        return read_value(Path(text), name)
    spelled = text.translate(_PLAIN_CHARACTERS) if text[:1] not in "\"'" else text
    try:
        return _literal(ast.parse(spelled.strip(), mode="eval").body)
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        raise UsageError(f"{text!r} is not a number, a list, a quoted string or {KINDS}") from None


def parse_numbers(text: str, option: str) -> list[float]:
    """`0.5`, `1/255`, `0.485,0.456,0.406` or `[0.485, 0.456, 0.406]`."""
    words = re.split(r"\s*[,;]\s*|\s+", re.sub(r"\s*/\s*", "/", _unwrapped(text.translate(_PLAIN_CHARACTERS))))
    try:
        return [functools.reduce(operator.truediv, map(float, word.split("/"))) for word in words]
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{option} takes numbers, such as 0.5, 1/255 or 0.485,0.456,0.406, not {text!r}") from None


def _unwrapped(text: str) -> str:
    return text.strip().strip(_QUOTES).strip("[]() \t").removesuffix(",")


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.List(elements) | ast.Tuple(elements):
            return [_literal(element) for element in elements]
        case ast.Name(word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            if isinstance(number := _literal(operand), int | float | complex):
                return -number if isinstance(sign, ast.USub) else number
        case ast.Constant(bool() | int() | float() | complex() | str() | bytes() | None) | ast.BinOp():
            return ast.literal_eval(node)
    raise ValueError(ast.dump(node))


def _is_file(text: str) -> bool:
    return not text[:1].isdigit() and os.path.exists(os.path.expanduser(text)) and not os.path.isdir(text)
