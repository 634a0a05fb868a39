"""Reading option values as people type them."""

import ast
import re
from pathlib import Path
from typing import Any

import numpy as np

from span.errors import InputError, UsageError
from span.ir.dims import DimLike

_QUOTES = "\"'\u201c\u201d\u2018\u2019"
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
    inner = text.strip().strip(_QUOTES).strip("[]() \t").removesuffix(",")
    words = _SEPARATOR.split(inner) if inner else []
    if len(words) == 1 and _TIMES.search(inner):
        words = re.split("[xX]", inner)
    shape: list[DimLike] = []
    for word in words:
        word = word.strip(_QUOTES)
        if word.lower() in _UNKNOWN_SPELLINGS:
            shape.append(None)
        elif word.isascii() and word.isdigit():
            shape.append(int(word))
        elif word.isidentifier():
            shape.append(word)
        else:
            raise UsageError(f"{text!r} is not a shape: each dimension is a size, a name or ?, as in batch,3,224,224")
    return shape


def parse_value(text: str) -> Any:
    """A number, true or false, a list of them, or the array in a .npy file."""
    if text.lower().endswith(".npy") or _is_file(text):
        return read_array(Path(text))
    has_strings = any(quote in text for quote in _QUOTES)
    spelled = text if has_strings else re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].capitalize(), text)
    try:
        return ast.literal_eval(spelled)
    except (SyntaxError, ValueError):
        try:
            return float(text)
        except ValueError:
            raise UsageError(f"{text!r} is not a number, a list, a quoted string or a .npy file") from None


def read_array(path: Path) -> Any:
    try:
        with path.expanduser().open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}") from error
    except (EOFError, ValueError) as error:
        raise InputError(f"{path} is not one array saved with numpy.save, without pickle: {error}") from error


def _is_file(text: str) -> bool:
    try:
        return not text[:1].isdigit() and Path(text).is_file()
    except OSError:
        return False
