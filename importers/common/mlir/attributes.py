"""MLIR's types and attributes as ours, and as plain Python values."""

import re
from typing import Any

import numpy as np

from importers.common.mlir.nodes import TOKEN
from importers.common.mlir.reading import bindings
from importers.common.nodes import Unsupported
from span.errors import TypeCheckError
from span.ir.dtypes import Array, DType, as_dtype, is_float, kind
from span.ir.types import TensorType, TupleType, Type

_DTYPES = {
    "i1": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_NUMBER = re.compile(r"(si|i|ui|f)(\d+)(E\w+)?")
_PREFIXES = {"si": "int", "i": "int", "ui": "uint", "f": "float"}
_LITERAL = re.compile(r"dense<(.*)> : tensor<", re.DOTALL)

_ENUMS = "ComparisonDirection", "ComparisonType", "FftType", "RngAlgorithm", "RngDistribution", "Transpose"
_FIELDS = {
    "ConvDimensionNumbers": (
        *("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
        *("kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"),
        *("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
    ),
    "DotDimensionNumbers": (
        *("lhs_batching_dimensions", "rhs_batching_dimensions"),
        *("lhs_contracting_dimensions", "rhs_contracting_dimensions"),
    ),
    "GatherDimensionNumbers": (
        *("offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims"),
        *("start_index_map", "index_vector_dim"),
    ),
    "ScatterDimensionNumbers": (
        *("update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims"),
        *("scattered_dims_to_operand_dims", "index_vector_dim"),
    ),
}


class Decoder:
    def __init__(self) -> None:
        self._ir, self._stablehlo = bindings("ir"), bindings("dialects.stablehlo")
        self._types: dict[Any, Type] = {}

    def type(self, type_: Any) -> Type:
        if type_ not in self._types:
            self._types[type_] = self._new_type(type_)
        return self._types[type_]

    def is_token(self, type_: Any) -> bool:
        return bool(self._stablehlo.TokenType.isinstance(type_))

    def attributes(self, op: Any) -> dict[str, Any]:
        """The fields of dimension numbers stand by themselves, under the specification's names."""
        if op.name.endswith(".constant"):
            return {"value": self._constant(op)}
        attrs = self._named(op.attributes)
        for name in [name for name in attrs if name.endswith("dimension_numbers")]:
            attrs |= attrs.pop(name) if isinstance(attrs[name], dict) else {}
        return attrs

    def _new_type(self, type_: Any) -> Type:
        ir = self._ir
        if isinstance(type_, ir.RankedTensorType):
            shape = [None if type_.is_dynamic_dim(axis) else size for axis, size in enumerate(type_.shape)]
            return TensorType(shape, _dtype(str(type_.element_type)))
        if isinstance(type_, ir.TupleType):
            return TupleType(tuple(self.type(type_.get_type(at)) for at in range(type_.num_types)))
        if self.is_token(type_):
            return TOKEN
        if self._stablehlo.FutureType.isinstance(type_) and len(held := self._stablehlo.FutureType(type_).types) == 1:
            return self.type(held[0])
        raise Unsupported(f"values of the type {type_} are not supported")

    def _named(self, attributes: Any) -> dict[str, Any]:
        try:
            entries = [attributes[at] for at in range(len(attributes))]
            return {entry.name: self._value(entry.attr) for entry in entries}
        except TypeError as error:
            raise Unsupported("jaxlib cannot read one of its attributes") from error

    def _value(self, attr: Any) -> Any:
        ir = self._ir
        if isinstance(attr, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
            return attr.value
        if isinstance(attr, ir.StringAttr):
            return _text_or_bytes(attr.value_bytes)
        if isinstance(attr, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr | ir.DenseBoolArrayAttr):
            return list(attr)
        if isinstance(attr, ir.DenseElementsAttr) and _dtype(str(attr.type.element_type)).isbuiltin == 1:
            return np.array(attr).tolist()
        if isinstance(attr, ir.ArrayAttr):
            return list(map(self._value, attr))
        return self._named(attr) if isinstance(attr, ir.DictAttr) else self._of_stablehlo(attr)

    def _of_stablehlo(self, attr: Any) -> Any:
        """An enumeration is its name, and what no converter reads is its text."""
        for name in _ENUMS:
            if (class_ := getattr(self._stablehlo, f"{name}Attr")).isinstance(attr):
                return class_(attr).value
        for name, fields in _FIELDS.items():
            if (class_ := getattr(self._stablehlo, name)).isinstance(attr):
                return {field.replace("scattered", "scatter"): getattr(class_(attr), field) for field in fields}
        return str(attr)

    def _constant(self, op: Any) -> Array:
        """A scalar, if one value fills the tensor."""
        type_ = self.type(op.results[0].type)
        if not isinstance(type_, TensorType) or (shape := type_.static_shape) is None:
            raise Unsupported("a constant must be a tensor of static shape")
        dtype = type_.dtype
        if 0 in shape:
            return np.zeros(shape, dtype)
        if kind(dtype) == "complex":
            return self._retyped(op, shape, dtype)
        attr = op.attributes["value"]
        if not isinstance(attr, self._ir.DenseElementsAttr):
            raise Unsupported("jaxlib cannot read a constant that is a resource; write it as dense elements")
        if dtype.isbuiltin == 1:
            elements = np.asarray(memoryview(attr)).view(dtype)
            return np.array(elements[(0,) * len(shape)]) if attr.is_splat else elements
        if is_float(dtype) and attr.is_splat:
            return np.array(attr.get_splat_value().value, dtype)
        return self._retyped(op, shape, dtype)

    def _retyped(self, op: Any, shape: tuple[int, ...], dtype: DType) -> Array:
        """The bindings give no buffer of these elements, so MLIR prints them, and reads them back as plainer ones."""
        printed = _LITERAL.search(op.get_asm(use_local_scope=True, assume_verified=True))
        if printed is None:
            raise Unsupported("jaxlib cannot read a constant that is a resource; write it as dense elements")
        literal = printed[1]
        if literal.startswith('"0x'):
            return np.frombuffer(bytes.fromhex(literal[3:-1]), dtype).reshape(shape)
        if is_float(dtype):
            # NaN and infinity are printed as their bits, so each number must be read in its own type.
            numbers = (f"{number} : {op.results[0].type.element_type}" for number in re.findall(r"[^][, ]+", literal))
            values = [self._ir.Attribute.parse(number, op.context).value for number in numbers]
            return np.array(values).astype(dtype).reshape(shape)
        sizes = shape if literal.startswith("[") else ()
        element = f"2xf{4 * dtype.itemsize}" if dtype.kind == "c" else "i8"
        listed = literal.replace("(", "[").replace(")", "]")
        text = f"dense<{listed}> : tensor<{''.join(f'{size}x' for size in sizes)}{element}>"
        plain = np.array(self._ir.Attribute.parse(text, op.context))
        return plain.view(dtype).reshape(sizes) if dtype.kind == "c" else plain.astype(dtype)


def _dtype(element: str) -> DType:
    """`f8E4M3FN` is `float8_e4m3fn`, and likewise for every number."""
    name = _DTYPES.get(element, "")
    if not name and (parts := _NUMBER.fullmatch(element)):
        name = _PREFIXES[parts[1]] + parts[2] + (f"_{parts[3].lower()}" if parts[3] else "")
    try:
        return as_dtype(name)
    except TypeCheckError:
        raise Unsupported(f"tensors of {element} are not supported") from None


def _text_or_bytes(encoded: bytes) -> str | bytes:
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded
