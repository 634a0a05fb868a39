"""A `jax.export.Exported`, and the file that its `serialize` writes.

JAX's own reader needs every custom node of the pytrees to be registered, and hands them bytes from the file. Only the
leaves matter here, so the few fields that describe them are read directly.
"""

from collections.abc import Collection, Sequence
from typing import Any

from importers.common.flatbuffer import Bytes, Table
from importers.jax.model import Argument, Model
from span.errors import ConversionError
from span.ir.dtypes import DType, as_dtype

# Fields of the tables `Exported` and `AbstractValue`, and the enumeration `DType`, in JAX's serialization.fbs.
_IN_AVALS, _PLATFORMS, _MODULE, _KEPT, _UNIQUE_AVALS, _IN_AVAL_INDICES = 3, 9, 13, 15, 19, 22
_SHAPE, _DTYPE = 1, 2
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32"),
    *("float64", "complex64", "complex128", "bfloat16", "int4", "uint4", "float8_e4m3b11fnuz", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float0", "float8_e4m3", "float8_e3m4", "float8_e8m0fnu"),
    *("float4_e2m1fn", "key<fry>", "key<rbg>", "key<urbg>"),
)
# A random key is stored as this many uint32.
_KEY_LENGTHS = {"key<fry>": 2, "key<rbg>": 4, "key<urbg>": 4}


def read_exported(exported: Any) -> Model:
    avals = [(list(map(str, aval.shape)), str(aval.dtype)) for aval in exported.in_avals]
    arguments = _arguments(avals, exported.module_kept_var_idx)
    return Model(bytes(exported.mlir_module_serialized), "the export", arguments, exported.platforms)


def read_serialized(content: bytes, title: str) -> Model:
    source = Bytes(memoryview(content), title)
    root = source.table(0)
    tables = root.tables(_IN_AVALS)
    if indices := root.numbers(_IN_AVAL_INDICES, "I"):
        unique = root.tables(_UNIQUE_AVALS)
        if max(indices) >= len(unique):
            raise source.damaged("an argument has no type")
        tables = [unique[index] for index in indices]
    arguments = _arguments(list(map(_aval, tables)), root.numbers(_KEPT, "H"))
    return Model(bytes(root.bytes(_MODULE)), title, arguments, root.texts(_PLATFORMS))


def _aval(table: Table) -> tuple[list[str], str]:
    code = table.scalar(_DTYPE, "B")
    return table.texts(_SHAPE), _DTYPES[code] if code < len(_DTYPES) else f"number {code}"


def _arguments(avals: Sequence[tuple[Sequence[str], str]], kept: Collection[int]) -> list[Argument]:
    """A size that is a formula, such as `2*b`, gets a symbol of its own, and the module checks it."""
    arguments, used = [], set(kept)
    for position, (sizes, dtype) in enumerate(avals):
        symbols = [size if size.isidentifier() else None for size in sizes]
        shape = [int(size) if size.isdecimal() else symbol for size, symbol in zip(sizes, symbols, strict=True)]
        unused = None if position in used else _stored_type(shape, dtype)
        arguments.append(Argument(symbols=symbols, unused=unused))
    return arguments


def _stored_type(shape: list[int | str | None], dtype: str) -> tuple[Sequence[int | str | None], DType]:
    if dtype in _KEY_LENGTHS:
        return [*shape, _KEY_LENGTHS[dtype]], as_dtype("uint32")
    if dtype not in _DTYPES:
        raise ConversionError(f"an argument of the export has the dtype {dtype}, which is not supported")
    return shape, as_dtype("bool" if dtype == "float0" else dtype)
