"""ONNX operators as expressions, so that an emitter can mix them with `span.ops`."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from span.backends.onnx_export.element_types import carrier, type_name
from span.ir.dtypes import DType, dtype_name
from span.ir.expr import Expr, Tuple, unpack
from span.ir.spans import Span
from span.ir.types import TensorType, TupleType, Type
from span.ops import cast

OLDEST_OPSET = 13
NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


class Unavailable(Exception):
    """ONNX cannot say this. `opset` is a later one that can, if there is one."""

    def __init__(self, reason: str, opset: int | None = None) -> None:
        super().__init__(reason)
        self.opset = opset


class Operator(Expr):
    """One ONNX node. `inputs` holds None for an absent one, and a tuple type means several outputs."""

    __slots__ = ("attrs", "inputs", "op_type")

    def __init__(self, op_type: str, inputs: Sequence[Expr | None], attrs: Mapping[str, Any], type_: Type) -> None:
        super().__init__(tuple([given for given in inputs if given is not None]), type_, None)
        self.op_type = op_type
        self.inputs = tuple(inputs)
        self.attrs = attrs

    @property
    def label(self) -> str:
        return self.op_type

    def with_operands(self, operands: Sequence[Expr], span: Span | None) -> "Operator":
        remaining = iter(operands)
        return Operator(self.op_type, [given and next(remaining) for given in self.inputs], self.attrs, self.type)


@dataclass(slots=True)
class Site:
    """What an emitter knows beyond its call's operands and attributes.

    `unset_slots` says that the module has sequences whose slots may be read before they are set.
    `keeps_halves` says that its reader is fastest in float16 and bfloat16, so they are not widened for onnxruntime.
    """

    type: Type
    opset: int
    unset_slots: bool
    keeps_halves: bool = False

    @property
    def result(self) -> TensorType:
        assert isinstance(self.type, TensorType)
        return self.type

    def node(self, op_type: str, *inputs: Expr | None, type: Type | None = None, **attrs: Any) -> Expr:
        """An operator whose result has the call's type, unless `type` is given. None is an absent attribute.

        Data of a dtype that the operator lacks is cast to one that it has, and back.
        """
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        attrs = {name: value for name, value in attrs.items() if value is not None}
        operator = Operator(op_type, given, attrs, self.type if type is None else type)
        data = given[op_type == "Where"] if given else None
        if data is not None and isinstance(data.type, TensorType) and isinstance(_fields(operator)[0], TensorType):
            wide = _data_dtype(op_type, self.opset, data.dtype, self.keeps_halves)
            if wide != data.dtype:
                return self._widened(operator, data.dtype, wide)
        return self._checked(operator)

    def _widened(self, operator: Operator, narrow: DType, wide: DType) -> Expr:
        given = [
            cast(x, wide) if x and x.dtype == narrow and (operator.op_type != "Where" or position) else x
            for position, x in enumerate(operator.inputs)
        ]
        tensors = [field for field in _fields(operator) if isinstance(field, TensorType)]
        widened = [TensorType(field.shape, wide) if field.dtype == narrow else field for field in tensors]
        several = isinstance(operator.type, TupleType)
        type_ = TupleType(tuple(widened)) if several else widened[0]
        results = unpack(self._checked(Operator(operator.op_type, given, operator.attrs, type_)))
        outputs = [cast(result, field.dtype) for result, field in zip(results, tensors, strict=True)]
        return Tuple(outputs) if several else outputs[0]

    def need_opset(self, opset: int, feature: str) -> None:
        """For what an operator's schema does not show, such as the values of an attribute."""
        if self.opset < opset:
            raise Unavailable(f"opset {self.opset} has no {feature}", opset)

    def _checked(self, operator: Operator) -> Operator:
        names = [type_name(given.type) if given else None for given in operator.inputs]
        result = None if isinstance(operator.type, TupleType) else type_name(operator.type)
        signature = operator.op_type, tuple(names), result, tuple(operator.attrs)
        if not _accepts(self.opset, *signature):
            later = (opset for opset in range(self.opset, NEWEST_OPSET + 1) if _accepts(opset, *signature))
            uses = ", ".join(filter(None, (*names, *operator.attrs)))
            raise Unavailable(f"opset {self.opset} has no {operator.op_type}({uses})", next(later, None))
        return operator


def _fields(operator: Operator) -> Sequence[Type]:
    return operator.type.fields if isinstance(operator.type, TupleType) else (operator.type,)


@functools.cache
def _schema(op_type: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def _allowed(schema: Any, parameters: Sequence[Any], position: int) -> Sequence[str]:
    """The types of one input or output. The last parameter may be variadic."""
    name = parameters[min(position, len(parameters) - 1)].type_str
    return next((rule.allowed_type_strs for rule in schema.type_constraints if rule.type_param_str == name), [name])


@functools.cache
def _accepts(opset: int, op_type: str, inputs: Sequence[str | None], result: str | None, attrs: Sequence[str]) -> bool:
    schema = _schema(op_type, opset)
    return (
        schema is not None
        and len(inputs) <= schema.max_input
        and set(attrs) <= set(schema.attributes)
        and all(name is None or name in _allowed(schema, schema.inputs, at) for at, name in enumerate(inputs))
        and (result is None or result in _allowed(schema, schema.outputs, 0))
    )


@functools.cache
def _data_dtype(op_type: str, opset: int, dtype: DType, keeps_halves: bool) -> DType:
    schema = _schema(op_type, opset)
    if schema is None:
        return dtype
    allowed = _allowed(schema, schema.inputs, op_type == "Where")
    in_schema = type_name(TensorType((), dtype)) in allowed
    if keeps_halves and in_schema and dtype_name(dtype) == "bfloat16":
        return dtype
    found = carrier(op_type, dtype, allowed)
    if found is None:
        if in_schema:
            raise Unavailable(f"onnxruntime has no {op_type} for {dtype_name(dtype)}")
        return dtype
    return found
