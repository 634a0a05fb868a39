"""Elementwise ops as C expressions, and the support functions that those call.

The headers in support/ hold one function to a paragraph. A function is copied into the output if
it is called there, once for each type: `T` becomes the type, `U` an unsigned type at least as wide
as it and as `int`, `BITS` its width, `name_T` the name with its suffix, and `name_F` libm's name.
"""

import functools
import re
from collections.abc import Sequence
from importlib import resources

import numpy as np

from span.backends.c.element_types import is_half, storage_type, suffix, value_type
from span.ir.dtypes import BOOL, DType, is_float, is_integer
from span.ir.expr import Call

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_IN_LIBM = {
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "cos", "cosh", "erf", "exp", "expm1"),
    *("floor", "fmod", "log", "log1p", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
}
_HEADERS_OF_TYPES = {
    "common.h": "f4 f8 i1 i2 i4 i8 u1 u2 u4 u8",
    "floats.h": "f4 f8",
    "integers.h": "i1 i2 i4 i8 u1 u2 u4 u8",
    "signed.h": "i1 i2 i4 i8",
    "unsigned.h": "u1 u2 u4 u8",
    "complex.h": "c8 c16",
    "halves.h": "f4",
    "int32.h": "i4",
}
_CALLED = re.compile(r"\w+(?=\()")


def is_scalar_op(call: Call) -> bool:
    """Whether the call can be a step of a formula, if C has its dtypes."""
    name = call.op.name
    if name == "bitcast" and "c" in (call.dtype.kind, call.args[0].dtype.kind):
        return False
    known = name in ("cast", "bitcast", *_IN_LIBM) or any(
        f"{name}_{end}" in _definitions() for end in ("f32", "i32", "c64")
    )
    return call.op.elementwise and known


def compute(call: Call, operands: Sequence[str], working: DType) -> str:
    """Any but a cast, on values of the dtype `working`."""
    if call.op.name == "bitcast":
        return _from_bits(_to_bits(operands[0], working), call.dtype)
    return _rounded(apply(call.op.name, working, *operands), call.dtype)


def apply(name: str, dtype: DType, *operands: str) -> str:
    """An op, or another support function, on values of `dtype`."""
    function = f"{name}_{suffix(dtype)}"
    if function not in _definitions():
        if name in _OPERATORS:
            return f" {_OPERATORS[name]} ".join(operands)
        function = "c" * (dtype.kind == "c") + name + "f" * _is_single(dtype)
    return f"{function}({', '.join(operands)})"


def _is_single(dtype: DType) -> bool:
    return dtype.itemsize < (16 if dtype.kind == "c" else 8)


def converted(value: str, source: DType, dtype: DType) -> str:
    """`value` is a name, an element, a literal or a call."""
    if source == dtype:
        return value
    if dtype == BOOL:
        return apply("not_equal", source, value, "0")
    if source.kind == "c" and dtype.kind != "c":
        return converted(apply("real", source, value), np.finfo(source).dtype, dtype)
    if is_half(dtype):
        return _rounded(f"(double){value}", dtype)
    if is_float(source) and is_integer(dtype):
        through = "uint64" if dtype == np.uint64 else "int32" if np.can_cast(dtype, np.int32) else "int64"
        value = apply(f"to_{through}", source, value)
    return f"({value_type(dtype)}){value}"


def loaded(element: str, dtype: DType) -> str:
    return f"{dtype.name}_value({element})" if is_half(dtype) else element


def stored(value: str, dtype: DType) -> str:
    return f"{dtype.name}_bits({value})" if is_half(dtype) else value


def _rounded(value: str, dtype: DType) -> str:
    return loaded(stored(value, dtype), dtype)


def _to_bits(value: str, dtype: DType) -> str:
    return apply("to_bits", dtype, value) if is_float(dtype) and not is_half(dtype) else stored(value, dtype)


def _from_bits(bits: str, dtype: DType) -> str:
    if is_float(dtype) and not is_half(dtype):
        return apply("from_bits", dtype, f"(uint{8 * dtype.itemsize}_t){bits}")
    return loaded(f"({storage_type(dtype)}){bits}", dtype)


def support_file(name: str) -> str:
    return (resources.files("span.backends.c") / "support" / name).read_text("ascii").strip()


def support_for(code: Sequence[str], has_complex_buffers: bool) -> list[str]:
    """The prelude, and the definitions of the functions that `code` calls, each after those that it calls itself."""
    definitions, needed = _definitions(), {}

    def require(text: str, caller: str = "") -> None:
        for name in _CALLED.findall(text):
            if name in definitions and name not in needed and name != caller:
                require(definitions[name], name)
                needed[name] = definitions[name]

    for line in code:
        require(line)
    # The header takes the names `I` and `complex`, and small C libraries lack it.
    is_complex = has_complex_buffers or any("_Complex" in line for line in code)
    quads = [support_file("quads.h")] * any("const quad " in line for line in code)
    return ["#include <complex.h>\n" * is_complex + support_file("prelude.h"), *quads, *needed.values()]


@functools.cache
def _definitions() -> dict[str, str]:
    definitions = {}
    for header, codes in _HEADERS_OF_TYPES.items():
        for code in codes.split():
            for text in _instantiated(support_file(header), np.dtype(code)).split("\n\n")[1:]:
                definitions[_CALLED.findall(text.partition("static inline")[2])[0]] = text
    return definitions


def _instantiated(template: str, dtype: DType) -> str:
    single = _is_single(dtype)
    replacements = {
        "T": value_type(dtype),
        "U": "uint32_t" if single else "uint64_t",
        "R": "float" if single else "double",
        "BITS": str(8 * dtype.itemsize),
        "FAST_FMA": "FP_FAST_FMA" + "F" * single,
        "_T": f"_{suffix(dtype)}",
        "_F": "f" * single,
    }
    return re.sub(r"(\b(T|U|R|BITS|FAST_FMA)|_[TF])\b", lambda match: replacements[match[0]], template)
